"""CART by brute force, as slow and as plain as possible."""

import numpy as np

from daskforest.tree.nodes import FEATURE_SHIFT, MISSING_LEFT


def impurity(criterion, y, weights):
    if criterion == "squared_error":
        return np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
    shares = np.bincount(y, weights) / weights.sum()
    shares = shares[shares > 0]
    if criterion == "gini":
        return 1 - (shares**2).sum()
    return -(shares * np.log2(shares)).sum() if criterion == "entropy" else 1 - shares.max()


def loss_of_cut(criterion, y, weights, left):
    return sum(weights[s].sum() * impurity(criterion, y[s], weights[s]) for s in (left, ~left))


def every_cut(X, min_leaf=1):
    """Each way to send `x <= c` left, with missing values on either side."""
    for column in X.T:
        missing = np.isnan(column)
        for value in np.unique(column[~missing]):
            for left in [column <= value, (column <= value) | missing][: 1 + missing.any()]:
                if min(left.sum(), (~left).sum()) >= min_leaf:
                    yield left


def walk(tree, X):
    """Each node's reference, its rows of X, its depth and, for a split, which of them go left."""
    stack = [(0 if len(tree.splits) else -1, np.arange(len(X)), 0)]
    while stack:
        reference, rows, depth = stack.pop()
        if reference < 0:
            yield reference, rows, depth, None
            continue
        threshold, rule, left_child, right_child = tree.splits[reference].tolist()
        values = X[rows, rule >> FEATURE_SHIFT]
        left = np.where(np.isnan(values), bool(rule & MISSING_LEFT), values <= threshold)
        yield reference, rows, depth, left
        stack += [(right_child, rows[~left], depth + 1), (left_child, rows[left], depth + 1)]


def only_tree(model):
    (tree,) = model.forest_.trees()
    return tree
