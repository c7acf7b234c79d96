"""Searching a node through the index of `rarities.py`, or an excerpt of it.

    draw_present, for draw_features -> list_rows and list_codes, for gather_codes
    -> rank_bins or a ranking -> fill_from_lists, for fill_histogram

A slot then holds only its feature's rare codes, followed by the usual one, whose bin gets what the
others leave. Sums are integers, so that is exact.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, routine
from daskforest.tree.compress import compress
from daskforest.tree.draws import MOST_SHUFFLED, count_turns, draw_among, draw_features
from daskforest.tree.excerpts import Excerpt
from daskforest.tree.histogram import bins_of, gather_codes, lane_stride, slot_bins, slot_codes
from daskforest.tree.layout import BEST, MAX_ROWS, SLOTS, STEP, Work
from daskforest.tree.pointers import Pointer, Record, advance, bit_count, prefetch, retype, signed
from daskforest.tree.rarities import LENGTH_MASK, START_SHIFT, Rarities
from daskforest.tree.simd import as_bits, first_lanes, gather, integer_sum, load, splat, store
from daskforest.tree.totals import counts_rows_apart

_TURNS_PER_PRESENT = 8  # with more, the turns of the present features are worked out instead
_SOON_PURE_ROWS, _FEW_DRAWS = 8, 16  # the search of so small a node often ends early
_LEAST_BIN_WORDS = 2**16 // 64


class Lists(NamedTuple):
    """One grower's scratch."""

    stamps: np.ndarray  # per table row: `stamped[0]` plus its place in the node, or else less
    stamped: np.ndarray  # the range of the node's stamps
    totals: np.ndarray  # per lane
    lengths: np.ndarray  # per slot
    places: np.ndarray  # SLOTS x n_places: where in the node each listed code is
    n_places: int
    entries: np.ndarray  # for one slot: where in the index each is, and later its bin
    counting: np.ndarray  # 0, 1, 2, ...
    taken: np.ndarray  # a bit for each bin; then, for each word, the bits that are set before it


