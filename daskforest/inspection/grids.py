"""The values that partial dependence gives to a feature."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskforest.cluster.sampling import Sample
from daskforest.inspection.asking import column_labels, column_position
from daskforest.inspection.calendar import WEEKDAYS, as_dates
from daskforest.table.columns import Column
from daskforest.table.dates import calendar_parts
from daskforest.table.part import Part, take_rows
from daskforest.table.schema import Schema
from daskforest.table.storage import iter_values


class NoValuesError(ValueError):
    """There is nothing to make a grid of."""


class Varied(NamedTuple):
    """A column, or one calendar part of a date."""

    name: Any
    position: int
    column: Column
    features: np.ndarray
    part: str | None = None

    @property
    def kind(self) -> str:
        return self.column.kind if self.part is None else "number"

    @property
    def is_nominal(self) -> bool:
        return self.kind in ("category", "ordered", "boolean") or self.part == "weekday"


def find_varied(schema: Schema, key: Any) -> Varied:
    for position, column in enumerate(schema.columns):
        if column.parts and key in column.feature_names and key not in (schema.names or ()):
            part = column.parts[column.feature_names.index(key)]
            return Varied(key, position, column, np.array([schema.feature_names.index(key)]), part)
    position = column_position(schema, key)
    features = np.flatnonzero(schema.feature_columns == position)
    return Varied(column_labels(schema)[position], position, schema.columns[position], features)


def observed(
    part: Part, index: int, schema: Schema, varied: Sequence[Varied], sample: Sample
) -> list[list[np.ndarray]]:
    """The sampled rows' values of each, as numbers."""
    rows, positions, found = sample.rows(part, index), schema.positions(part.X), []
    block = part.X if len(rows) == part.n_rows else take_rows(part.X, rows)
    for one in varied:
        (values,), column = iter_values(block, [positions[one.position]]), one.column
        if column.kind == "date":
            column = replace(column, parts=(one.part or "seconds since 1970",))
        found.append(column.encode(values)[0])
    return [found]


def grid_of(
    varied: Varied, seen: np.ndarray, resolution: int, percentiles: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """The grid in the user's terms, and as features x points."""
    seen = seen[np.isfinite(seen)]
    if not len(seen):
        raise NoValuesError(f"Column {varied.name!r} has no value in X that the model knows.")
    points, counts = np.unique(seen, return_counts=True)
    if varied.column.levels:
        points = points[np.sort(np.argsort(-counts, kind="stable")[:resolution])]
        return np.array(varied.column.levels, object)[points.astype(int)], points[None]
    if len(points) >= resolution and varied.kind != "boolean":
        low, high = np.quantile(seen, percentiles)
        low, high = (low, high) if low < high else points[[0, -1]]  # nearly all are one value
        steps = np.linspace(low, high, resolution)
        # An invented instant would have a time of day that the data may never show.
        on_dates = varied.kind == "date"
        points = (
            np.unique(points.take(points.searchsorted(steps), mode="clip")) if on_dates else steps
        )
    if varied.kind == "date":
        dates = np.round(points * 1e6).astype(np.int64).view("M8[us]")
        return dates, np.stack(calendar_parts(dates, None, varied.column.parts))
    if varied.part == "weekday":
        points = np.unique(points.round())
        return WEEKDAYS[points.astype(int)], points[None]
    if (moments := as_dates(varied.part, points)) is not None:
        moments, places = np.unique(moments, return_index=True)
        return moments.astype("M8[s]"), np.floor(points[places])[None]
    return points.astype(bool) if varied.kind == "boolean" else points, points[None]


def given_grid(varied: Varied, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """As `grid_of`, for a user's own values."""
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"custom_values must hold a list of values for {varied.name!r}.")
    series, column = pd.Series(values), Column(varied.name) if varied.part else varied.column
    points = np.stack(column.encode(*iter_values(series.to_frame(), [0])))
    if (unusable := ~np.isfinite(points[0]) & series.notna().to_numpy()).any():
        raise ValueError(
            f"The model knows no value {series[unusable].iloc[0]!r} of {varied.name!r}."
        )
    return series.to_numpy(), points
