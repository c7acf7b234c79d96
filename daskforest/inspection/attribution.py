"""SHAP values: each column's share in moving one row's prediction away from the mean."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from daskforest.cluster.inputs import as_table, is_dask_frame, is_lazy, meta_of
from daskforest.cluster.scoring import map_rows
from daskforest.extras import import_extra
from daskforest.forest.model import Forest
from daskforest.inspection import asking
from daskforest.inspection.drawing import Result, bars, label
from daskforest.inspection.kernels.shapley import expected_values, shapley_values
from daskforest.table.part import Part
from daskforest.table.storage import Block


@dataclass(frozen=True, repr=False, eq=False)
class ShapValues(Result):
    """``values.sum(axis=1) + base_values`` is the prediction, or each class's probability.

    Attributes
    ----------
    values : array of shape (n_rows, n_columns), or (n_rows, n_columns, n_outputs)
        The second for a classifier or several targets. A Dask array for Dask input.
    base_values : array of shape (n_rows,) or (n_rows, n_outputs)
        `expected_value` for each row.
    expected_value : float or ndarray
    feature_names : list
    output_names : list or None
    """

    feature_names: list[Any]
    output_names: list[Any] | None
    expected_value: Any
    _flat: Any  # rows x (columns x outputs)
    _X: Any

    @property
    def values(self) -> Any:
        shape = len(self.feature_names), *np.shape(self.expected_value)
        return self._by_block(partial(_reshaped, shape), shape)

    @property
    def base_values(self) -> Any:
        mean = self.expected_value
        return self._by_block(partial(_repeated, mean), np.shape(mean))

    def _by_block(self, function: Any, row_shape: tuple[int, ...]) -> Any:
        if not is_lazy(self._flat):
            return function(self._flat)
        import dask.array as da

        flat = self._flat.to_dask_array() if is_dask_frame(self._flat) else self._flat
        axes, meta = "ijk"[: 1 + len(row_shape)], np.empty((0, *row_shape))
        new_axes = dict(zip(axes[1:], row_shape, strict=True))
        return da.blockwise(
            function, axes, flat, "iy", new_axes=new_axes, concatenate=True, meta=meta
        )

    def to_frame(self) -> Any:
        """The values with X's index, lazy for Dask input. Columns are ``<column>_<class>``."""
        columns = _frame_columns(self.feature_names, self.output_names)
        if is_dask_frame(self._flat):
            return self._flat
        if is_lazy(self._flat):
            return self._flat.to_dask_dataframe(columns)
        return pd.DataFrame(self._flat, getattr(self._X, "index", None), columns)

    def compute(self) -> "ShapValues":
        """The same in memory, with the rows that they explain."""
        if not is_lazy(self._flat):
            return self
        flat, X = dask.compute(self._flat, self._X)
        return replace(self, _flat=np.asarray(flat), _X=X)

    def to_explanation(self) -> Any:
        """A ``shap.Explanation``, in memory, for the plots of the shap package."""
        shap, found = import_extra("shap", "shap"), self.compute()
        data = found._X
        if isinstance(data, pd.DataFrame):
            data = data.to_numpy()
        return shap.Explanation(
            found.values,
            found.base_values,
            data if isinstance(data, np.ndarray) else data.toarray(),
            feature_names=[label(name, 60) for name in self.feature_names],
            output_names=self.output_names and [label(name, 60) for name in self.output_names],
        )

    def mean_sizes(self) -> pd.Series:
        """Each column's mean absolute value over rows and outputs, largest first."""
        sizes = np.asarray(abs(self._flat).mean(axis=0)).reshape(len(self.feature_names), -1)
        index = pd.Index(self.feature_names, name="feature")
        return pd.Series(sizes.mean(axis=1), index, name="mean |SHAP|").sort_values(ascending=False)

    def plot(self, ax: Any = None, top: int = 20) -> Any:
        """Bars of `mean_sizes`. Returns the axes."""
        return bars(ax, self.mean_sizes()[:top], None, "mean absolute SHAP value")

    def _display(self) -> tuple[str, pd.DataFrame]:
        if is_lazy(self._flat):
            return (
                f"SHAP values of {len(self.feature_names):,} columns, not computed",
                pd.DataFrame(),
            )
        table = self.mean_sizes().to_frame() if len(self._flat) else pd.DataFrame()
        return f"SHAP values of {len(self._flat):,} rows", table


def _reshaped(row_shape: tuple[int, ...], flat: np.ndarray) -> np.ndarray:
    return flat.reshape(len(flat), *row_shape)


def _repeated(mean: Any, flat: np.ndarray) -> np.ndarray:
    return np.full((len(flat), *np.shape(mean)), mean)


def _frame_columns(features: list[Any], outputs: list[Any] | None) -> list[Any]:
    return [f"{name}_{output}" for name in features for output in outputs] if outputs else features


def _explain(forest: Forest, block: Block) -> np.ndarray:
    matrix = forest.schema.encode(block)
    if len(matrix):
        forest.prepare(matrix)  # refuses infinity
    return shapley_values(forest, matrix).reshape(
        len(matrix), forest.schema.n_columns * forest.width
    )


def _explain_part(part: Part, forest: Forest) -> np.ndarray:
    return _explain(forest, part.X)


def shap_values(model: Any, X: Any) -> ShapValues:
    """Exact path-dependent TreeSHAP. For Dask input nothing is computed until it is asked for.

    Parameters
    ----------
    model : fitted daskforest estimator
        A classifier must have one output.
    X : NumPy, pandas or Dask

    Examples
    --------
    >>> from daskforest import DecisionTreeRegressor
    >>> model = DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 2, 10, 12])
    >>> found = shap_values(model, [[1, 0]])
    >>> found.values.round(6), found.base_values
    (array([[ 5., -1.]]), array([6.]))
    """
    forest, X = asking.forest_of(model, one_output=hasattr(model, "predict_proba")), as_table(X)
    names, mean = asking.column_labels(forest.schema), expected_values(forest)
    outputs = forest.classes[0].tolist() if forest.classes else forest.prediction_names
    if is_lazy(X):
        flat = map_rows(_explain, forest, X, "shap-values", _frame_columns(names, outputs))
    else:
        # Each part prepares every tree again, which small trees repay only over many rows.
        least_rows = max(128, 2**16 * forest.n_trees // forest.n_nodes)
        with asking.partitions_for(model, X, least_rows=least_rows) as partitions:
            flat = np.concatenate(list(partitions.each("explain-rows", _explain_part, forest)))
    if isinstance(meta := meta_of(X), pd.DataFrame):
        X = X[list(meta.columns[list(forest.schema.positions(meta))])]
    return ShapValues(names, outputs, mean if outputs else float(mean[0]), flat, X)
