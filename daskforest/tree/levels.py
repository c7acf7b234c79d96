"""Categories: put the levels in an order, then cut that order like a number.

Ordering by the target finds the best subset, but where levels have few rows it finds noise, and
wins against honest features. There the tree uses its own shuffled order instead.
"""

import numpy as np

from daskforest.tree.compiler import inline, kernel, routine
from daskforest.tree.histogram import (
    bin_as_is,
    fill_histogram,
    gather_codes,
    lane_stride,
    slot_codes,
)
from daskforest.tree.keys import below, derive
from daskforest.tree.layout import (
    MAX_CELLS,
    ROW_MASK,
    SLOT_BIAS,
    SLOT_BINNED,
    SLOT_BUFFER,
    SLOT_FEATURE,
    SLOT_HIGH,
    SLOT_KIND,
    SLOT_LOW,
    SLOTS,
    Work,
)
from daskforest.tree.nodes import LEVEL_SET, RANKED
from daskforest.tree.pointers import Pointer, Record, advance, pointer, signed
from daskforest.tree.ranking import sort_words
from daskforest.tree.totals import weight_mask

_ROWS_PER_PAIR, _ENOUGH_ROWS_PER_LEVEL = 4, 50
CELLS_PER_ROW = 2  # summing by level is tried only where it costs about as much as the rows do
UNORDERED = -1  # as a slot's kind: a category whose order is still to be chosen
BINS_ORDERED = -1  # as its binned row: the histogram is in order, but the codes are not yet
_MEAN_BITS = 30


@inline
def may_order_by_target(node: Record, n_levels: int) -> bool:
    affordable = n_levels * node.n_lanes <= min(CELLS_PER_ROW * node.n_rows, MAX_CELLS)
    return affordable & (n_levels > 2) & (node.n_rows >= _rows_needed(3))


@inline
def _rows_needed(n_present: int) -> int:
    """The more levels, the more orders there are to fit noise with, so the more rows each needs."""
    return n_present * min(_ROWS_PER_PAIR * n_present, _ENOUGH_ROWS_PER_LEVEL)


@inline
def slot_ranks(work: Work, settings: Record, slot: int) -> Pointer:
    return advance(work.level_ranks, work.slots[SLOT_BUFFER + slot] * settings.level_capacity)


@inline
def _level_sum(work: Work, settings: Record, stride: int, index: int, code: int) -> float:
    is_weight = index >= settings.n_targets
    cell = work.level_sums[index * stride + code * SLOTS]
    return float(cell & (weight_mask(settings) if is_weight else -1))


@routine
def order_by_target(work: Work, settings: Record, node: Record, slot: int, n_levels: int) -> bool:
    """Turn `level_sums` into the slot's ranks, 0 for an absent level, unless levels are too thin."""
    stride, words, n_present = lane_stride(n_levels), work.sorting, 0
    n_weight_lanes = node.n_sums if settings.n_classes else 1
    weights = advance(work.level_sums, 1)  # a spare slot of the first lane
    for code in range(1, n_levels + 1):
        weight = 0.0
        for index in range(settings.n_targets, settings.n_targets + n_weight_lanes):
            weight += _level_sum(work, settings, stride, index, code)
        weights[code * SLOTS], words[n_present] = weight, code
        n_present += weight > 0
    if node.n_rows < _rows_needed(n_present):
        return False

    # With several classes or targets, follow the one that differs most between the levels.
    best_index, best_spread, best_reach = 0, -1.0, 0.0
    for index in range(node.n_sums):
        spread = reach = 0.0
        for i in range(n_present):
            weight = weights[words[i] * SLOTS]
            mean = _level_sum(work, settings, stride, index, words[i]) / weight
            deviation = mean - work.sums[index] / node.weight
            spread, reach = spread + weight * deviation * deviation, max(reach, mean)
        if spread > best_spread:
            best_index, best_spread, best_reach = index, spread, reach
    scale = (1 << _MEAN_BITS) / best_reach if best_reach > 0 else 0.0
    for i in range(n_present):
        mean = _level_sum(work, settings, stride, best_index, words[i]) / weights[words[i] * SLOTS]
        words[i] |= signed(mean * scale) << 32
    ordered = sort_words(words, n_present, _MEAN_BITS + 1)
    ranks = slot_ranks(work, settings, slot)
    for code in range(n_levels + 1):
        ranks[code] = 0
    for i in range(n_present):
        ranks[ordered[i] & ROW_MASK] = i + 1
    return True


