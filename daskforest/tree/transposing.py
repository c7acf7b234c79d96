"""Transposing codes, in squares of STEP by STEP."""

import numpy as np

from daskforest.tree.compiler import inline, kernel, routine
from daskforest.tree.layout import STEP
from daskforest.tree.pointers import Pointer, advance, frozen, pointer, prefetch
from daskforest.tree.simd import Vector, interleave, load, store

_BAND = 32  # lines that are read together: their codes fill a cache line of each target line
_LONGEST_FETCHED = 1024  # the CPU follows longer lines by itself
_ROWS_PER_CALL = 256


@inline
def _riffle(v: tuple[Vector, ...]) -> tuple[Vector, ...]:
    """Three of these transpose eight vectors."""
    (a, b), (c, d) = interleave(v[0], v[4]), interleave(v[1], v[5])
    (e, f), (g, h) = interleave(v[2], v[6]), interleave(v[3], v[7])
    return a, b, c, d, e, f, g, h


@inline
def _transpose_square(source: Pointer, at: Pointer, target: Pointer, stride: int) -> None:
    square = (
        load(source, at[0], STEP),
        load(source, at[1], STEP),
        load(source, at[2], STEP),
        load(source, at[3], STEP),
        load(source, at[4], STEP),
        load(source, at[5], STEP),
        load(source, at[6], STEP),
        load(source, at[7], STEP),
    )
    for line, vector in enumerate(_riffle(_riffle(_riffle(square)))):
        store(target, line * stride, vector)


@routine
def transpose(
    source: Pointer, starts: Pointer, n_lines: int, length: int, target: Pointer, stride: int
) -> None:
    """`target[j * stride + i] = source[starts[i] + j]`, with `starts` padded to a whole STEP.

    Lines have at least STEP codes.
    """
    for band in range(0, n_lines, _BAND):
        stop = min(band + _BAND, n_lines)
        for i in range(stop, min(stop + _BAND, n_lines) if length <= _LONGEST_FETCHED else 0):
            for j in range(0, length + _BAND - STEP, _BAND):
                prefetch(source, starts[i] + j)
        for step in range(0, length, STEP):
            j = min(step, length - STEP)
            for i in range(band, stop, STEP):
                corner = advance(target, j * stride + i)
                _transpose_square(advance(source, j), advance(starts, i), corner, stride)


@kernel
def _transpose_table(codes: np.ndarray, starts: np.ndarray, by_row: np.ndarray) -> None:
    n_rows, width = by_row.shape
    length = min(_ROWS_PER_CALL, n_rows)
    for first in range(0, n_rows, length):
        row = min(first, n_rows - length)
        source, target = advance(pointer(codes), row), advance(pointer(by_row), row * width)
        transpose(source, pointer(starts), width, length, target, width)


def padded_width(n_features: int) -> int:
    return -(-n_features // STEP) * STEP


def bytes_per_row(codes: np.ndarray) -> int:
    """In a `copy_by_row` of features x rows."""
    return padded_width(len(codes)) * codes.itemsize


def copy_by_row(codes: np.ndarray) -> np.ndarray:
    """Rows x `padded_width`, from a table of at least STEP rows."""
    n_features, n_rows = codes.shape
    by_row = np.empty((n_rows, padded_width(n_features)), codes.dtype)
    starts = np.arange(by_row.shape[1]).clip(max=n_features - 1) * n_rows
    _transpose_table(frozen(codes), starts, by_row)
    return by_row
