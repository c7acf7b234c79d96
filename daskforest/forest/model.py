"""The fitted forest: plain arrays that need no cluster, and what it says about a block of rows."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskforest.forest.group import Group, GroupSource
from daskforest.table.census import refuse_infinity
from daskforest.table.fingerprint import Fingerprint
from daskforest.table.schema import Schema
from daskforest.table.sparse import as_csr, dense_runs, row_runs
from daskforest.table.storage import Block, float_type, is_plain_numeric
from daskforest.table.targets import Classes, split_by_output
from daskforest.tree.features import MAX_RUN_CELLS, Features, features_of, find_irregular, narrowed
from daskforest.tree.nodes import Tree
from daskforest.tree.pointers import frozen
from daskforest.tree.sampling import Bagging
from daskforest.tree.signposts import SPLITS
from daskforest.tree.traversal import Choice, route_rows

_ALL_ROWS, _NO_SUMS, _NO_LEAVES = (
    frozen(np.zeros(0, np.uint8)),
    np.zeros((0, 0)),
    np.zeros((0, 0), np.int64),
)

# Each tree takes a run of rows in turn. Small trees stay in the cache, so the run should too; a large
# tree is read from memory for each run, so the run should be long.
_RUN_CELLS_PER_NODE, _LEAST_RUN_CELLS, _LEAST_RUN_ROWS = 20, 2**17, 256


class Training(NamedTuple):
    """What it takes to find a tree's rows again, and to tell that they are the same rows."""

    bagging: Bagging
    n_rows: int
    fingerprint: Fingerprint
    rules: str  # a digest of the parameters that shape the trees


class Encoded(NamedTuple):
    """A block of at least one row, ready to go down the trees."""

    features: Features
    plain: bool  # no category and no missing value


