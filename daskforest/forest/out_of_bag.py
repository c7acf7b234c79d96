"""Out-of-bag predictions: each training row, from the trees that did not draw it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskforest.forest.group import Group
from daskforest.forest.model import Forest, add_tree
from daskforest.table.fingerprint import RowHashes
from daskforest.table.part import Part
from daskforest.table.schema import Schema
from daskforest.table.units import Numbering


class Votes(NamedTuple):
    sums: np.ndarray
    n_trees: np.ndarray

    def means(self) -> np.ndarray:
        """NaN for a row that every tree drew."""
        with np.errstate(invalid="ignore"):
            return self.sums / self.n_trees[:, None]


def left_out(
    forest: Forest, part: Part, index: int, numbering: Numbering, first_tree: int = 0
) -> Iterator[tuple[Group, int, np.ndarray]]:
    """For each tree in order: its group, its place there, and the part's rows that it left out."""
    assert forest.training is not None
    bagging, first_row = forest.training.bagging, int(numbering.first_rows[index])
    units = numbering.units(part, index, forest.classes)
    for first, group in forest.read_groups():
        for place in range(group.n_trees):
            counts = bagging.row_counts(first_tree + first + place, first_row, part.n_rows, units)
            yield group, place, np.flatnonzero(counts == 0)


def left_out_among(
    forest: Forest, part: Part, index: int, numbering: Numbering, rows: np.ndarray
) -> Iterator[np.ndarray]:
    """For each tree in order, whether it left out each of these rows of the part."""
    for _, _, unseen in left_out(forest, part, index, numbering):
        is_out = np.zeros(part.n_rows, bool)
        is_out[unseen] = True
        yield is_out[rows]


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
    if part.n_rows:
        is_sparse = scipy.sparse.issparse(part.X)  # and so too large to encode at once
        encoded = None if is_sparse else forest.prepare(forest.schema.encode(part.X))
        for group, place, rows in left_out(forest, part, index, numbering, first_tree):
            if encoded is None:
                tree = forest.alone(group.tree(place))
                votes.sums[rows] = tree.add_values(part.X.tocsr()[rows], votes.sums[rows])
            else:
                add_tree(group, place, encoded, rows, votes.sums)
            votes.n_trees[rows] += 1
    return votes


def features_share(part: Part, schema: Schema, first_row: int) -> int:
    """The part's share of `Fingerprint.features`."""
    return RowHashes(part.n_rows, schema.encode_columns(part.X)).in_order(first_row)
