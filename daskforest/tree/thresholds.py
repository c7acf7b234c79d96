"""From cuts between codes, as the grower leaves them, to splits that read a row's own values."""

import sys
from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import kernel
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    NUMBER,
    RANK_BITS,
    RANKED,
    RULE_WORD,
    SPLIT_WORDS,
    n_rank_words,
    split_words,
    threshold_of,
)
from daskforest.tree.pointers import advance, pointer, pointers, retype

_LARGEST = sys.float_info.max


class Edges(NamedTuple):
    """What a numeric feature's codes stand for: code c is at most `values[offsets[feature] + c - 1]`.

    In an exact feature it is that very value. In any other it lies above the value before, and one
    more code takes all that is above the last.
    """

    values: np.ndarray  # float32 or float64
    offsets: np.ndarray  # int64, one more than there are features
    exact: np.ndarray  # uint8


@kernel
def place_thresholds(
    words: np.ndarray, edge_arrays: Edges, gains: np.ndarray, by_feature: np.ndarray
) -> None:
    """Put each numeric threshold midway between its two codes' values, and add up the gains.

    Looking up a value misses the cache. The grower would wait for each; here the misses overlap.
    """
    edges = pointers(edge_arrays)
    for index in range(len(words) // SPLIT_WORDS):
        split = split_words(pointer(words), index)
        below, above, feature = split[0], split[1], split[RULE_WORD] >> FEATURE_SHIFT
        pointer(by_feature)[feature] += pointer(gains)[index]
        if split[RULE_WORD] & KIND_MASK != NUMBER:
            continue
        threshold = _LARGEST  # where only missing values go right
        if above:
            first = edges.offsets[feature] - 1
            low, high = (
                edges.values[first + below],
                edges.values[first + above - 1 + edges.exact[feature]],
            )
            middle = low * 0.5 + high * 0.5
            threshold = middle if (low <= middle) & (middle < high) else np.float64(low)
        threshold_of(split)[0] = threshold


@kernel
def write_rank_tables(
    words: np.ndarray,
    n_set_words: int,
    offset_array: np.ndarray,
    shuffles: np.ndarray,
    first_words: np.ndarray,
    tables: np.ndarray,
) -> int:
    """Store the order of each category that the tree cuts by rank. Returns the words that they take.

    The tables are to follow the level sets. They and `first_words`, which is by feature, start as 0.
    """
    offsets, firsts, n_words = pointer(offset_array), pointer(first_words), 0
    for index in range(len(words) // SPLIT_WORDS):
        rule = split_words(pointer(words), index)[RULE_WORD]
        firsts[rule >> FEATURE_SHIFT] |= rule & KIND_MASK == RANKED
    for feature in range(len(first_words)):
        n_levels = (offsets[feature + 1] - offsets[feature] - 1) * firsts[feature]
        ranks = retype(advance(pointer(tables), n_words), np.uint16)
        for level in range(n_levels):
            ranks[level] = pointer(shuffles)[offsets[feature] + 1 + level]
        firsts[feature] = (n_set_words + n_words) << RANK_BITS
        n_words += n_rank_words(n_levels)
    for index in range(len(words) // SPLIT_WORDS):
        split = split_words(pointer(words), index)
        if split[RULE_WORD] & KIND_MASK == RANKED:
            threshold_of(split)[0] += firsts[split[RULE_WORD] >> FEATURE_SHIFT]
    return n_words
