"""The split finder: draw a node's features, and search them SLOTS at a time.

`lists` is None unless the table is indexed. Numba then drops those branches before it compiles them.
"""

from daskforest.tree.arithmetic import INFINITY
from daskforest.tree.bounds import is_hopeless
from daskforest.tree.compiler import inline, routine
from daskforest.tree.criteria import node_score
from daskforest.tree.draws import draw_features, mark_constant, undo_draws
from daskforest.tree.excerpts import Excerpt
from daskforest.tree.histogram import (
    bin_as_is,
    bin_evenly,
    bin_limit,
    fill_histogram,
    gather_codes,
    last_code_of_bin,
    slot_bins,
    slot_codes,
)
from daskforest.tree.layout import (
    BEST,
    LOGS,
    MAX_CELLS,
    N_BUFFERS,
    SLOT_BINNED,
    SLOT_BUFFER,
    SLOT_FEATURE,
    SLOT_HIGH,
    SLOT_KIND,
    SLOT_LOW,
    SLOT_MISSING,
    SLOTS,
    SQUARES,
    Work,
)
from daskforest.tree.levels import BINS_ORDERED, UNORDERED, apply_order, order_bins, order_codes
from daskforest.tree.listing import (
    Lists,
    draw_present,
    enter_node,
    fill_from_lists,
    list_codes,
    list_rows,
    rank_bins,
    slot_places,
    spread_best_codes,
)
from daskforest.tree.nodes import NUMBER
from daskforest.tree.pointers import Pointer, Record, advance
from daskforest.tree.ranking import last_code_of_rank, rank_by_comparing, rank_by_sorting
from daskforest.tree.scan import scan_histogram
from daskforest.tree.totals import assign_lanes

COMPARE_UP_TO = 32  # nodes this small try every distinct value
MIN_WINDOW = 256


@inline
def _compares(settings: Record, node: Record) -> bool:
    """Whether the node is small enough to rank its rows by comparing them all."""
    return node.n_rows <= min(
        COMPARE_UP_TO, settings.max_bins if settings.max_bins else COMPARE_UP_TO
    )


@inline
def _take_feature(work: Work, settings: Record, node: Record, feature: int, slot: int) -> None:
    """Note whose codes a slot now holds, and put those of a category in order if it is time to."""
    work.slots[SLOT_FEATURE + slot], work.slots[SLOT_KIND + slot] = feature, NUMBER
    n_levels = work.n_levels[feature]
    if n_levels:
        work.slots[SLOT_KIND + slot] = UNORDERED
        if _compares(settings, node) or n_levels > bin_limit(settings, node):
            order_codes(work, settings, node, slot)


