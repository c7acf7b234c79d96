"""How good a model is on some rows, beside a constant guess."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskforest.cluster.inputs import is_lazy
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.scoring import reduce_means
from daskforest.forest.model import Forest
from daskforest.inspection.asking import forest_of, require_targets, runner_for, weights_of
from daskforest.inspection.display import frame_html, frame_text, plain, printable
from daskforest.inspection.quality_plots import QualityPlots
from daskforest.metrics import classes as class_metrics
from daskforest.metrics.errors import ErrorSums, add_error_sums, error_metrics, error_sums
from daskforest.table.part import Part
from daskforest.table.targets import check_output_count, encode_labels, real_targets

# `measure(function, combine)` reduces `function(part, forest, means)`, where the means are the
# forest's values for the part's rows, and NaN for a row that has no prediction.
Measure = Callable[[Callable[..., Any], Callable[[list[Any]], Any]], Any]


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(QualityPlots):
    """A model's quality. It displays itself in a terminal and in a notebook.

    Attributes
    ----------
    n_rows : int
    metrics, baseline : dict
        Each metric for the model and for a constant guess: the mean, or the classes' shares, of
        the same rows. With more than two classes, AUC and average precision are the means over
        the classes of each against the rest.
    by_class : DataFrame or None
        Each class's share, recall, precision, AUC and average precision.
    thresholds : DataFrame or None
        For two classes, the result of flagging the rows whose probability of `positive` is at
        least each threshold.
    positive : label or None
    unknown_share : float
        The share of rows whose label the model has never seen. They count as errors.
    """

    n_rows: int
    metrics: dict[str, float]
    baseline: dict[str, float]
    by_class: pd.DataFrame | None = None
    thresholds: pd.DataFrame | None = None
    positive: Any = None
    unknown_share: float = 0.0
    _confusion: Any = None
    _histograms: Any = None
    _pairs: Any = None  # a sample of targets beside their predictions

    @property
    def confusion(self) -> pd.DataFrame | None:
        """The weight of the rows of each true class (down) and predicted class (across)."""
        if self.by_class is None:
            return None
        labels = self.by_class.index
        return pd.DataFrame(
            self._confusion.toarray(), labels.rename("true"), labels.rename("predicted")
        )

    def to_frame(self) -> pd.DataFrame:
        """A row for each metric, with the columns "model" and "constant guess"."""
        return pd.DataFrame({"model": self.metrics, "constant guess": self.baseline}).rename_axis(
            "metric"
        )

    def to_dict(self) -> dict[str, Any]:
        """Data for strict JSON. What is undefined is None."""
        names = ["n_rows", "metrics", "baseline"]
        names += [] if self.by_class is None else ["by_class", "unknown_share"]
        names += [] if self.thresholds is None else ["positive", "thresholds"]
        return plain({name: getattr(self, name) for name in names})

    def tables(self) -> dict[str, pd.DataFrame]:
        """Each table of the display, under its title."""
        title = f"{self.n_rows:,} rows"
        if self.unknown_share:
            title += (
                f", {self.unknown_share:.2%} of them with a label that the model has never seen"
            )
        if self.thresholds is not None:
            title += f"; the positive class is {self.positive}"
        tables = {
            title: self.to_frame(),
            "Each class against the rest": self.by_class,
            f"Flagging {self.positive} from each probability up": self.thresholds,
        }
        return {title: table for title, table in tables.items() if table is not None}

    def __repr__(self) -> str:
        tables = self.tables().items()
        return "\n\n".join(f"{printable(title)}\n{frame_text(table)}" for title, table in tables)

    def _repr_html_(self) -> str:
        return "".join(frame_html(title, table) for title, table in self.tables().items())


def evaluate(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, positive: Any = None
) -> Evaluation:
    """Measure a fitted model on labelled rows. Dask data is reduced where it lies.

    Parameters
    ----------
    model : fitted daskforest estimator with one output
    X, y, sample_weight : NumPy, pandas or Dask
        As for ``fit``.
    positive : label, optional
        Of two classes, the one to be found. By default the second of ``model.classes_``.

    Examples
    --------
    >>> from daskforest import DecisionTreeClassifier
    >>> model = DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"])
    >>> evaluate(model, [[0], [1], [1], [1]], ["no", "yes", "yes", "no"]).metrics["accuracy"]
    0.75
    """
    forest = forest_of(model)
    require_targets(y)
    with runner_for(model, X, y, sample_weight) as runner:
        partitions = Partitions(runner, X, y, sample_weight)
        measure = partial(reduce_means, partitions, forest, "evaluate")
        measure_guess = partial(_measure_given, partitions, _zeros)
        return evaluate_with(forest, measure, measure_guess, positive)


def evaluate_out_of_bag(
    model: Any, y: Any, sample_weight: Any = None, *, positive: Any = None
) -> Evaluation:
    """As `evaluate`, on the training rows of a model that was fitted with ``oob_score=True``."""
    forest = forest_of(model)
    means = model.oob_decision_function_ if forest.classes else model.oob_prediction_
    if means.ndim == 1:
        means = means.to_frame() if hasattr(means, "to_frame") else means[:, None]
    if is_lazy(means) and not forest.classes:
        means = means.persist()  # A number for each row, which two passes need.
    with runner_for(model, means) as runner:
        measure = partial(_measure_given, Partitions(runner, means, y, sample_weight), np.asarray)
        return evaluate_with(forest, measure, measure, positive)


def _measure_given(
    partitions: Partitions,
    means_of: Callable[[Any], np.ndarray],
    function: Callable[..., Any],
    combine: Callable[[list[Any]], Any],
) -> Any:
    return partitions.reduce("evaluate", partial(_on_given, means_of, function), combine)


def _on_given(
    means_of: Callable[[Any], np.ndarray], function: Callable[..., Any], part: Part
) -> Any:
    return function(part, None, means_of(part.X))


def _zeros(block: Any) -> np.ndarray:
    return np.zeros((block.shape[0], 1))


def positive_index(classes: np.ndarray, positive: Any) -> int:
    """The place among two classes of a label, or of its spelling. By default it is the last."""
    if positive is None:
        return len(classes) - 1
    if len(classes) != 2:
        raise ValueError("A positive class can be named only for a classifier of two classes.")
    for index, label in enumerate(classes.tolist()):
        if positive in (label, str(label), json.dumps(plain(label))):
            return index
    raise ValueError(f"The positive class {positive!r} is not one of {classes.tolist()}.")


def evaluate_with(
    forest: Forest, measure: Measure, measure_guess: Measure, positive: Any
) -> Evaluation:
    """`measure_guess` uses its means only to tell which rows have a prediction."""
    classes = forest.classes[0] if forest.classes else np.empty(0)
    index = positive_index(classes, positive)
    if forest.classes:
        sums = measure(partial(_class_sums, classes, index), class_metrics.add_class_sums)
        _require_rows(sums.n_rows)
        return _class_evaluation(sums, classes, index)
    errors = measure(partial(_error_sums, None), add_error_sums)
    _require_rows(errors.n_rows)
    guess_errors = measure_guess(partial(_error_sums, errors.totals.mean[0]), add_error_sums)
    baseline = error_metrics(guess_errors) | {"r2": 0.0, "bias": 0.0}  # but for rounding
    return Evaluation(errors.n_rows, error_metrics(errors), baseline, _pairs=errors.sample[:, 1:])


def _require_rows(n_rows: int) -> None:
    if not n_rows:
        raise ValueError("There is no row with a prediction and a weight above 0 to evaluate.")


def _scored_rows(part: Part, truth: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, ...]:
    weights = weights_of(part)
    counts = (weights > 0) & ~np.isnan(means[:, 0])
    return (
        (truth, means, weights) if counts.all() else (truth[counts], means[counts], weights[counts])
    )


def _class_sums(
    classes: np.ndarray, positive: int, part: Part, _: Any, means: np.ndarray
) -> class_metrics.ClassSums:
    truth, means, weights = _scored_rows(part, encode_labels(part.y, (classes,))[0], means)
    return class_metrics.class_sums(truth, means, weights, positive)


def _error_sums(guess: float | None, part: Part, _: Any, means: np.ndarray) -> ErrorSums:
    targets = real_targets(part.y)
    check_output_count(len(targets), 1)
    truth, means, weights = _scored_rows(part, targets[0], means)
    return error_sums(truth, means[:, 0] if guess is None else np.full(len(truth), guess), weights)


def _class_evaluation(
    sums: class_metrics.ClassSums, classes: np.ndarray, positive: int
) -> Evaluation:
    by_class = class_metrics.quality_by_class(sums)
    if not by_class["share"].any():
        raise ValueError(
            f"No label in y is one of the model's classes, such as {classes.tolist()[0]!r}."
        )
    overall = class_metrics.overall_quality(sums, by_class, positive)
    thresholds = None
    if len(classes) == 2:
        cuts = pd.Index(class_metrics.THRESHOLDS, name="threshold")
        thresholds = pd.DataFrame(class_metrics.quality_by_threshold(sums), cuts)
    return Evaluation(
        sums.n_rows,
        {name: float(model) for name, (model, _) in overall.items()},
        {name: float(guess) for name, (_, guess) in overall.items()},
        pd.DataFrame(by_class, pd.Index(classes, name="class")),
        thresholds,
        None if thresholds is None else classes.tolist()[positive],
        float(sums.confusion[[-1]].sum() / sums.confusion.sum()),
        sums.confusion[:-1],
        sums.histograms,
    )
