"""Exact bins: one for each distinct code in a node. Missing codes keep bin 0."""

import numpy as np

from daskforest.tree.compiler import inline, routine
from daskforest.tree.layout import ROW_MASK, STEP
from daskforest.tree.pointers import Pointer, advance, bit_length, local_buffer, signed
from daskforest.tree.simd import first_lanes, largest, load, maximum, splat, store, where

_RADIX_BITS = 8
_RADIX = 1 << _RADIX_BITS
_INSERTION_SORT_UP_TO = 48


@inline
def rank_by_comparing(codes: Pointer, n_rows: int, ranks: Pointer) -> None:
    """Give each row 1 + the number of lower codes. Quadratic, but in vectors and without branches."""
    for i in range(0, n_rows, 2 * STEP):
        own = load(codes, i, _PAIR_STEP)
        rank = (own & 0) + 1
        for j in range(n_rows):
            # Less one, a missing code wraps round to the top and is lower than nothing.
            rank += where(splat(codes[j], _PAIR_STEP) - 1 < own - 1, (own & 0) + 1, 0)
        store(ranks, i, where(own == 0, 0, rank))


_PAIR_STEP = 2 * STEP


@routine
def sort_words(words: Pointer, n_words: int, key_bits: int) -> Pointer:
    """Sort stably by `key_bits` bits above the low 32. Uses twice the room; returns the result."""
    if n_words <= _INSERTION_SORT_UP_TO:
        for i in range(1, n_words):
            word, place = words[i], i
            while place > 0 and words[place - 1] >> 32 > word >> 32:
                words[place] = words[place - 1]
                place -= 1
            words[place] = word
        return words
    spare, places = advance(words, n_words), local_buffer(np.int64, _RADIX)
    for shift in range(32, 32 + key_bits, _RADIX_BITS):
        for digit in range(_RADIX):
            places[digit] = 0
        for i in range(n_words):
            places[(words[i] >> shift) & (_RADIX - 1)] += 1
        place = 0
        for digit in range(_RADIX):
            places[digit], place = place, place + places[digit]
        for i in range(n_words):
            digit = (words[i] >> shift) & (_RADIX - 1)
            spare[places[digit]] = words[i]
            places[digit] += 1
        words, spare = spare, words
    return words


@routine
def rank_by_sorting(
    codes: Pointer, n_rows: int, high: int, words: Pointer, skip: int, window: int, ranks: Pointer
) -> int:
    """Number the distinct codes, and return how many there are.

    Only `window` of them get bins of their own. The first `skip` share bin 1 with the next, and
    those past the window share bin `window + 1`.
    """
    for i in range(n_rows):
        words[i] = (signed(codes[i]) << 32) | i
    ordered = sort_words(words, n_rows, bit_length(high))
    n_distinct = previous = 0
    for i in range(n_rows):
        code = ordered[i] >> 32
        n_distinct += code != previous
        previous = code
        ranks[ordered[i] & ROW_MASK] = min(max(n_distinct - skip, 1), window + 1) if code else 0
    ranks[n_rows] = 0  # rows are added in pairs
    return n_distinct


@inline
def last_code_of_rank(codes: Pointer, ranks: Pointer, n_rows: int, rank: int) -> int:
    highest = load(codes, 0, STEP) & 0
    for i in range(0, n_rows, STEP):
        kept = first_lanes(n_rows - i, STEP) & (load(ranks, i, STEP) <= rank)
        highest = maximum(highest, where(kept, load(codes, i, STEP), 0))
    return signed(largest(highest))
