"""Moving a node's rows: to the two sides of its cut, and into a block that fits the cache."""

import numpy as np

from daskforest.tree.compiler import inline, routine
from daskforest.tree.histogram import gather_codes
from daskforest.tree.layout import ROW_MASK, STEP, Work
from daskforest.tree.pointers import Pointer, Record, advance, retype, signed, unsigned
from daskforest.tree.search import mark_constant
from daskforest.tree.simd import (
    first_lanes,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    store,
    where,
)


@inline
def codes_beside_cut(codes: Pointer, n_rows: int, cut: int) -> tuple[int, int]:
    """The highest code up to `cut`, and the lowest above it. Either is 0 if there is none."""
    below = load(codes, 0, STEP) & 0
    above = below - 1
    for i in range(0, n_rows, STEP):
        step = load(codes, i, STEP)
        below = maximum(below, where(step <= cut, step, 0))
        above = minimum(above, where(step <= cut, -1, step - 1))
    return signed(largest(below)), signed(largest((above & 0) + smallest(above) + 1))


@inline
def _partition_words(
    words: Pointer, spill: Pointer, codes: Pointer, n_rows: int, cut: int, bias: int
) -> int:
    """Stable and without branches: write each word to both sides, and advance one of them."""
    n_left = 0
    for i in range(n_rows):
        word = words[i]
        words[n_left] = spill[i - n_left] = word
        n_left += unsigned(codes[i] - bias) <= unsigned(cut - bias)
    right = advance(words, n_left)
    for i in range(0, n_rows - n_left, STEP):
        inside = first_lanes(n_rows - n_left - i, STEP)
        store(right, i, where(inside, load(spill, i, STEP), load(right, i, STEP)))
    return n_left


@inline
def partition(work: Work, settings: Record, node: Record) -> int:
    """Order the node's rows by the side that slot 0's codes take; return how many go left."""
    n_rows, cut = node.stop - node.start, node.cut
    bias = 1 - node.missing_left  # less one, a missing code wraps round to the top
    spill = work.amounts  # the search is over, and these lines are still in the cache
    words, n_left = work.entries, 0
    for column in range(1 + settings.n_targets + settings.weighted):
        n_left = _partition_words(advance(words, node.start), spill, work.codes, n_rows, cut, bias)
        words = advance(retype(work.reals, np.int64), column * settings.capacity)
    return n_left


@routine
def compact(
    work: Work, settings: Record, node: Record, source: Pointer, stride: int, block: Pointer
) -> int:
    """Copy the node's codes to a block of their own, and return its stride.

    Deep in a tree a node's rows are far apart, so each code costs a cache miss. One copy pays that
    once for the whole subtree.
    """
    n_rows = node.n_rows
    block_stride = (n_rows + STEP - 1) // STEP * STEP
    for index in range(settings.n_features):
        feature = work.order[index]
        if not work.is_constant[feature]:
            column, copy = advance(source, feature * stride), advance(block, feature * block_stride)
            if not gather_codes(work, column, work.rows, n_rows, copy, 0):
                mark_constant(work, node, feature)
    entries = advance(work.entries, node.start)
    for i in range(n_rows):
        work.rows[i], entries[i] = i, (entries[i] & ~ROW_MASK) | i
    for i in range(n_rows, block_stride):
        work.rows[i] = 0
    return block_stride
