"""Reshaping a grown tree: cost-complexity pruning, and renumbering into the standard order."""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import kernel
from daskforest.tree.nodes import FEATURE_SHIFT, KIND_MASK, LEVEL_SET, Tree, join_trees, n_set_words


class Grown(NamedTuple):
    """A tree whose splits may be in any order that puts parents before their children."""

    tree: Tree
    gains: np.ndarray  # per split


@kernel
def _surplus(children: np.ndarray, surplus: np.ndarray) -> None:
    """From each split's gain less its price, find what its best subtree earns beyond its price."""
    for split in range(len(children) - 1, -1, -1):
        for child in children[split]:
            if child >= 0:
                surplus[split] += max(surplus[child], 0.0)


@kernel
def _preorder(children: np.ndarray, stack: np.ndarray, order: np.ndarray, ends: np.ndarray) -> int:
    """List the references below the root, and for each split where its subtree ends in that list."""
    n_listed, depth = 0, 1
    stack[0] = 0
    while depth:
        depth -= 1
        reference = order[n_listed] = stack[depth]
        n_listed += 1
        if reference >= 0:
            stack[depth], stack[depth + 1] = children[reference, 1], children[reference, 0]
            depth += 2
    for place in range(n_listed - 1, -1, -1):
        ends[place] = ends[ends[place + 1]] if order[place] >= 0 else place + 1
    return n_listed


def children_of(splits: np.ndarray) -> np.ndarray:
    return np.column_stack([splits["left"], splits["right"]])


def preorder(splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every node's reference in preorder, and where in that order its subtree ends."""
    if not len(splits):
        return np.array([-1]), np.array([1])
    stack, order, ends = np.empty((3, 2 * len(splits) + 1), np.int64)
    n_listed = _preorder(children_of(splits), stack, order, ends)
    return order[:n_listed], ends[:n_listed]


def leaf_values(tree: Tree) -> np.ndarray:
    """One row of values for each leaf."""
    if not len(tree.leaf_slots):
        return tree.values
    values = np.zeros((len(tree.leaf_slots), tree.values.shape[1]))
    pure = tree.leaf_slots < 0
    values[pure, ~tree.leaf_slots[pure]] = 1
    values[~pure] = tree.values[tree.leaf_slots[~pure]]
    return values


def tidy(grown: Grown, n_levels: np.ndarray, alpha: float = 0.0) -> Grown:
    """Drop the splits that the root does not reach or that gain less than `alpha` per leaf."""
    tree, gains = grown
    order, ends = preorder(tree.splits)
    is_split = order >= 0
    leaves = ~order[~is_split]
    leaves_before = np.cumsum(~is_split, dtype=np.int64) - ~is_split

    kept = np.ones(len(order), bool)
    if alpha:
        surplus = gains - alpha * tree.leaf_weights[leaves].sum()
        _surplus(children_of(tree.splits), surplus)
        pruned = np.flatnonzero(is_split)[surplus[order[is_split]] <= 0]
        opened, closed = (
            np.bincount(at, minlength=len(order) + 1) for at in (pruned + 1, ends[pruned])
        )
        kept = np.cumsum(opened - closed)[:-1] == 0
        is_split[pruned] = False
    is_split, is_leaf = is_split & kept, ~is_split & kept

    references = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(is_leaf, dtype=np.int64))
    places = np.flatnonzero(is_split)
    splits = tree.splits[order[places]]
    splits["left"], splits["right"] = references[places + 1], references[ends[places + 1]]
    tree = _merge_leaves(tree, leaves, leaves_before[is_leaf])
    return Grown(_with_splits(tree, splits, n_levels), gains[order[places]])


def _merge_leaves(tree: Tree, leaves: np.ndarray, starts: np.ndarray) -> Tree:
    """Make one leaf of each run of `leaves` that begins at one of `starts`."""
    old_weights, slots = tree.leaf_weights[leaves], tree.leaf_slots
    weights = np.add.reduceat(old_weights, starts)
    if len(starts) < len(leaves):
        shares = old_weights / np.repeat(weights, np.diff(starts, append=len(leaves)))
        values = np.add.reduceat(leaf_values(tree)[leaves] * shares[:, None], starts)
        slots = np.arange(len(values) if len(slots) else 0, dtype=np.int32)
    elif len(slots):
        slots = slots[leaves]
        values = tree.values[slots[slots >= 0]]
        slots[slots >= 0] = np.arange(len(values))
    else:
        values = tree.values[leaves]
    rows = np.add.reduceat(tree.leaf_rows[leaves], starts, dtype=np.int32)
    return tree._replace(leaf_rows=rows, leaf_weights=weights, leaf_slots=slots, values=values)


def _with_splits(tree: Tree, splits: np.ndarray, n_levels: np.ndarray) -> Tree:
    """Give the tree these splits, with their level sets in the same order."""
    is_set = splits["rule"] & KIND_MASK == LEVEL_SET
    sizes = n_set_words(n_levels[splits["rule"][is_set] >> FEATURE_SHIFT])
    starts = np.cumsum(sizes) - sizes
    moves = np.repeat(splits["threshold"][is_set].astype(np.int64) - starts, sizes)
    splits["threshold"][is_set] = starts
    return tree._replace(splits=splits, level_sets=tree.level_sets[np.arange(len(moves)) + moves])


def graft(top: Grown, left: Grown, right: Grown) -> Grown:
    """Hang two trees below a lone split."""
    parts = [top.tree]
    for side, (tree, _) in zip(("left", "right"), (left, right), strict=True):
        n_splits, n_leaves = sum(len(p.splits) for p in parts), sum(len(p.leaf_rows) for p in parts)
        top.tree.splits[side] = n_splits if len(tree.splits) else ~n_leaves
        splits, slots = tree.splits.copy(), tree.leaf_slots.copy()
        for name in ("left", "right"):
            splits[name] += np.where(splits[name] >= 0, n_splits, -n_leaves)
        is_set = splits["rule"] & KIND_MASK == LEVEL_SET
        splits["threshold"][is_set] += sum(len(p.level_sets) for p in parts)
        slots[slots >= 0] += sum(len(p.values) for p in parts)
        parts.append(tree._replace(splits=splits, leaf_slots=slots))
    return Grown(join_trees(parts), np.concatenate([top.gains, left.gains, right.gains]))
