"""Sending rows down fitted trees.

One row's path is a chain of dependent loads, so the CPU would mostly wait. Here many rows step down a
tree together, and those that reach a leaf drop out of the list without a branch.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, kernel, routine
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    LEFT_WORD,
    LEVEL_SET,
    MISSING_LEFT,
    NUMBER,
    RANK_BITS,
    RULE_WORD,
    SPLIT_WORDS,
    Tree,
    split_words,
    threshold_of,
)
from daskforest.tree.pointers import (
    Pointer,
    advance,
    local_buffer,
    pointer,
    pointers,
    prefetch,
    retype,
    signed,
)

BATCH = 256  # rows that step together
_TWO_BATCHES = 2 * BATCH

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


class Features(NamedTuple):
    """A float matrix of any layout: value (row, feature) is first[row * row_step + feature * step]."""

    first: np.ndarray
    row_step: int
    feature_step: int


def features_of(matrix: np.ndarray) -> Features:
    """View a matrix that has at least one row. One type for every layout means one compilation."""
    first = matrix[0, :1]
    first.flags.writeable = False
    return Features(first, *(stride // matrix.itemsize for stride in matrix.strides))


@inline
def goes_right(split: Pointer, value: float, level_sets: Pointer) -> bool:
    rule, threshold = split[RULE_WORD], threshold_of(split)[0]
    missing = value != value
    if rule & KIND_MASK == NUMBER:
        right = value > threshold
    else:
        level, packed = signed(0.0 if missing else value), signed(threshold)
        if rule & KIND_MASK == LEVEL_SET:
            right = (level_sets[packed + (level >> 6)] >> (level & 63)) & 1 == 0
        else:
            rank = retype(advance(level_sets, packed >> RANK_BITS), np.uint16)[level]
            right, missing = rank > packed & 0xFFFF, missing | (rank == 0)
        right &= not missing
    return right | (missing & (rule & MISSING_LEFT == 0))


@inline
def _descend(
    routes: Routes,
    tree: int,
    features: Features,
    rows: Pointer,
    n_rows: int,
    leaves: Pointer,
    plain: bool,
) -> None:
    start = advance(routes.starts, tree * N_FIELDS)
    splits = advance(routes.splits, start[SPLITS] * SPLIT_WORDS)
    level_sets = advance(routes.level_sets, start[LEVEL_SETS])
    active = local_buffer(np.int32, _TWO_BATCHES)
    following = advance(active, BATCH)
    has_splits = start[N_FIELDS + SPLITS] > start[SPLITS]
    for i in range(n_rows):
        active[i], leaves[i] = i, 0 if has_splits else -1
    n_active = n_rows if has_splits else 0
    while n_active:
        n_following = 0
        for position in range(n_active):
            i = active[position]
            split = split_words(splits, leaves[i])
            feature = split[RULE_WORD] >> FEATURE_SHIFT
            value = features.first[rows[i] + feature * features.feature_step]
            if plain:
                right = value > threshold_of(split)[0]
            else:
                right = goes_right(split, value, level_sets)
            leaves[i] = child = split[LEFT_WORD + right]
            prefetch(splits, child * SPLIT_WORDS)
            following[n_following] = i
            n_following += child >= 0
        active, following, n_active = following, active, n_following


@routine
def find_leaves(
    routes: Routes,
    tree: int,
    features: Features,
    rows: Pointer,
    n_rows: int,
    leaves: Pointer,
    plain: bool,
) -> None:
    """Write the leaf references of up to BATCH rows, each given as `row * row_step`.

    `plain` promises that there is no category and no missing value.
    """
    if plain:
        _descend(routes, tree, features, rows, n_rows, leaves, True)
    else:
        _descend(routes, tree, features, rows, n_rows, leaves, False)


@inline
def add_leaf(routes: Routes, tree: int, leaf: int, width: int, sums: Pointer) -> None:
    start = advance(routes.starts, tree * N_FIELDS)
    has_slots = start[N_FIELDS + SLOTS] > start[SLOTS]
    slot = routes.leaf_slots[start[SLOTS] + leaf] if has_slots else leaf
    if slot < 0:
        sums[~slot] += 1.0
    elif width == 1:
        sums[0] += routes.values[start[VALUES] + slot]
    else:
        values = advance(routes.values, (start[VALUES] + slot) * width)
        for index in range(width):
            sums[index] += values[index]


@kernel
def route_rows(
    route_arrays: Routes,
    first_tree: int,
    stop_tree: int,
    feature_arrays: Features,
    plain: bool,
    chosen: np.ndarray,
    first_row: int,
    stop_row: int,
    sums: np.ndarray,
    found: np.ndarray,
) -> None:
    """Add each tree's values to `sums` in tree order or, if that is empty, note its leaves in `found`.

    The rows are `first_row:stop_row`, of `chosen` if that is not empty.
    """
    routes, features = pointers(route_arrays), pointers(feature_arrays)
    rows, offsets = local_buffer(np.int64, BATCH), local_buffer(np.int64, BATCH)
    leaves, width = local_buffer(np.int32, BATCH), sums.shape[1]
    for tree in range(first_tree, stop_tree):
        for first in range(first_row, stop_row, BATCH):
            n_rows = min(BATCH, stop_row - first)
            for i in range(n_rows):
                rows[i] = pointer(chosen)[first + i] if len(chosen) else first + i
                offsets[i] = rows[i] * features.row_step
            find_leaves(routes, tree, features, offsets, n_rows, leaves, plain)
            if width:
                for i in range(n_rows):
                    add_leaf(
                        routes, tree, ~leaves[i], width, advance(pointer(sums), rows[i] * width)
                    )
            else:
                for i in range(n_rows):
                    pointer(found)[rows[i] * found.shape[1] + tree] = ~leaves[i]


@kernel
def find_irregular(features: Features, n_rows: int, n_features: int) -> tuple[bool, bool]:
    """Whether any value is missing, and whether any is infinite."""
    n_lines, length, line_step = n_rows, n_features, features.row_step
    if features.feature_step != 1:  # encoded features are contiguous one way or the other
        n_lines, length, line_step = n_features, n_rows, features.feature_step
    if line_step == length:
        n_lines, length = 1, n_lines * length
    missing = infinite = False
    for index in range(n_lines):
        line = advance(pointer(features.first), index * line_step)
        for i in range(length):
            missing |= line[i] != line[i]
            infinite |= abs(line[i]) == np.inf
    return missing, infinite
