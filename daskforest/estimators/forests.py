"""The random forests."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils._param_validation import StrOptions

from daskforest.estimators.base import BaseForest
from daskforest.estimators.docstrings import document
from daskforest.estimators.members import decision_paths, drawn_rows, single_trees
from daskforest.estimators.parameters import (
    CLASSIFIER_CRITERIA,
    FOREST_CONSTRAINTS,
    REGRESSOR_CRITERIA,
    TREE_CONSTRAINTS,
)
from daskforest.estimators.quantiles import QuantileRegressor
from daskforest.estimators.tasks import Classifier, Regressor
from daskforest.estimators.trees import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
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

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """The nodes that each row passes through in each tree.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix

        Returns
        -------
        indicator : CSR matrix of shape (n_rows, n_nodes)
            For Dask input, a Dask array of such blocks.
        n_nodes_ptr : ndarray of shape (n_trees + 1,)
            Tree i has the columns from ``n_nodes_ptr[i]`` up to ``n_nodes_ptr[i + 1]``.
        """
        return decision_paths(self._fitted(), self.apply(X))

    @property
    def estimator_(self) -> DecisionTree:
        """An unfitted decision tree with the parameters that shape this forest's trees."""
        self._fitted()
        shared = {name: getattr(self, name) for name in ["criterion", *TREE_CONSTRAINTS]}
        return (DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor)(**shared)

    @property
    def estimators_(self) -> Sequence[DecisionTree]:
        """The trees, each as a fitted decision tree."""
        template = self.estimator_
        return single_trees(self.forest_, lambda tree: clone(template)._adopt(tree))

    @estimators_.setter
    def estimators_(self, _: object) -> None:
        raise AttributeError("estimators_ cannot be assigned. Join forests with daskforest.merge.")

    @property
    def estimators_samples_(self) -> Sequence[np.ndarray]:
        """The positions of the rows that each tree drew, sorted, once for each draw."""
        return drawn_rows(self._fitted(), self._row_units_)

    def __len__(self) -> int:
        return self._fitted().n_trees

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[DecisionTree]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        return True  # or `if model:` would ask an unfitted forest for its length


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
class RandomForestRegressor(Regressor, QuantileRegressor, RandomForest):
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
