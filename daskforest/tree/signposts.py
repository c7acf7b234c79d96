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

import numpy as np

from daskforest.tree.compiler import inline, kernel
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    LEFT_WORD,
    LEVEL_SET,
    NUMBER,
    RANK_BITS,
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
    if kind == NUMBER:
        nearest = np.float32(threshold + 0.0)
        bits = signed(view(nearest, np.uint32))
        return bits + signed(nearest > threshold) * (2 * (bits >> 31) - 1)
    packed = signed(threshold)
    from_end = ((n_set_words - (packed >> RANK_BITS)) << RANK_BITS) | (packed & 0xFFFF)
    return packed if kind == LEVEL_SET else from_end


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
        own[0], leaf_slots = 0, advance(pointer(slots), start[SLOTS])
        # Leaves and splits come in no pattern, so each has a loop of its own, without that branch.
        for place in range(ROOT, 2 * n_splits + 2):
            leaf = max(~reference_at(splits, n_splits, place), 0)
            own[place] = (signed(leaf_slots[leaf]) if len(slots) else leaf) << 32
        for place in range(ROOT, 2 * n_splits + 2 if n_splits else 0):
            reference = reference_at(splits, n_splits, place)
            split, is_split = split_words(splits, max(reference, 0)), signed(reference >= 0)
            hop = (2 * reference + 2 - place) * is_split
            link = (hop << (feature_bits + FEATURE_SHIFT)) | split[RULE_WORD]
            test = _test_of(split, n_set_words)
            post = ASK_SPLIT if (link | test) >> 32 else (test << 32) | link
            own[place] ^= (own[place] ^ post) & -is_split
