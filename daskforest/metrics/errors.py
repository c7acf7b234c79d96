"""The errors of predicted quantities, as sums that add across partitions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskforest.metrics.scores import Totals, add_totals, target_totals
from daskforest.table.fingerprint import RowHashes

_SAMPLE_ROWS = 2000


class ErrorSums(NamedTuple):
    n_rows: int
    totals: Totals
    absolute: float
    signed: float
    sample: np.ndarray  # rows of a random key, a target and its prediction: those of least key


def error_sums(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> ErrorSums:
    errors = (predicted - truth) * weights
    totals = target_totals(truth[None], predicted[None], weights)
    # Seeded by the rows themselves, so that parts differ and a second run does not.
    keys = np.random.default_rng(RowHashes(len(truth), [truth]).in_order(0)).random(len(truth))
    sample = _least(np.column_stack([keys, truth, predicted]))
    return ErrorSums(len(truth), totals, float(np.abs(errors).sum()), float(errors.sum()), sample)


def _least(sample: np.ndarray) -> np.ndarray:
    if len(sample) <= _SAMPLE_ROWS:
        return sample
    return sample[np.argpartition(sample[:, 0], _SAMPLE_ROWS)[:_SAMPLE_ROWS]]


def add_error_sums(parts: Sequence[ErrorSums]) -> ErrorSums:
    n_rows, totals, absolute, signed, samples = zip(*parts, strict=True)
    sample = _least(np.concatenate(samples))
    return ErrorSums(sum(n_rows), add_totals(totals), sum(absolute), sum(signed), sample)


def error_metrics(sums: ErrorSums) -> dict[str, float]:
    """`bias` is positive when predictions are too high."""
    weight = sums.totals.weight
    return {
        "rmse": math.sqrt(sums.totals.error[0] / weight),
        "mae": sums.absolute / weight,
        "r2": sums.totals.score,
        "bias": sums.signed / weight,
    }