@dataclass(frozen=True, eq=False)
class Forest:
    schema: Schema
    classes: Classes
    width: int  # values per leaf: the classes of all outputs, or the targets
    groups: tuple[GroupSource, ...]
    training: Training | None  # None for a merged forest
    calibration: np.ndarray | None = None  # of intervals: see `quantiles.tabulate`
    token: str = field(default_factory=lambda: uuid.uuid4().hex, init=False)  # names it in graphs

    def __dask_tokenize__(self) -> str:
        return self.token

    def __sizeof__(self) -> int:
        return sum(group.nbytes for group in self.groups if isinstance(group, Group))

    @cached_property
    def n_trees(self) -> int:
        return sum(group.n_trees for group in self.groups)

    @property
    def n_nodes(self) -> int:
        return sum(group.n_nodes for group in self.groups)

    @property
    def nbytes(self) -> int:
        return sum(group.nbytes for group in self.groups)

    @property
    def n_outputs(self) -> int:
        return len(self.classes) or self.width

    @property
    def prediction_names(self) -> list[str] | None:
        """What a frame calls the predictions of several outputs."""
        return [f"prediction_{i}" for i in range(self.n_outputs)] if self.n_outputs > 1 else None

    @property
    def origin(self) -> tuple[object, ...]:
        """Equal for forests whose trees of the same number are the same."""
        return self.training, self.schema.columns, [labels.tolist() for labels in self.classes]

    def read_groups(self) -> Iterator[tuple[int, Group]]:
        """Each group with the number of its first tree. Stored groups are read one at a time."""
        first = 0
        for group in self.groups:
            yield first, group.read()
            first += group.n_trees

    def places(self) -> Iterator[tuple[Group, int]]:
        """Each tree in order, as its group and its place there."""
        return ((group, place) for _, group in self.read_groups() for place in range(group.n_trees))

    def alone(self, tree: Tree) -> "Forest":
        """One of the trees as a forest of its own, sharing its memory."""
        return replace(self, groups=(Group.of([tree]),), training=None, calibration=None)

    def for_routing(self) -> "Forest":
        """Enough for predictions and votes, and much less to send."""
        groups = (
            group.for_routing() if isinstance(group, Group) else group for group in self.groups
        )
        forest = replace(self, groups=tuple(groups))
        object.__setattr__(forest, "token", f"{self.token}0")  # one name, however often it is made
        return forest

    def trees(self) -> Iterator[Tree]:
        return (tree for _, group in self.read_groups() for tree in group)

    @cached_property
    def importances(self) -> np.ndarray:
        """Each column's share of the loss that a tree removes, averaged over the trees."""
        shares = np.zeros(self.schema.n_features)
        for tree in self.trees():
            shares[tree.used_features] += tree.feature_gains / tree.feature_gains.sum()
        by_column = np.bincount(self.schema.feature_columns, shares, self.schema.n_columns)
        return by_column / (by_column.sum() or 1.0)

    def prepare(self, matrix: np.ndarray, room: np.ndarray | None = None) -> Encoded:
        """Check a matrix of at least one row from `schema.encode`."""
        narrow, is_rounded = narrowed(matrix, room)
        missing, infinite = find_irregular(frozen(narrow))
        if infinite:
            refuse_infinity(self.schema, matrix.T)
        return Encoded(
            features_of(matrix, narrow, is_rounded), not (missing or self._has_categories)
        )

    def encoded_runs(self, block: Block) -> Iterator[tuple[slice, Encoded]]:
        """Runs of rows, each valid until the next is taken."""
        if not block.shape[0]:
            return
        for group in self.groups:
            if isinstance(group, Group):
                group.prepare_routes()
        block = self.schema.as_stored(block)
        if not scipy.sparse.issparse(block):
            matrix = self.schema.encode(block)
            # One for all runs: a Dask worker hands freed memory back, and faults it in again.
            room = np.empty(matrix[: self._run_rows].shape, np.float32)
            for start in range(0, len(matrix), self._run_rows):
                rows = slice(start, start + self._run_rows)
                yield rows, self.prepare(matrix[rows], room)
            return
        self.schema.positions(block)
        block = as_csr(block)
        if not (self.schema.is_numeric and is_plain_numeric(block.dtype)):
            for rows in row_runs(block.shape):
                yield rows, self.prepare(self.schema.encode(block[rows]))
            return
        stored = block.data.astype(float_type(block.dtype), copy=False)
        if np.isinf(stored).any():
            refuse_infinity(self.schema, block.T)
        # Narrowing just the stored values saves two passes over the zeros.
        (narrow, is_rounded), plain = narrowed(stored.reshape(-1, 1)), not np.isnan(stored).any()
        versions = narrow[:, 0], *[stored][:is_rounded]
        for rows, matrices, columns in dense_runs(block, not self._is_stored, *versions):
            yield rows, Encoded(features_of(matrices[-1], matrices[0], is_rounded, columns), plain)

    @cached_property
    def _is_stored(self) -> bool:
        """If so, each run of rows reads the groups again."""
        return self.__sizeof__() < self.nbytes

    @cached_property
    def _run_rows(self) -> int:
        if self._is_stored:
            return MAX_RUN_CELLS // self.schema.n_features
        n_cells = _RUN_CELLS_PER_NODE * self.n_nodes // max(self.n_trees, 1)
        return max(max(n_cells, _LEAST_RUN_CELLS) // self.schema.n_features, _LEAST_RUN_ROWS)

    @cached_property
    def _has_categories(self) -> bool:
        return bool(self.schema.n_levels.any())

    def add_values(self, block: Block, sums: np.ndarray) -> np.ndarray:
        """Add every tree's values for the rows to `sums`, in tree order."""
        for rows, encoded in self.encoded_runs(block):
            for group in self.groups:
                _route_all(group.read(), encoded, sums[rows], _NO_LEAVES)
        return sums

    def predict(self, block: Block) -> np.ndarray:
        """Rows x width: the mean of the leaves that each row reaches."""
        sums = self.add_values(block, np.zeros((block.shape[0], self.width)))
        sums /= self.n_trees
        return sums

    def apply(self, block: Block) -> np.ndarray:
        """Rows x trees of node numbers. A tree's splits come first, then its leaves."""
        nodes = np.empty((block.shape[0], self.n_trees), np.int64)
        for rows, encoded in self.encoded_runs(block):
            for first, group in self.read_groups():
                n_splits = np.diff(group.starts[:, SPLITS])
                own = nodes[rows, first : first + group.n_trees]
                np.add(leaves_of(group, encoded), n_splits, out=own)
        return nodes

    def decide(self, means: np.ndarray) -> np.ndarray:
        """From `predict`'s means to labels or targets, with a column per output if there are several."""
        if not self.classes:
            return means[:, 0] if self.width == 1 else means
        outputs = zip(self.classes, split_by_output(means, self.classes), strict=True)
        labels = [classes.take(shares.argmax(axis=1)) for classes, shares in outputs]
        if len(labels) == 1:
            return labels[0]
        alike = len({column.dtype.kind for column in labels}) == 1
        return np.stack(labels, axis=1, dtype=None if alike else object)


def leaves_of(group: Group, encoded: Encoded) -> np.ndarray:
    """Rows x trees: the number of the leaf that each row reaches."""
    leaves = np.empty((encoded.features.n_rows, group.n_trees), np.int64)
    _route_all(group, encoded, _NO_SUMS, leaves)
    return leaves


def add_trees(
    group: Group, first: int, encoded: Encoded, marks: np.ndarray, sums: np.ndarray
) -> None:
    """Add the values of the trees from `first` on, each for the rows that its line of `marks` has."""
    choice = Choice(first, first + len(marks), frozen(marks[0].view(np.uint8)), marks.strides[0])
    route_rows(group.routes, choice, encoded.features, sums, _NO_LEAVES)


def _route_all(group: Group, encoded: Encoded, sums: np.ndarray, leaves: np.ndarray) -> None:
    route_rows(group.routes, Choice(0, group.n_trees, _ALL_ROWS, 0), encoded.features, sums, leaves)
