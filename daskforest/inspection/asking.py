"""What every question to a model starts with: its forest, the partitions, and any bags."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from daskforest.cluster.inputs import is_lazy
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.prepare import census_of
from daskforest.cluster.runner import Runner
from daskforest.cluster.scoring import require_whole
from daskforest.estimators.base import BaseForest
from daskforest.forest.model import Forest
from daskforest.forest.out_of_bag import features_share
from daskforest.table.binning import column_share
from daskforest.table.census import Questions
from daskforest.table.fingerprint import Fingerprint, add_fingerprints
from daskforest.table.names import find_columns
from daskforest.table.part import Part
from daskforest.table.schema import Schema
from daskforest.table.targets import check_output_count, encode_labels, outputs_of, real_targets
from daskforest.table.units import Numbering, number_rows

_ROUNDS = 8  # parts for each thread, so that a progress bar has something to count


class NotTrainingDataError(ValueError):
    """The rows are not those of the fit, so nothing is known of their bags."""


class NothingLeftOutError(ValueError):
    """Every tree took every row."""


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


def truth_of(forest: Forest, y: Any) -> np.ndarray:
    """Outputs x rows of targets or class indices, with -1 for a label that is not a class."""
    if forest.classes:
        return encode_labels(y, forest.classes)
    check_output_count(len(outputs_of(y)), forest.width)
    return real_targets(y)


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


def _fingerprint(part: Part, index: int, forest: Forest, numbering: Numbering) -> Fingerprint:
    first_row = int(numbering.first_rows[index])
    return Fingerprint(
        features_share(part, forest.schema, first_row),
        column_share(truth_of(forest, part.y), first_row),
        0,  # weights do not change the bags
        column_share(numbering.units(part, index, forest.classes), first_row),
    )


def training_numbering(partitions: Partitions, forest: Forest) -> Numbering:
    """How bags number the rows, after checking that they are the rows of the fit."""
    training = forest.training
    if training is None:
        raise NotTrainingDataError("A merged forest does not know its trees' out-of-bag rows.")
    census = census_of(partitions, Questions(forest.schema, bool(forest.classes), False, False))
    numbering = number_rows(census, forest.classes, len(training.bagging.strata) > 1)
    n_rows, expected = int(numbering.first_rows[-1]), training.fingerprint
    problem = f"X has {n_rows:,} rows, and the fit had {training.n_rows:,}"
    if n_rows == training.n_rows:
        shared = forest, numbering
        found = partitions.reduce(
            "check-rows", _fingerprint, add_fingerprints, *shared, indexed=True
        )
        problem = "X differs" if found.features != expected.features else "y differs"
        if (found.features, found.targets) == (expected.features, expected.targets):
            if training.bagging.method == "all":
                raise NothingLeftOutError(
                    "These are the training rows, and no tree left any of them out."
                )
            if found.units != expected.units:
                raise ValueError("Out-of-bag rows need the same groups as the fit had, or lacked.")
            return numbering
    raise NotTrainingDataError(
        f"Out-of-bag rows need the training data, in the same order, but {problem}."
    )
