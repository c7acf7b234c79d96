"""Moving a node's rows to the two sides of its cut."""

import numpy as np

from daskforest.tree.compiler import inline
from daskforest.tree.compress import compress_pairs
from daskforest.tree.layout import STEP, Work
from daskforest.tree.pointers import Pointer, Record, advance, bit_count, retype, signed
from daskforest.tree.simd import (
    as_bits,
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


_WORDS, _HALVES, _ALL_MARKED = 4, 8, 0b1111


@inline
def _partition_words(
    words: Pointer, spill: Pointer, codes: Pointer, n_rows: int, cut: int, bias: int
) -> int:
    """Stable, and four words at a time: each side gets a whole vector, and advances past its own."""
    beyond, n_left = load(words, 2 * n_rows, _HALVES), 0  # the last vectors run over these
    for i in range(0, n_rows, _WORDS):
        step = load(words, 2 * i, _HALVES)
        left = as_bits(load(codes, i, _WORDS) - bias <= cut - bias)
        left &= (1 << min(n_rows - i, _WORDS)) - 1
        store(words, 2 * n_left, compress_pairs(step, left))
        store(spill, 2 * (i - n_left), compress_pairs(step, left ^ _ALL_MARKED))
        n_left += bit_count(left)
    for i in range(0, n_rows - n_left, _WORDS):
        store(words, 2 * (n_left + i), load(spill, 2 * i, _HALVES))
    store(words, 2 * n_rows, beyond)
    return n_left


@inline
def partition(work: Work, settings: Record, node: Record, codes: Pointer) -> int:
    """Order the node's rows by the side that their codes take; return how many go left."""
    n_rows, cut = node.stop - node.start, node.cut
    bias = 1 - node.missing_left  # less one, a missing code wraps round to the top
    spill = retype(work.amounts, np.int32)  # the search is over, and these are still in the cache
    words, n_left = retype(advance(work.entries, node.start), np.int32), 0
    for column in range(1 + settings.n_targets + settings.weighted):
        n_left = _partition_words(words, spill, codes, n_rows, cut, bias)
        words = retype(advance(work.reals, column * settings.capacity + node.start), np.int32)
    return n_left