def make_lists(rarities: Rarities, n_lanes: int) -> Lists:
    n_rows = len(rarities.row_starts) - 1
    n_places = n_rows + 2 * STEP
    return Lists(
        stamps=np.full(n_rows, -1, np.int32),
        stamped=np.zeros(2, np.int64),
        totals=np.empty(n_lanes, np.int64),
        lengths=np.empty(SLOTS, np.int64),
        places=np.empty((SLOTS, n_places), np.int32),
        n_places=n_places,
        entries=np.empty(n_places, np.int32),
        counting=np.arange(n_places, dtype=np.int32),
        taken=np.empty(2 * (_LEAST_BIN_WORDS + n_rows // 64 + 2), np.int64),
    )


@routine
def enter_node(work: Work, settings: Record, node: Record, lists: Lists) -> None:
    first = lists.stamped[1]
    if first + node.n_rows > MAX_ROWS:  # the stamps have run out
        for row in range(lists.n_places - 2 * STEP):
            lists.stamps[row] = -1
        first = 0
    lists.stamped[0], lists.stamped[1] = first, first + node.n_rows
    for i in range(node.n_rows):
        lists.stamps[work.rows[i]] = first + i
    lists.totals[node.n_lanes - 1] = node.n_rows  # stays only if rows are counted apart
    for index in range(settings.n_targets + (settings.n_targets > 0)):
        lists.totals[index] = work.totals[index]
    for label in range(settings.n_classes):
        if work.class_lanes[label + 1] > work.class_lanes[label]:
            total = integer_sum(load(work.class_sums, label * SLOTS, SLOTS))
            lists.totals[work.class_lanes[label]] = total


@routine
def draw_present(
    work: Work, settings: Record, node: Record, excerpt: Excerpt, n_drawn: int, n_missing: int
) -> tuple[int, int]:
    """As `draw_features`, but only features with a rare code in the excerpt become candidates."""
    n_turns, n_present = count_turns(settings), excerpt.n_present
    n_wanted = _FEW_DRAWS + (n_missing if n_drawn or node.n_rows > _SOON_PURE_ROWS else 0)
    is_reversible = MOST_SHUFFLED < settings.n_features == excerpt.n_features
    found, n_found = retype(work.candidates, np.uint32), 0
    while (n_found == 0) & (n_drawn < n_turns) & (n_present > 0):
        if is_reversible & (n_turns > _TURNS_PER_PRESENT * n_present):
            n_drawn, n_sifted = draw_among(
                work, settings, node, excerpt.present, n_present, n_drawn, 2 * n_wanted
            )
        else:
            n_drawn, n_sifted = draw_features(work, settings, node, n_drawn, n_wanted)
        for i in range(0, n_sifted, STEP):
            is_present = (gather(excerpt.spans, found, i, STEP) & LENGTH_MASK) != 0
            may_vary = is_present & (gather(work.is_constant, found, i, STEP) == 0)
            kept = as_bits(may_vary & first_lanes(n_sifted - i, STEP))
            store(found, n_found, compress(load(found, i, STEP), kept))
            n_found += bit_count(kept)
    for i in range(n_found):  # so that their cache misses overlap
        prefetch(excerpt.rows, excerpt.spans[found[i]] >> START_SHIFT)
    return n_drawn, n_found


@inline
def slot_places(lists: Lists, slot: int) -> Pointer:
    return advance(lists.places, slot * lists.n_places)


@inline
def list_rows(excerpt: Excerpt, lists: Lists, feature: int, slot: int) -> int:
    """Find the node's rows that have a rare code, and return their number."""
    first, n_rare = excerpt.spans[feature] >> START_SHIFT, excerpt.spans[feature] & LENGTH_MASK
    n_listed = 0
    for i in range(0, n_rare, STEP):
        found = gather(lists.stamps, excerpt.rows, first + i, STEP) - lists.stamped[0]
        kept = as_bits((found >= 0) & first_lanes(n_rare - i, STEP))
        store(slot_places(lists, slot), n_listed, compress(found, kept))
        store(lists.entries, n_listed, compress(load(lists.counting, i, STEP), kept))
        n_listed += bit_count(kept)
    lists.lengths[slot] = n_listed
    return n_listed


@inline
def _rare_codes(excerpt: Excerpt, feature: int) -> Pointer:
    return advance(excerpt.codes, excerpt.spans[feature] >> START_SHIFT)


@routine
def list_codes(
    work: Work,
    settings: Record,
    n_rows: int,
    excerpt: Excerpt,
    lists: Lists,
    feature: int,
    slot: int,
) -> bool:
    """Put those rows' codes in the slot, note the range of all the node's, and say if they vary."""
    codes, source = slot_codes(work, settings, slot), _rare_codes(excerpt, feature)
    n_listed = lists.lengths[slot]
    for i in range(n_listed):
        codes[i] = source[lists.entries[i]]
    store(codes, n_listed, splat(excerpt.usual[feature] if n_listed < n_rows else codes[0], STEP))
    return gather_codes(work, codes, retype(lists.counting, np.uint32), n_listed + 1, codes, slot)


@routine
def spread_best_codes(
    work: Work, settings: Record, node: Record, excerpt: Excerpt, lists: Lists
) -> None:
    """The partition needs every row's code."""
    codes, source = slot_codes(work, settings, BEST), _rare_codes(excerpt, node.feature)
    for i in range(0, node.n_rows, STEP):
        store(codes, i, splat(excerpt.usual[node.feature], STEP))
    for i in range(list_rows(excerpt, lists, node.feature, 0)):
        codes[lists.places[i]] = source[lists.entries[i]]
    store(codes, node.n_rows, splat(codes[0], STEP))


@routine
def rank_bins(work: Work, settings: Record, lists: Lists, slot: int, n_bins: int) -> int:
    """Number the bins that the slot's codes fall in, so that the scan meets no empty one."""
    codes, ranks = slot_codes(work, settings, slot), slot_bins(work, settings, slot)
    n_codes, n_words = lists.lengths[slot] + 1, (n_bins >> 6) + 1
    taken, before = lists.taken, advance(lists.taken, n_words)
    for i in range(0, n_codes, STEP):
        store(lists.entries, i, bins_of(work, slot, load(codes, i, STEP)))
    for word in range(n_words):
        taken[word] = word == 0  # the bin for missing codes keeps its place
    for i in range(n_codes):
        taken[lists.entries[i] >> 6] |= 1 << (lists.entries[i] & 63)
    n_taken = 0
    for word in range(n_words):
        before[word], n_taken = n_taken, n_taken + bit_count(taken[word])
    for i in range(n_codes):
        word, lower = lists.entries[i] >> 6, (1 << (lists.entries[i] & 63)) - 1
        ranks[i] = before[word] + bit_count(taken[word] & lower)
    return n_taken - 1


@routine
def fill_from_lists(
    work: Work, settings: Record, node: Record, lists: Lists, n_bins: int, width: int
) -> None:
    stride = lane_stride(n_bins)
    for cell in range(node.n_lanes * stride):
        work.histogram[cell] = 0
    n_amounts = 1 + counts_rows_apart(settings) if settings.n_classes else node.n_lanes
    for slot in range(width):
        ranks, cells = slot_bins(work, settings, slot), advance(work.histogram, slot)
        usual = signed(ranks[lists.lengths[slot]]) * SLOTS
        for lane in range(node.n_lanes):
            cells[lane * stride + usual] = lists.totals[lane]
        for index in range(n_amounts):
            amounts = advance(work.amounts, index * settings.capacity)
            for i in range(lists.lengths[slot]):
                place = slot_places(lists, slot)[i]
                lane = node.n_lanes - n_amounts + index if index else signed(work.labels[place])
                cells[lane * stride + signed(ranks[i]) * SLOTS] += amounts[place]
                cells[lane * stride + usual] -= amounts[place]
