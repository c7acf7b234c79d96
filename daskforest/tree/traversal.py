"""Traversal: the leaves that rows reach in a group of trees, and the sums of their values."""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, kernel
from daskforest.tree.compress import compress
from daskforest.tree.descent import (
    BATCH,
    PADDED_BATCH,
    REACHED_PLACES,
    REACHED_SIZE,
    REACHED_SLOTS,
    descend,
)
from daskforest.tree.features import Features
from daskforest.tree.layout import STEP
from daskforest.tree.nodes import (
    SPLIT_WORDS,
)
from daskforest.tree.pointers import (
    Pointer,
    advance,
    bit_count,
    local_buffer,
    pointer,
    pointers,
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
from daskforest.tree.simd import as_bits, first_lanes, load, store

_READ_PER_ROW, _MOST_READ, _LINE = 32, 2**20, 8  # words of 64 bits
_LANES = np.arange(STEP, dtype=np.uint32)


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
def _read_ahead(words: Pointer, first: int, stop: int, n_rows: int) -> int:
    """Bring into the cache what the rows will visit most of, which is faster than by their misses.

    So long a run of prefetches does much less than loads do. Store the result, or LLVM drops them.
    """
    mixed = 0
    if stop - first <= min(_READ_PER_ROW * n_rows, _MOST_READ):
        for place in range(first, stop, _LINE):
            mixed ^= words[place]
    return mixed


@inline
def _read_tree(routes: Routes, tree: int, width: int, n_rows: int) -> int:
    start, values = advance(routes.starts, tree * N_FIELDS), retype(routes.values, np.int64)
    first, stop = first_place(routes.starts, tree), first_place(routes.starts, tree + 1)
    mixed = _read_ahead(values, start[VALUES] * width, start[N_FIELDS + VALUES] * width, n_rows)
    return mixed ^ _read_ahead(routes.signposts, first, stop, n_rows)


@inline
def _take_rows(
    marks: Pointer, is_marked: bool, first: int, stop: int, batch: Pointer
) -> tuple[int, int]:
    """Fill the batch with rows from `first` on. Returns its length, and the next row."""
    n_batch, lanes = 0, load(pointer(_LANES), 0, STEP)
    while (first < stop) & (n_batch + STEP <= BATCH):
        taken = as_bits(first_lanes(min(stop - first, STEP), STEP))
        if is_marked:
            if first + STEP <= stop:
                taken = as_bits(load(marks, first, STEP) != 0)
            else:  # a whole vector would read past the end
                for lane in range(stop - first):
                    taken ^= signed(marks[first + lane] == 0) << lane
        store(batch, n_batch, compress(lanes + first, taken))
        n_batch, first = n_batch + bit_count(taken), first + STEP
    return n_batch, first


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
        reached[0], first = _read_tree(routes, tree, width, features.n_rows), 0
        while first < features.n_rows:
            n_batch, first = _take_rows(marks, len(choice.marks) > 0, first, features.n_rows, batch)
            descend(routes, tree, features, batch, n_batch, reached)
            for i in range(n_batch if width else 0):
                own = advance(pointer(sums), signed(reached[i]) * width)
                _add_slot(values, signed(slots[i]), width, own)
            for i in range(0 if width else n_batch):
                place = signed(reached[i]) * found.shape[1] + tree
                pointer(found)[place] = leaf_reached(routes, tree, reached, i)
