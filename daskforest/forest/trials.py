"""Judging a forest by its first few trees.

With e the error of one tree, a forest of T trees has the squared error

    mean of e_s . e_t over pairs of trees  +  (mean of e_t . e_t  -  the same mean over pairs) / T.

A few trees estimate both means without bias. Their own error would not do: it is mostly variance
that the other trees will average away, so it favours large leaves.
"""

import numpy as np

from daskforest.forest.model import Forest, add_trees
from daskforest.forest.out_of_bag import left_out_units
from daskforest.forest.truth import truth_of
from daskforest.table.part import Part


def _target_values(forest: Forest, y: object) -> np.ndarray:
    """Rows x width: what a perfect forest would say."""
    truth = truth_of(forest, y)
    if not forest.classes:
        return truth.T
    outputs = zip(truth, forest.classes, strict=True)
    return np.hstack([row[:, None] == np.arange(len(c)) for row, c in outputs], dtype=np.float64)


def error_moments(forest: Forest, part: Part) -> np.ndarray:
    """The weight of the rows, and the weighted sums of the two means.

    Training rows have their units as `groups`, and each counts only the trees that left it out.
    """
    if not part.n_rows:
        return np.zeros(3)
    encoded = forest.prepare(forest.schema.encode(part.X))
    truth, weights = _target_values(forest, part.y), part.weights()
    is_out = np.ones((forest.n_trees, part.n_rows), bool)
    if part.groups is not None:
        assert forest.training is not None
        is_out = np.stack(
            list(left_out_units(forest.training.bagging, forest.n_trees, part.groups))
        )
    sums, squares = np.zeros(truth.shape), np.zeros(truth.shape)
    for (group, place), marks in zip(forest.places(), is_out, strict=True):
        errors = np.multiply(truth, -1.0 * marks[:, None], order="C")
        add_trees(group, place, encoded, marks[None], errors)
        sums += errors
        squares += np.square(errors, out=errors)
    counts, own = is_out.sum(axis=0), squares.sum(axis=1)
    weights = (counts > 1) * (1.0 if weights is None else weights)
    pairs = ((sums**2).sum(axis=1) - own) / np.maximum(counts * (counts - 1), 1)
    moments = np.stack([np.ones(part.n_rows), pairs, own / np.maximum(counts, 1)])
    return (moments * weights).sum(axis=1)


def projected_loss(moments: np.ndarray, n_trees: int) -> float:
    """The squared error, or Brier score, to be expected of `n_trees` such trees."""
    weight, pairs, own = moments
    return float((pairs + (own - pairs) / n_trees) / weight)
