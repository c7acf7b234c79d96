"""What a forest would say if some of a row's values were another row's.

A *set* is the features that are swapped together, and a *donor* the row that gives them. A row's
leaf changes only if, somewhere on its own path, a split on the set sends the donor the other way.
Only then does the row take a *detour*, which starts at that split and not at the root.
"""

from typing import NamedTuple

import numpy as np

from daskforest.forest.group import Group
from daskforest.forest.model import Encoded
from daskforest.tree.compiler import inline, kernel
from daskforest.tree.descent import PADDED_BATCH, REACHED_SIZE, descend
from daskforest.tree.features import Features
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    LEFT_WORD,
    RULE_WORD,
    SPLIT_WORDS,
    goes_right,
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
    signed,
)
from daskforest.tree.signposts import LEVEL_SETS, N_FIELDS, SPLITS, Routes
from daskforest.tree.traversal import add_leaf, leaf_reached

_BATCH = 256
_QUEUE = 512  # detours that are walked together
# A detour's fields: its node, set, row's and donor's places in the table, total, and former leaf.
_NODE, _SET, _OWN, _DONOR, _TOTAL, _FORMER, _N_WORDS = 0, 1, 2, 3, 4, 5, 6


class Swaps(NamedTuple):
    """A block of rows with their donors, and the totals over trees. No two sets share a feature."""

    table: np.ndarray  # rows x (1 + repeats) x features: each row, then its donors
    set_of: np.ndarray  # each feature's set, or -1
    sums: np.ndarray  # rows x width, of the rows as they are
    changes: np.ndarray  # rows x sets x repeats x width, to those sums


class _Scratch(NamedTuple):
    last_row: np.ndarray  # per set and repeat: the last row that took a detour
    queue: np.ndarray
    active: np.ndarray  # the places in the queue of the detours that are not yet at a leaf
    formers: np.ndarray  # the values of the leaves that a batch reaches with no swap


@inline
def _right(split: Pointer, value: float, level_sets: Pointer, plain: bool) -> bool:
    return value > threshold_of(split)[0] if plain else goes_right(split, value, level_sets)


@inline
def _finish_detours(
    routes: Routes,
    tree: int,
    swaps: Swaps,
    queue: Pointer,
    n_queued: int,
    active: Pointer,
    formers: Pointer,
    width: int,
    plain: bool,
) -> None:
    start = advance(routes.starts, tree * N_FIELDS)
    splits = advance(routes.splits, start[SPLITS] * SPLIT_WORDS)
    level_sets, n_active = advance(routes.level_sets, start[LEVEL_SETS]), 0
    for index in range(n_queued):
        active[n_active] = index * _N_WORDS
        n_active += queue[index * _N_WORDS + _NODE] >= 0
    while n_active:
        n_following = 0
        for position in range(n_active):
            place = active[position]
            detour = advance(queue, place)
            split = split_words(splits, detour[_NODE])
            feature = split[RULE_WORD] >> FEATURE_SHIFT
            source = detour[_OWN + (swaps.set_of[feature] == detour[_SET])]
            right = _right(split, swaps.table[source + feature], level_sets, plain)
            detour[_NODE] = child = split[LEFT_WORD + right]
            prefetch(splits, child * SPLIT_WORDS)
            active[n_following] = place
            n_following += child >= 0
        n_active = n_following
    for index in range(n_queued):
        detour = advance(queue, index * _N_WORDS)
        total = advance(swaps.changes, detour[_TOTAL] * width)
        add_leaf(routes, tree, ~detour[_NODE], width, total)
        for column in range(width):
            total[column] -= formers[detour[_FORMER] + column]


