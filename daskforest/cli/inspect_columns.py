"""One look at the training columns: how often each is missing, and which of them look wrong."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskforest.cli.model_input import count_missing
from daskforest.cluster.partitions import Partitions
from daskforest.table.part import Part
from daskforest.table.schema import Schema

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 2_000_000
_LEAST_ROWS = 30
_LEAK_SHARE = 0.8
_N_SUSPECTS = 20  # A leak is among the most important columns.


class Look(NamedTuple):
    n_rows: int
    n_missing: np.ndarray
    features: np.ndarray  # of evenly spaced rows, in order
    targets: np.ndarray


def look_at(partitions: Partitions, schema: Schema, n_rows: int) -> Look:
    step = max(1, n_rows // max(_LEAST_ROWS, min(_SAMPLE_ROWS, _SAMPLE_CELLS // schema.n_features)))
    return partitions.reduce("inspect-columns", _look, _add, schema, step)


def _look(part: Part, schema: Schema, step: int) -> Look:
    features, targets = schema.encode(part.X[::step]), part.y[::step].to_numpy(object)
    return Look(part.n_rows, count_missing(schema, part.X), features.astype(np.float64), targets)


def _add(looks: list[Look]) -> Look:
    n_rows, n_missing, features, targets = zip(*looks, strict=True)
    return Look(
        sum(n_rows), np.sum(n_missing, axis=0), np.concatenate(features), np.concatenate(targets)
    )


def suspicions(
    look: Look, schema: Schema, importances: Sequence[float], classify: bool
) -> list[str]:
    """A sentence for each column that looks like a row number or a leak of the target."""
    if len(look.targets) < _LEAST_ROWS:
        return []
    found: dict[Any, str] = {}
    suspects = set(np.argsort(importances)[::-1][:_N_SUSPECTS])
    targets = pd.factorize(look.targets)[0] if classify else look.targets.astype(np.float64)
    for position, values in zip(schema.feature_columns, look.features.T, strict=True):
        column = schema.columns[position]
        if column.kind == "number" and _is_row_number(values, look.n_rows):
            found[column.name] = "looks like a row number or an identifier."
        elif (
            position in suspects and (share := _explained(values, targets, classify)) >= _LEAK_SHARE
        ):
            found[column.name] = (
                f"alone explains {share:.0%} of the target. It is a leak if it is not known when "
                "you predict."
            )
    return [f"Column {name!r} {reason} Consider --drop." for name, reason in found.items()]


def _is_row_number(values: np.ndarray, n_rows: int) -> bool:
    """Whole numbers that rise with every row, or that are all different and leave few gaps."""
    if not (values == np.round(values)).all():
        return False
    if (np.diff(values) > 0).all():
        return True
    return bool(np.ptp(values) < 10 * n_rows and len(np.unique(values)) == len(values) >= 100)


def _explained(values: np.ndarray, targets: np.ndarray, classify: bool) -> float:
    """How much more alike the targets of rows are when they are neighbours by value.

    This estimates the R² of the best function of the column, whatever its shape, without a fit.
    """
    shuffled = np.random.default_rng(0).permutation(
        len(values)
    )  # Ties must not keep the files' order.
    ordered = targets[shuffled[np.argsort(values[shuffled], kind="stable")]]
    if classify:
        near, far = (
            np.mean(ordered[1:] != ordered[:-1]),
            1 - np.sum((np.bincount(targets) / len(targets)) ** 2),
        )
    else:
        near, far = np.mean(np.diff(ordered) ** 2), 2 * targets.var()
    return float(1 - near / far) if far > 0 else 0.0
