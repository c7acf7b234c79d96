"""From a feature's codes to a histogram of the node's amounts.

    gather_codes -> coarsen, or a ranking -> fill_histogram

The histogram is laid out as [lane][bin][slot], so one vector load reads a bin of every slot.
"""

from daskforest.tree.compiler import inline, routine
from daskforest.tree.layout import (
    SLOT_HIGH,
    SLOT_LOW,
    SLOT_MISSING,
    SLOT_SHIFT,
    SLOTS,
    STEP,
    Work,
)
from daskforest.tree.pointers import Pointer, Record, advance, bit_length, signed
from daskforest.tree.simd import (
    gather,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    store,
    where,
)
from daskforest.tree.totals import counts_rows_apart, weight_amounts

MIN_BINS = 32
ROWS_PER_BIN = 4


@inline
def slot_codes(work: Work, settings: Record, slot: int) -> Pointer:
    return advance(work.codes, slot * settings.capacity)


@inline
def gather_codes(
    work: Work, column: Pointer, indices: Pointer, n_rows: int, codes: Pointer, slot: int
) -> bool:
    """Copy `column[indices]` to `codes`, note their range in the slot, and say if they vary."""
    lowest = highest = splat(column[indices[0]], STEP)
    lowest_present = lowest - 1  # a missing code wraps round to the top
    for i in range(0, n_rows, STEP):
        step = gather(column, indices, i, STEP)
        store(codes, i, step)
        lowest, highest = minimum(lowest, step), maximum(highest, step)
        lowest_present = minimum(lowest_present, step - 1)
    low, high = smallest(lowest), largest(highest)
    work.slots[SLOT_LOW + slot] = signed(smallest(lowest_present)) + 1
    work.slots[SLOT_HIGH + slot], work.slots[SLOT_MISSING + slot] = high, low == 0
    return low != high


@inline
def bin_limit(settings: Record, node: Record) -> int:
    """How many bins a feature gets in this node. Scanning a bin costs more than adding a row."""
    if node.n_rows >= settings.full_bins_from:
        return settings.max_bins
    return min(max(node.n_rows // ROWS_PER_BIN, MIN_BINS), settings.max_bins)


@inline
def choose_shift(work: Work, slot: int, limit: int) -> int:
    """Find the least shift that fits the slot's range into `limit` bins; return the bins used."""
    span = work.slots[SLOT_HIGH + slot] - work.slots[SLOT_LOW + slot]
    shift = max(bit_length(span) - bit_length(limit), 0)
    shift += (span >> shift) >= limit
    work.slots[SLOT_SHIFT + slot] = shift
    return (span >> shift) + 1


@inline
def coarsen(work: Work, codes: Pointer, n_rows: int, slot: int) -> None:
    """Turn codes into bins, in place."""
    low, shift = work.slots[SLOT_LOW + slot], work.slots[SLOT_SHIFT + slot]
    for i in range(0, n_rows, STEP):
        step = load(codes, i, STEP)
        store(codes, i, where(step == 0, 0, ((step - low) >> shift) + 1))


@inline
def last_code_of_bin(work: Work, slot: int, bin_idx: int) -> int:
    last = work.slots[SLOT_LOW + slot] + (bin_idx << work.slots[SLOT_SHIFT + slot]) - 1
    return min(last, work.slots[SLOT_HIGH + slot])


@inline
def lane_stride(n_bins: int) -> int:
    return (n_bins + 1) * SLOTS


@inline
def _add_rows(
    work: Work,
    settings: Record,
    cells: Pointer,
    stride: int,
    bins: Pointer,
    n_rows: int,
    width: int,
    labelled: bool,
) -> None:
    """The hot loop. A labelled row adds to its class's lane; any other to two lanes in a row."""
    capacity, weights = settings.capacity, weight_amounts(work, settings)
    last_target = advance(weights, -capacity)
    for i in range(n_rows):
        weight = weights[i]
        target = 0 if labelled else last_target[i]
        first = advance(cells, work.class_lanes[work.labels[i]] * stride if labelled else 0)
        for slot in range(width):
            cell = advance(first, bins[slot * capacity + i] * SLOTS + slot)
            if labelled:
                cell[0] += weight
            else:
                cell[0] += target
                cell[stride] += weight


@inline
def _add_rows_unrolled(
    work: Work,
    settings: Record,
    cells: Pointer,
    stride: int,
    bins: Pointer,
    n_rows: int,
    width: int,
    labelled: bool,
) -> None:
    if width == 4:
        _add_rows(work, settings, cells, stride, bins, n_rows, 4, labelled)
    elif width == 3:
        _add_rows(work, settings, cells, stride, bins, n_rows, 3, labelled)
    elif width == 2:
        _add_rows(work, settings, cells, stride, bins, n_rows, 2, labelled)
    else:
        _add_rows(work, settings, cells, stride, bins, n_rows, 1, labelled)


@inline
def fill_histogram(
    work: Work,
    settings: Record,
    node: Record,
    histogram: Pointer,
    bins: Pointer,
    n_bins: int,
    width: int,
) -> None:
    """Sum the node's amounts by bin, for the first `width` slots of `bins`."""
    n_rows, stride, capacity = node.stop - node.start, lane_stride(n_bins), settings.capacity
    for cell in range(0, node.n_lanes * stride, SLOTS):
        store(histogram, cell, splat(0, SLOTS))
    if settings.n_classes:
        _add_rows_unrolled(work, settings, histogram, stride, bins, n_rows, width, True)
    else:
        cells = advance(histogram, (settings.n_targets - 1) * stride)
        _add_rows_unrolled(work, settings, cells, stride, bins, n_rows, width, False)
    for target in range(settings.n_targets - 1):
        amounts = advance(work.amounts, target * capacity)
        _add_lane(advance(histogram, target * stride), bins, capacity, width, n_rows, amounts)
    if counts_rows_apart(settings):
        ones = advance(weight_amounts(work, settings), capacity)
        _add_lane(
            advance(histogram, (node.n_lanes - 1) * stride), bins, capacity, width, n_rows, ones
        )


@routine
def _add_lane(
    cells: Pointer, bins: Pointer, capacity: int, width: int, n_rows: int, amounts: Pointer
) -> None:
    for slot in range(width):
        for i in range(n_rows):
            cells[bins[slot * capacity + i] * SLOTS + slot] += amounts[i]
