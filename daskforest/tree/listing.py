"""Searching a node through the index of `rarities.py`.

    enter_node -> list_codes, for gather_codes -> rank_bins -> fill_from_lists, for fill_histogram

A slot then holds only its feature's rare codes, followed by the usual one, whose bin gets what the
others leave. Sums are integers, so that is exact.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, routine
from daskforest.tree.compress import compress
from daskforest.tree.histogram import bins_of, gather_codes, lane_stride, slot_bins, slot_codes
from daskforest.tree.layout import MAX_ROWS, SLOTS, STEP, Work
from daskforest.tree.pointers import Pointer, Record, advance, bit_count, prefetch, retype, signed
from daskforest.tree.rarities import Rarities
from daskforest.tree.simd import as_bits, first_lanes, gather, integer_sum, load, splat, store
from daskforest.tree.totals import counts_rows_apart

_STEPS_PER_MISS = 64  # what reading a constant feature costs, in steps along a row's rare codes
# Where a feature has more rare codes than this for each row of the node, the rows are read instead.
_RARE_CODES_PER_ROW = 3
_BIN_WORDS = 2**16 // 64


class Lists(NamedTuple):
    """One grower's scratch."""

    stamps: np.ndarray  # per row of the table: `span[0]` plus its place in the node, or else less
    span: np.ndarray  # the range of the node's stamps
    is_skipped: np.ndarray  # per feature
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
        span=np.zeros(2, np.int64),
        is_skipped=np.empty(len(rarities.usual), np.int8),
        totals=np.empty(n_lanes, np.int64),
        lengths=np.empty(SLOTS, np.int64),
        places=np.empty((SLOTS, n_places), np.int32),
        n_places=n_places,
        entries=np.empty(n_places, np.int32),
        counting=np.arange(n_places, dtype=np.int32),
        taken=np.empty(2 * _BIN_WORDS, np.int64),
    )


@routine
def enter_node(
    work: Work, settings: Record, node: Record, rarities: Rarities, lists: Lists
) -> Pointer:
    """Returns a flag for each feature that is known to be constant in the node."""
    first, n_rare = lists.span[1], 0
    if first + node.n_rows > MAX_ROWS:  # the stamps have run out
        for row in range(lists.n_places - 2 * STEP):
            lists.stamps[row] = -1
        first = 0
    lists.span[0], lists.span[1] = first, first + node.n_rows
    for i in range(node.n_rows):
        row = signed(work.rows[i])
        lists.stamps[row] = first + i
        n_rare += rarities.row_starts[row + 1] - rarities.row_starts[row]
    lists.totals[node.n_lanes - 1] = node.n_rows  # stays only if rows are counted apart
    for index in range(settings.n_targets + (settings.n_targets > 0)):
        lists.totals[index] = work.totals[index]
    for label in range(settings.n_classes):
        if work.class_lanes[label + 1] > work.class_lanes[label]:
            total = integer_sum(load(work.class_sums, label * SLOTS, SLOTS))
            lists.totals[work.class_lanes[label]] = total

    # About n_features / n_rare constant features are drawn for each one that varies.
    n_features = rarities.n_features
    if n_rare > _STEPS_PER_MISS * settings.max_features * n_features // (n_rare + 1):
        return work.is_constant
    for feature in range(n_features):
        lists.is_skipped[feature] = 1
    for i in range(node.n_rows):
        row = signed(work.rows[i])
        for entry in range(rarities.row_starts[row], rarities.row_starts[row + 1]):
            lists.is_skipped[rarities.features[entry]] = 0
    return lists.is_skipped


@inline
def fetch_lists(rarities: Rarities, features: Pointer, n_features: int) -> None:
    """Start the cache misses of several features together."""
    for i in range(n_features):
        prefetch(rarities.rows, rarities.starts[features[i]])
        prefetch(rarities.codes, rarities.starts[features[i]])


@routine
def list_codes(
    work: Work,
    settings: Record,
    n_rows: int,
    rarities: Rarities,
    lists: Lists,
    column: Pointer,
    feature: int,
    slot: int,
) -> bool:
    """Put the node's rare codes in the slot, note the range of all its codes, and say if they vary."""
    codes, places = slot_codes(work, settings, slot), advance(lists.places, slot * lists.n_places)
    first, n_rare = (
        rarities.starts[feature],
        rarities.starts[feature + 1] - rarities.starts[feature],
    )
    usual, n_listed = rarities.usual[feature], 0
    if n_rare < _RARE_CODES_PER_ROW * n_rows:
        source, entries = advance(rarities.codes, first), lists.entries
        for i in range(0, n_rare, STEP):
            found = gather(lists.stamps, rarities.rows, first + i, STEP) - lists.span[0]
            kept = as_bits((found >= 0) & first_lanes(n_rare - i, STEP))
            store(places, n_listed, compress(found, kept))
            store(entries, n_listed, compress(load(lists.counting, i, STEP), kept))
            n_listed += bit_count(kept)
    else:
        source, entries = codes, places
        gather_codes(work, column, work.rows, n_rows, codes, slot)
        for i in range(0, n_rows, STEP):
            kept = as_bits((load(codes, i, STEP) != usual) & first_lanes(n_rows - i, STEP))
            store(places, n_listed, compress(load(lists.counting, i, STEP), kept))
            n_listed += bit_count(kept)
    if not n_listed:
        return False
    for i in range(n_listed):
        codes[i] = source[entries[i]]
    lists.lengths[slot] = n_listed
    store(codes, n_listed, splat(usual if n_listed < n_rows else codes[0], STEP))
    return gather_codes(work, codes, retype(lists.counting, np.uint32), n_listed + 1, codes, slot)


@routine
def rank_bins(work: Work, settings: Record, lists: Lists, slot: int, n_bins: int) -> int:
    """Number the bins that the slot's codes fall in, so that the scan meets no empty one."""
    codes, ranks = slot_codes(work, settings, slot), slot_bins(work, settings, slot)
    n_codes, taken, before = lists.lengths[slot] + 1, lists.taken, advance(lists.taken, _BIN_WORDS)
    for i in range(0, n_codes, STEP):
        store(lists.entries, i, bins_of(work, slot, load(codes, i, STEP)))
    for word in range((n_bins >> 6) + 1):
        taken[word] = word == 0  # the bin for missing codes keeps its place
    for i in range(n_codes):
        taken[lists.entries[i] >> 6] |= 1 << (lists.entries[i] & 63)
    n_taken = 0
    for word in range((n_bins >> 6) + 1):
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
                place = lists.places[slot * lists.n_places + i]
                lane = node.n_lanes - n_amounts + index if index else signed(work.labels[place])
                cells[lane * stride + signed(ranks[i]) * SLOTS] += amounts[place]
                cells[lane * stride + usual] -= amounts[place]
