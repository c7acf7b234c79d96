"""Trees as the arrays of ONNX's TreeEnsemble operator.

Its leaves hold one number for one target. So a tree is written in *layers*: layer k holds each
leaf's k-th value that is not zero, and omits the subtrees that have none. A tree of pure leaves is
one layer, however many classes there are.

Listing the levels of each ranked split would take levels x splits numbers. Instead each rank table
becomes one more feature, on which these splits are thresholds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskforest.export.common import ranks_and_cuts, set_members, splits_by_feature
from daskforest.forest.model import Forest
from daskforest.forest.structure import Structure
from daskforest.tree.nodes import KIND_MASK, LEVEL_SET, RANKED, SPLIT, Tree

BRANCH_LEQ, BRANCH_MEMBER = 0, 6
_NO_LEVEL = -1.0  # a list may not be empty


class Layer(NamedTuple):
    """The fields are the operator's attributes. Node and leaf numbers run through the forest."""

    nodes_featureids: np.ndarray
    nodes_truenodeids: np.ndarray
    nodes_falsenodeids: np.ndarray
    nodes_trueleafs: np.ndarray
    nodes_falseleafs: np.ndarray
    nodes_missing_value_tracks_true: np.ndarray
    leaf_targetids: np.ndarray
    tree_roots: np.ndarray
    nodes_modes: np.ndarray
    nodes_splits: np.ndarray
    leaf_weights: np.ndarray
    membership_values: np.ndarray

    @property
    def file_bytes(self) -> int:
        """At least what protobuf takes: a tag for each listed integer, and a byte for 7 bits."""
        widths = (2 + int(part.max()).bit_length() // 7 for part in self[:N_LISTS])
        lists = sum(width * len(part) for width, part in zip(widths, self, strict=False))
        return lists + sum(part.nbytes for part in self[N_LISTS:])


N_LISTS = Layer._fields.index("nodes_modes")  # the attributes after these are tensors
LEAST_BYTES_PER_SPLIT = 6 * 2 + 1 + 8


def rank_tables(forest: Forest) -> dict[int, list[np.ndarray]]:
    """By feature, the table of each tree that has one."""
    tables: dict[int, list[np.ndarray]] = {}
    for tree in forest.trees() if forest.schema.n_levels.any() else ():
        for feature, splits in splits_by_feature(tree, RANKED):
            ranks = ranks_and_cuts(tree, splits, forest.schema.n_levels[feature])[0]
            tables.setdefault(feature, []).append(ranks.copy())
    return tables


def _with_a_split(tree: Tree) -> Tree:
    """The operator has no form for a lone leaf, so it goes on both sides of a split."""
    if len(tree.splits):
        return tree
    return tree._replace(
        splits=np.array([(0.0, 0, ~0, ~1)], SPLIT),
        leaf_rows=tree.leaf_rows.repeat(2),
        leaf_slots=tree.leaf_slots.repeat(2),
        values=tree.values.repeat(2, axis=0),
    )


def _entries(tree: Tree) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leaf, target and size of each value that is not zero, by leaf."""
    slots = tree.leaf_slots if len(tree.leaf_slots) else np.arange(len(tree.values))
    pure, mixed = np.flatnonzero(slots < 0), np.flatnonzero(slots >= 0)
    values = tree.values[slots[mixed]]
    rows, targets = np.nonzero(values if values.shape[1] > 1 else np.ones_like(values))
    leaves = np.append(pure, mixed[rows])
    order = np.argsort(leaves, kind="stable")
    sizes = np.append(np.ones(len(pure)), values[rows, targets])
    return leaves[order], np.append(~slots[pure], targets)[order], sizes[order]


def _member_lists(tree: Tree, n_levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of split and value, in the splits' order. NaN ends each list."""
    sets = np.flatnonzero(tree.splits["rule"] & KIND_MASK == LEVEL_SET)
    pairs = [set_members(tree, s, n_levels[f]) for f, s in splits_by_feature(tree, LEVEL_SET)]
    empty = np.setdiff1d(sets, np.concatenate([sets[:0], *(owners for owners, _ in pairs)]))
    pairs += [(empty, np.full(len(empty), _NO_LEVEL)), (sets, np.full(len(sets), np.nan))]
    owners, values = map(np.concatenate, zip(*pairs, strict=True))
    order = np.argsort(owners, kind="stable")
    return owners[order], values[order]


def _with_spacers(layer: Layer, zero_leaf: int) -> Layer:
    """Put a test that always fails between a membership test and another on its false side.

    ONNX Runtime folds such a pair into one test if their true sides look alike, and takes leaves for
    different classes to be alike.
    """
    (root,), is_member = layer.tree_roots, layer.nodes_modes == BRANCH_MEMBER
    parents = np.flatnonzero(is_member & ~layer.nodes_falseleafs)
    parents = parents[is_member[layer.nodes_falsenodeids[parents] - root]]
    spacers = {
        "nodes_featureids": layer.nodes_featureids[parents],
        "nodes_truenodeids": zero_leaf,
        "nodes_falsenodeids": layer.nodes_falsenodeids[parents],
        "nodes_trueleafs": True,
        "nodes_falseleafs": False,
        "nodes_missing_value_tracks_true": False,
        "nodes_modes": BRANCH_LEQ,
        "nodes_splits": _NO_LEVEL,
    }
    longer = {}
    for name, values in spacers.items():
        old = getattr(layer, name)
        longer[name] = np.append(old, np.full(len(parents), values, old.dtype))
    longer["nodes_falsenodeids"][parents] = root + len(is_member) + np.arange(len(parents))
    return layer._replace(**longer)


def layers(forest: Forest, tables: dict[int, list[np.ndarray]]) -> Iterator[Layer]:
    firsts = forest.schema.n_features + np.cumsum([0, *map(len, tables.values())])
    next_columns, n_levels = dict(zip(tables, firsts, strict=False)), forest.schema.n_levels
    n_nodes = n_leaves = 0
    for tree in map(_with_a_split, forest.trees()):
        nodes = Structure(tree)
        n_splits, features, cuts = nodes.n_splits, nodes.feature, np.nan_to_num(nodes.threshold)
        for feature, splits in splits_by_feature(tree, RANKED):
            cuts[splits] = ranks_and_cuts(tree, splits, n_levels[feature])[1]
            features[splits] = next_columns[feature]
            next_columns[feature] += 1
        is_set = tree.splits["rule"] & KIND_MASK == LEVEL_SET
        missing_left = nodes.missing_go_to_left[:n_splits]
        sides = np.stack([nodes.children_left[:n_splits], nodes.children_right[:n_splits]])
        branches = np.where(is_set & missing_left, sides[::-1], sides)  # if true, and if false
        owners, members = _member_lists(tree, n_levels)

        leaves, targets, sizes = _entries(tree)
        places = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
        for layer in range(places.max(initial=0) + 1):
            held = np.flatnonzero(places == layer)
            is_kept = nodes.totals(np.bincount(leaves[held], minlength=nodes.n_leaves)) > 0
            is_kept[0] = True
            kept = np.flatnonzero(is_kept[:n_splits])
            # What is omitted leads to one more leaf, of zero.
            numbers = np.full(nodes.node_count, n_leaves + len(held))
            numbers[kept] = n_nodes + np.arange(len(kept))
            numbers[n_splits + leaves[held]] = n_leaves + np.arange(len(held))
            children = branches[:, kept]
            is_leaf = (children >= n_splits) | ~is_kept[children]
            written = Layer(
                nodes_featureids=features[kept],
                nodes_truenodeids=numbers[children[0]],
                nodes_falsenodeids=numbers[children[1]],
                nodes_trueleafs=is_leaf[0],
                nodes_falseleafs=is_leaf[1],
                nodes_missing_value_tracks_true=(missing_left & ~is_set)[kept],
                leaf_targetids=np.append(targets[held], 0),
                tree_roots=np.array([n_nodes]),
                nodes_modes=np.where(is_set[kept], BRANCH_MEMBER, BRANCH_LEQ).astype(np.uint8),
                nodes_splits=cuts[kept],
                leaf_weights=np.append(sizes[held], 0.0),
                membership_values=members[is_kept[owners]],
            )
            written = _with_spacers(written, zero_leaf=n_leaves + len(held))
            yield written
            n_nodes, n_leaves = n_nodes + len(written.nodes_modes), n_leaves + len(held) + 1
