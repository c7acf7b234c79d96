"""What all four estimators share: fitting, predicting, scoring and saving."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar, Self

import dask
import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from daskforest.cluster.calibration import calibrate
from daskforest.cluster.inputs import as_table, is_lazy
from daskforest.cluster.out_of_bag import score_out_of_bag
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.runner import Runner
from daskforest.cluster.scoring import RowFunction, map_means, map_rows, reduce_means
from daskforest.estimators.fitting import Fit
from daskforest.estimators.members import row_units
from daskforest.estimators.parameters import IMPLIED, Parameters, check_combination, draw_seed
from daskforest.estimators.summary import NotebookSummary
from daskforest.forest.checkpoint import Checkpoint
from daskforest.forest.locations import Location
from daskforest.forest.merging import merge_forests
from daskforest.forest.model import Forest
from daskforest.forest.model_file import SavedModel, write_model
from daskforest.forest.values import to_json
from daskforest.metrics.scores import add_totals, score_part
from daskforest.table.schema import Schema

_PER_ROW = ("oob_prediction_", "oob_decision_function_", "_row_units_")


class BaseForest(NotebookSummary, BaseEstimator):
    """A fitted estimator is `forest_`, `metadata_` and any out-of-bag results. The rest is derived."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]]
    _per_row_name: ClassVar[str]
    forest_: Forest
    metadata_: dict[str, Any]
    oob_score_: float
    _row_units_: Any = None

    # Groups meant for a cross-validation splitter must not need a word about the forest.
    __metadata_request__fit: ClassVar = {"groups": False, "checkpoint": False}

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep `__init__`'s arguments as they are, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        checkpoint: Location | None = None,
    ) -> Self:
        """Grow the trees, on the current Dask client if there is one.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix, of NumPy, pandas, Dask, SciPy, Polars or Arrow
            The features. Missing values, text and dates need no preparing.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The targets, paired with X's rows by position.
        sample_weight : array-like of shape (n_rows,), optional
            Scales each row's loss. It does not change which rows a tree draws.
        groups : array-like of shape (n_rows,), optional
            Rows with the same value are drawn, and left out, together.
        checkpoint : path or fsspec URL, optional
            A folder in which trees are stored as they finish. The same call resumes from it.

        Returns
        -------
        self
            If the fit fails or is interrupted, the estimator is as it was.
        """
        parameters = self._checked_parameters(y, groups)
        earlier = self._earlier_forest(parameters)
        store = None if checkpoint is None else Checkpoint(checkpoint)
        seed = self._seed(earlier, store)
        lazy = any(map(is_lazy, (X, y, sample_weight, groups)))
        with Runner(parameters["n_jobs"], parameters["verbose"], lazy) as runner:
            runner.check_workers()
            partitions = Partitions(runner, X, y, sample_weight, groups)
            fit = Fit(partitions, parameters, is_classifier(self))
            forest = self._grow(fit, parameters, seed, earlier, store)
            return self._finish(fit, forest, parameters)

    def _finish(self, fit: Fit, forest: Forest, parameters: Parameters) -> Self:
        if parameters["quantiles"]:
            forest = calibrate(fit.partitions, forest, fit.numbering)
        oob_score, oob_rows = self._out_of_bag(fit, forest, parameters)
        return self._adopt(forest, oob_score, oob_rows, row_units(fit))

    def _parameters(self) -> dict[str, Any]:
        return IMPLIED | self.get_params(deep=False)

    def _checked_parameters(self, y: Any, groups: Any) -> Parameters:
        self._validate_params()
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        parameters = self._parameters()
        check_combination(parameters, groups is not None)
        return parameters

    def _earlier_forest(self, parameters: Parameters) -> Forest | None:
        if not (parameters["warm_start"] and hasattr(self, "forest_")):
            return None
        n_wanted, n_trees = parameters["n_estimators"], self.forest_.n_trees
        if n_wanted < n_trees:
            raise ValueError(
                f"n_estimators={n_wanted} must be at least {n_trees} with warm_start=True."
            )
        if n_wanted == n_trees:
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, stacklevel=3)
        return self.forest_

    def _seed(self, earlier: Forest | None, store: Checkpoint | None) -> int:
        """A fit that goes on from another keeps its seed, unless it is given a number."""
        if not isinstance(self.random_state, int | np.integer):
            if earlier is not None and earlier.training is not None:
                return earlier.training.bagging.seed
            if store is not None and store.seed is not None:
                return store.seed
        return draw_seed(self.random_state)

    def _grow(
        self,
        fit: Fit,
        parameters: Parameters,
        seed: int,
        earlier: Forest | None,
        store: Checkpoint | None,
    ) -> Forest:
        recipe, n_trees = fit.recipe(parameters, seed), parameters["n_estimators"]
        if earlier is None:
            return fit.grow(recipe, range(n_trees), store)
        outline, numbers = fit.outline(recipe), range(earlier.n_trees, n_trees)
        if outline.origin == earlier.origin:
            return replace(outline, groups=earlier.groups + fit.grow(recipe, numbers, store).groups)
        if parameters["oob_score"]:
            raise ValueError(
                "oob_score needs every tree to come from the same data, parameters and seed, but "
                "these have changed since the fit that warm_start goes on from."
            )
        merge_forests([replace(earlier, groups=()), outline])  # refuses before any tree is grown
        return merge_forests([earlier, fit.grow(recipe, numbers, store)])

    def _out_of_bag(self, fit: Fit, forest: Forest, parameters: Parameters) -> tuple[Any, Any]:
        choice = parameters["oob_score"]
        if not choice:
            return None, None
        metric = choice if callable(choice) else None
        columns = self._column_names(forest)
        score, rows = score_out_of_bag(fit.partitions, forest, fit.numbering, metric, columns)
        if score != score:
            warnings.warn("oob_score_ is NaN: no tree left out any row.", stacklevel=4)
        return score, rows

    def _adopt(
        self,
        forest: Forest,
        oob_score: float | None = None,
        oob_rows: Any = None,
        units: Any = None,
    ) -> Self:
        """Become fitted in one step, so that nothing is left from before or half done."""
        fitted = {"forest_": forest, "metadata_": {}, "oob_score_": oob_score}
        fitted |= {self._per_row_name: oob_rows, "_row_units_": units}
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | {name: value for name, value in fitted.items() if value is not None}
        return self

    def _column_names(self, forest: Forest) -> list[str] | None:
        """What a frame calls the forest's values."""
        raise NotImplementedError

    def _fitted(self) -> Forest:
        if not hasattr(self, "forest_"):
            check_is_fitted(self)
        return self.forest_

    @property
    def _how_to_run(self) -> tuple[int | None, int]:
        """`n_jobs` and `verbose`, which a single tree does not have."""
        return getattr(self, "n_jobs", None), getattr(self, "verbose", 0)

    def _map_means(self, finish: RowFunction, X: Any, name: str, columns: list[str] | None) -> Any:
        return map_means(finish, self._fitted(), as_table(X), name, columns, *self._how_to_run)

    def _map_rows(self, function: RowFunction, X: Any, name: str, columns: list[str] | None) -> Any:
        return map_rows(function, self._fitted(), as_table(X), name, columns, *self._how_to_run)

    def predict(self, X: Any) -> Any:
        """Predict each row's class or target.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix
            A frame's columns are matched by name.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_outputs)
            Lazy for Dask input: an array for an array, and a series or frame for a frame.
        """
        return self._map_means(Forest.decide, X, "prediction", self._fitted().prediction_names)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, or R² for a regressor, reduced where the data is.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        forest, parameters = self._fitted(), self._parameters()
        if y is None:
            raise ValueError("score requires y to be passed, but the target y is None.")
        lazy = any(map(is_lazy, (X, y, sample_weight)))
        with Runner(parameters["n_jobs"], parameters["verbose"], lazy) as runner:
            partitions = Partitions(runner, X, y, sample_weight)
            totals = reduce_means(partitions, forest, "score", score_part, add_totals)
        if not totals.weight:
            raise ValueError("There is nothing to score: no rows, or sample_weight is all zero.")
        return totals.score

    def save(self, path: Location) -> None:
        """Write the model to one file, which `daskforest.load` reads.

        Parameters
        ----------
        path : path or fsspec URL
            If saving fails, any file that was there is left whole.
        """
        forest, parameters = self._fitted(), self.get_params(deep=False)
        if callable(parameters.get("oob_score")):
            parameters["oob_score"] = True
        if not isinstance(parameters["random_state"], int | np.integer | None):
            parameters["random_state"] = forest.training and forest.training.bagging.seed
        description = {
            "class": next(
                c.__name__ for c in type(self).__mro__ if c.__module__.startswith("daskforest.")
            ),
            "parameters": {name: to_json(value) for name, value in parameters.items()},
            "oob_score": float(self.oob_score_) if hasattr(self, "oob_score_") else None,
            "metadata": self.metadata_,
        }
        write_model(
            path, SavedModel(forest, description, self.__getstate__().get(self._per_row_name))
        )

    @property
    def schema_(self) -> Schema:
        """How each column is read."""
        return self._fitted().schema

    @schema_.setter
    def schema_(self, schema: Schema) -> None:
        if schema.columns != self.forest_.schema.columns:
            raise ValueError("The trees were grown on other columns than this schema's.")
        self.forest_ = replace(self.forest_, schema=schema)

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        return self.schema_.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names, if all are strings."""
        names = self.schema_.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError(
                "feature_names_in_ needs a fit on a frame with string column names."
            )
        return np.array(names, object)

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """Which columns are split as categories, or None if none is."""
        mask = np.array([column.kind == "category" for column in self.schema_.columns])
        return mask if mask.any() else None

    @property
    def n_outputs_(self) -> int:
        """The number of columns of y."""
        return self._fitted().n_outputs

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the decrease in impurity, averaged over the trees."""
        return self._fitted().importances.copy()

    def __sizeof__(self) -> int:
        # Dask places and spills a model in a user's own graph by this.
        return super().__sizeof__() + (self.forest_.__sizeof__() if hasattr(self, "forest_") else 0)

    def __getstate__(self) -> dict[str, Any]:
        # A lazy attribute is a graph that holds, or points at, the training data.
        state = super().__getstate__()
        lazy = {name for name in _PER_ROW if dask.is_dask_collection(state.get(name))}
        return {name: value for name, value in state.items() if name not in lazy}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags
