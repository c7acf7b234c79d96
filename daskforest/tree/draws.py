"""A node's random order of the features, and which of them are known to be constant in it.

A few features are shuffled. Among many, a small node may find nearly all constant, so their order is
a keyed permutation that can be run backwards: the turn of a feature that varies is then computed.
"""

import numpy as np

from daskforest.tree.compiler import inline, routine
from daskforest.tree.compress import compress, compress_pairs
from daskforest.tree.keys import FIRST_DRAW, below, derive
from daskforest.tree.layout import STEP, Work
from daskforest.tree.pointers import (
    Pointer,
    Record,
    bit_count,
    bit_length,
    local_buffer,
    pointer,
    retype,
)
from daskforest.tree.ranking import sort_words
from daskforest.tree.simd import (
    Vector,
    as_bits,
    first_lanes,
    gather,
    interleave,
    load,
    minimum,
    store,
)

MOST_SHUFFLED = 1024
_ROUNDS = 3
_LANE_NUMBERS = np.arange(STEP, dtype=np.uint32)


@inline
def count_turns(settings: Record) -> int:
    """How many draws a node can make. A permutation has a power of two, and some draw nothing."""
    n_features = settings.n_features
    return n_features if n_features <= MOST_SHUFFLED else 1 << bit_length(n_features - 1)


@inline
def _scramble(turns: Vector, key: int, n_turns: int) -> Vector:
    """Each step can be undone: an odd factor has an inverse, and so wide a shift is its own."""
    for step in range(_ROUNDS):
        word = derive(key, FIRST_DRAW + step)
        turns = (turns * (word | 1) + (word >> 32)) & (n_turns - 1)
        turns ^= turns >> (bit_length(n_turns) >> 1)
    return turns


@inline
def _unscramble(places: Vector, key: int, n_turns: int) -> Vector:
    for step in range(_ROUNDS - 1, -1, -1):
        word = derive(key, FIRST_DRAW + step)
        inverse = word | 1
        for _ in range(4):  # Newton's method: 3 bits are right at first, and each step doubles them
            inverse *= 2 - inverse * (word | 1)
        places ^= places >> (bit_length(n_turns) >> 1)
        places = ((places - (word >> 32)) * inverse) & (n_turns - 1)
    return places


@routine
def _draw_scrambled(
    work: Work, settings: Record, key: int, n_drawn: int, n_wanted: int
) -> tuple[int, int]:
    n_features, n_turns, n_found = settings.n_features, count_turns(settings), 0
    found, indices = retype(work.candidates, np.uint32), local_buffer(np.uint32, STEP)
    while (n_found < n_wanted) & (n_drawn < n_turns):
        places = _scramble(load(pointer(_LANE_NUMBERS), 0, STEP) + n_drawn, key, n_turns)
        store(indices, 0, minimum(places, n_features - 1))
        if n_features < settings.n_table_features:
            store(indices, 0, gather(retype(work.order, np.uint32), indices, 0, STEP))
        kept = as_bits((places < n_features) & (gather(work.is_constant, indices, 0, STEP) == 0))
        store(found, n_found, compress(load(indices, 0, STEP), kept))
        n_drawn, n_found = n_drawn + STEP, n_found + bit_count(kept)
    return n_drawn, n_found


@inline
def draw_features(
    work: Work, settings: Record, node: Record, n_drawn: int, n_wanted: int
) -> tuple[int, int]:
    """Go on through the node's order until at least `n_wanted` features are in `candidates`.

    Features known to be constant are drawn like the others and then passed over, so the result is
    the same with or without that knowledge. Returns how many are drawn, and how many candidates.
    """
    order, n_features, key, n_found = work.order, settings.n_features, node.key, 0
    if n_features > MOST_SHUFFLED:
        return _draw_scrambled(work, settings, key, n_drawn, n_wanted)
    while (n_found < n_wanted) & (n_drawn < n_features):
        other = n_drawn + below(derive(key, FIRST_DRAW + n_drawn), n_features - n_drawn)
        feature = work.candidates[n_found] = order[other]
        order[other], work.swaps[n_drawn] = order[n_drawn], (other << 32) | feature
        n_drawn, n_found = n_drawn + 1, n_found + 1 - work.is_constant[feature]
    return n_drawn, n_found


@inline
def draw_among(
    work: Work,
    settings: Record,
    node: Record,
    features: Pointer,
    n_features: int,
    n_drawn: int,
    n_wanted: int,
) -> tuple[int, int]:
    """As `draw_features` where only these may vary, for about `n_wanted`, constant or not.

    The tree must use all of the table's features, and those be too many to shuffle.
    """
    n_turns, key, pairs, n_found = count_turns(settings), node.key, retype(work.swaps, np.uint32), 0
    n_more = min((n_wanted * n_turns // n_features + STEP) & -STEP, n_turns - n_drawn)
    for i in range(0, n_features, STEP):
        step = load(features, i, STEP)
        turns = _unscramble(step, key, n_turns) - n_drawn
        kept = as_bits((turns < n_more) & first_lanes(n_features - i, STEP))
        lower, upper = interleave(step, turns)
        store(pairs, 2 * n_found, compress_pairs(lower, kept & 0b1111))
        store(pairs, 2 * (n_found + bit_count(kept & 0b1111)), compress_pairs(upper, kept >> 4))
        n_found += bit_count(kept)
    ordered = sort_words(work.swaps, n_found, bit_length(n_more - 1))
    for i in range(n_found):
        work.candidates[i] = ordered[i] & 0xFFFFFFFF
    return n_drawn + n_more, n_found


@inline
def undo_draws(work: Work, settings: Record, n_drawn: int) -> None:
    for index in range(n_drawn - 1 if settings.n_features <= MOST_SHUFFLED else -1, -1, -1):
        work.order[work.swaps[index] >> 32] = work.swaps[index] & 0xFFFFFFFF


@inline
def mark_constant(work: Work, node: Record, feature: int) -> None:
    work.constants[node.n_constant] = feature
    node.n_constant += 1 - work.is_constant[feature]
    work.is_constant[feature] = 1
