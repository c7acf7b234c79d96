"""Accuracy and R², as totals that add across partitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daskforest.forest.model import Forest
from daskforest.forest.truth import truth_of
from daskforest.table.part import Part
from daskforest.table.targets import (
    split_by_output,
)


class Totals(NamedTuple):
    """The arrays have an element per output, and are empty for a classifier."""

    weight: float
    hits: float  # the weight of the rows whose labels are all right
    mean: np.ndarray
    spread: np.ndarray  # the weighted sum of squares about the mean
    error: np.ndarray  # the weighted sum of squared errors

    @property
    def score(self) -> float:
        """Accuracy or R², with scikit-learn's value for a constant target; NaN without rows."""
        if not self.weight:
            return float("nan")
        if not len(self.mean):
            return self.hits / self.weight
        unexplained = np.divide(
            self.error, self.spread, 1.0 * (self.error > 0), where=self.spread > 0
        )
        return float(1 - unexplained.mean())


def totals_of(forest: Forest, y: Any, means: np.ndarray, weights: np.ndarray | None) -> Totals:
    """Compare targets with the forest's means for the same rows."""
    weights = np.ones(len(means)) if weights is None else weights
    truth = truth_of(forest, y)
    if forest.classes:
        chosen = [shares.argmax(axis=1) for shares in split_by_output(means, forest.classes)]
        hits = weights[(truth == chosen).all(axis=0)].sum()
        return Totals(float(weights.sum()), float(hits), *np.zeros((3, 0)))
    return target_totals(truth, means.T, weights)


def score_part(part: Part, forest: Forest, means: np.ndarray) -> Totals:
    return totals_of(forest, part.y, means, part.weights())


def target_totals(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> Totals:
    """Both sets of targets are outputs x rows."""
    weight = float(weights.sum())
    if not weight:
        return Totals(0.0, 0.0, *np.zeros((3, len(truth))))
    origin = truth[:, [weights.argmax()]]  # so that a constant target has no spread at all
    mean = origin[:, 0] + ((truth - origin) * weights).sum(axis=1) / weight
    spread = ((truth - mean[:, None]) ** 2 * weights).sum(axis=1)
    return Totals(weight, 0.0, mean, spread, ((truth - predicted) ** 2 * weights).sum(axis=1))


def add_totals(parts: Sequence[Totals]) -> Totals:
    """Spreads are combined about their own means, which stays accurate far from zero."""
    total = parts[0]
    for part in parts[1:]:
        weight = total.weight + part.weight
        share, gap = part.weight / (weight or 1.0), part.mean - total.mean
        spread = total.spread + part.spread + gap**2 * total.weight * share
        mean = total.mean + gap * share
        total = Totals(weight, total.hits + part.hits, mean, spread, total.error + part.error)
    return total
