"""The crown: the top of a tree that no task can hold, split from sums over slices of the rows.

A node is measured first. If it is small enough, it becomes a *subtree* for the ordinary grower.
Otherwise it is summed, and then cut or made a leaf. The result is the tree that one task would grow.
"""

from dataclasses import dataclass, field

import numpy as np

from daskforest.tree import slices
from daskforest.tree.building import Root, finish, make_draft, prior_only, root_of, trim
from daskforest.tree.draft import SIZES
from daskforest.tree.layout import (
    BEST,
    NODE,
    PENDING,
    SLOT_FEATURE,
    SLOT_HIGH,
    SLOT_LOW,
    SLOT_MISSING,
    SLOTS,
    STEP,
    Work,
)
from daskforest.tree.nodes import LEVEL_SET, NUMBER, RANKED, Tree
from daskforest.tree.pointers import Record
from daskforest.tree.pruning import Grown, graft
from daskforest.tree.recipe import Recipe, Rows
from daskforest.tree.search import COMPARE_UP_TO
from daskforest.tree.sliced_sums import NO_CODE, Cut, Extent, Sums
from daskforest.tree.workspace import Workspace

MIN_SUBTREE_ROWS = 2 * COMPARE_UP_TO  # smaller nodes are searched by comparing rows
_LEAF = -1


def unsupported_by_crown(recipe: Recipe) -> list[str]:
    """The chosen options that need all of a tree's rows in one task."""
    rules = recipe.rules
    chosen = {
        "max_bins=None": rules.max_bins is None,
        "max_leaf_nodes": rules.max_leaf_nodes is not None,
        "quantiles=True": rules.keep_targets,
        "class_weight='balanced_subsample'": rules.balance_each_bag,
    }
    return [name for name, is_chosen in chosen.items() if is_chosen]


@dataclass
class _Node:
    root: Root
    constants: frozenset[int]
    n_candidates: int  # features to measure, in the order drawn
    features: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    extent: Extent | None = None
    record: Record = None
    kind: int = _LEAF
    gain: float = 0.0
    has_missing: bool = False


class Crown:
    """`to_measure` and `to_sum` say what the next passes must find; `subtrees` what is left then."""

    def __init__(
        self, recipe: Recipe, tree: int, no_rows: Rows, subtree_rows: int, expect_cuts: bool
    ) -> None:
        self.recipe, self.tree, self.is_prior = recipe, tree, False
        self.cuts: dict[int, Cut] = {}
        self.to_measure: dict[int, np.ndarray] = {}
        self.to_sum: dict[int, tuple[np.ndarray, Extent]] = {}
        self.subtrees: dict[int, tuple[Root, int]] = {}  # with their numbers of rows
        self.grown: dict[int, Grown] = {}
        self._no_rows, self._subtree_rows = no_rows, subtree_rows
        self._nodes: list[_Node] = []
        self._add_node(root_of(recipe, tree), frozenset(), recipe.rules.max_features * expect_cuts)

    def take_extents(self, extents: dict[int, Extent]) -> None:
        for number, extent in extents.items():
            del self.to_measure[number]
            node = self._nodes[number]
            node.extent = extent
            if not extent.n_rows:
                self.recipe, self.is_prior = prior_only(self.recipe), True
                self._ask_for_extent(number)
            elif extent.n_rows <= self._subtree_rows:
                self.subtrees[number] = node.root, extent.n_rows
            else:
                self._choose_features(number, extent)

    def take_sums(self, all_sums: dict[int, Sums]) -> None:
        for number, sums in sorted(all_sums.items()):
            self._decide(number, *self.to_sum.pop(number), sums)

    def assemble(self) -> Tree:
        """The whole tree, once every subtree is in `grown`."""
        for number in sorted(self.cuts, reverse=True):
            node, cut = self._nodes[number], self.cuts[number]
            left = self._nodes[cut.children[0]].extent
            assert left is not None
            if not node.has_missing:
                node.record["missing_left"] = 2 * left.n_rows >= node.record["n_rows"]
            work, settings = self._scratch(node)
            if cut.order is not None:
                work.level_ranks[BEST, : len(cut.order)] = cut.order
            top = self._draft(work, settings, node, (left.beside[0], left.beside[1] % NO_CODE))
            self.grown[number] = graft(top, *(self.grown.pop(child) for child in cut.children))
        work, _ = self._scratch(self._nodes[0])
        return finish(self.recipe, self.grown.pop(0), work.level_shuffles)

    def _add_node(self, root: Root, constants: frozenset[int], n_candidates: int) -> int:
        self._nodes.append(_Node(root, constants, n_candidates))
        self._ask_for_extent(len(self._nodes) - 1)
        return len(self._nodes) - 1

    def _scratch(self, node: _Node) -> tuple[Work, Record]:
        n_rows = node.extent.n_rows if node.extent else 0
        space = Workspace(self.recipe, self._no_rows)
        space.load(self.tree, self._no_rows, np.zeros(0, np.uint16), n_rows)
        space.settings["root_weight"] = node.root.tree_weight
        return space.work, space.settings

    def _ask_for_extent(self, number: int) -> None:
        node = self._nodes[number]
        node.record = np.zeros(1, NODE)[0]
        for name, value in zip(PENDING.names or (), node.root.pending(0), strict=True):
            node.record[name] = value
        work, settings = self._scratch(node)
        work.is_constant[list(node.constants)] = 1
        n_found = slices.draw_for_node(work, settings, node.record, node.n_candidates)
        node.features = self.to_measure[number] = work.candidates[:n_found].copy()

    def _choose_features(self, number: int, extent: Extent) -> None:
        if not self.is_prior and (options := unsupported_by_crown(self.recipe)):
            raise MemoryError(
                f"Tree {self.tree} drew {extent.n_rows:,} rows, but a task has room for "
                f"{self._subtree_rows:,}, and {' and '.join(options)} cannot work on parts of a tree."
            )
        node, n_wanted = self._nodes[number], self.recipe.rules.max_features
        low, high, missing = extent.ranges.T
        varies = (high > 0) & ((low < high) | (missing > 0))
        node.constants |= set(node.features[~varies].tolist())
        if varies.sum() < n_wanted and len(node.features) == node.n_candidates:
            node.n_candidates = 2 * max(node.n_candidates, n_wanted)
            self._ask_for_extent(number)
            return
        chosen = np.flatnonzero(varies)[:n_wanted]
        self.to_sum[number] = node.features[chosen], extent._replace(ranges=extent.ranges[chosen])

    def _decide(self, number: int, features: np.ndarray, extent: Extent, sums: Sums) -> None:
        node = self._nodes[number]
        (work, settings), record = self._scratch(node), node.record
        record["n_rows"], record["max_weight"] = extent.n_rows, extent.max_weight
        record["own_loss"], work.target_ranges[:] = sums.own_loss, extent.target_ranges.ravel()
        (work.totals if self.recipe.n_targets else work.class_sums[::SLOTS])[:] = sums.totals
        orders: list[tuple[int, np.ndarray | None]] = []
        if slices.open_node(work, settings, record):
            absent = np.flatnonzero(np.diff(work.class_lanes) == 0)
            histograms = [np.delete(histogram, absent, axis=0) for histogram in sums.histograms]
            for first in range(0, len(features), SLOTS):
                batch = slice(first, first + SLOTS)
                slots = zip(features[batch], extent.ranges[batch], histograms[batch], strict=True)
                orders += _scan_batch(work, settings, record, list(slots))
        is_cut, node.gain = slices.judge_cut(work, settings, record)
        if not is_cut:
            self.grown[number] = self._draft(work, settings, node, (0, 0))
            return
        winner = features.tolist().index(record["feature"])
        (node.kind, order), node.has_missing = orders[winner], bool(extent.ranges[winner, 2])
        children, child = [], np.zeros(1, PENDING)[0]
        for side in range(2):
            slices.describe_child(work, record, side, child)
            bounds = float(child["lower"]), float(child["upper"])
            root = Root(
                int(child["key"]), int(child["depth"]), float(settings["root_weight"]), bounds
            )
            children.append(self._add_node(root, node.constants, node.n_candidates))
        where = int(record["cut"]), int(record["missing_left"])
        self.cuts[number] = Cut(int(record["feature"]), order, *where, (children[0], children[1]))

    def _draft(self, work: Work, settings: Record, node: _Node, beside: tuple[int, int]) -> Grown:
        """The node alone, as a tree."""
        room, used = np.ones(1, SIZES)[0], np.zeros(1, SIZES)[0]
        draft = make_draft(self.recipe, room)
        slices.draft_node(work, settings, node.record, draft, used, node.kind, beside)
        draft.gains[0] = node.gain
        return trim(self.recipe, draft, used, np.zeros(0), np.zeros(0))


