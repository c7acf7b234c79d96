"""What classifiers and regressors each add to `BaseForest`."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from daskforest.estimators.base import BaseForest
from daskforest.forest.model import Forest
from daskforest.table.targets import split_by_output


def probability_names(labels: np.ndarray) -> list[str]:
    return [f"proba_{label}" for label in labels]


def _probabilities(forest: Forest, means: np.ndarray, output: int, log: bool) -> np.ndarray:
    shares = split_by_output(means, forest.classes)[output]
    with np.errstate(divide="ignore"):
        return np.log(shares) if log else shares


class Classifier(ClassifierMixin, BaseForest):
    _per_row_name = "oob_decision_function_"
    score = BaseForest.score

    @property
    def classes_(self) -> Any:
        """The sorted labels, or a list of them for each output."""
        classes = self._fitted().classes
        return classes[0] if len(classes) == 1 else list(classes)

    @property
    def n_classes_(self) -> int | list[int]:
        """The number of classes, or a list of them for each output."""
        sizes = [len(labels) for labels in self._fitted().classes]
        return sizes[0] if len(sizes) == 1 else sizes

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability: its share of a leaf's weight, averaged over the trees.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix
            A frame's columns are matched by name.

        Returns
        -------
        array of shape (n_rows, n_classes), or a list of them for each output
            Columns follow `classes_`. Lazy for Dask input; a Dask frame gives a frame of
            ``proba_<label>`` columns.
        """
        return self._predict_shares(X, log=False)

    def predict_log_proba(self, X: Any) -> Any:
        """The natural logarithm of `predict_proba`, in the same form."""
        return self._predict_shares(X, log=True)

    def _predict_shares(self, X: Any, log: bool) -> Any:
        results = []
        for output, labels in enumerate(self._fitted().classes):
            columns = [f"log_{name}" if log else name for name in probability_names(labels)]
            finish = partial(_probabilities, output=output, log=log)
            results.append(self._map_means(finish, X, "probabilities", columns))
        return results[0] if len(results) == 1 else results

    def _column_names(self, forest: Forest) -> list[str]:
        if len(forest.classes) == 1:
            return probability_names(forest.classes[0])
        outputs = enumerate(forest.classes)
        return [f"proba_{output}_{label}" for output, labels in outputs for label in labels]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class Regressor(RegressorMixin, BaseForest):
    _per_row_name = "oob_prediction_"
    score = BaseForest.score

    def _column_names(self, forest: Forest) -> list[str] | None:
        return forest.prediction_names
