"""From a feature's codes to a histogram of the node's amounts.

    gather_codes -> bin_evenly, or a ranking and bin_as_is -> fill_histogram

The histogram is laid out as [lane][bin][slot], so one vector load reads a bin of every slot.
"""

import numpy as np

from daskforest.tree.compiler import inline, routine
from daskforest.tree.keys import below, derive
from daskforest.tree.layout import (
    N_BUFFERS,
    SLOT_BIAS,
    SLOT_BINNED,
    SLOT_BUFFER,
    SLOT_HIGH,
    SLOT_LOW,
    SLOT_MISSING,
    SLOT_SHIFT,
    SLOTS,
    STEP,
    Work,
)
from daskforest.tree.pointers import (
    Pointer,
    Record,
    advance,
    bit_length,
    local_buffer,
    pointer,
    retype,
    signed,
)
from daskforest.tree.simd import (
    Vector,
    convert,
    gather,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    store,
)
from daskforest.tree.totals import counts_rows_apart

MIN_BINS = 32
ROWS_PER_BIN = 4

_CHUNK = 256  # rows whose cells are worked out together
_CHUNK_CELLS = SLOTS * _CHUNK

# Adding to a cell has to wait for the last add to it. Where bins are few, neighbouring rows therefore
# add to different copies of the histogram, which are summed afterwards.
N_COPIES, MOST_COPIED_CELLS, _ROWS_PER_COPIED_CELL = 4, 1024, 1
_COPY_OF_ROW = np.arange(STEP, dtype=np.int32) % N_COPIES


@inline
def slot_codes(work: Work, settings: Record, slot: int) -> Pointer:
    return advance(work.codes, work.slots[SLOT_BUFFER + slot] * settings.capacity)


@inline
def slot_bins(work: Work, settings: Record, slot: int) -> Pointer:
    """Where a slot's bins are written, if they are not a shift of its codes."""
    return advance(work.codes, (N_BUFFERS + slot) * settings.capacity)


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
def bin_evenly(work: Work, node: Record, slot: int, limit: int) -> int:
    """Choose the least shift that fits the slot's range into `limit` bins; return the bins used."""
    slots, low = advance(work.slots, slot), work.slots[SLOT_LOW + slot]
    span = slots[SLOT_HIGH] - low
    shift = max(bit_length(span) - bit_length(limit), 0)
    shift += (span >> shift) >= limit
    # On one grid, trees would make their top cuts at the very same points, and average less smoothly.
    offset = below(derive(node.n_rows, span), min(1 << shift, (limit << shift) - span))
    slots[SLOT_BINNED], slots[SLOT_SHIFT] = slots[SLOT_BUFFER], shift
    slots[SLOT_BIAS] = (1 << shift) - low + offset
    return ((span + offset) >> shift) + 1


@inline
def bin_as_is(work: Work, slot: int, buffer: int) -> None:
    """Take the values in a row of `codes` as the slot's bins."""
    slots = advance(work.slots, slot)
    slots[SLOT_BINNED], slots[SLOT_BIAS], slots[SLOT_SHIFT] = buffer, 0, 0


@inline
def bins_of(work: Work, slot: int, codes: Vector) -> Vector:
    wide = convert(codes, np.int32)
    bins = maximum(wide + work.slots[SLOT_BIAS + slot], 0) >> work.slots[SLOT_SHIFT + slot]
    return minimum(bins, wide)  # no bin is above its codes, and this keeps missing ones in bin 0


@inline
def last_code_of_bin(work: Work, slot: int, bin_idx: int) -> int:
    last = ((bin_idx + 1) << work.slots[SLOT_SHIFT + slot]) - work.slots[SLOT_BIAS + slot] - 1
    return min(last, work.slots[SLOT_HIGH + slot])


@inline
def lane_stride(n_bins: int) -> int:
    return (n_bins + 1) * SLOTS


@inline
def _add_rows(
    sums: Pointer,
    next_sums: Pointer,
    amounts: Pointer,
    next_amounts: Pointer,
    cells: Pointer,
    n_rows: int,
    width: int,
    paired: bool,
) -> None:
    """The hot loop: add each row's amount to its cell in each slot and, if `paired`, a second."""
    for pair in range(0, n_rows, 2):
        for i in (pair, pair + 1):
            amount, next_amount = amounts[i], next_amounts[i]
            for slot in range(width):
                cell = cells[slot * _CHUNK + i]
                sums[cell] += amount
                if paired:
                    next_sums[cell] += next_amount


