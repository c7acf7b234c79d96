"""The decision trees: forests of one tree that takes every row."""

from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.utils._param_validation import StrOptions

from daskforest.estimators.base import BaseForest
from daskforest.estimators.docstrings import document
from daskforest.estimators.members import decision_paths
from daskforest.estimators.parameters import (
    CLASSIFIER_CRITERIA,
    REGRESSOR_CRITERIA,
    TREE_CONSTRAINTS,
    feature_count,
)
from daskforest.estimators.tasks import Classifier, Regressor
from daskforest.forest.model import Forest
from daskforest.forest.structure import Structure
from daskforest.table.storage import Block

_CONSTRAINTS = TREE_CONSTRAINTS | {"splitter": [StrOptions({"best"})]}

# Programs read `tree_` once for each node. Kept here, it stays out of pickles and of later fits.
_STRUCTURES: WeakKeyDictionary[Forest, Structure] = WeakKeyDictionary()


def _leaves(forest: Forest, block: Block) -> np.ndarray:
    return forest.apply(block)[:, 0]


class DecisionTree(BaseForest):
    def apply(self, X: Any) -> Any:
        """The leaf that each row reaches.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix

        Returns
        -------
        array of shape (n_rows,)
            Node numbers. The splits are numbered first, then the leaves. Lazy for Dask input.
        """
        return self._map_rows(_leaves, X, "leaf", None)

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return (self._fitted().n_nodes + 1) // 2

    def get_depth(self) -> int:
        """The number of splits on the longest path from the root to a leaf."""
        return self.tree_.max_depth

    def decision_path(self, X: Any) -> Any:
        """The nodes that each row passes through.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix

        Returns
        -------
        CSR matrix of shape (n_rows, n_nodes)
            For Dask input, a Dask array of such blocks.
        """
        leaves = self._map_rows(Forest.apply, X, "leaves", ["leaf"])
        return decision_paths(self._fitted(), leaves)[0]

    @property
    def tree_(self) -> Structure:
        """The nodes as arrays: children, features, thresholds, counts and values."""
        forest = self._fitted()
        if forest not in _STRUCTURES:
            _STRUCTURES[forest] = Structure(next(forest.trees()), map(len, forest.classes))
        return _STRUCTURES[forest]

    @property
    def max_features_(self) -> int:
        """The number of features that `max_features` stands for."""
        return feature_count(self.max_features, self.schema_.n_features)

    @property
    def cost_complexity_pruning_path(self) -> Any:
        """Not supported."""
        raise AttributeError(
            "cost_complexity_pruning_path is not supported. Choose ccp_alpha with a grid search."
        )


@document
class DecisionTreeClassifier(Classifier, DecisionTree):
    """One CART tree for classes.

    {parameters}

    Examples
    --------
    >>> from daskforest import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier().fit([[0, 0], [0, 1], [1, 0], [1, 1]], ["a", "b", "b", "a"])
    >>> tree.predict([[0, 1]]).tolist(), tree.get_depth()
    (['b'], 2)
    """

    _parameter_constraints: ClassVar = _CONSTRAINTS | {
        "criterion": CLASSIFIER_CRITERIA,
        "class_weight": [StrOptions({"balanced"}), dict, list, None],
    }

    def __init__(
        self,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        min_impurity: float = 0.0,
        random_state: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        max_bins: int | None = 256,
        splitter: str = "best",
        class_weight: Any = None,
    ) -> None:
        self._store(locals())


@document
class DecisionTreeRegressor(Regressor, DecisionTree):
    """One CART tree for quantities.

    {parameters}

    Examples
    --------
    >>> from daskforest import DecisionTreeRegressor
    >>> DecisionTreeRegressor(max_depth=1).fit([[1], [2], [8], [9]], [1, 3, 10, 12]).predict([[5], [6]])
    array([ 2., 11.])
    """

    _parameter_constraints: ClassVar = _CONSTRAINTS | {"criterion": REGRESSOR_CRITERIA}

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        min_impurity: float = 0.0,
        random_state: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        max_bins: int | None = 256,
        splitter: str = "best",
    ) -> None:
        self._store(locals())
