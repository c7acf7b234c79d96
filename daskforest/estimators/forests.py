"""The random forests."""

from collections.abc import Callable
from typing import Any, ClassVar

from sklearn.utils._param_validation import StrOptions

from daskforest.estimators.base import BaseForest
from daskforest.estimators.docstrings import document
from daskforest.estimators.parameters import (
    CLASSIFIER_CRITERIA,
    FOREST_CONSTRAINTS,
    REGRESSOR_CRITERIA,
)
from daskforest.estimators.tasks import Classifier, Regressor
from daskforest.forest.model import Forest


class RandomForest(BaseForest):
    def apply(self, X: Any) -> Any:
        """The leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix

        Returns
        -------
        array of shape (n_rows, n_trees)
            Node numbers. A tree's splits are numbered first, then its leaves. Lazy for Dask input.
        """
        columns = [f"tree_{index}" for index in range(self._fitted().n_trees)]
        return self._map_rows(Forest.apply, X, "leaves", columns)


@document
class RandomForestClassifier(Classifier, RandomForest):
    """Breiman's random forest for classes, grown on Dask.

    {parameters}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from daskforest import RandomForestClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RandomForestClassifier(oob_score=True, random_state=0).fit(X, y)
    >>> model.predict(X[:2])
    array([0, 0])
    >>> model.oob_score_ > 0.9
    True
    """

    _parameter_constraints: ClassVar = FOREST_CONSTRAINTS | {
        "criterion": CLASSIFIER_CRITERIA,
        "bootstrap": ["boolean", StrOptions({"subsample", "rotation", "balanced"})],
        "class_weight": [StrOptions({"balanced", "balanced_subsample"}), dict, list, None],
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        min_impurity: float = 0.0,
        random_state: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        max_bins: int | None = 256,
        bootstrap: bool | str = True,
        max_samples: float | None = None,
        max_features_per_tree: str | float | None = None,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
    ) -> None:
        self._store(locals())


@document
class RandomForestRegressor(Regressor, RandomForest):
    """Breiman's random forest for quantities, grown on Dask.

    {parameters}

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from daskforest import RandomForestRegressor
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = RandomForestRegressor(random_state=0).fit(X[:800], y[:800])
    >>> model.score(X[800:], y[800:]) > 0.8
    True
    """

    _parameter_constraints: ClassVar = FOREST_CONSTRAINTS | {
        "criterion": REGRESSOR_CRITERIA,
        "bootstrap": ["boolean", StrOptions({"subsample", "rotation"})],
        "quantiles": ["boolean"],
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        min_impurity: float = 0.0,
        random_state: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        max_bins: int | None = 256,
        bootstrap: bool | str = True,
        max_samples: float | None = None,
        max_features_per_tree: str | float | None = None,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        quantiles: bool = False,
    ) -> None:
        self._store(locals())
