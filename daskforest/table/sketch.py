"""Sketches: the values of each numeric feature from which its bins are made.

A sketch holds every distinct value, up to MAX_EXACT_VALUES. Past that it keeps the values whose hash
starts with `level` zero bits, for the lowest level that leaves at most half as many. Either way
it is a function of the set of values alone, so it does not depend on their order or on where
partitions end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, kernel
from daskforest.tree.pointers import (
    Pointer,
    bit_length,
    local_buffer,
    pointer,
    prefetch,
    signed,
    unsigned,
)
from daskforest.tree.simd import view
from daskforest.tree.thresholds import Edges
from daskforest.tree.workspace import frozen

MAX_EXACT_VALUES = 65_000
_MAX_SAMPLED_VALUES = 2**15
_RUN = 512
_MULTIPLIER = unsigned(0x9E3779B97F4A7C15)
_FREE = -1  # the bits of a NaN, which is never stored


class Sketch(NamedTuple):
    values: np.ndarray  # distinct, in no order, as the narrowest float type that came in
    level: int


EMPTY = Sketch(np.zeros(0, np.float32), 0)


@inline
def _hash(value: float) -> int:
    bits = view(value, np.uint64)
    return (bits ^ (bits >> unsigned(29))) * _MULTIPLIER


@inline
def _is_sampled(value: float, level: int) -> bool:
    return _hash(value) <= ~unsigned(0) >> unsigned(level)


@inline
def _home(value: float, table_bits: int, level: int) -> int:
    return signed((_hash(value) << unsigned(level)) >> unsigned(64 - table_bits))


@inline
def _insert(table: Pointer, table_bits: int, value: float, level: int) -> bool:
    """Add a value to an open-addressed set, and say whether it is new."""
    bits, place = view(value, np.int64), _home(value, table_bits, level)
    while table[place] != bits:
        if table[place] == _FREE:
            table[place] = bits
            return True
        place = (place + 1) & ((1 << table_bits) - 1)
    return False


@kernel
def _sample_distinct(
    values: np.ndarray, level: int, table_array: np.ndarray, kept_array: np.ndarray
) -> tuple[int, int]:
    table, kept, given = pointer(table_array), pointer(kept_array), pointer(values)
    table_bits, n_kept = bit_length(len(table_array)) - 1, 0
    sampled = local_buffer(np.float64, _RUN)
    for first in range(0, len(values), _RUN):
        # Picking a run's sample without branches, and fetching its places, halves the cost.
        n_sampled = 0
        for i in range(first, min(first + _RUN, len(values))):
            value = sampled[n_sampled] = np.float64(given[i]) + 0.0  # turns -0.0 into 0.0
            n_sampled += (value == value) & _is_sampled(value, level)
        for i in range(n_sampled if n_kept > _RUN else 0):
            prefetch(table, _home(sampled[i], table_bits, level))
        for i in range(n_sampled):
            if _insert(table, table_bits, sampled[i], level):
                kept[n_kept] = sampled[i]
                n_kept += 1
        if n_kept <= (_MAX_SAMPLED_VALUES if level else MAX_EXACT_VALUES):
            continue
        while n_kept > _MAX_SAMPLED_VALUES:
            level, n_before, n_kept = level + 1, n_kept, 0
            for i in range(n_before):
                value = kept[n_kept] = np.float64(kept[i])
                n_kept += _is_sampled(value, level)
        for place in range(len(table_array)):
            table[place] = _FREE
        for i in range(n_kept):
            _insert(table, table_bits, np.float64(kept[i]), level)
    return n_kept, level


def sketch_of(values: np.ndarray, keep_all: bool, level: int = 0) -> Sketch:
    if keep_all:
        return Sketch(np.unique(values[~np.isnan(values)] + values.dtype.type(0)), 0)
    most = min(len(values), MAX_EXACT_VALUES + _RUN)
    table = np.full(2 << most.bit_length(), _FREE, np.int64)
    kept = np.empty(most, values.dtype)
    n_kept, level = _sample_distinct(frozen(values), level, table, kept)
    return Sketch(kept[:n_kept].copy(), level)


def merge_sketches(sketches: Sequence[Sketch], keep_all: bool) -> Sketch:
    values = np.concatenate([sketch.values for sketch in sketches])
    return sketch_of(values, keep_all, max(sketch.level for sketch in sketches))


def edges_of(sketches: Sequence[Sketch]) -> Edges:
    offsets = np.cumsum([0, *(len(sketch.values) for sketch in sketches)])
    values = np.empty(offsets[-1])
    for sketch, start in zip(sketches, offsets.tolist(), strict=False):
        values[start : start + len(sketch.values)] = np.sort(sketch.values)
    return Edges(values, offsets, np.array([not sketch.level for sketch in sketches], np.uint8))