@inline
def _search_slots(
    work: Work, settings: Record, node: Record, lists: Lists | None, width: int
) -> None:
    """Bin, sum and scan the first `width` slots."""
    n_rows, limit, slots = node.n_rows, bin_limit(settings, node), work.slots
    compare, n_unordered = _compares(settings, node), 0
    # Sorting is for max_bins=None. Its windows keep the histogram no larger than the node.
    sort, window, n_distinct = False, 0, 0
    if not limit and not compare:
        limit = window = max(min(2 * n_rows, MAX_CELLS) // node.n_lanes, MIN_WINDOW)
        for slot in range(width):
            sort |= slots[SLOT_HIGH + slot] - slots[SLOT_LOW + slot] >= window
    skip, winner = 0, -1
    while True:
        n_bins = 0
        for slot in range(width):
            codes, ranks = slot_codes(work, settings, slot), slot_bins(work, settings, slot)
            bin_as_is(work, slot, N_BUFFERS + slot)
            n_codes = lists.lengths[slot] + 1 if lists is not None else n_rows
            if compare:
                rank_by_comparing(codes, n_codes, ranks)
                n_bins = max(n_bins, n_codes)
            elif sort:
                high = slots[SLOT_HIGH + slot]
                found = rank_by_sorting(codes, n_codes, high, work.sorting, skip, window, ranks)
                n_distinct = max(n_distinct, found)
                n_bins = max(min(n_distinct - skip, window + 1), 1)
            elif slots[SLOT_KIND + slot] == UNORDERED:
                bin_as_is(work, slot, slots[SLOT_BUFFER + slot])
                n_bins = max(n_bins, work.n_levels[slots[SLOT_FEATURE + slot]])
                n_unordered += 1
            else:
                found = bin_evenly(work, node, slot, limit)
                if lists is not None:
                    found = rank_bins(work, settings, lists, slot, found)
                n_bins = max(n_bins, found)
        if lists is not None:
            fill_from_lists(work, settings, node, lists, n_bins, width)
        else:
            fill_histogram(work, settings, node, work.histogram, n_bins, 0, width)
        for slot in range(width if n_unordered else 0):
            if slots[SLOT_KIND + slot] == UNORDERED:
                order_bins(work, settings, node, slot, n_bins)
        slot, last_bin = scan_histogram(work, settings, node, n_bins, width)
        if slot >= 0:
            winner, node.cut = slot, last_code_of_bin(work, slot, last_bin)
            if compare | sort | (lists is not None):
                codes, ranks = slot_codes(work, settings, slot), slot_bins(work, settings, slot)
                n_codes = lists.lengths[slot] + 1 if lists is not None else n_rows
                node.cut = last_code_of_rank(codes, ranks, n_codes, last_bin)
        skip += window
        if skip + 1 >= n_distinct:
            break
    if winner >= 0:
        if slots[SLOT_BINNED + winner] == BINS_ORDERED:
            apply_order(work, settings, node, winner)
        # Swap buffers, so that the partition need not gather these codes again.
        for field in (SLOT_BUFFER, SLOT_KIND, SLOT_MISSING):
            slots[field + BEST], slots[field + winner] = slots[field + winner], slots[field + BEST]


@inline
def forget_cut(node: Record) -> None:
    node.feature, node.score, node.tiebreak = -1, -INFINITY, 0.0


@inline
def _is_unbeatable(settings: Record, node: Record) -> bool:
    """Whether a small node's cut leaves both sides pure. Later features could only tie, and so lose."""
    is_pure = (settings.n_classes > 0) & (settings.score != LOGS) & (node.score >= node.weight)
    return (is_pure & (node.n_rows <= COMPARE_UP_TO)) | ((node.n_rows == 2) & (node.feature >= 0))


@inline
def _may_skip(settings: Record, node: Record, excerpt: Excerpt) -> bool:
    """Whether `bounds.py` may rule features out. That changes which of them share a scan.

    It could then change a tie between the sides of missing values or between windows, or where
    rounded weights end a small node's search.
    """
    is_rounded = (settings.weighted > 0) & (settings.n_classes > 0) & (node.n_rows <= COMPARE_UP_TO)
    is_sensitive = excerpt.has_missing | (settings.max_bins == 0) | is_rounded
    return (settings.score == SQUARES) & (not is_sensitive)


@routine
def find_split(
    work: Work,
    settings: Record,
    node: Record,
    source: Pointer,
    stride: int,
    excerpt: Excerpt,
    lists: Lists | None,
) -> None:
    """Record in the node its best cut among `max_features` features that vary in it."""
    forget_cut(node)
    assign_lanes(work, settings, node)
    n_rows, n_missing = node.n_rows, settings.max_features
    may_skip, base = _may_skip(settings, node, excerpt), 0.0
    if lists is not None:
        enter_node(work, settings, node, lists)
        base = node_score(work, settings, node)
    n_drawn = n_candidates = candidate = width = 0
    while True:
        if candidate == n_candidates:
            candidate = 0
            if lists is not None:
                n_drawn, n_candidates = draw_present(
                    work, settings, node, excerpt, n_drawn, n_missing
                )
            else:
                n_drawn, n_candidates = draw_features(work, settings, node, n_drawn, n_missing)
        if n_candidates:
            feature, is_skipped = work.candidates[candidate], False
            candidate += 1
            if lists is not None:
                n_listed = list_rows(excerpt, lists, feature, width)
                varies, places = n_listed > 0, slot_places(lists, width)
                if varies & may_skip:
                    is_skipped = is_hopeless(work, settings, node, base, places, n_listed)
                if varies and not is_skipped:
                    varies = list_codes(work, settings, n_rows, excerpt, lists, feature, width)
            else:
                column, codes = advance(source, feature * stride), slot_codes(work, settings, width)
                varies = gather_codes(work, column, work.rows, n_rows, codes, width)
            if not varies:
                mark_constant(work, node, feature)
            elif not is_skipped:
                _take_feature(work, settings, node, feature, width)
                width += 1
            n_missing -= varies
        done = (n_missing == 0) | (n_candidates == 0)
        if (width == SLOTS) | ((done | (n_rows == 2)) & (width > 0)):
            _search_slots(work, settings, node, lists, width)
            width = 0
            done |= _is_unbeatable(settings, node)
        if done:
            break
    undo_draws(work, settings, n_drawn)
    if lists is not None and node.feature >= 0:
        spread_best_codes(work, settings, node, excerpt, lists)
