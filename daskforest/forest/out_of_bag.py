"""Out-of-bag predictions: each training row, from the trees that did not draw it."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from daskforest.forest.group import GroupSource
from daskforest.forest.model import Forest, add_trees
from daskforest.table.fingerprint import RowHashes
from daskforest.table.part import Part
from daskforest.table.schema import Schema
from daskforest.table.units import Numbering
from daskforest.tree.sampling import Bagging

_MOST_MARKS, _LEAST_TREES = 2**24, 16


class Votes(NamedTuple):
    sums: np.ndarray
    n_trees: np.ndarray

    def means(self) -> np.ndarray:
        """NaN for a row that every tree drew."""
        with np.errstate(invalid="ignore"):
            return self.sums / self.n_trees[:, None]


def left_out(
    forest: Forest, part: Part, index: int, numbering: Numbering, first_tree: int = 0
) -> Iterator[np.ndarray]:
    """For each tree in order, whether it left out each row of part number `index`."""
    assert forest.training is not None
    bagging, first_row = forest.training.bagging, int(numbering.first_rows[index])
    units = numbering.units(part, index, forest.classes)
    for tree in range(first_tree, first_tree + forest.n_trees):
        yield bagging.row_counts(tree, first_row, part.n_rows, units) == 0


def left_out_units(bagging: Bagging, n_trees: int, units: np.ndarray) -> Iterator[np.ndarray]:
    """The same for any units, without their rows or the trees."""
    return (bagging.row_counts(tree, 0, len(units), units) == 0 for tree in range(n_trees))


def left_out_among(
    forest: Forest, part: Part, index: int, numbering: Numbering, rows: np.ndarray
) -> Iterator[np.ndarray]:
    assert forest.training is not None
    units = numbering.units_among(part, index, forest.classes, rows)
    return left_out_units(forest.training.bagging, forest.n_trees, units)


def _turns(forest: Forest, n_rows: int) -> Iterator[list[tuple[GroupSource, int, int]]]:
    """The trees in order, as ranges of groups, in turns whose marks take little memory."""
    size, turn, n_taken = max(_MOST_MARKS // n_rows, _LEAST_TREES), [], 0
    for group in forest.groups:
        for first in range(0, group.n_trees, size):
            turn.append((group, first, min(size, group.n_trees - first)))
            if (n_taken := n_taken + turn[-1][2]) >= size:
                yield turn
                turn, n_taken = [], 0
    if turn:
        yield turn


def vote(
    part: Part,
    index: int,
    forest: Forest,
    numbering: Numbering,
    first_tree: int = 0,
    earlier: Votes | None = None,
) -> Votes:
    """Add the votes of a forest, or of its trees from `first_tree` on, for part number `index`."""
    votes = Votes(np.zeros((part.n_rows, forest.width)), np.zeros(part.n_rows, np.int32))
    for total, start in zip(votes, earlier or (), strict=False):
        total += start
    is_out = left_out(forest, part, index, numbering, first_tree)
    for turn in _turns(forest, part.n_rows) if part.n_rows else ():
        marks = [np.stack(list(islice(is_out, n_trees))) for _, _, n_trees in turn]
        for lines in marks:
            votes.n_trees[:] += lines.sum(axis=0, dtype=np.min_scalar_type(len(lines)))
        for rows, encoded in forest.encoded_runs(part.X):
            for (group, first, _), lines in zip(turn, marks, strict=True):
                add_trees(group.read(), first, encoded, lines[:, rows], votes.sums[rows])
    return votes


def features_share(part: Part, schema: Schema, first_row: int) -> int:
    """The part's share of `Fingerprint.features`."""
    return RowHashes(part.n_rows, (band for _, band in schema.encode_bands(part.X))).in_order(
        first_row
    )
