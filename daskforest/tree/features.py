"""The matrix that traversal reads: float32 in C order, so that a row takes few cache lines.

Sparse rows come in Fortran order. Most of them take the same long path, and so read the same lines.
If they are very wide, they are *packed*: the features that they lack all share one column of zeros.

A float64 that has no equal among them is rounded and made odd. Next to a threshold, an odd value may be
on the wrong side, and there traversal reads the original.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, kernel
from daskforest.tree.pointers import Pointer, advance, frozen, pointer, signed
from daskforest.tree.simd import view

MAX_RUN_CELLS = 2**32  # traversal numbers them in 32 bits
_LARGEST = float(np.finfo(np.float32).max)
_BAND = 64  # rows that are transposed together
_NO_ORIGINAL, _NOT_PACKED = frozen(np.zeros(1)), np.zeros(1, np.uint32)


class Features(NamedTuple):
    n_rows: int
    narrow: np.ndarray
    # The value (row, feature) is narrow[row * row_step + feature * feature_step].
    row_step: int
    feature_step: int
    original: np.ndarray  # float64, with steps of its own
    original_row_step: int
    original_feature_step: int
    is_rounded: bool
    columns: np.ndarray  # of each feature, in both matrices
    is_packed: bool  # if not, a feature's column has its number


def _strided(matrix: np.ndarray) -> tuple[np.ndarray, int, int]:
    """One type for every layout means one compilation."""
    first = matrix[0, :1]
    first.flags.writeable = False
    return first, matrix.strides[0] // matrix.itemsize, matrix.strides[1] // matrix.itemsize


def narrowed(matrix: np.ndarray, room: np.ndarray | None = None) -> tuple[np.ndarray, bool]:
    """The matrix as traversal reads it, and whether any value was rounded. A copy goes into `room`."""
    if matrix.dtype == np.float32 and matrix.flags.c_contiguous:
        return matrix, False
    narrow = np.empty(matrix.shape, np.float32) if room is None else room[: len(matrix)]
    if matrix.dtype == np.float32 or not matrix.size:
        narrow[:] = matrix
        return narrow, False
    return narrow, _narrow_all(*_strided(matrix), narrow)


def features_of(
    matrix: np.ndarray, narrow: np.ndarray, is_rounded: bool, columns: np.ndarray | None = None
) -> Features:
    """Given a float matrix of at least one row, and the same `narrowed`."""
    if matrix.size > MAX_RUN_CELLS:
        raise ValueError(
            f"A partition may hold at most {MAX_RUN_CELLS:,} values here. Use smaller ones."
        )
    original = _strided(matrix) if is_rounded else (_NO_ORIGINAL, 0, 0)
    packing = (_NOT_PACKED, False) if columns is None else (columns, True)
    return Features(len(narrow), *_strided(narrow), *original, is_rounded, *packing)


@inline
def exact_value(features: Features, row: int, feature: int) -> float:
    column = signed(features.columns[feature]) if features.is_packed else feature
    if features.is_rounded:
        return features.original[
            row * features.original_row_step + column * features.original_feature_step
        ]
    return features.narrow[row * features.row_step + column * features.feature_step]


@inline
def _narrow_line(
    source: Pointer, source_step: int, target: Pointer, step: int, length: int
) -> bool:
    any_rounded = False
    for i in range(length):
        value = source[i * source_step]
        bound = np.inf if abs(value) == np.inf else _LARGEST
        nearest = np.float32(bound if value > bound else -bound if value < -bound else value)
        is_rounded = (nearest < value) | (nearest > value)
        target[i * step] = view(np.uint32(view(nearest, np.uint32) | is_rounded), np.float32)
        any_rounded |= is_rounded
    return any_rounded


@kernel
def _narrow_all(first: np.ndarray, row_step: int, feature_step: int, narrow: np.ndarray) -> bool:
    source, target, (n_rows, n_features) = pointer(first), pointer(narrow), narrow.shape
    if feature_step == 1 and row_step == n_features:
        return _narrow_line(source, 1, target, 1, narrow.size)
    is_rounded = False
    for row in range(0, n_rows, _BAND):
        for feature in range(n_features):
            line = advance(source, row * row_step + feature * feature_step)
            column = advance(target, row * n_features + feature)
            is_rounded |= _narrow_line(line, row_step, column, n_features, min(_BAND, n_rows - row))
    return is_rounded


@kernel
def find_irregular(narrow: np.ndarray) -> tuple[bool, bool]:
    """Whether any value is missing, and whether any is infinite."""
    values, missing, infinite = pointer(narrow), np.int32(0), np.int32(0)
    for i in range(narrow.size):
        missing = np.int32(missing | (values[i] != values[i]))
        infinite = np.int32(infinite | (abs(values[i]) == np.inf))
    return missing != 0, infinite != 0
