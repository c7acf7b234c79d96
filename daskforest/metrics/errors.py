"""The errors of predicted quantities, as sums that add across partitions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskforest.metrics.scores import Totals, add_totals, target_totals


class ErrorSums(NamedTuple):
    n_rows: int
    totals: Totals
    absolute: float
    signed: float


def error_sums(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> ErrorSums:
    errors = (predicted - truth) * weights
    totals = target_totals(truth[None], predicted[None], weights)
    return ErrorSums(len(truth), totals, float(np.abs(errors).sum()), float(errors.sum()))


def add_error_sums(parts: Sequence[ErrorSums]) -> ErrorSums:
    n_rows, totals, absolute, signed = zip(*parts, strict=True)
    return ErrorSums(sum(n_rows), add_totals(totals), sum(absolute), sum(signed))


def error_metrics(sums: ErrorSums) -> dict[str, float]:
    """`bias` is positive when predictions are too high."""
    weight = sums.totals.weight
    return {
        "rmse": math.sqrt(sums.totals.error[0] / weight),
        "mae": sums.absolute / weight,
        "r2": sums.totals.score,
        "bias": sums.signed / weight,
    }
