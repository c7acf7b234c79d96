"""Units: the numbers by which bags draw rows. See `daskforest.tree.sampling`."""

from typing import NamedTuple

import numpy as np

from daskforest.table.census import Census, hash_groups
from daskforest.table.part import Part
from daskforest.table.targets import Classes, encode_labels, positions_in


class Numbering(NamedTuple):
    """How to number the rows of any one part, without the others."""

    first_rows: np.ndarray  # of each part, then the total
    strata: tuple[int, ...]
    group_hashes: np.ndarray | None = None  # sorted
    group_numbers: np.ndarray | None = None
    class_starts: np.ndarray | None = None  # parts x classes: the first unit of each

    @property
    def is_by_position(self) -> bool:
        return self.group_hashes is None and self.class_starts is None

    def units(self, part: Part, index: int, classes: Classes) -> np.ndarray | None:
        """The unit of each row of part number `index`, or None where that is the row's position."""
        if self.group_hashes is not None and self.group_numbers is not None:
            places = np.searchsorted(self.group_hashes, hash_groups(part.groups))
            return self.group_numbers.take(places, mode="clip")
        if self.class_starts is None:
            return None
        labels = encode_labels(part.y, classes)[0]
        order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels, None, len(classes[0]))
        shifts = self.class_starts[index] - (np.cumsum(sizes) - sizes)
        units = np.empty(len(labels), np.int32)
        units[order] = np.arange(len(labels)) + np.repeat(shifts, sizes)
        return units

    def units_among(self, part: Part, index: int, classes: Classes, rows: np.ndarray) -> np.ndarray:
        """The units of some rows of that part, even if they are positions."""
        units = self.units(part, index, classes)
        return self.first_rows[index] + rows if units is None else units[rows]


def class_counts(census: Census, classes: Classes, output: int, weighted_only: bool) -> np.ndarray:
    """Parts x classes of row counts."""
    counts = np.zeros((len(census.parts), len(classes[output])), np.int64)
    for row, facts in zip(counts, census.parts, strict=True):
        found = facts.outputs[output]
        places = positions_in(classes[output], found.labels)
        row[places] = found.n_weighted_rows if weighted_only else found.n_rows
    return counts


def number_rows(census: Census, classes: Classes, by_class: bool) -> Numbering:
    """Groups are numbered as they first appear, and rows `by_class` one class after another."""
    first_rows = np.cumsum([0, *(facts.n_rows for facts in census.parts)])
    if census.groups is not None:
        order = np.argsort(census.groups).astype(np.int32)
        return Numbering(first_rows, (len(order),), census.groups[order], order)
    if not by_class:
        return Numbering(first_rows, (int(first_rows[-1]),))
    counts = class_counts(census, classes, 0, weighted_only=False)
    starts = np.cumsum(counts.T).reshape(counts.T.shape).T - counts
    return Numbering(first_rows, tuple(counts.sum(axis=0).tolist()), class_starts=starts)
