"""Permutation importance: how much worse a model does when a column is shuffled."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskforest.cluster.sampling import Sample, first_rows_of, join_lists
from daskforest.estimators.parameters import draw_seed
from daskforest.inspection import asking
from daskforest.inspection.drawing import Result, bars
from daskforest.inspection.permuting import (
    Experiment,
    Outcome,
    add_outcomes,
    donors_of,
    permute_part,
)
from daskforest.inspection.scorings import Scoring, find_scoring
from daskforest.inspection.training_rows import training_numbering
from daskforest.metrics.classes import overall_quality, quality_by_class
from daskforest.table.schema import Schema
from daskforest.tree.keys import subkey

_POOL_CELLS, _LEAST_POOL = 2**22, 1024


@dataclass(frozen=True, repr=False, eq=False)
class Importances(Result):
    """How far the score falls when each column, or group of columns, is shuffled.

    Attributes
    ----------
    names : list
    importances : ndarray of shape (n_names, n_repeats)
    importances_mean, importances_std : ndarray
        Over the repeats, as in scikit-learn.
    standard_error : ndarray
        Of the mean, from the spread over rows. For balanced accuracy, AUC and average precision,
        which are not means over rows, it is from the spread over repeats.
    n_rows : int
        The rows that were scored.
    """

    names: list[Any]
    importances: np.ndarray
    standard_error: np.ndarray
    n_rows: int
    effect: str
    oob: bool

    @property
    def importances_mean(self) -> np.ndarray:
        return self.importances.mean(axis=1)

    @property
    def importances_std(self) -> np.ndarray:
        return self.importances.std(axis=1)

    def to_frame(self) -> pd.DataFrame:
        """The columns "importance" and "standard error", most important first."""
        columns = {"importance": self.importances_mean, "standard error": self.standard_error}
        frame = pd.DataFrame(columns, pd.Index(self.names, name="feature", tupleize_cols=False))
        return frame.sort_values("importance", ascending=False, kind="stable")

    def plot(self, ax: Any = None, top: int = 20) -> Any:
        """Bars for the `top` features, with two standard errors either way. Returns the axes."""
        shown = self.to_frame()[:top]
        axis_label = f"{self.effect} when shuffled, ± 2 standard errors"
        return bars(ax, shown["importance"], 2 * shown["standard error"], axis_label)

    def _display(self) -> tuple[str, pd.DataFrame]:
        rows = f"{self.n_rows:,} {'out-of-bag ' * self.oob}rows"
        return f"Permutation importance on {rows}: the {self.effect}", self.to_frame()


def _feature_sets(schema: Schema, features: Any) -> dict[Any, np.ndarray]:
    labels = asking.column_labels(schema)
    if not isinstance(features, Mapping):
        keys = [c.name for c in schema.columns] if features is None else _as_list(features)
        features = {labels[asking.column_position(schema, key)]: key for key in keys}
    sets = {}
    for name, keys in features.items():
        columns = [asking.column_position(schema, key) for key in _as_list(keys)]
        sets[name] = np.flatnonzero(np.isin(schema.feature_columns, columns))
    if not (sets and all(map(len, sets.values()))):
        raise ValueError("features, and each group in it, must name at least one column.")
    return sets


def _as_list(keys: Any) -> list[Any]:
    listed = list(keys) if pd.api.types.is_list_like(keys) else [keys]
    if any(map(pd.api.types.is_list_like, listed)):
        raise ValueError(
            "Give groups of features as a dict, from each group's name to its columns."
        )
    return listed


def _from_losses(outcome: Outcome, scoring: Scoring) -> tuple[np.ndarray, np.ndarray]:
    weight = outcome.targets.weight
    loss, rises = (sums / weight for sums in outcome.sums[:2])
    mean, (squared_weights, first, second) = rises.mean(axis=1), outcome.sums[2:]
    error = np.sqrt(np.maximum(second - 2 * mean * first + mean**2 * squared_weights, 0)) / weight
    if scoring.is_rooted:
        slope = 2 * np.sqrt(np.maximum(loss + mean, 0))
        error = np.divide(error, slope, np.zeros_like(error), where=slope > 0)
        return np.sqrt(np.maximum(loss + rises, 0)) - np.sqrt(loss), error
    scale = outcome.targets.spread[0] / weight if scoring.is_relative else 1.0
    if not scale:
        raise ValueError("R² needs targets that vary. Use scoring='neg_mean_squared_error'.")
    return rises / scale, error / scale


def _from_metrics(outcome: Outcome, metric: str, n_sets: int) -> tuple[np.ndarray, np.ndarray]:
    positive = outcome.sums[0].confusion.shape[1] - 1
    base, *scores = (
        overall_quality(sums, quality_by_class(sums), positive)[metric][0] for sums in outcome.sums
    )
    falls = base - np.reshape(scores, (n_sets, -1))
    return falls, pd.DataFrame(falls).sem(axis=1).to_numpy()


def permutation_importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    features: Any = None,
    scoring: str | None = None,
    n_repeats: int = 5,
    sample_weight: Any = None,
    oob: bool = False,
    groups: Any = None,
    max_samples: float = 1.0,
    random_state: Any = 0,
) -> Importances:
    """Measure how much a model relies on each column, by shuffling it across all partitions.

    Parameters
    ----------
    model : fitted daskforest estimator with one output
    X, y, sample_weight : NumPy, pandas or Dask
        Held-out rows or, with `oob`, the training rows.
    features : list or dict, optional
        Columns, by default all. A dict names groups of columns that are shuffled together.
    scoring : str, optional
        For a classifier "neg_brier_score" (the default), "neg_log_loss", "accuracy",
        "balanced_accuracy", "roc_auc" or "average_precision". For a regressor "r2" (the default),
        "neg_mean_squared_error", "neg_root_mean_squared_error" or "neg_mean_absolute_error".
    n_repeats : int, default=5
    oob : bool, default=False
        Each tree votes only on the rows that it left out. Any other data is refused.
    groups : array-like, optional
        With `oob`, the groups of rows that ``fit`` was given.
    max_samples : int or float, default=1.0
        The number or share of rows to score.
    random_state : int, RandomState or None, default=0

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from daskforest import RandomForestClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = RandomForestClassifier(random_state=0).fit(X, y)
    >>> parts = {"sepal": X.columns[:2], "petal": X.columns[2:]}
    >>> list(permutation_importance(model, X, y, features=parts, oob=True).to_frame().index)
    ['petal', 'sepal']
    """
    forest, seed = asking.forest_of(model), draw_seed(random_state)
    sets, how = _feature_sets(forest.schema, features), find_scoring(forest, scoring)
    asking.require_targets(y)
    asking.check_count("n_repeats", n_repeats)
    if groups is not None and not oob:
        raise ValueError("groups are groups of rows, for oob=True. Group columns with features=.")
    with asking.partitions_for(model, X, y, sample_weight, groups) as partitions:
        numbering = training_numbering(partitions, forest) if oob else None
        first_rows = first_rows_of(partitions) if numbering is None else numbering.first_rows
        sample_key, pool_key, *keys = (subkey(seed, index) for index in range(n_repeats + 2))
        sample = Sample(first_rows, asking.row_limit(max_samples, first_rows[-1]), sample_key)
        donors = Sample(
            first_rows, max(_POOL_CELLS // forest.schema.n_features, _LEAST_POOL), pool_key
        )
        shared = forest.schema, donors
        pool = partitions.reduce("sample-rows", donors_of, join_lists, *shared, indexed=True)
        plan = Experiment(list(sets.values()), keys, sample, np.concatenate(pool), how, numbering)
        outcome = partitions.reduce(
            "permute", permute_part, add_outcomes, forest, plan, indexed=True
        )
    if outcome is None:
        raise ValueError("There is no row with a prediction and a weight above 0 to score.")
    found = (
        _from_losses(outcome, how) if how.loss else _from_metrics(outcome, how.metric, len(sets))
    )
    return Importances(list(sets), *found, outcome.n_rows, how.effect, oob)