def _scan_batch(
    work: Work, settings: Record, node: Record, batch: list[tuple[int, np.ndarray, np.ndarray]]
) -> list[tuple[int, np.ndarray | None]]:
    """Scan up to SLOTS features together, as the grower does. Returns their kinds and orders."""
    orders, histograms = [], []
    for slot, (feature, (low, high, missing), histogram) in enumerate(batch):
        kind, order = NUMBER, None
        if work.n_levels[feature]:
            kind, order = _order_levels(work, settings, node, feature, histogram)
            present = np.flatnonzero(histogram.any(axis=0))
            codes = order[present]
            low, high = codes[codes > 0].min(), codes.max()
        work.slots[np.add([SLOT_FEATURE, SLOT_LOW, SLOT_HIGH, SLOT_MISSING], slot)] = (
            feature,
            low,
            high,
            missing,
        )
        n_bins = slices.choose_bins(work, settings, node, slot)
        if order is not None:
            bins = np.pad(codes.astype(np.int32), (0, -len(codes) % STEP))
            slices.find_bins(work, slot, bins)
            by_level, histogram = histogram, np.zeros((len(histogram), n_bins + 1), np.int64)
            np.add.at(histogram.T, bins[: len(codes)], by_level.T[present])
        orders.append((kind, order))
        histograms.append(histogram)
    n_bins = max(histogram.shape[1] for histogram in histograms) - 1
    _lay_out(work.histogram, histograms, n_bins)
    slices.scan_sums(work, settings, node, n_bins, len(batch))
    return orders


def _order_levels(
    work: Work, settings: Record, node: Record, feature: int, by_level: np.ndarray
) -> tuple[int, np.ndarray]:
    n_levels = int(work.n_levels[feature])
    if slices.may_rank_levels(node, n_levels):
        _lay_out(work.level_sums, [by_level], n_levels)
        if slices.rank_levels(work, settings, node, n_levels):
            return LEVEL_SET, work.level_ranks[0, : n_levels + 1].copy()
    return RANKED, work.level_shuffles[work.level_offsets[feature] :][: n_levels + 1].copy()


def _lay_out(buffer: np.ndarray, histograms: list[np.ndarray], n_bins: int) -> None:
    shape = len(histograms[0]), n_bins + 1, SLOTS
    cells = buffer[: np.prod(shape)].reshape(shape)
    cells[:] = 0
    for slot, histogram in enumerate(histograms):
        cells[:, : histogram.shape[1], slot] = histogram