@inline
def _slot_order(work: Work, settings: Record, slot: int) -> Pointer:
    if work.slots[SLOT_KIND + slot] == LEVEL_SET:
        return slot_ranks(work, settings, slot)
    return advance(work.level_shuffles, work.level_offsets[work.slots[SLOT_FEATURE + slot]])


@routine
def apply_order(work: Work, settings: Record, node: Record, slot: int) -> None:
    """Replace the slot's codes by their places in its order."""
    codes = slot_codes(work, settings, slot)
    gather_codes(work, _slot_order(work, settings, slot), codes, node.n_rows, codes, slot)


@routine
def order_codes(work: Work, settings: Record, node: Record, slot: int) -> None:
    """Choose the slot's order and apply it to each row, after which it is binned like a number."""
    n_levels, kind = work.n_levels[work.slots[SLOT_FEATURE + slot]], RANKED
    if may_order_by_target(node, n_levels):
        bin_as_is(work, slot, work.slots[SLOT_BUFFER + slot])
        fill_histogram(work, settings, node, work.level_sums, n_levels, slot, 1)
        kind = LEVEL_SET if order_by_target(work, settings, node, slot, n_levels) else RANKED
    work.slots[SLOT_KIND + slot] = kind
    apply_order(work, settings, node, slot)


@routine
def order_bins(work: Work, settings: Record, node: Record, slot: int, n_bins: int) -> None:
    """The same result without a pass over the rows, from a histogram with a bin for each level."""
    slots, cells = advance(work.slots, slot), advance(work.histogram, slot)
    n_levels = work.n_levels[slots[SLOT_FEATURE]]
    stride, level_stride = lane_stride(n_bins), lane_stride(n_levels)
    for index in range(node.n_lanes):
        for cell in range(0, level_stride, SLOTS):
            work.level_sums[index * level_stride + cell] = cells[index * stride + cell]
            cells[index * stride + cell] *= cell == 0
    by_target = may_order_by_target(node, n_levels)
    by_target = by_target and order_by_target(work, settings, node, slot, n_levels)
    slots[SLOT_KIND] = LEVEL_SET if by_target else RANKED
    order, low, high = _slot_order(work, settings, slot), n_levels, 0
    for code in range(slots[SLOT_LOW], slots[SLOT_HIGH] + 1):
        present = 0
        for index in range(node.n_lanes):
            present |= work.level_sums[index * level_stride + code * SLOTS]
        low, high = (
            min(low, order[code] if present else low),
            max(high, order[code] * (present != 0)),
        )
    for index in range(node.n_lanes):
        for code in range(slots[SLOT_LOW], slots[SLOT_HIGH] + 1):
            cell = index * stride + max(signed(order[code]) - low + 1, 0) * SLOTS
            cells[cell] += work.level_sums[index * level_stride + code * SLOTS]
    slots[SLOT_BIAS], slots[SLOT_HIGH], slots[SLOT_BINNED] = 1 - low, high, BINS_ORDERED


@kernel
def shuffle_levels(offsets: np.ndarray, key: int, shuffles: np.ndarray) -> None:
    """For each code of each category, draw its place in a tree's order. Missing stays at 0."""
    for feature in range(len(offsets) - 1):
        first = pointer(offsets)[feature]
        places = advance(pointer(shuffles), first)
        for code in range(pointer(offsets)[feature + 1] - first):
            other = min(1 + below(derive(key, first + code), code), code)
            places[code] = places[other]
            places[other] = code
