"""A group of trees as bytes, and the checks that make bytes from anywhere safe to traverse.

Children are not stored. Each split says which of its children are splits, and preorder gives the
rest, so no file can describe a cycle. Every other index is checked against what it points into.
"""

from typing import NamedTuple

import numpy as np
import safetensors.numpy

from daskforest.forest.group import Group
from daskforest.tree.compiler import kernel
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    LEFT_WORD,
    LEVEL_SET,
    NUMBER,
    RANK_BITS,
    RANKED,
    SPLIT,
    SPLIT_WORDS,
    Tree,
    n_rank_words,
    n_set_words,
)
from daskforest.tree.signposts import N_FIELDS, SPLITS

_TYPES = {
    "level_sets": np.uint64,
    "leaf_rows": np.int32,
    "leaf_weights": np.float64,
    "leaf_slots": np.int32,
    "values": np.float64,
    "used_features": np.int32,
    "feature_gains": np.float64,
    "row_targets": np.float64,
    "row_weights": np.float64,
}
_NARROW_TYPES = (np.uint8, np.int8, np.uint16, np.int16, np.int32, np.float32)


class Shape(NamedTuple):
    """What a group must agree with."""

    n_levels: np.ndarray
    width: int
    has_slots: bool


def _narrowed(array: np.ndarray) -> np.ndarray:
    """The array in the smallest type that loses nothing."""
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in _NARROW_TYPES:
            if np.dtype(dtype).itemsize < array.itemsize and all(
                (part.astype(dtype).astype(array.dtype) == part).all()
                for part in (array[:64], array)
            ):
                return array.astype(dtype)
    return np.ascontiguousarray(array)


def pack(group: Group) -> bytes:
    arrays = group.arrays._asdict()
    splits = arrays.pop("splits")
    arrays["sizes"] = np.diff(group.starts, axis=0)
    arrays["thresholds"], arrays["rules"] = splits["threshold"], splits["rule"]
    arrays["branches"] = (splits["left"] >= 0) + 2 * (splits["right"] >= 0)
    return safetensors.numpy.save({name: _narrowed(array) for name, array in arrays.items()})


@kernel
def _link_children(
    branches: np.ndarray, starts: np.ndarray, words: np.ndarray, stack: np.ndarray
) -> bool:
    """Fill in each split's children, and say whether every tree used exactly its own splits."""
    for tree in range(len(starts) - 1):
        first, n_splits = starts[tree], starts[tree + 1] - starts[tree]
        depth = n_leaves = 0
        for split in range(n_splits):
            # The stack holds the sides that are still open, as 2 * split + side.
            stack[depth], stack[depth + 1] = 2 * split + 1, 2 * split
            depth += 2
            continues = False
            while depth and not continues:
                depth -= 1
                parent, side = first + (stack[depth] >> 1), stack[depth] & 1
                continues = (branches[parent] >> side) & 1 == 1
                words[parent * SPLIT_WORDS + LEFT_WORD + side] = (
                    split + 1 if continues else ~n_leaves
                )
                n_leaves += not continues
            if continues != (split + 1 < n_splits):
                return False
    return True


def _require(condition: object, what: str) -> None:
    if not np.all(condition):  # type: ignore[call-overload]
        raise ValueError(f"its {what} are not valid")


def _widened(stored: np.ndarray, dtype: type, what: str) -> np.ndarray:
    _require(np.can_cast(stored.dtype, dtype) or dtype is np.uint64, what)
    _require(stored.dtype.kind != "f" or np.isfinite(stored), what)
    return stored.astype(dtype, copy=False)


def unpack(data: bytes, shape: Shape) -> Group:
    """Raises ValueError or KeyError unless the bytes are a group that is safe for this shape."""
    try:
        stored = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(f"its trees cannot be read: {error}") from error
    sizes = _widened(stored["sizes"], np.int64, "sizes")
    _require(sizes.ndim == 2 and sizes.shape[1] == N_FIELDS and len(sizes), "sizes")
    _require((sizes >= 0) & (sizes <= len(data)), "sizes")
    starts = np.cumsum(np.vstack([np.zeros(N_FIELDS, np.int64), sizes]), axis=0)

    def read(name: str, dtype: type, length: int) -> np.ndarray:
        _require(
            stored[name].shape == ((length, shape.width) if name == "values" else (length,)), name
        )
        return _widened(stored[name], dtype, name)

    totals = dict(zip(Tree._fields, starts[-1].tolist(), strict=True))
    n_splits = totals.pop("splits")
    thresholds, rules = read("thresholds", np.float64, n_splits), read("rules", np.int32, n_splits)
    splits = np.empty(n_splits, SPLIT)
    splits["threshold"], splits["rule"] = thresholds, rules
    arrays = Tree(splits, **{name: read(name, _TYPES[name], n) for name, n in totals.items()})
    stack = np.empty(sizes[:, SPLITS].max() + 2, np.int64)
    branches = np.array(read("branches", np.uint8, n_splits))
    _require(
        _link_children(branches, starts[:, SPLITS].copy(), splits.view(np.int32), stack), "branches"
    )
    counts = Tree(*sizes.T)
    _check_leaves(arrays, counts, shape)
    _check_splits(rules, thresholds, counts, shape.n_levels)
    return Group(arrays, starts)


def _check_leaves(arrays: Tree, counts: Tree, shape: Shape) -> None:
    """`counts` holds each tree's length of each array."""
    n_leaves = counts.splits + 1
    _require((counts.leaf_rows == n_leaves) & (counts.leaf_weights == n_leaves), "leaf counts")
    _require((arrays.leaf_rows > 0) & (arrays.leaf_weights > 0), "leaf sizes")
    _require(counts.leaf_slots == n_leaves * shape.has_slots, "leaf slots")
    first_leaves = np.cumsum(n_leaves) - n_leaves
    if shape.has_slots:
        _require(arrays.leaf_slots.min() >= -shape.width, "leaf slots")
        _require(np.maximum.reduceat(arrays.leaf_slots, first_leaves) < counts.values, "leaf slots")
    else:
        _require(counts.values == n_leaves, "leaf values")
    _require(counts.used_features == counts.feature_gains, "gains")
    features = arrays.used_features
    _require(
        (features >= 0) & (features < len(shape.n_levels)) & (arrays.feature_gains > 0), "gains"
    )
    _require(counts.row_targets == counts.row_weights, "leaf targets")
    if len(arrays.row_targets):
        n_rows = np.add.reduceat(arrays.leaf_rows, first_leaves, dtype=np.int64)
        _require(
            (counts.row_targets == n_rows).all() and (arrays.row_weights > 0).all(), "leaf targets"
        )


def _check_splits(
    rules: np.ndarray, thresholds: np.ndarray, counts: Tree, n_levels: np.ndarray
) -> None:
    _require((rules >= 0) & (rules < len(n_levels) << FEATURE_SHIFT), "features")
    by_level = np.flatnonzero(rules & KIND_MASK != NUMBER)
    kinds, places = rules[by_level] & KIND_MASK, thresholds[by_level]
    sizes = n_levels[rules[by_level] >> FEATURE_SHIFT]
    _require(((kinds == LEVEL_SET) | (kinds == RANKED)) & (sizes > 0) & (places >= 0), "categories")
    ends = np.where(
        kinds == RANKED,
        np.floor(places / 2**RANK_BITS) + n_rank_words(sizes),
        places + n_set_words(sizes),
    )
    trees = np.searchsorted(np.cumsum(counts.splits), by_level, "right")
    _require(ends <= counts.level_sets[trees], "level sets")