@inline
def _walk(
    routes: Routes,
    tree: int,
    swap_arrays: Swaps,
    features: Features,
    rows: np.ndarray,
    scratch: _Scratch,
    plain: bool,
) -> None:
    last_row, queue, active, formers = (
        scratch.last_row,
        scratch.queue,
        scratch.active,
        scratch.formers,
    )
    swaps, n_features = pointers(swap_arrays), swap_arrays.table.shape[2]
    _, n_sets, n_repeats, width = swap_arrays.changes.shape
    start = advance(routes.starts, tree * N_FIELDS)
    splits = advance(routes.splits, start[SPLITS] * SPLIT_WORDS)
    level_sets = advance(routes.level_sets, start[LEVEL_SETS])
    root = 0 if start[N_FIELDS + SPLITS] > start[SPLITS] else -1
    batch, reached = local_buffer(np.uint32, PADDED_BATCH), local_buffer(np.uint32, REACHED_SIZE)
    for first in range(0, len(rows), _BATCH):
        n_rows, n_queued = min(_BATCH, len(rows) - first), 0
        for i in range(n_rows):
            batch[i] = pointer(rows)[first + i] * (1 + n_repeats)
        descend(routes, tree, features, batch, n_rows, reached)
        for i in range(n_rows * width):
            formers[i] = 0.0
        for i in range(n_rows):
            row, leaf = (
                signed(reached[i]) // (1 + n_repeats),
                leaf_reached(routes, tree, reached, i),
            )
            own, node = signed(reached[i]) * n_features, root
            add_leaf(routes, tree, leaf, width, advance(formers, i * width))
            add_leaf(routes, tree, leaf, width, advance(swaps.sums, row * width))
            while node >= 0:
                split = split_words(splits, node)
                feature = split[RULE_WORD] >> FEATURE_SHIFT
                right = _right(split, swaps.table[own + feature], level_sets, plain)
                node, other = split[LEFT_WORD + right], split[LEFT_WORD + 1 - right]
                chosen = swaps.set_of[feature]
                for repeat in range(n_repeats if chosen >= 0 else 0):
                    donor, case = own + (1 + repeat) * n_features, chosen * n_repeats + repeat
                    parts = _right(split, swaps.table[donor + feature], level_sets, plain) != right
                    parts &= last_row[case] != row  # an earlier detour has left this path
                    last_row[case] += parts * (row - last_row[case])
                    detour = advance(queue, n_queued * _N_WORDS)  # kept only if the paths part
                    detour[_NODE], detour[_SET], detour[_FORMER] = other, chosen, i * width
                    detour[_OWN], detour[_DONOR] = own, donor
                    detour[_TOTAL] = row * n_sets * n_repeats + case
                    n_queued += parts
                if n_queued >= _QUEUE or (node < 0 and i == n_rows - 1):
                    _finish_detours(
                        routes, tree, swaps, queue, n_queued, active, formers, width, plain
                    )
                    n_queued = 0


@kernel
def _add_tree(
    route_arrays: Routes,
    tree: int,
    swaps: Swaps,
    feature_arrays: Features,
    rows: np.ndarray,
    scratch_arrays: _Scratch,
    plain: bool,
) -> None:
    routes, features = pointers(route_arrays), pointers(feature_arrays)
    if plain:  # as a constant, so that this copy checks for no category or missing value
        _walk(routes, tree, swaps, features, rows, pointers(scratch_arrays), True)
    else:
        _walk(routes, tree, swaps, features, rows, pointers(scratch_arrays), False)


def add_swapped_tree(
    group: Group, tree: int, swaps: Swaps, rows: np.ndarray, encoded: Encoded
) -> None:
    """Add one tree to the totals of the given rows. `encoded` has every row of the table."""
    _, n_sets, n_repeats, width = swaps.changes.shape
    room = _QUEUE + n_repeats
    last_row, formers = np.full(n_sets * n_repeats, -1), np.empty(_BATCH * width)
    queue, active = np.empty(room * _N_WORDS, np.int64), np.empty(room, np.int64)
    scratch = _Scratch(last_row, queue, active, formers)
    _add_tree(group.routes, tree, swaps, encoded.features, rows, scratch, encoded.plain)
