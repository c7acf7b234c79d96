"""Exact path-dependent Shapley values of a forest, by quadrature.

For a leaf and a column j on its path, let z be the share of the training weight that passes the
splits on j, and o be 1 if the row passes them all, else 0. With f_j(t) = z (1 - t) + o t, column i
gets from a leaf of value v

    v * integral from 0 to 1 of  g_i(t) * product over j of f_j(t),     where g_i = (o - z) / f_i.

That is a polynomial of degree below the number d of columns on the path, so d / 2 Gauss-Legendre
points give it exactly. Products at those points go down the tree, and their sums over leaves come
up; each edge credits its column with the change that it makes to g. The cost is linear in d, where
Lundberg's recursion is quadratic, and the inner loops run over rows, so they vectorise.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from daskforest.forest.model import Forest
from daskforest.forest.structure import Structure
from daskforest.tree.compiler import inline, kernel
from daskforest.tree.nodes import FEATURE_SHIFT, RULE_WORD, Tree, goes_right, split_words
from daskforest.tree.pointers import Pointer, advance, frozen, pointer, pointers
from daskforest.tree.pruning import leaf_values, preorder

_LANES = 32  # rows that go through a tree together
_NODES_PER_CALL = 2**16  # few enough that Ctrl-C is heard


class _Nodes(NamedTuple):
    """A tree's nodes in preorder. But for the first two, fields describe the edge into the node."""

    reference: np.ndarray
    depth: np.ndarray
    column: np.ndarray
    earlier: np.ndarray  # the depth of the last edge above on the same column, or 0
    share: np.ndarray  # z


class _Path(NamedTuple):
    """What is kept for each depth of the current path."""

    place: np.ndarray  # in preorder
    right: np.ndarray  # lanes: where the node's split sends the row
    passes: np.ndarray  # lanes: o
    products: np.ndarray  # points x lanes
    sums: np.ndarray  # width x points x lanes


@kernel
def _describe(
    nodes: _Nodes, columns: np.ndarray, covers: np.ndarray, path: np.ndarray, distinct: np.ndarray
) -> None:
    """Fill in the edges, and each node's number of `distinct` columns on its path."""
    for place in range(1, len(covers)):
        depth = nodes.depth[place]
        path[depth], parent = place, path[depth - 1]
        column = nodes.column[place] = columns[nodes.reference[parent]]
        earlier = depth - 1
        while earlier and nodes.column[path[earlier]] != column:
            earlier -= 1
        nodes.earlier[place], distinct[place] = earlier, distinct[parent] + (earlier == 0)
        nodes.share[place] = nodes.share[path[earlier]] * covers[place] / covers[parent]


def _nodes_of(tree: Tree, feature_columns: np.ndarray) -> tuple[_Nodes, int]:
    """The nodes, and the most columns on any path."""
    order, structure = preorder(tree.splits)[0], Structure(tree)
    numbers = np.where(order >= 0, order, structure.n_splits + ~order)
    covers, depths = structure.weighted_n_node_samples[numbers], structure.depths[numbers]
    column, earlier, path, distinct = np.zeros((4, len(order)), np.int64)
    nodes = _Nodes(order, depths, column, earlier, np.ones(len(order)))
    _describe(nodes, feature_columns[tree.splits["rule"] >> FEATURE_SHIFT], covers, path, distinct)
    return nodes, int(distinct.max())


@inline
def _enter(nodes: _Nodes, path: _Path, place: int, points: Pointer, n_points: int) -> None:
    depth, earlier = nodes.depth[place], nodes.earlier[place]
    path.place[depth], is_right = place, path.place[depth - 1] != place - 1
    passes, passed = advance(path.passes, depth * _LANES), advance(path.passes, earlier * _LANES)
    right = advance(path.right, (depth - 1) * _LANES)
    for row in range(_LANES):
        passes[row] = passed[row] if right[row] == is_right else 0.0
    share, before = nodes.share[place], nodes.share[path.place[earlier]]
    stayed_out = share / before if before else 0.0
    for point in range(n_points):
        t = points[point]
        inverse = 1 / (before * (1 - t) + t)
        left_now = share * (1 - t) * inverse
        above = advance(path.products, ((depth - 1) * n_points + point) * _LANES)
        below = advance(above, n_points * _LANES)
        for row in range(_LANES):
            factor = left_now + passes[row] * (t * inverse) if passed[row] else stayed_out
            below[row] = above[row] * factor