@inline
def _add_rows_unrolled(
    sums: Pointer,
    stride: int,
    amounts: Pointer,
    capacity: int,
    cells: Pointer,
    n_rows: int,
    width: int,
    paired: bool,
) -> None:
    next_sums, next_amounts = advance(sums, stride), advance(amounts, capacity)
    if width == 4:
        _add_rows(sums, next_sums, amounts, next_amounts, cells, n_rows, 4, paired)
    elif width == 3:
        _add_rows(sums, next_sums, amounts, next_amounts, cells, n_rows, 3, paired)
    elif width == 2:
        _add_rows(sums, next_sums, amounts, next_amounts, cells, n_rows, 2, paired)
    else:
        _add_rows(sums, next_sums, amounts, next_amounts, cells, n_rows, 1, paired)


@inline
def _find_cells(
    work: Work,
    settings: Record,
    slot: int,
    first: int,
    n_rows: int,
    stride: int,
    offsets: Vector,
    cells: Pointer,
) -> None:
    """Where in the histogram each of a chunk's rows is added: all the arithmetic, in vectors."""
    codes = advance(work.codes, work.slots[SLOT_BINNED + slot] * settings.capacity + first)
    lanes = advance(work.labels, first)
    for i in range(0, n_rows, STEP):
        lane_starts = convert(load(lanes, i, STEP), np.int32) * stride
        store(cells, i, bins_of(work, slot, load(codes, i, STEP)) * SLOTS + lane_starts + offsets)


@routine
def fill_histogram(
    work: Work,
    settings: Record,
    node: Record,
    histogram: Pointer,
    n_bins: int,
    first_slot: int,
    width: int,
) -> None:
    """Sum the node's amounts by bin, for `width` slots, into the histogram's first slots."""
    n_rows, stride, capacity = node.stop - node.start, lane_stride(n_bins), settings.capacity
    size = node.n_lanes * stride
    copied = (size <= MOST_COPIED_CELLS) & (n_rows >= _ROWS_PER_COPIED_CELL * size)
    zeros = splat(n_rows >> 62, SLOTS)  # a literal 0 would become a call of memset, which is slower
    for cell in range(0, size * (N_COPIES if copied else 1), SLOTS):
        store(histogram, cell, zeros)
    copies = load(pointer(_COPY_OF_ROW), 0, STEP) * (size * copied)
    buffer = local_buffer(np.int32, _CHUNK_CELLS)
    cells = retype(buffer, np.uint32)
    # A labelled row adds its weight in its class's lane. Any other adds to every lane, two at a time.
    n_amounts = 1 if settings.n_classes else node.n_lanes
    for first in range(0, n_rows, _CHUNK):
        n_chunk = min(_CHUNK, n_rows - first)
        for slot in range(width):
            chunk_cells = advance(buffer, slot * _CHUNK)
            _find_cells(
                work,
                settings,
                first_slot + slot,
                first,
                n_chunk,
                stride,
                copies + slot,
                chunk_cells,
            )
        for index in range(0, n_amounts, 2):
            sums, amounts = (
                advance(histogram, index * stride),
                advance(work.amounts, index * capacity + first),
            )
            if index + 1 < n_amounts:
                _add_rows_unrolled(sums, stride, amounts, capacity, cells, n_chunk, width, True)
            else:
                _add_rows_unrolled(sums, stride, amounts, capacity, cells, n_chunk, width, False)
        if settings.n_classes and counts_rows_apart(settings):
            for slot in range(width):
                for i in range(n_chunk):
                    lane_start = work.labels[first + i] * stride
                    histogram[cells[slot * _CHUNK + i] - lane_start + size - stride] += 1
    for cell in range(0, size * copied, SLOTS):
        total = load(histogram, cell, SLOTS)
        for copy in range(1, N_COPIES):
            total += load(histogram, copy * size + cell, SLOTS)
        store(histogram, cell, total)
