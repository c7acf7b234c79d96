"""From the codes on either side of a numeric cut to a threshold midway between their values."""

import sys
from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import kernel
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    NUMBER,
    RULE_WORD,
    SPLIT_WORDS,
    split_words,
    threshold_of,
)
from daskforest.tree.pointers import pointer, pointers

_LARGEST = sys.float_info.max


class Edges(NamedTuple):
    """What a numeric feature's codes stand for: code c is at most `values[offsets[feature] + c - 1]`.

    In an exact feature it is that very value. In any other it lies above the value before, and one
    more code takes all that is above the last.
    """

    values: np.ndarray  # float64
    offsets: np.ndarray  # int64, one more than there are features
    exact: np.ndarray  # uint8


@kernel
def place_thresholds(words: np.ndarray, edge_arrays: Edges) -> None:
    """Replace the two codes that the grower left in each numeric split by its threshold.

    Looking up a value misses the cache. The grower would wait for each; here the misses overlap.
    """
    edges = pointers(edge_arrays)
    for index in range(len(words) // SPLIT_WORDS):
        split = split_words(pointer(words), index)
        if split[RULE_WORD] & KIND_MASK != NUMBER:
            continue
        below, above, feature = split[0], split[1], split[RULE_WORD] >> FEATURE_SHIFT
        threshold = _LARGEST  # where only missing values go right
        if above:
            first = edges.offsets[feature] - 1
            low, high = (
                edges.values[first + below],
                edges.values[first + above - 1 + edges.exact[feature]],
            )
            middle = low * 0.5 + high * 0.5
            threshold = middle if (low <= middle) & (middle < high) else low
        threshold_of(split)[0] = threshold
