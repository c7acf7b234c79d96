"""Packing the marked lanes of a vector together, which moves rows without a branch for each."""

import numpy as np

from daskforest.tree.compiler import inline
from daskforest.tree.layout import STEP
from daskforest.tree.pointers import pointer
from daskforest.tree.simd import Vector, convert, load, permute


def _orders(n_marks: int) -> np.ndarray:
    """For each set of marks, the order of the lanes that puts the marked ones first."""
    marked = np.arange(1 << n_marks)[:, None] >> np.arange(n_marks) & 1
    return np.argsort(1 - marked.repeat(STEP // n_marks, axis=1), axis=1, kind="stable").ravel()


_LANE_ORDERS, _PAIR_ORDERS = _orders(STEP).astype(np.uint8), _orders(STEP // 2).astype(np.uint32)


@inline
def compress(vector: Vector, marks: int) -> Vector:
    """For STEP lanes of 32 bits, with a mark for each."""
    return permute(vector, convert(load(pointer(_LANE_ORDERS), marks * STEP, STEP), np.uint32))


@inline
def compress_pairs(vector: Vector, marks: int) -> Vector:
    """With a mark for each two lanes."""
    return permute(vector, load(pointer(_PAIR_ORDERS), marks * STEP, STEP))
