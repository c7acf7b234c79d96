"""What every question to a model starts with: its forest, the partitions, and checked options."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from daskforest.cluster.inputs import is_lazy
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.runner import Runner
from daskforest.cluster.scoring import require_whole
from daskforest.estimators.base import BaseForest
from daskforest.forest.model import Forest
from daskforest.table.names import find_columns
from daskforest.table.part import Part
from daskforest.table.schema import Schema

_ROUNDS = 8  # parts for each thread, so that a progress bar has something to count


def forest_of(model: Any, one_output: bool = True) -> Forest:
    if not isinstance(model, BaseForest):
        raise TypeError(f"Expected a fitted daskforest estimator, not {type(model).__name__}.")
    forest = model._fitted()
    if one_output and forest.n_outputs != 1:
        raise ValueError(f"This needs a model with one output, not {forest.n_outputs}.")
    return forest


def runner_for(model: Any, *data: Any) -> Runner:
    how = getattr(model, "n_jobs", None), getattr(model, "verbose", 0)
    return Runner(*how, any(map(is_lazy, data)))


@contextmanager
def partitions_for(model: Any, *data: Any, least_rows: int = 4096) -> Iterator[Partitions]:
    """X and its companions, for tasks that each need the whole forest."""
    with runner_for(model, *data) as runner:
        partitions = Partitions(runner, *data)
        model.forest_.schema.check(partitions.meta)
        partitions.cut_for_progress(_ROUNDS, least_rows)
        if partitions.is_lazy:
            runner.check_workers()
            require_whole(model.forest_, runner)
        yield partitions


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def row_limit(max_samples: Any, n_rows: int) -> int:
    if isinstance(max_samples, float) and 0 < max_samples <= 1:
        return max(int(max_samples * n_rows), 1)
    if isinstance(max_samples, Integral) and int(max_samples) > 0:
        return int(max_samples)
    raise ValueError(f"max_samples must be a count, or a share up to 1, not {max_samples!r}.")


def require_targets(y: Any) -> None:
    if y is None:
        raise ValueError("This requires y to be passed, but the target y is None.")


def weights_of(part: Part) -> np.ndarray:
    weights = part.weights()
    return np.ones(part.n_rows) if weights is None else weights


def column_position(schema: Schema, key: Any) -> int:
    """A column by its name or, failing that, by its position in training."""
    names = column_labels(schema)
    if isinstance(key, Integral) and key not in names and 0 <= int(key) < len(names):
        return int(key)
    return find_columns([key], names, "The model")[0]


def column_labels(schema: Schema) -> list[Any]:
    return list(schema.names or (f"x{position}" for position in range(schema.n_columns)))
