"""Traversal: the leaves that rows reach in a group of trees, and the sums of their values."""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, kernel
from daskforest.tree.descent import (
    BATCH,
    PADDED_BATCH,
    REACHED_PLACES,
    REACHED_SIZE,
    REACHED_SLOTS,
    descend,
)
from daskforest.tree.features import Features
from daskforest.tree.nodes import (
    SPLIT_WORDS,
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
from daskforest.tree.signposts import (
    N_FIELDS,
    SLOTS,
    SPLITS,
    VALUES,
    Routes,
    first_place,
    reference_at,
)

_FETCHED_PER_ROW, _MOST_FETCHED, _LINE = 32, 2**20, 8  # signposts


@inline
def _add_slot(values: Pointer, slot: int, width: int, sums: Pointer) -> None:
    if slot < 0:
        sums[~slot] += 1.0
    elif width == 1:
        sums[0] += values[slot]
    else:
        for index in range(width):
            sums[index] += values[slot * width + index]


@inline
def add_leaf(routes: Routes, tree: int, leaf: int, width: int, sums: Pointer) -> None:
    start = advance(routes.starts, tree * N_FIELDS)
    has_slots = start[N_FIELDS + SLOTS] > start[SLOTS]
    slot = routes.leaf_slots[start[SLOTS] + leaf] if has_slots else leaf
    _add_slot(advance(routes.values, start[VALUES] * width), slot, width, sums)


@inline
def leaf_reached(routes: Routes, tree: int, reached: Pointer, i: int) -> int:
    start = advance(routes.starts, tree * N_FIELDS)
    splits = advance(routes.splits, start[SPLITS] * SPLIT_WORDS)
    n_splits = start[N_FIELDS + SPLITS] - start[SPLITS]
    return ~reference_at(splits, n_splits, signed(reached[REACHED_PLACES + i]))


@inline
def _fetch_tree(routes: Routes, tree: int, n_rows: int) -> None:
    """Where the rows will visit most of a tree, reading it in order is faster than by their misses."""
    first, stop = first_place(routes.starts, tree), first_place(routes.starts, tree + 1)
    if stop - first <= min(_FETCHED_PER_ROW * n_rows, _MOST_FETCHED):
        for place in range(first, stop, _LINE):
            prefetch(routes.signposts, place)


class Choice(NamedTuple):
    """Trees `first:stop` of a group. Tree `first + t` takes row r if `marks[t * step + r]`."""

    first: int
    stop: int
    marks: np.ndarray  # empty for all rows
    step: int


@kernel
def route_rows(
    route_arrays: Routes,
    choice: Choice,
    feature_arrays: Features,
    sums: np.ndarray,
    found: np.ndarray,
) -> None:
    """Add the trees' values to `sums` in order or, if that is empty, note the leaves in `found`."""
    routes, features, width = pointers(route_arrays), pointers(feature_arrays), sums.shape[1]
    batch, reached = local_buffer(np.uint32, PADDED_BATCH), local_buffer(np.uint32, REACHED_SIZE)
    slots = advance(retype(reached, np.int32), REACHED_SLOTS)
    for tree in range(choice.first, choice.stop):
        values = advance(routes.values, routes.starts[tree * N_FIELDS + VALUES] * width)
        marks = advance(pointer(choice.marks), (tree - choice.first) * choice.step)
        _fetch_tree(routes, tree, features.n_rows)
        for first in range(0, features.n_rows, BATCH):
            n_batch, stop = 0, min(first + BATCH, features.n_rows)
            if len(choice.marks):
                for row in range(first, stop):
                    batch[n_batch] = row
                    n_batch += marks[row] != 0
            else:
                n_batch = stop - first
                for i in range(n_batch):
                    batch[i] = first + i
            descend(routes, tree, features, batch, n_batch, reached)
            for i in range(n_batch if width else 0):
                own = advance(pointer(sums), signed(reached[i]) * width)
                _add_slot(values, signed(slots[i]), width, own)
            for i in range(0 if width else n_batch):
                place = signed(reached[i]) * found.shape[1] + tree
                pointer(found)[place] = leaf_reached(routes, tree, reached, i)
