"""A forest's values for every row at every point of a grid, with one descent of each tree.

There are three *axes*: the rows, and the points of two grids. Each feature belongs to one axis. A
node holds a run of each axis, and stands for all their combinations. A split divides the run of its
feature's axis and passes the others on whole, so no row is walked once for each point.
"""

from collections.abc import Sequence

import numpy as np

from daskforest.forest.model import Forest
from daskforest.tree.compiler import inline, kernel
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    LEFT_WORD,
    MISSING_LEFT,
    NUMBER,
    RULE_WORD,
    SPLIT_WORDS,
    goes_right,
    split_words,
    threshold_of,
)
from daskforest.tree.pointers import Pointer, advance, pointer, pointers
from daskforest.tree.signposts import LEVEL_SETS, N_FIELDS, SPLITS, Routes
from daskforest.tree.traversal import add_leaf

_FRAME = 7  # a node's reference, then the start and stop of its run of each axis

Grid = tuple[np.ndarray, np.ndarray]  # some features, and their values as features x points


@inline
def _divide(
    split: Pointer, values: Pointer, level_sets: Pointer, run: Pointer, size: int, spare: Pointer
) -> int:
    """Put first the members of a run that go left, and count them."""
    n_left, threshold = 0, threshold_of(split)[0]
    rule = split[RULE_WORD] & (KIND_MASK | MISSING_LEFT)
    for i in range(size):  # LLVM makes a loop for each rule
        member = run[i]
        if rule == NUMBER:
            left = values[member] <= threshold
        elif rule == NUMBER | MISSING_LEFT:
            left = not values[member] > threshold
        else:
            left = not goes_right(split, values[member], level_sets)
        run[n_left] = spare[i - n_left] = member
        n_left += left
    for i in range(size - n_left):
        run[n_left + i] = spare[i]
    return n_left


@inline
def _add_to_grid(
    sums: Pointer, value: float, frame: Pointer, members: Pointer, n_second: int
) -> None:
    if n_second == 1:
        for i in range(frame[3], frame[4]):
            sums[members[i]] += value
        return
    for i in range(frame[3], frame[4]):
        line = advance(sums, members[i] * n_second)
        for j in range(frame[5], frame[6]):
            line[members[j]] += value


@kernel
def _sweep_tree(
    route_arrays: Routes,
    tree: int,
    table: np.ndarray,
    axis_of: np.ndarray,
    member_array: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    curves: np.ndarray,
    stack: np.ndarray,
    spare: np.ndarray,
    leaf: np.ndarray,
) -> None:
    routes, members = pointers(route_arrays), pointer(member_array)
    start = advance(routes.starts, tree * N_FIELDS)
    splits = advance(routes.splits, start[SPLITS] * SPLIT_WORDS)
    level_sets = advance(routes.level_sets, start[LEVEL_SETS])
    (width, n_first, n_second), n_rows = totals.shape, len(weights)
    frame, depth = pointer(stack), 0
    frame[0] = 0 if start[N_FIELDS + SPLITS] > start[SPLITS] else -1
    frame[1], frame[2], frame[3], frame[4] = 0, n_rows, n_rows, n_rows + n_first
    frame[5], frame[6] = n_rows + n_first, n_rows + n_first + n_second
    while depth >= 0:
        frame = advance(pointer(stack), depth * _FRAME)
        if frame[0] >= 0:
            split = split_words(splits, frame[0])
            feature = split[RULE_WORD] >> FEATURE_SHIFT
            ends = 1 + 2 * pointer(axis_of)[feature]
            first, size = frame[ends], frame[ends + 1] - frame[ends]
            values = advance(pointer(table), feature * table.shape[1])
            run = advance(members, first)
            n_left = _divide(split, values, level_sets, run, size, pointer(spare))
            frame[0] = split[LEFT_WORD + (n_left < size)]
            if 0 < n_left < size:
                for word in range(1, _FRAME):
                    frame[_FRAME + word] = frame[word]
                frame[_FRAME] = split[LEFT_WORD]
                frame[ends] = frame[_FRAME + ends + 1] = first + n_left
                depth += 1
            continue
        depth, weight = depth - 1, 0.0
        for i in range(frame[1], frame[2]):
            weight += pointer(weights)[members[i]]
        n_curves = frame[2] - frame[1] if len(curves) else 0
        for column in range(width):
            pointer(leaf)[column] = 0.0
        add_leaf(routes, tree, ~frame[0], width, pointer(leaf))
        for column in range(width):
            value = pointer(leaf)[column]
            if value != 0:
                sums = advance(pointer(totals), column * n_first * n_second)
                _add_to_grid(sums, value * weight, frame, members, n_second)
                for i in range(frame[1], frame[1] + n_curves):
                    place = (column * n_rows + members[i]) * n_first * n_second
                    _add_to_grid(advance(pointer(curves), place), value, frame, members, n_second)


def sweep(
    forest: Forest, matrix: np.ndarray, weights: np.ndarray, grids: Sequence[Grid], each_row: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For one or two grids: the weighted sum over the rows, and on request each row's own values.

    They are width x points x points, and width x rows x points x points.
    """
    n_rows, n_features = matrix.shape
    sizes = [n_rows, *(points.shape[1] for _, points in grids), 1][:3]
    table, axis_of = np.empty((n_features, max(sizes))), np.zeros(n_features, np.int64)
    table[:, :n_rows] = matrix.T
    for axis, (features, points) in enumerate(grids, 1):
        table[features, : points.shape[1]], axis_of[features] = points, axis
    totals = np.zeros((forest.width, *sizes[1:]))
    curves = np.zeros((forest.width * each_row, *sizes))
    in_order = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
    weights, spare, leaf = np.array(weights), np.empty_like(in_order), np.empty(forest.width)
    for _, group in forest.read_groups() if n_rows else ():
        stack = np.empty((np.diff(group.starts[:, SPLITS]).max() + 2) * _FRAME, np.int64)
        for tree in range(group.n_trees):
            inputs = table, axis_of, in_order.copy(), weights
            _sweep_tree(group.routes, tree, *inputs, totals, curves, stack, spare, leaf)
    curves /= forest.n_trees
    return totals / forest.n_trees, curves
