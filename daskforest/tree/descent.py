"""Sending a batch of rows down one tree.

One row's path is a chain of dependent loads, so the CPU would mostly wait. Here a *pool* of rows takes
each step together: their loads overlap, and all else is done in vectors, without branches. Every few
steps, the rows that have reached a leaf make room for new ones.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, routine
from daskforest.tree.compress import compress
from daskforest.tree.features import Features, exact_value
from daskforest.tree.layout import STEP
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    LEVEL_SET,
    MISSING_LEFT,
    NUMBER,
    RANK_BITS,
    RANKED,
    RANKS_PER_WORD,
    RULE_WORD,
    SPLIT_WORDS,
    goes_right,
    split_words,
)
from daskforest.tree.pointers import (
    Pointer,
    advance,
    bit_count,
    bit_length,
    local_buffer,
    prefetch,
    retype,
    signed,
)
from daskforest.tree.signposts import (
    ASK_SPLIT,
    LEVEL_SETS,
    N_FIELDS,
    ROOT,
    SPLITS,
    Routes,
    first_place,
    reference_at,
)
from daskforest.tree.simd import (
    Vector,
    as_bits,
    convert,
    first_lanes,
    gather,
    load,
    minimum,
    splat,
    store,
    view,
    where,
)

BATCH = 2048  # rows that go down a tree in one call
PADDED_BATCH = BATCH + STEP
# `descend` reports three runs, in order of arrival: the rows, their places, and their leaves' slots.
REACHED_PLACES, REACHED_SLOTS, REACHED_SIZE = PADDED_BATCH, 2 * PADDED_BATCH, 3 * PADDED_BATCH
_POOL, _STEPS_PER_ROUND = 96, 4
# Rows are fetched ahead of their turn, unless they are so wide that a path reads little of each.
_ROWS_AHEAD, _WIDEST_FETCHED, _LINE = 16, 128, 16
_INFINITY_BITS = 0x7F800000

# What the pool holds for each row: its number, its place, the two halves of the signpost there, and
# the cell of the matrix that the signpost asks for. The last two are scratch for categories.
_SPAN = _POOL + STEP
_ROW, _PLACE, _LINK, _TEST, _CELL, _ENTRY, _MASK, _POOL_SIZE = range(0, 8 * _SPAN, _SPAN)


class _Walk(NamedTuple):
    """One tree, the matrix, and the pool that is on its way."""

    signposts: Pointer
    feature_bits: int
    splits: Pointer
    level_sets: Pointer
    n_set_words: int
    features: Features
    pool: Pointer


@inline
def _features_at(walk: _Walk, links: Vector) -> Vector:
    return (links >> FEATURE_SHIFT) & ((1 << walk.feature_bits) - 1)


@inline
def _note_cells(walk: _Walk, i: int, columns: Vector) -> None:
    row_starts = load(walk.pool, _ROW + i, STEP) * walk.features.row_step
    store(walk.pool, _CELL + i, row_starts + columns * walk.features.feature_step)


@inline
def _arrive(walk: _Walk, i: int, posts: Vector) -> None:
    """Note the signposts that STEP rows have come to."""
    links = convert(posts, np.uint32)
    store(walk.pool, _LINK + i, links)
    store(walk.pool, _TEST + i, convert(posts >> 32, np.uint32))
    _note_cells(walk, i, _features_at(walk, links))


@routine
def _note_packed_cells(walk: _Walk, n_active: int) -> None:
    """A pass of its own, since a branch in `_arrive` would slow all other matrices."""
    for i in range(0, n_active, STEP):
        store(walk.pool, _CELL + i, _features_at(walk, load(walk.pool, _LINK + i, STEP)))
        _note_cells(walk, i, gather(walk.features.columns, walk.pool, _CELL + i, STEP))


@routine
def _ask_splits(walk: _Walk, i: int, lanes: int, places: Pointer) -> None:
    """Take the step from `places` again for the rare rows that a signpost cannot direct."""
    while lanes:
        lane = bit_length(lanes) - 1
        lanes ^= 1 << lane
        number = reference_at(walk.splits, 1, signed(places[lane]))
        split, row = split_words(walk.splits, number), signed(walk.pool[_ROW + i + lane])
        value = exact_value(walk.features, row, split[RULE_WORD] >> FEATURE_SHIFT)
        walk.pool[_PLACE + i + lane] = 2 * number + 2 + goes_right(split, value, walk.level_sets)


@inline
def _compare(walk: _Walk, i: int, is_careful: bool, has_levels: bool) -> None:
    """Move STEP rows on, but for those at a category: note where its answer is."""
    pool, values = walk.pool, gather(walk.features.narrow, walk.pool, _CELL + i, STEP)
    links, tests = load(pool, _LINK + i, STEP), load(pool, _TEST + i, STEP)
    kinds, present = links & KIND_MASK, values == values
    # A missing value counts as infinity, with the MISSING_LEFT bit for its sign.
    filled = where(present, values, view((links << 31) | _INFINITY_BITS, np.float32))
    right = convert(filled > view(tests, np.float32), np.uint32)
    asking = as_bits(kinds == ASK_SPLIT)
    if is_careful:  # a rounded value is odd, and less than two floats from the original
        bits = view(values, np.uint32)
        is_near = ((bits & walk.features.is_rounded * 1) != 0) & (bits - tests + 2 <= 4)
        asking = (asking | as_bits(is_near & (kinds == NUMBER))) & as_bits(links != 0)
    if has_levels:  # sets and rank tables are both read as 16-bit entries, under a mask
        is_set, is_ranked = kinds == LEVEL_SET, kinds == RANKED
        looks_up = (is_set | is_ranked) & present
        levels = view(convert(where(looks_up, values, 0), np.int32), np.uint32)
        table = splat(np.uint32(walk.n_set_words), STEP) - (tests >> RANK_BITS)
        entries = where(is_set, tests, table) * RANKS_PER_WORD + where(is_set, levels >> 4, levels)
        masks = where(
            looks_up, where(is_set, splat(np.uint32(1), STEP) << (levels & 15), 0xFFFF), 0
        )
        store(pool, _ENTRY + i, where(looks_up, entries, 0))
        store(pool, _MASK + i, masks)
        right = where(looks_up, 0, right)
    places = load(pool, _PLACE + i, STEP)
    hops = links >> (walk.feature_bits + FEATURE_SHIFT)
    store(pool, _PLACE + i, places + hops + minimum(right, hops))
    if asking:
        former = local_buffer(np.uint32, STEP)
        store(former, 0, places)
        _ask_splits(walk, i, asking, former)


@inline
def _look_up_levels(walk: _Walk, i: int) -> None:
    pool, masks = walk.pool, load(walk.pool, _MASK + i, STEP)
    entries = gather(retype(walk.level_sets, np.uint16), pool, _ENTRY + i, STEP)
    found, links = convert(entries, np.uint32) & masks, load(pool, _LINK + i, STEP)
    is_ranked = masks == 0xFFFF
    by_rank = where(
        found == 0, (links & MISSING_LEFT) == 0, found > load(pool, _TEST + i, STEP) & 0xFFFF
    )
    right = where(is_ranked, by_rank, (found == 0) & (masks != 0))
    store(pool, _PLACE + i, load(pool, _PLACE + i, STEP) + convert(right, np.uint32))


@inline
def _fetch_rows(features: Features, rows: Pointer, first: int, n_rows: int) -> None:
    if 1 < features.row_step <= _WIDEST_FETCHED:
        for i in range(first, min(first + STEP, n_rows)):
            for cell in range(0, features.row_step, _LINE):
                prefetch(features.narrow, signed(rows[i]) * features.row_step + cell)


@inline
def _make_room(pool: Pointer, n_active: int, reached: Pointer, n_reached: int) -> tuple[int, int]:
    """Move the rows that are at a leaf from the pool to `reached`. Returns both new lengths."""
    n_left = 0
    for i in range(0, n_active, STEP):
        moving = as_bits(load(pool, _LINK + i, STEP) != 0)
        arrived = as_bits(first_lanes(n_active - i, STEP)) & ~moving
        for run, field in (0, _ROW), (REACHED_PLACES, _PLACE), (REACHED_SLOTS, _TEST):
            store(reached, run + n_reached, compress(load(pool, field + i, STEP), arrived))
        for field in range(0, _ENTRY, _SPAN):
            store(pool, field + n_left, compress(load(pool, field + i, STEP), moving))
        n_left, n_reached = n_left + bit_count(moving), n_reached + bit_count(arrived)
    return n_left, n_reached


@routine
def descend(
    routes: Routes, tree: int, features: Features, rows: Pointer, n_rows: int, reached: Pointer
) -> None:
    """Send up to BATCH rows down a tree. `rows` is uint32, and padded to a whole STEP."""
    start, pool = advance(routes.starts, tree * N_FIELDS), local_buffer(np.uint32, _POOL_SIZE)
    walk = _Walk(
        advance(routes.signposts, first_place(routes.starts, tree)),
        routes.feature_bits,
        advance(routes.splits, start[SPLITS] * SPLIT_WORDS),
        advance(routes.level_sets, start[LEVEL_SETS]),
        start[N_FIELDS + LEVEL_SETS] - start[LEVEL_SETS],
        features,
        pool,
    )
    n_taken = n_active = n_reached = 0
    while n_reached < n_rows:
        while (n_active + STEP <= _POOL) & (n_taken < n_rows):
            store(pool, _ROW + n_active, load(rows, n_taken, STEP))
            store(pool, _PLACE + n_active, splat(np.uint32(ROOT), STEP))
            _arrive(walk, n_active, splat(walk.signposts[ROOT], STEP))
            n_new = min(STEP, n_rows - n_taken)
            _fetch_rows(features, rows, n_taken + _ROWS_AHEAD, n_rows)
            n_taken, n_active = n_taken + n_new, n_active + n_new
        for field in range(0, _ENTRY, _SPAN):  # spare lanes rest at place 0, which is like a leaf
            store(pool, field + n_active, splat(np.uint32(0), STEP))
        for _ in range(_STEPS_PER_ROUND):
            if features.is_packed:
                _note_packed_cells(walk, n_active)
            if walk.n_set_words:
                for i in range(0, n_active, STEP):
                    _compare(walk, i, True, True)
                for i in range(0, n_active, STEP):
                    _look_up_levels(walk, i)
            elif features.is_rounded:
                for i in range(0, n_active, STEP):
                    _compare(walk, i, True, False)
            else:
                for i in range(0, n_active, STEP):
                    _compare(walk, i, False, False)
            for i in range(0, n_active, STEP):
                _arrive(walk, i, gather(walk.signposts, pool, _PLACE + i, STEP))
        n_active, n_reached = _make_room(pool, n_active, reached, n_reached)
