"""Sketches: the values of each numeric feature from which its bins are made.

A sketch holds every distinct value, up to MAX_EXACT_VALUES. Past that it keeps the values whose hash
starts with `level` zero bits, for the lowest level that leaves at most half as many. Either way
it is a function of the set of values alone, so it does not depend on their order or on where
partitions end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskforest.table.zeros import Band, sorted_values
from daskforest.tree.compiler import inline, kernel, routine
from daskforest.tree.pointers import Pointer, advance, frozen, pointer, unsigned
from daskforest.tree.simd import view
from daskforest.tree.thresholds import Edges

MAX_EXACT_VALUES = 65_000
_MAX_SAMPLED_VALUES = 2**15
_MULTIPLIER = unsigned(0x9E3779B97F4A7C15)


class Sketches(NamedTuple):
    """The sketches of some features, end to end."""

    values: np.ndarray  # ascending within a feature, as the narrowest float type that came in
    sizes: np.ndarray
    levels: np.ndarray

    def as_edges(self) -> Edges:
        offsets = np.concatenate([[0], np.cumsum(self.sizes)])
        return Edges(self.values, offsets, (self.levels == 0).astype(np.uint8))


@inline
def _is_sampled(value: float, level: int) -> bool:
    bits = view(np.float64(value), np.uint64)
    return (bits ^ (bits >> unsigned(29))) * _MULTIPLIER <= ~unsigned(0) >> unsigned(level)


@routine
def _thin(values: Pointer, n_values: int, level: int, keep_all: bool) -> tuple[int, int]:
    """Keep the sample of distinct values, from `level` on. Returns its size and its level."""
    if not level and (keep_all or n_values <= MAX_EXACT_VALUES):
        return n_values, 0
    level = max(level, 1)
    while True:
        n_kept = 0
        for i in range(n_values):
            value = values[n_kept] = values[i]
            n_kept += _is_sampled(value, level)
        if n_kept <= _MAX_SAMPLED_VALUES:
            return n_kept, level
        n_values, level = n_kept, level + 1


@kernel
def _sketch_sorted(
    starts: np.ndarray, is_wanted: np.ndarray, keep_all: bool, result: Sketches
) -> int:
    """`result.values` comes with each feature's values in order, from its start on."""
    values, n_stored = pointer(result.values), 0
    for index in range(len(is_wanted)):
        line, kept = advance(values, starts[index]), advance(values, n_stored)
        n_kept, previous = 0, np.float32(-np.inf)
        for i in range(starts[index + 1] - starts[index] if is_wanted[index] else 0):
            value = kept[n_kept] = line[i] + np.float32(0)  # turns -0.0 into 0.0
            n_kept += value > previous  # never a NaN
            previous = value
        result.sizes[index], result.levels[index] = _thin(kept, n_kept, 0, keep_all)
        n_stored += result.sizes[index]
    return n_stored


@kernel
def _merge(one: Sketches, other: Sketches, keep_all: bool, result: Sketches) -> int:
    first, second, merged = pointer(one.values), pointer(other.values), pointer(result.values)
    i = j = n_stored = 0
    for index in range(len(result.sizes)):
        i_stop, j_stop, place = i + one.sizes[index], j + other.sizes[index], n_stored
        while (i < i_stop) & (j < j_stop):
            a, b = first[i], second[j]
            merged[place] = a if a < b else b
            i, j, place = i + (a <= b), j + (b <= a), place + 1
        while i < i_stop:
            merged[place], i, place = first[i], i + 1, place + 1
        while j < j_stop:
            merged[place], j, place = second[j], j + 1, place + 1
        level = max(one.levels[index], other.levels[index])
        sample = _thin(advance(merged, n_stored), place - n_stored, level, keep_all)
        result.sizes[index], result.levels[index] = sample
        n_stored += sample[0]
    return n_stored


def _blank(values: np.ndarray, n_features: int) -> Sketches:
    return Sketches(values, np.empty(n_features, np.int64), np.empty(n_features, np.int64))


def sketch_band(band: Band, is_wanted: np.ndarray, keep_all: bool) -> Sketches:
    """From finite or missing values. Features that are not wanted get no values."""
    if isinstance(band, np.ndarray):
        ordered = np.array(band if is_wanted.any() else band[:, :0], order="C")
        ordered.sort()
        starts = np.arange(len(band) + 1) * ordered.shape[1]
    else:
        ordered, starts = sorted_values(band)
    result = _blank(ordered.ravel(), len(is_wanted))
    n_stored = _sketch_sorted(starts, frozen(is_wanted), keep_all, result)
    return result._replace(values=result.values[:n_stored].copy())


def join_sketches(bands: Sequence[Sketches]) -> Sketches:
    return Sketches(*map(np.concatenate, zip(*bands, strict=True)))


def merge_sketches(one: Sketches, other: Sketches, keep_all: bool) -> Sketches:
    """Of the same features in different rows."""
    dtype = np.result_type(one.values, other.values)
    result = _blank(np.empty(len(one.values) + len(other.values), dtype), len(one.sizes))
    one, other = (
        Sketches(frozen(values.astype(dtype, copy=False)), frozen(sizes), frozen(levels))
        for values, sizes, levels in (one, other)
    )
    return result._replace(values=result.values[: _merge(one, other, keep_all, result)])
