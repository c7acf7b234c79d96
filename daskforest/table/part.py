"""A part: one partition's features, with the targets, weights and groups of the same rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskforest.table.storage import Block, as_numbers

LARGEST_MAGNITUDE = 1e100  # of a target or a weight: their squares and products stay finite


class UnequalLengthsError(ValueError):
    def __init__(self, name: str, n_rows: int, n_expected: int) -> None:
        super().__init__(name, n_rows, n_expected)

    def __str__(self) -> str:
        return (
            "Found input variables with inconsistent numbers of samples: "
            "{} has {:,} rows, but X has {:,}.".format(*self.args)
        )


class Part(NamedTuple):
    X: Block
    y: Any = None
    sample_weight: Any = None
    groups: Any = None

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    def checked(self) -> "Part":
        for name, values in zip(self._fields, self, strict=True):
            if values is not None and values.shape[0] != self.n_rows:
                raise UnequalLengthsError(name, values.shape[0], self.n_rows)
        return self

    def weights(self) -> np.ndarray | None:
        if self.sample_weight is None:
            return None
        if self.sample_weight.ndim != 1:
            raise ValueError("sample_weight must be 1-D, with one weight per row.")
        weights = finite_numbers(self.sample_weight, "sample_weight")
        if (weights < 0).any():
            raise ValueError(f"sample_weight holds a negative weight ({weights.min()}).")
        return weights


def take_rows(values: Any, rows: slice | np.ndarray) -> Any:
    return values.iloc[rows] if isinstance(values, pd.DataFrame | pd.Series) else values[rows]


def join_blocks(blocks: Sequence[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    return np.concatenate(blocks) if isinstance(blocks[0], np.ndarray) else pd.concat(blocks)


def finite_numbers(column: Any, name: str) -> np.ndarray:
    """One column as float64, or an error that says what else it holds."""
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if column.dtype.kind in "mM":
        raise ValueError(f"{name} must hold numbers, not dates or durations.")
    try:
        values = as_numbers(column if isinstance(column, np.ndarray) else column.array)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    values = values.astype(np.float64, copy=False)
    if not (np.abs(values) <= LARGEST_MAGNITUDE).all():
        if np.isnan(values).any():
            raise missing_error(name)
        raise ValueError(f"{name} contains infinity or a value beyond {LARGEST_MAGNITUDE:g}.")
    return values


def missing_error(name: str) -> ValueError:
    return ValueError(f"{name} contains NaN or another missing value. Drop or fill those rows.")
