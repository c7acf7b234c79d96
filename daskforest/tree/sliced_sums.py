"""What one slice of the rows adds to the nodes at the top of a tree that no task can hold.

Slices keep no state between passes: each draws its stretch of the bag and follows the cuts so far.
Nodes are numbered as they are made, from 0 at the root.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskforest.tree import slices
from daskforest.tree.histogram import MOST_COPIED_CELLS, N_COPIES
from daskforest.tree.layout import (
    COUNT_SHIFT,
    NODE,
    ROW_MASK,
    SLOT_HIGH,
    SLOT_LOW,
    SLOT_MISSING,
    SLOTS,
)
from daskforest.tree.pointers import frozen
from daskforest.tree.recipe import Rows
from daskforest.tree.totals import counts_rows_apart
from daskforest.tree.workspace import Workspace

NO_CODE = 2**62
_HUGE_PAGE = 2**21


class Cut(NamedTuple):
    feature: int
    order: np.ndarray | None  # for a category: each code's place in the order that is cut
    last_left: int
    missing_left: int
    children: tuple[int, int]


class Extent(NamedTuple):
    """The result of the first pass over a node. Extents combine by sums, minima and maxima."""

    n_rows: int
    max_weight: float
    target_ranges: np.ndarray  # targets x (lowest, highest)
    ranges: np.ndarray  # features x (lowest code present, highest code, whether any is missing)
    beside: tuple[int, int]  # the codes on either side of its parent's cut


class Sums(NamedTuple):
    """The result of the second pass. Every class has a lane, present or not."""

    totals: np.ndarray  # by class, or the targets and then the weight
    own_loss: int
    histograms: list[np.ndarray]  # for each feature, lanes x bins; a category has a bin per code


def join_extents(extents: Sequence[Extent]) -> Extent:
    n_rows, weights, targets, ranges, beside = zip(*extents, strict=True)
    target_ranges, code_ranges = np.max(targets, axis=0), np.max(ranges, axis=0)
    target_ranges[:, 0], code_ranges[:, 0] = (
        np.min(targets, axis=0)[:, 0],
        np.min(ranges, axis=0)[:, 0],
    )
    below, above = zip(*beside, strict=True)
    return Extent(sum(n_rows), max(weights), target_ranges, code_ranges, (max(below), min(above)))


def join_sums(parts: Sequence[Sums]) -> Sums:
    totals, own_loss, histograms = zip(*parts, strict=True)
    by_feature = zip(*histograms, strict=True)
    return Sums(np.sum(totals, axis=0), sum(own_loss), [np.sum(h, axis=0) for h in by_feature])


def _on_huge_pages(size: int, dtype: np.dtype) -> np.ndarray:
    """A worker's memory is always fresh, and small fresh pages cost more than filling them does."""
    page = _HUGE_PAGE // dtype.itemsize
    if size < page:
        return np.empty(size, dtype)
    room = np.empty(size + 2 * page, dtype)  # NumPy asks for huge pages from 4 MB on
    return room[-room.ctypes.data % _HUGE_PAGE // dtype.itemsize :][:size]


class SliceOfTree:
    """One tree's draws from one slice of the rows, until the workspace is used again."""

    def __init__(
        self, space: Workspace, tree: int, rows: Rows, first_row: int, cuts: dict[int, Cut]
    ) -> None:
        self.recipe, self.rows, self.cuts = space.recipe, rows, cuts
        self.codes = frozen(rows.codes)
        self.n_drawn = space.load(tree, rows, space.draw(tree, rows, first_row))
        self.work, self.settings = space.work, space.settings
        self.node = np.zeros(1, NODE)[0]

    def measure(self, features: dict[int, np.ndarray]) -> dict[int, Extent]:
        """The extent of each node, with the ranges of the features listed for it."""
        extents, work = {}, self.work
        for number, n_rows, beside in self._visit(features):
            ranges = np.tile([NO_CODE, 0, 0], (len(features[number]), 1))
            targets, max_weight = np.tile([np.inf, -np.inf], (self.recipe.n_targets, 1)), 0.0
            if n_rows:
                slices.measure_slice(work, self.settings, self.node)
                targets, max_weight = (
                    work.target_ranges.reshape(-1, 2).copy(),
                    self.node["max_weight"],
                )
                for found, feature in zip(ranges, features[number], strict=True):
                    self._read(feature)
                    found[:] = work.slots[[SLOT_LOW, SLOT_HIGH, SLOT_MISSING]]
            extents[number] = Extent(n_rows, float(max_weight), targets, ranges, beside)
        return extents

    def sum(self, nodes: dict[int, tuple[np.ndarray, Extent]]) -> dict[int, Sums]:
        """The sums of each node that has rows here, given its features and its whole extent."""
        return {
            number: self._sum_node(*nodes[number])
            for number, n_rows, _ in self._visit(nodes)
            if n_rows
        }

    def extract(self, numbers: Iterable[int]) -> dict[int, tuple[Rows, np.ndarray]]:
        """The rows of each node, and how often each was drawn."""
        bounds = {n: (self.node["start"], self.node["stop"]) for n, _, _ in self._visit(numbers)}
        ends, n_features = np.array(list(bounds.values())), len(self.codes)
        copies = _on_huge_pages(n_features * int(np.diff(ends).sum()), self.codes.dtype)
        slices.copy_nodes(self.codes, self.work.entries, ends, copies)
        samples, others = {}, self.rows._replace(codes=self.codes[:0], units=None)
        for number, (start, stop) in bounds.items():
            entries = self.work.entries[start:stop]
            codes, copies = np.split(copies, [n_features * len(entries)])
            rows = others.take(entries & ROW_MASK)._replace(codes=codes.reshape(n_features, -1))
            samples[number] = rows, (entries >> COUNT_SHIFT).astype(np.uint16)
        return samples

    def _sum_node(self, features: np.ndarray, extent: Extent) -> Sums:
        work, settings, node, recipe = self.work, self.settings, self.node, self.recipe
        slices.measure_slice(work, settings, node)
        node["n_rows"], node["max_weight"] = extent.n_rows, extent.max_weight
        work.target_ranges[:] = extent.target_ranges.ravel()
        slices.tally_slice(work, settings, node)
        totals = (
            work.totals.copy() if recipe.n_targets else work.class_sums.reshape(-1, SLOTS).sum(1)
        )
        n_lanes = node["n_lanes"] = len(totals) + counts_rows_apart(settings)
        histograms = []
        for feature, (low, high, _) in zip(features, extent.ranges, strict=True):
            self._read(feature)
            n_bins = n_levels = int(recipe.n_levels[feature])
            if not n_levels:
                work.slots[[SLOT_LOW, SLOT_HIGH]] = low, high
                n_bins = slices.choose_bins(work, settings, node, 0)
            n_cells = n_lanes * (n_bins + 1) * SLOTS
            cells = np.empty(max(n_cells, N_COPIES * MOST_COPIED_CELLS), np.int64)
            slices.sum_slice(work, settings, node, cells, n_bins, n_levels > 0)
            histograms.append(cells[:n_cells:SLOTS].reshape(n_lanes, -1).copy())
        return Sums(totals, int(node["own_loss"]), histograms)

    def _read(self, feature: int) -> None:
        slices.read_slice(self.work, self.settings, self.node, self.codes[feature], 0)

    def _visit(self, wanted: Iterable[int]) -> Iterator[tuple[int, int, tuple[int, int]]]:
        """Point `node` at each wanted node in turn, cutting only the nodes on the way to them."""
        needed = set(wanted)
        for number in sorted(self.cuts, reverse=True):
            if needed.intersection(self.cuts[number].children):
                needed.add(number)
        stack = [(0, 0, self.n_drawn, (0, NO_CODE))]
        while stack:
            number, start, stop, beside = stack.pop()
            self.node["start"], self.node["stop"] = start, stop
            if number not in needed:
                continue
            if number not in self.cuts:
                yield number, stop - start, beside
                continue
            cut = self.cuts[number]
            n_left, beside = self._cut(cut) if stop > start else (0, (0, NO_CODE))
            left, right = cut.children
            stack += [(right, start + n_left, stop, beside), (left, start, start + n_left, beside)]

    def _cut(self, cut: Cut) -> tuple[int, tuple[int, int]]:
        column = self.codes[cut.feature]
        order = column[:0] if cut.order is None else frozen(cut.order)
        self.node["cut"], self.node["missing_left"] = cut.last_left, cut.missing_left
        n_left, (below, above) = slices.cut_slice(
            self.work, self.settings, self.node, column, order
        )
        return n_left, (below, above or NO_CODE)