@inline
def _leave(
    nodes: _Nodes, path: _Path, depth: int, rule: np.ndarray, width: int, credits: Pointer
) -> None:
    place, n_points = path.place[depth], rule.shape[1]
    earlier, is_first = nodes.earlier[place], path.place[depth - 1] == place - 1
    passes, passed = advance(path.passes, depth * _LANES), advance(path.passes, earlier * _LANES)
    share, before = nodes.share[place], nodes.share[path.place[earlier]]
    for point in range(n_points):
        t, weight = rule[0, point], rule[1, point]
        former = (1 - before) / (before * (1 - t) + t)
        stayed_in = weight * ((1 - share) / (share * (1 - t) + t) - former)
        left_now = weight * (-1 / (1 - t) - former)
        for output in range(width):
            below = advance(path.sums, ((depth * width + output) * n_points + point) * _LANES)
            above = advance(below, -width * n_points * _LANES)
            credit = advance(credits, (nodes.column[place] * width + output) * _LANES)
            for row in range(_LANES):
                credit[row] += below[row] * (stayed_in if passes[row] else left_now * passed[row])
            for row in range(_LANES):
                above[row] = below[row] if is_first else above[row] + below[row]


@inline
def _add_batch(
    node_arrays: _Nodes,
    path_arrays: _Path,
    splits: np.ndarray,
    level_sets: np.ndarray,
    values: np.ndarray,
    rule: np.ndarray,
    rows: np.ndarray,
    credits: np.ndarray,
) -> None:
    """`rows` is features x lanes, and `credits` columns x width x lanes."""
    nodes, path = pointers(node_arrays), pointers(path_arrays)
    n_nodes, width, n_points = len(node_arrays.depth), values.shape[1], rule.shape[1]
    for place in range(n_nodes):
        depth, reference = nodes.depth[place], nodes.reference[place]
        if place:
            _enter(nodes, path, place, pointer(rule), n_points)
        if reference >= 0:
            split = split_words(pointer(splits), reference)
            line = advance(pointer(rows), (split[RULE_WORD] >> FEATURE_SHIFT) * _LANES)
            for row in range(_LANES):
                path.right[depth * _LANES + row] = goes_right(split, line[row], pointer(level_sets))
            continue
        size = n_points * _LANES
        products = advance(path.products, depth * size)
        for output in range(width):
            value = pointer(values)[~reference * width + output]
            sums = advance(path.sums, (depth * width + output) * size)
            for i in range(size):
                sums[i] = value * products[i]
        following = nodes.depth[place + 1] if place + 1 < n_nodes else 1
        for finished in range(depth, following - 1, -1):
            _leave(nodes, path, finished, rule, width, pointer(credits))


@kernel
def _add_batches(tree: tuple, batches: np.ndarray, credits: np.ndarray) -> None:
    nodes, path, splits, level_sets, values, rule = tree
    for index in range(len(batches)):
        _add_batch(nodes, path, splits, level_sets, values, rule, batches[index], credits[index])


@cache
def _quadrature(n_points: int) -> np.ndarray:
    """The points between 0 and 1, above their weights."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.stack([points + 1, weights]) / 2


def _expected(tree: Tree) -> np.ndarray:
    return np.average(leaf_values(tree), axis=0, weights=tree.leaf_weights)


def expected_values(forest: Forest) -> np.ndarray:
    """What the forest says of a row of which nothing is known."""
    return np.mean([_expected(tree) for tree in forest.trees()], axis=0)


def shapley_values(forest: Forest, matrix: np.ndarray) -> np.ndarray:
    """Rows x columns x width, for encoded rows."""
    (n_rows, n_features), n_columns = matrix.shape, forest.schema.n_columns
    padded = np.pad(matrix.astype(np.float64), ((0, -n_rows % _LANES), (0, 0)))
    batches = padded.reshape(-1, _LANES, n_features).transpose(0, 2, 1).copy()
    # Probabilities add up to 1, so the last class's values are minus the sum of the others.
    width = forest.width - (len(forest.classes) == 1)
    credits = np.zeros((len(batches), n_columns, width, _LANES))
    for tree in forest.trees() if n_rows else ():
        nodes, n_distinct = _nodes_of(tree, forest.schema.feature_columns)
        rule, n_levels = _quadrature(max(-(-n_distinct // 2), 1)), nodes.depth.max() + 1
        lanes, products = (n_levels, _LANES), np.ones((n_levels, rule.shape[1], _LANES))
        sums = np.empty((n_levels, width, *products.shape[1:]))
        path = _Path(np.zeros(n_levels, np.int64), np.empty(lanes), np.ones(lanes), products, sums)
        # A shift of every leaf changes no credit, and keeps the digits of targets far from zero.
        values = (leaf_values(tree) - _expected(tree))[:, :width]
        splits, level_sets = (
            frozen(tree.splits.view(np.int32)),
            frozen(tree.level_sets.view(np.int64)),
        )
        shared = nodes, path, splits, level_sets, frozen(values), rule
        step = max(_NODES_PER_CALL // len(nodes.depth), 1)
        for first in range(0, len(batches), step):
            _add_batches(shared, batches[first : first + step], credits[first : first + step])
    found = credits.transpose(0, 3, 1, 2).reshape(len(padded), n_columns, width)[:n_rows]
    if width < forest.width:
        found = np.concatenate([found, -found.sum(axis=2, keepdims=True)], axis=2)
    return found / forest.n_trees
