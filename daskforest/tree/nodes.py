"""A fitted tree, as plain arrays.

Splits are numbered in preorder and leaves from left to right, so equal trees have equal arrays. A
*reference* is a split's number, or `~leaf` for a leaf. The root is split 0, or the only leaf.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daskforest.tree.compiler import inline
from daskforest.tree.pointers import Pointer, advance, retype, signed

# `rule` is feature << FEATURE_SHIFT | kind | MISSING_LEFT.
SPLIT = np.dtype([("threshold", "<f8"), ("rule", "<i4"), ("left", "<i4"), ("right", "<i4")])
SPLIT_WORDS, RULE_WORD, LEFT_WORD = 5, 2, 3  # the same record, as 32-bit words
FEATURE_SHIFT, KIND_MASK, MISSING_LEFT = 3, 0b110, 0b001

# What goes left, by kind:
NUMBER = 0b000  # value <= threshold
LEVEL_SET = 0b010  # the levels whose bit is set in the words from level_sets[threshold] on
# The levels whose 16-bit rank is at most threshold % 2**16, in the table that starts at the word
# level_sets[threshold // 2**16]. Rank 0 stands for missing. A tree has one table for each feature.
RANKED = 0b100
RANK_BITS, RANKS_PER_WORD = 16, 4


class Tree(NamedTuple):
    splits: np.ndarray
    level_sets: np.ndarray  # uint64
    leaf_rows: np.ndarray  # int32: the distinct training rows in each leaf
    leaf_weights: np.ndarray  # float64: their draws times their weights
    # With labels, a leaf's slot is ~class if it is pure, else its row in `values`. With real targets
    # there are no slots, and every leaf has a row.
    leaf_slots: np.ndarray  # int32
    values: np.ndarray  # float64, (rows, classes or targets)
    used_features: np.ndarray  # int32
    feature_gains: np.ndarray  # float64: the loss that each used feature removed
    # Kept on request: the target and weight of each leaf's rows, leaf after leaf.
    row_targets: np.ndarray  # float64
    row_weights: np.ndarray  # float64


@inline
def split_words(splits: Pointer, index: int) -> Pointer:
    return advance(retype(splits, np.int32), index * SPLIT_WORDS)


@inline
def threshold_of(split: Pointer) -> Pointer:
    return retype(split, np.float64)


@inline
def goes_right(split: Pointer, value: float, level_sets: Pointer) -> bool:
    """What a split means, for one value."""
    rule = split[RULE_WORD]
    missing_right = rule & MISSING_LEFT == 0
    if rule & KIND_MASK == NUMBER or value != value:
        return (value > threshold_of(split)[0]) | ((value != value) & missing_right)
    level, packed = signed(value), signed(threshold_of(split)[0])
    if rule & KIND_MASK == LEVEL_SET:
        return (level_sets[packed + (level >> 6)] >> (level & 63)) & 1 == 0
    rank = retype(advance(level_sets, packed >> RANK_BITS), np.uint16)[level]
    return (rank > packed & 0xFFFF) | ((rank == 0) & missing_right)


@inline
def n_set_words(n_levels: Any) -> Any:
    """The length of a level set, for features with these numbers of levels."""
    return (n_levels + 63) >> 6


@inline
def n_rank_words(n_levels: Any) -> Any:
    return (n_levels + RANKS_PER_WORD - 1) // RANKS_PER_WORD


def join_trees(trees: Sequence[Tree]) -> Tree:
    """Lay each of the trees' arrays end to end."""
    # NumPy copies records field by field, which is many times slower than copying their words.
    as_words = (tree._replace(splits=tree.splits.view(np.int32)) for tree in trees)
    joined = Tree(*map(np.concatenate, zip(*as_words, strict=True)))
    return joined._replace(splits=joined.splits.view(SPLIT))
