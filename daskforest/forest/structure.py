"""A tree as a table of nodes, and the paths that rows take through it.

*Node numbers* are those that `apply` gives: a tree's splits in preorder, then its leaves from left
to right. So the root is 0, and numbers rise along every path.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskforest.tree.compiler import kernel
from daskforest.tree.nodes import FEATURE_SHIFT, KIND_MASK, MISSING_LEFT, NUMBER, Tree
from daskforest.tree.pruning import leaf_values

NO_NODE, UNDEFINED = -1, -2  # as in scikit-learn


class Structure:
    """One tree's nodes, under the names of scikit-learn's `tree_`. Editing them changes no model.

    Attributes
    ----------
    node_count, n_leaves, max_depth : int
    children_left, children_right : ndarray
        -1 at a leaf.
    feature : ndarray
        Positions in `schema_.feature_names`; -2 at a leaf.
    threshold : ndarray
        Values up to this go left. NaN where a category is split, and -2 at a leaf.
    missing_go_to_left : ndarray
    n_node_samples, weighted_n_node_samples : ndarray
    value : ndarray of shape (node_count, n_outputs, most classes or 1)
    """

    def __init__(self, tree: Tree, class_counts: Iterable[int] = ()) -> None:
        self._tree, self._class_counts = tree, list(class_counts)
        self.n_splits, self.n_leaves = len(tree.splits), len(tree.leaf_rows)
        self.node_count = self.n_splits + self.n_leaves
        self.children_left, self.children_right = (
            self._pad(np.where(child >= 0, child, self.n_splits + ~child), NO_NODE)
            for child in (tree.splits["left"], tree.splits["right"])
        )
        rules = tree.splits["rule"]
        self.feature = self._pad(rules >> FEATURE_SHIFT, UNDEFINED)
        self.missing_go_to_left = self._pad(rules & MISSING_LEFT == MISSING_LEFT, False)
        is_number = rules & KIND_MASK == NUMBER
        self.threshold = self._pad(np.where(is_number, tree.splits["threshold"], np.nan), UNDEFINED)

    def _pad(self, per_split: np.ndarray, at_leaves: float) -> np.ndarray:
        return np.append(per_split, np.full(self.n_leaves, at_leaves, per_split.dtype))

    @cached_property
    def parents(self) -> np.ndarray:
        parents = np.full(self.node_count, NO_NODE, np.int64)
        for children in self.children_left, self.children_right:
            parents[children[: self.n_splits]] = np.arange(self.n_splits)
        return parents

    @cached_property
    def depths(self) -> np.ndarray:
        depths = np.zeros(self.node_count, np.int64)
        _count_ancestors(self.parents, depths)
        return depths

    @property
    def max_depth(self) -> int:
        return int(self.depths.max())

    def totals(self, per_leaf: np.ndarray) -> np.ndarray:
        """For each node, the sum of an array's rows over the leaves below it."""
        sums = np.zeros((self.node_count, *per_leaf.shape[1:]))
        sums[self.n_splits :] = per_leaf
        _add_to_parents(self.parents, sums.reshape(self.node_count, -1))
        return sums

    @cached_property
    def n_node_samples(self) -> np.ndarray:
        return self.totals(self._tree.leaf_rows).astype(np.int64)

    @cached_property
    def weighted_n_node_samples(self) -> np.ndarray:
        return self.totals(self._tree.leaf_weights)

    @cached_property
    def value(self) -> np.ndarray:
        at_leaves = leaf_values(self._tree)
        means = self.totals(at_leaves * self._tree.leaf_weights[:, None])
        means /= self.weighted_n_node_samples[:, None]
        means[self.n_splits :] = at_leaves
        return by_output(means, self._class_counts)

    @property
    def impurity(self) -> np.ndarray:
        raise AttributeError("tree_.impurity is not supported: daskforest does not store it.")


def by_output(values: np.ndarray, class_counts: list[int]) -> np.ndarray:
    """Rows x width as rows x outputs x classes, with zeros where an output has fewer classes."""
    counts = np.array(class_counts or [1] * values.shape[1])
    padded = np.zeros((len(values), len(counts), counts.max()))
    padded[:, np.arange(counts.max()) < counts[:, None]] = values
    return padded


@kernel
def _count_ancestors(parents: np.ndarray, depths: np.ndarray) -> None:
    for node in range(1, len(parents)):
        depths[node] = depths[parents[node]] + 1


@kernel
def _add_to_parents(parents: np.ndarray, sums: np.ndarray) -> None:
    for node in range(len(parents) - 1, 0, -1):
        for column in range(sums.shape[1]):
            sums[parents[node], column] += sums[node, column]


@kernel
def _climb(parents: np.ndarray, leaves: np.ndarray, ends: np.ndarray, paths: np.ndarray) -> None:
    """Write each leaf's path backwards from where it ends."""
    for index in range(len(leaves)):
        node, place = leaves[index], ends[index]
        while node != NO_NODE:
            place -= 1
            paths[place], node = node, parents[node]


class Ancestry(NamedTuple):
    """The nodes of all a forest's trees, numbered one tree after another."""

    first_nodes: np.ndarray  # of each tree, then the total
    parents: np.ndarray
    depths: np.ndarray

    @classmethod
    def of(cls, trees: Iterable[Tree]) -> "Ancestry":
        first_nodes, parents, depths = [0], [], []
        for nodes in map(Structure, trees):
            parents.append(np.append(NO_NODE, nodes.parents[1:] + first_nodes[-1]))
            depths.append(nodes.depths)
            first_nodes.append(first_nodes[-1] + nodes.node_count)
        return cls(np.array(first_nodes), np.concatenate(parents), np.concatenate(depths))


def paths_to(leaves: np.ndarray, ancestry: Ancestry) -> scipy.sparse.csr_matrix:
    """From `apply`'s rows x trees to rows x nodes, with 1 where a row passes through a node."""
    first_nodes, parents, depths = ancestry
    nodes = (leaves + first_nodes[:-1]).ravel()
    ends = np.cumsum(depths[nodes] + 1)
    row_starts = np.append(0, ends[leaves.shape[1] - 1 :: leaves.shape[1]])
    paths = np.empty(row_starts[-1], scipy.sparse.get_index_dtype(maxval=len(parents)))
    _climb(parents, nodes, ends, paths)
    ones = np.ones(len(paths), np.int64)
    return scipy.sparse.csr_matrix((ones, paths, row_starts), shape=(len(leaves), len(parents)))
