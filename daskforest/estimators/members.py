"""A forest's trees one by one: their paths, their estimators and the rows that they drew."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import dask
import numpy as np
import scipy.sparse

from daskforest.cluster.inputs import is_dask_frame, is_lazy
from daskforest.cluster.tasks import spawn
from daskforest.estimators.fitting import Fit
from daskforest.forest.model import Forest
from daskforest.forest.structure import Ancestry, paths_to
from daskforest.table.binning import SourceChangedError, column_share
from daskforest.table.part import Part
from daskforest.table.targets import Classes
from daskforest.table.units import Numbering


class PerTree(Sequence):
    """A read-only list whose items are made when asked for: all at once they may not fit."""

    def __init__(self, n_trees: int, make: Callable[[int], Any]) -> None:
        self._numbers, self._make = range(n_trees), make

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._numbers[index]
        return list(map(self._make, chosen)) if isinstance(chosen, range) else self._make(chosen)

    def __add__(self, other: object) -> Any:
        raise TypeError("estimators_ cannot be added. Join forests with daskforest.merge.")

    def __reduce__(self) -> tuple[type, tuple]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return f"<a sequence with an item for each of {len(self):,} trees>"


def single_trees(forest: Forest, wrap: Callable[[Forest], Any]) -> PerTree:
    """`wrap` of each tree as a forest of its own."""
    firsts = [0, *accumulate(group.n_trees for group in forest.groups)]
    read = lru_cache(1)(lambda index: forest.groups[index].read())

    def make(number: int) -> Any:
        index = bisect_right(firsts, number) - 1
        return wrap(forest.alone(read(index).tree(number - firsts[index])))

    return PerTree(forest.n_trees, make)


def decision_paths(forest: Forest, leaves: Any) -> tuple[Any, np.ndarray]:
    """The indicator matrix of `Forest.apply`'s leaves, and where each tree's columns begin."""
    ancestry = Ancestry.of(forest.trees())
    if not is_lazy(leaves):
        return paths_to(leaves, ancestry), ancestry.first_nodes
    leaves = leaves.to_dask_array() if is_dask_frame(leaves) else leaves
    shipped = dask.delayed(ancestry, name=f"ancestry-{forest.token}", traverse=False)
    meta = scipy.sparse.csr_matrix((0, 0), dtype=np.int64)
    chunks = leaves.chunks[0], (forest.n_nodes,)
    return leaves.map_blocks(paths_to, shipped, chunks=chunks, meta=meta), ancestry.first_nodes


def _part_units(part: Part, index: int, numbering: Numbering, classes: Classes) -> Any:
    return numbering.units(part, index, classes)


def _join(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts)


def row_units(fit: Fit) -> Any:
    """What a bag draws to get each row, unless that is its position. Delayed for Dask data."""
    if fit.numbering.is_by_position:
        return None
    call = "number-rows", _part_units, fit.numbering, fit.classes
    if not fit.partitions.is_lazy:
        return _join(*fit.partitions.each(*call, indexed=True))
    parts = fit.partitions.tasks(*call, indexed=True)
    return spawn("join-units", _join, [tuple(parts.refs)], parts).delayed()[0]


def drawn_rows(forest: Forest, units: Any) -> PerTree:
    """Each tree's draws as sorted row positions. `units` is from `row_units`."""
    if forest.training is None:
        raise AttributeError(
            "estimators_samples_ needs trees from one table, but this forest was merged, or "
            "warm-started on other data."
        )
    bagging, n_rows, fingerprint, _ = forest.training
    if fingerprint.units and units is None:
        raise AttributeError(
            "estimators_samples_ of a fit with groups or bootstrap='balanced' needs the training "
            "rows, which a saved model does not hold. Read it before saving."
        )
    if dask.is_dask_collection(units):
        units = units.compute()
        if column_share(units, 0) != fingerprint.units:
            raise SourceChangedError
    return PerTree(
        forest.n_trees,
        lambda tree: np.repeat(np.arange(n_rows), bagging.row_counts(tree, 0, n_rows, units)),
    )
