"""The quality of class probabilities, as sums that add across partitions.

AUC and average precision come from a histogram of each class's probabilities. Its bins are 1 part
in 4,096 wide in the odds, so they separate rare events as finely as common ones.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse

THRESHOLDS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])

LEAST_PROBABILITY = np.finfo(np.float64).eps  # in the log loss, as in scikit-learn
_LEAST_ODDS = 2.0**-24
_DROPPED_BITS = 52 - 12


def _odds_bins(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        odds = np.clip(probabilities / np.abs(1 - probabilities), _LEAST_ODDS, 1 / _LEAST_ODDS)
    # The bits of a positive float are in the order of its value.
    return (odds.view(np.int64) - np.float64(_LEAST_ODDS).view(np.int64)) >> _DROPPED_BITS


_N_BINS = int(_odds_bins(np.ones(1))[0]) + 1


class ClassSums(NamedTuple):
    """Sums of row weights, but for `n_rows`."""

    n_rows: int
    log_loss: float
    confusion: scipy.sparse.csr_array  # true x predicted; a last row has the unknown labels
    histograms: scipy.sparse.csr_array  # class x (bin, whether the row is of that class)
    reached: np.ndarray  # number of THRESHOLDS reached x whether the row is positive


def class_sums(
    truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, positive: int
) -> ClassSums:
    """`truth` has class indices, and -1 for a label that the model does not know."""
    n_rows, n_classes = probabilities.shape
    given = np.where(truth < 0, 0.0, probabilities[np.arange(n_rows), truth])
    cells = (np.where(truth < 0, n_classes, truth), probabilities.argmax(axis=1))
    histograms = []
    for index in range(n_classes):
        bins = 2 * _odds_bins(probabilities[:, index]) + (truth == index)
        histograms.append(scipy.sparse.csr_array(np.bincount(bins, weights, 2 * _N_BINS)[None]))
    reached = 2 * THRESHOLDS.searchsorted(probabilities[:, positive], "right") + (truth == positive)
    return ClassSums(
        n_rows,
        float(-(weights * np.log(np.maximum(given, LEAST_PROBABILITY))).sum()),
        scipy.sparse.csr_array((weights, cells), shape=(n_classes + 1, n_classes)),
        scipy.sparse.vstack(histograms, format="csr"),
        np.bincount(reached, weights, 2 * len(THRESHOLDS) + 2).reshape(-1, 2),
    )


def add_class_sums(parts: Sequence[ClassSums]) -> ClassSums:
    return ClassSums(*(reduce(operator.add, field) for field in zip(*parts, strict=True)))


def _ratio(above: np.ndarray, below: np.ndarray | float) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return above / np.where(np.equal(below, 0), np.nan, below)


def _ranking_quality(histogram: np.ndarray) -> tuple[float, float]:
    """AUC and average precision."""
    bins = histogram.reshape(-1, 2)[::-1]
    others, members = bins[bins.any(axis=1)].T
    if not (members.any() and others.any()):
        return np.nan, np.nan
    found, mistaken = members.cumsum(), others.cumsum()
    auc = (others / mistaken[-1]) @ ((found - members / 2) / found[-1])
    return float(auc), float(members @ (found / (found + mistaken)) / found[-1])


def roc_curve(histograms: scipy.sparse.csr_array, index: int) -> np.ndarray:
    """The rates of false and of true positives for one class, at up to a thousand thresholds."""
    bins = histograms[[index]].toarray().reshape(-1, 2)[::-1]
    passed = np.vstack([[0, 0], bins[bins.any(axis=1)].cumsum(axis=0)])
    rates = passed / passed[-1]
    return rates[np.unique((rates.sum(axis=1) * 500).round(), return_index=True)[1]].T


def quality_by_class(sums: ClassSums) -> dict[str, np.ndarray]:
    """Each class against the rest."""
    actual, hits = sums.confusion.sum(axis=1), sums.confusion.diagonal()
    ranking = [_ranking_quality(sums.histograms[[index]].toarray()) for index in range(len(hits))]
    auc, average_precision = np.transpose(ranking)
    return {
        "share": actual[:-1] / actual.sum(),
        "recall": _ratio(hits, actual[:-1]),
        "precision": _ratio(hits, sums.confusion.sum(axis=0)),
        "auc": auc,
        "average_precision": average_precision,
    }


def quality_by_threshold(sums: ClassSums) -> dict[str, np.ndarray]:
    """The result of calling a row positive when its probability is at least each of THRESHOLDS."""
    at_least = sums.reached[::-1].cumsum(axis=0)[::-1]
    (negatives, positives), (mistaken, found) = at_least[0], at_least[1:].T
    return {
        "flagged": (found + mistaken) / (positives + negatives),
        "precision": _ratio(found, found + mistaken),
        "recall": _ratio(found, positives),
        "f1": _ratio(2 * found, found + mistaken + positives),
    }


def overall_quality(
    sums: ClassSums, by_class: dict[str, np.ndarray], positive: int
) -> dict[str, tuple[float, float]]:
    """Each metric for the model, and for a guess of the classes' shares for every row."""
    weight, shares = sums.confusion.sum(), by_class["share"]
    is_present = shares > 0
    is_ranked = ~np.isnan(by_class["auc"])
    if len(shares) == 2:
        is_ranked &= np.arange(2) == positive
    unknown = sums.confusion[[-1]].sum() / weight
    guess = shares[is_present] / shares.sum()
    guess_loss = -shares[is_present] @ np.log(guess) - unknown * np.log(LEAST_PROBABILITY)

    def mean(values: np.ndarray, among: np.ndarray) -> float:
        return float(values[among].mean()) if among.any() else np.nan

    return {
        "accuracy": (sums.confusion.diagonal().sum() / weight, shares.max()),
        "balanced_accuracy": (
            mean(by_class["recall"], is_present),
            1 / (is_present.sum() or np.nan),
        ),
        "log_loss": (sums.log_loss / weight, guess_loss),
        "auc": (mean(by_class["auc"], is_ranked), 0.5),
        "average_precision": (
            mean(by_class["average_precision"], is_ranked),
            mean(shares, is_ranked),
        ),
    }
