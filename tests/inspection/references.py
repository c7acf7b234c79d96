"""Slow, plain twins of what the inspection kernels do."""

import itertools
import math

import numpy as np

from daskforest.forest.structure import Structure
from daskforest.tree.pruning import leaf_values


def as_shap_model(model):
    """A forest on numbers, as the dictionary that `shap.TreeExplainer` takes."""
    forest, trees = model.forest_, []
    for tree in forest.trees():
        nodes = Structure(tree, map(len, forest.classes))
        left, right = nodes.children_left, nodes.children_right
        trees.append(
            {
                "children_left": left,
                "children_right": right,
                "children_default": np.where(nodes.missing_go_to_left, left, right),
                "features": nodes.feature,
                "thresholds": nodes.threshold,
                "values": nodes.value[:, 0] / forest.n_trees,
                "node_sample_weight": nodes.weighted_n_node_samples,
            }
        )
    return {"trees": trees}


def _path(nodes, leaf):
    node = leaf
    while node:
        yield nodes.parents[node], node
        node = nodes.parents[node]


def shapley_by_definition(model, row, goes_left):
    """Columns x width, from every subset. `goes_left(tree, node, value)` routes one value."""
    forest = model.forest_
    features, n_columns = forest.schema.encode(row)[0], forest.schema.n_columns

    def worth(known):
        total = 0
        for tree in forest.trees():
            nodes = Structure(tree)
            for leaf, value in enumerate(leaf_values(tree), nodes.n_splits):
                for parent, child in _path(nodes, leaf):
                    feature = nodes.feature[parent]
                    if forest.schema.feature_columns[feature] in known:
                        left = goes_left(tree, parent, features[feature])
                        value = value * (left == (nodes.children_left[parent] == child))
                    else:
                        covers = nodes.weighted_n_node_samples
                        value = value * covers[child] / covers[parent]
                total = total + value
        return total / forest.n_trees

    subsets = [s for n in range(n_columns + 1) for s in itertools.combinations(range(n_columns), n)]
    worths = {frozenset(subset): worth(subset) for subset in subsets}
    found = np.zeros((n_columns, forest.width))
    for known, column in itertools.product(worths, range(n_columns)):
        if column not in known:
            gain = worths[known | {column}] - worths[known]
            found[column] += gain / n_columns / math.comb(n_columns - 1, len(known))
    return found


def goes_left(tree, node, value):
    """From the description of a split in `daskforest.tree.nodes`."""
    threshold, rule, _, _ = tree.splits[node].tolist()
    if np.isnan(value):
        return bool(rule & 1)
    if rule & 0b110 == 0:
        return value <= threshold
    level, packed = int(value), int(threshold)
    if rule & 0b110 == 0b010:
        return bool(int(tree.level_sets[packed + level // 64]) >> level % 64 & 1)
    rank = tree.level_sets[packed >> 16 :].view(np.uint16)[level]
    return bool(rule & 1) if rank == 0 else rank <= packed % 2**16
