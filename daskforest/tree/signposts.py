"""Signposts: a tree's splits and leaves in one word each, which is what traversal reads.

The root is at place 1, and the children of split s at places 2s + 2 and 2s + 3. So a row's next place
is its place, plus the signpost's hop, plus 1 if it goes right.

    | test: 32 bits | hop | feature: `feature_bits` | kind: 2 bits | missing left: 1 bit |

    kind        test
    NUMBER      the highest float32 that is at most the threshold
    LEVEL_SET   the first word of the set
    RANKED      the words from the table to the end of the tree's level sets, then the 16-bit rank
    ASK_SPLIT   none: something did not fit, and the split itself decides

A leaf has a lower half of 0. Its test is its slot (see `Tree.leaf_slots`), or its number if it has none.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, kernel
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    LEFT_WORD,
    LEVEL_SET,
    RANK_BITS,
    RANKED,
    RULE_WORD,
    SPLIT_WORDS,
    Tree,
    split_words,
    threshold_of,
)
from daskforest.tree.pointers import Pointer, advance, pointer, signed
from daskforest.tree.simd import view

ROOT, ASK_SPLIT = 1, 0b110

N_FIELDS = len(Tree._fields)
SPLITS, LEVEL_SETS, LEAVES, SLOTS, VALUES = map(
    Tree._fields.index, ("splits", "level_sets", "leaf_rows", "leaf_slots", "values")
)


class Routes(NamedTuple):
    """What traversal reads of a group of trees, whose arrays are laid end to end."""

    splits: np.ndarray  # as words
    level_sets: np.ndarray
    leaf_slots: np.ndarray
    values: np.ndarray
    starts: np.ndarray  # (trees + 1) x N_FIELDS: where each tree begins in each array of a `Tree`
    signposts: np.ndarray
    feature_bits: int


@inline
def first_place(starts: Pointer, tree: int) -> int:
    """Where a tree's signposts begin among those of its group."""
    return 2 * (starts[tree * N_FIELDS + SPLITS] + tree)


@inline
def reference_at(splits: Pointer, n_splits: int, place: int) -> int:
    if place == ROOT:
        return 0 if n_splits else -1
    return signed(split_words(splits, (place >> 1) - 1)[LEFT_WORD + (place & 1)])


@inline
def _test_of(split: Pointer, n_set_words: int) -> int:
    """The split's test, which may be too large."""
    threshold, kind = threshold_of(split)[0], split[RULE_WORD] & KIND_MASK
    nearest = np.float32(threshold + 0.0)
    bits = signed(view(nearest, np.uint32))
    test = bits + signed(nearest > threshold) * (2 * (bits >> 31) - 1)
    if n_set_words:
        packed = signed(min(abs(threshold), 2.0**62))
        from_end = ((n_set_words - (packed >> RANK_BITS)) << RANK_BITS) | (packed & 0xFFFF)
        test ^= (test ^ packed) & -signed(kind == LEVEL_SET)
        test ^= (test ^ from_end) & -signed(kind == RANKED)
    return test


@kernel
def write_signposts(
    words: np.ndarray, slots: np.ndarray, starts: np.ndarray, feature_bits: int, posts: np.ndarray
) -> None:
    """For a group of trees, given their splits as words, their leaves' slots and their starts."""
    for tree in range(len(starts) - 1):
        start = advance(pointer(starts), tree * N_FIELDS)
        splits = advance(pointer(words), start[SPLITS] * SPLIT_WORDS)
        n_splits = start[N_FIELDS + SPLITS] - start[SPLITS]
        n_set_words = start[N_FIELDS + LEVEL_SETS] - start[LEVEL_SETS]
        own = advance(pointer(posts), first_place(pointer(starts), tree))
        leaf_slots, has_slots = advance(pointer(slots), start[SLOTS]), len(slots) > 0
        own[ROOT] = signed(leaf_slots[0] if has_slots else 0) << 32
        if n_splits:
            own[2] = ROOT
        # Until a split's turn comes, the place of its left child holds its own.
        for index in range(n_splits):
            split, first = split_words(splits, index), 2 * index + 2
            place, test = own[first], _test_of(split, n_set_words)
            link = ((first - place) << (feature_bits + FEATURE_SHIFT)) | split[RULE_WORD]
            own[place] = ASK_SPLIT if (link | test) >> 32 else (test << 32) | link
            for side in range(2):
                child = signed(split[LEFT_WORD + side])
                is_leaf = (
                    child >> 63
                )  # as a mask: leaves come in no pattern that a branch could learn
                slot = signed(leaf_slots[~child & is_leaf]) if has_slots else ~child
                own[first + side] = slot << 32
                own[(2 * child + 2) & ~is_leaf] = first + side
        own[0] = 0  # where spare lanes rest
