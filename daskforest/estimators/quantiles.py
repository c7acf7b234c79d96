"""What a regressor that was fitted with `quantiles=True` can say beyond the mean."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from daskforest.cluster.scoring import RowFunction
from daskforest.estimators.base import BaseForest
from daskforest.forest.model import Forest
from daskforest.forest.quantiles import N_COVERAGES, predict_interval, predict_quantiles

_MOST_COVERAGE = 1 - 1 / (N_COVERAGES - 1)

Spread = tuple[RowFunction, list[str]]  # what computes some columns, and their names


def has_targets(forest: Forest) -> bool:
    return bool(len(next(forest.trees()).row_targets))


def _require_targets(forest: Forest) -> None:
    if not has_targets(forest):
        raise ValueError("The leaves hold no targets. Fit the model with quantiles=True.")


def quantile_columns(forest: Forest, quantiles: Any) -> Spread:
    _require_targets(forest)
    levels = np.atleast_1d(quantiles)
    is_list = levels.dtype.kind in "iuf" and levels.ndim == 1 and len(levels)
    if not (is_list and ((levels >= 0) & (levels <= 1)).all()):
        raise ValueError(f"quantiles must be numbers from 0 to 1, not {quantiles!r}.")
    names = [f"quantile_{level:.12g}" for level in levels]
    if len(set(names)) < len(names):
        raise ValueError(f"quantiles holds a level twice: {quantiles!r}.")
    return partial(predict_quantiles, levels=levels.astype(np.float64)), names


def interval_columns(forest: Forest, coverage: Any) -> Spread:
    _require_targets(forest)
    if not (isinstance(coverage, Real) and 0 < float(coverage) <= _MOST_COVERAGE):
        raise ValueError(
            f"coverage must be above 0 and at most {_MOST_COVERAGE}, not {coverage!r}."
        )
    if forest.calibration is None:
        raise ValueError(
            "Intervals are calibrated on out-of-bag rows during fit, and this forest has none: it "
            "was merged, or fitted with bootstrap=False. Ask for quantiles instead."
        )
    return partial(predict_interval, coverage=float(coverage)), ["lower", "upper"]


class QuantileRegressor(BaseForest):
    def predict_quantiles(self, X: Any, quantiles: Any) -> Any:
        """Quantiles of the training targets that share leaves with each row. They never cross.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix
        quantiles : float or list of float
            Levels from 0 to 1.

        Returns
        -------
        array of shape (n_rows, n_quantiles)
            Lazy for Dask input; a Dask frame gives a frame of ``quantile_<level>`` columns.

        Examples
        --------
        >>> from daskforest import RandomForestRegressor
        >>> model = RandomForestRegressor(quantiles=True, bootstrap=False)
        >>> model.fit([[0]] * 5, [1, 2, 3, 4, 50]).predict_quantiles([[0]], [0.5, 0.9])
        array([[ 3., 50.]])
        """
        function, names = quantile_columns(self._fitted(), quantiles)
        return self._map_rows(function, X, "quantiles", names)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """Bounds that hold the targets of a share `coverage` of new rows.

        They are quantiles, at the levels that gave this coverage on out-of-bag rows.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix
        coverage : float, default=0.9
            Above 0, and at most 0.999.

        Returns
        -------
        array of shape (n_rows, 2)
            Lazy for Dask input; a Dask frame gives a frame of ``lower`` and ``upper``.
        """
        function, names = interval_columns(self._fitted(), coverage)
        return self._map_rows(function, X, "interval", names)
