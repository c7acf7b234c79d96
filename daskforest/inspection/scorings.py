"""Scores, under scikit-learn's names, as sums that add across partitions. Higher is better."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daskforest.forest.model import Forest
from daskforest.metrics.classes import LEAST_PROBABILITY

# Takes the truth (rows) and predictions (rows x cases x width), and gives rows x cases.
RowLoss = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _of_true_class(truth: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return shares[np.arange(len(truth)), :, truth] * (truth >= 0)[:, None]


def _brier(truth: np.ndarray, shares: np.ndarray) -> np.ndarray:
    losses = np.einsum("rcw,rcw->rc", shares, shares) - 2 * _of_true_class(truth, shares) + 1
    return losses / 2 if shares.shape[2] == 2 else losses  # as in scikit-learn


def _log_loss(truth: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(_of_true_class(truth, shares), LEAST_PROBABILITY))


def _misses(truth: np.ndarray, shares: np.ndarray) -> np.ndarray:
    # Rounded, so that a tie goes to the first class in whatever order its votes were added.
    return 1.0 * (shares.round(12).argmax(axis=2) != truth[:, None])


def _squared(truth: np.ndarray, means: np.ndarray) -> np.ndarray:
    return (means[:, :, 0] - truth[:, None]) ** 2


def _absolute(truth: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.abs(means[:, :, 0] - truth[:, None])


class Scoring(NamedTuple):
    """A function of the mean of a loss or, without a loss, one of `evaluate`'s metrics."""

    effect: str  # what a fall in the score is called
    loss: RowLoss | None = None
    metric: str = ""
    is_rooted: bool = False
    is_relative: bool = False  # to the variance of the targets


_FOR_CLASSES = {
    "neg_brier_score": Scoring("rise in Brier score", _brier),
    "neg_log_loss": Scoring("rise in log loss", _log_loss),
    "accuracy": Scoring("fall in accuracy", _misses),
    "balanced_accuracy": Scoring("fall in balanced accuracy", metric="balanced_accuracy"),
    "roc_auc": Scoring("fall in AUC", metric="auc"),
    "average_precision": Scoring("fall in average precision", metric="average_precision"),
}
_FOR_QUANTITIES = {
    "r2": Scoring("fall in R²", _squared, is_relative=True),
    "neg_mean_squared_error": Scoring("rise in mean squared error", _squared),
    "neg_root_mean_squared_error": Scoring("rise in RMSE", _squared, is_rooted=True),
    "neg_mean_absolute_error": Scoring("rise in mean absolute error", _absolute),
}


def find_scoring(forest: Forest, name: Any) -> Scoring:
    """By default, the first for the kind of forest."""
    known = _FOR_CLASSES if forest.classes else _FOR_QUANTITIES
    if name is None:
        return next(iter(known.values()))
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"scoring must be one of {', '.join(known)} for this model, not {name!r}.")
    return known[name]
