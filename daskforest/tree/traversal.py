"""Sending rows down fitted trees.

One row's path is a chain of dependent loads, so the CPU would mostly wait. Here eight rows at a time
step down a tree side by side, in registers and without branches. After a few steps, those that have
reached a leaf drop out.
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
    bit_length,
    local_buffer,
    pointer,
    pointers,
    retype,
    signed,
)

BATCH = 256  # rows that go down a tree in one call
_ABREAST, _LATER_STEPS = 8, 6
_PADDED_BATCH = BATCH + _ABREAST
_NUMBERS, _GAPS, _LEVELS = 0, 1, 2  # the most that a copy of the descent can meet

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
def _compares_right(split: Pointer, value: float) -> bool:
    missing_right = split[RULE_WORD] & MISSING_LEFT == 0
    return (value > threshold_of(split)[0]) | ((value != value) & missing_right)


@inline
def goes_right(split: Pointer, value: float, level_sets: Pointer) -> bool:
    rule = split[RULE_WORD]
    if rule & KIND_MASK == NUMBER or value != value:
        return _compares_right(split, value)
    level, packed = signed(value), signed(threshold_of(split)[0])
    if rule & KIND_MASK == LEVEL_SET:
        return (level_sets[packed + (level >> 6)] >> (level & 63)) & 1 == 0
    rank = retype(advance(level_sets, packed >> RANK_BITS), np.uint16)[level]
    return (rank > packed & 0xFFFF) | ((rank == 0) & (rule & MISSING_LEFT == 0))


@inline
def _child(split: Pointer, row: Pointer, step: int, level_sets: Pointer, meets: int) -> int:
    value = row[(signed(split[RULE_WORD]) >> FEATURE_SHIFT) * step]
    if meets == _NUMBERS:
        return signed(split[LEFT_WORD + (value > threshold_of(split)[0])])
    if meets == _GAPS:
        return signed(split[LEFT_WORD + _compares_right(split, value)])
    return signed(split[LEFT_WORD + goes_right(split, value, level_sets)])


@inline
def _descend(
    routes: Routes,
    tree: int,
    features: Features,
    rows: Pointer,
    n_rows: int,
    leaves: Pointer,
    meets: int,
) -> None:
    start = advance(routes.starts, tree * N_FIELDS)
    splits = advance(routes.splits, start[SPLITS] * SPLIT_WORDS)
    level_sets = advance(routes.level_sets, start[LEVEL_SETS])
    n_splits = start[N_FIELDS + SPLITS] - start[SPLITS]
    active, offsets = local_buffer(np.int64, _PADDED_BATCH), local_buffer(np.int64, _PADDED_BATCH)
    reached, at = local_buffer(np.int64, _PADDED_BATCH), local_buffer(np.int64, _ABREAST)
    for i in range(n_rows):
        active[i], offsets[i], reached[i], leaves[i] = i, rows[i], 0, -1
    n_active, n_steps = n_rows if n_splits else 0, bit_length(n_splits)
    while n_active:
        for i in range(_ABREAST):
            offsets[n_active + i], reached[n_active + i] = offsets[0], 0
        for first in range(0, n_active, _ABREAST):
            for i in range(_ABREAST):
                at[i] = reached[first + i]
            for _ in range(n_steps):
                for i in range(_ABREAST):
                    row, split = (
                        advance(features.first, offsets[first + i]),
                        split_words(splits, at[i]),
                    )
                    child = _child(split, row, features.feature_step, level_sets, meets)
                    # A split's number is above its parent's and a leaf's reference is negative, so a
                    # row that has arrived waits at its last split.
                    reached[first + i], at[i] = child, max(at[i], child)
        # A loop of its own: a store whose address waits for a child would hold up the next rows' loads.
        n_following = 0
        for i in range(n_active):
            row_idx, offset, child = active[i], offsets[i], reached[i]
            leaves[row_idx] = child
            active[n_following], offsets[n_following], reached[n_following] = row_idx, offset, child
            n_following += child >= 0
        n_active, n_steps = n_following, _LATER_STEPS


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
    start = advance(routes.starts, tree * N_FIELDS)
    if plain:
        _descend(routes, tree, features, rows, n_rows, leaves, _NUMBERS)
    elif start[N_FIELDS + LEVEL_SETS] == start[LEVEL_SETS]:
        _descend(routes, tree, features, rows, n_rows, leaves, _GAPS)
    else:
        _descend(routes, tree, features, rows, n_rows, leaves, _LEVELS)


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
