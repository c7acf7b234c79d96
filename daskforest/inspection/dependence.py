"""Partial dependence: the mean prediction when every row is given the same value of a feature."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import format_bytes

from daskforest.cluster.budget import client_budget
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.sampling import Sample, first_rows_of, join_lists
from daskforest.forest.model import Forest
from daskforest.inspection import asking
from daskforest.inspection.drawing import GREY, MOST_COLOURS, Result, axes_or_new, label, legend
from daskforest.inspection.grids import Varied, find_varied, given_grid, grid_of, observed
from daskforest.inspection.kernels.sweeps import Grid, sweep
from daskforest.table.part import Part, take_rows

_GRID_ROWS = 10**6  # that place a grid
_CACHED_ROWS = 2**15  # a descent has a cost for each node, which only many rows repay
_BLOCK_CELLS = 2**22
_MOST_POINTS = 10**6
_MOST_CURVES, _MOST_TICKS = 200, 30  # in a plot

_Sums = tuple[float, np.ndarray, list[np.ndarray]]  # the weight, the totals and rows' own curves


@dataclass(frozen=True, repr=False, eq=False)
class Dependence(Result):
    """Predictions over a grid of one or two features. Shapes are those of scikit-learn.

    Attributes
    ----------
    features : list
    grid_values : list of ndarray
    outputs : list
        The classes, of two only the second; or a regressor's outputs.
    average : ndarray of shape (n_outputs, *grid)
    individual : ndarray of shape (n_outputs, n_rows, *grid), or None
    """

    features: list[Any]
    grid_values: list[np.ndarray]
    outputs: list[Any]
    average: np.ndarray
    individual: np.ndarray | None
    n_rows: int
    _nominal: list[bool]
    _classify: bool

    def to_frame(self) -> pd.DataFrame:
        """The averages: a row for each point of the grid, and a column for each output."""
        index = pd.MultiIndex.from_product(self.grid_values, names=self.features)
        names = [f"proba_{name}" for name in self.outputs] if self._classify else self.outputs
        values = self.average.reshape(len(names), -1).T
        return pd.DataFrame(
            values, index if index.nlevels > 1 else index.get_level_values(0), names
        )

    def plot(self, ax: Any = None, target: Any = None) -> Any:
        """Curves for one feature, or a heat map for two. Returns the axes.

        `target` picks a class or output. A heat map, or individual curves, need one.
        """
        if target is not None and target not in self.outputs:
            raise ValueError(f"target must be one of {self.outputs}, not {target!r}.")
        shown = [i for i, name in enumerate(self.outputs) if target is None or name == target]
        if len(shown) > 1 and (len(self.features) > 1 or self.individual is not None):
            raise ValueError(f"Choose what to draw with target=, one of {self.outputs}.")
        quantity = "mean probability" if self._classify else "mean prediction"
        if self._classify and len(shown) == 1:
            quantity += f" of {label(self.outputs[shown[0]], 20)}"
        ax = axes_or_new(ax)
        places = [
            self._lay_out(*pair) for pair in enumerate([ax.xaxis, ax.yaxis][: len(self.features)])
        ]
        if len(places) == 2:
            mesh = ax.pcolormesh(
                *places, self.average[shown[0]].T, shading="nearest", rasterized=True
            )
            ax.figure.colorbar(mesh, ax=ax, label=quantity)
        else:
            self._draw_curves(ax, places[0], shown)
            ax.set_ylabel(quantity)
        return ax

    def _lay_out(self, index: int, axis: Any) -> np.ndarray:
        values = self.grid_values[index]
        name = str(self.features[index])
        name = name.replace(" since 1970)", ")") if values.dtype.kind == "M" else name
        axis.set_label_text(label(name, 48))
        if self._nominal[index]:
            places, step = np.arange(len(values)), -(-len(values) // _MOST_TICKS)
            axis.set_ticks(places[::step], [label(value, 18) for value in values[::step]])
            values = places
        crowded = sum(len(tick.get_text()) + 2 for tick in axis.get_ticklabels()) > 44
        if not index and (values.dtype.kind == "M" or (self._nominal[0] and crowded)):
            axis.set_tick_params(rotation=60, rotation_mode="xtick", labelsize="small")
        return values

    def _draw_curves(self, ax: Any, places: np.ndarray, shown: list[int]) -> None:
        if self.individual is not None:
            curves = self.individual[shown[0], :: -(-self.n_rows // _MOST_CURVES)]
            ax.plot(places, curves.T, color=GREY, alpha=0.25, linewidth=0.6)
        by_swing = sorted(shown, key=lambda index: -np.ptp(self.average[index]))
        drawn = sorted(by_swing[:MOST_COLOURS])
        lines = ax.plot(
            places, self.average[drawn].T, "o" if self._nominal[0] else "-", linewidth=2
        )
        ax.grid(alpha=0.25)
        if self._nominal[0]:
            ax.set_xlim(-0.5, len(places) - 0.5)
        if len(drawn) > 1:
            title = f"{len(drawn)} of {len(shown)}" if len(drawn) < len(shown) else None
            legend(ax, lines, [self.outputs[index] for index in drawn], title)

    def _display(self) -> tuple[str, pd.DataFrame]:
        names, table = " and ".join(map(str, self.features)), self.to_frame()
        title, step = f"Partial dependence on {names}, over {self.n_rows:,} rows", 1
        if not all(self._nominal):
            step = -(-len(table) // 25)
        table = table.iloc[::step]
        points = table.index.to_frame().map(
            lambda v: f"{v:.6g}" if isinstance(v, float) else str(v)
        )
        table.index = pd.Index(map(", ".join, points.to_numpy()), name=names)
        return title + f" ({len(table)} of {self.average[0].size:,} points)" * (step > 1), table


def _sweep_part(
    part: Part, index: int, forest: Forest, grids: list[Grid], sample: Sample, each_row: bool
) -> _Sums:
    rows, weights, found = sample.rows(part, index), asking.weights_of(part), []
    cached = max(_CACHED_ROWS, forest.n_nodes // forest.n_trees)
    step = max(min(_BLOCK_CELLS // forest.schema.n_features, cached), 1)
    for block in np.split(rows, range(step, len(rows), step)):
        matrix = forest.schema.encode(take_rows(part.X, block))
        if len(block):
            forest.prepare(matrix)  # refuses infinity
        totals, curves = sweep(forest, matrix, weights[block], grids, each_row)
        found.append((float(weights[block].sum()), totals, [curves] * each_row))
    return _add_sums(found)


def _add_sums(parts: list[_Sums]) -> _Sums:
    weights, totals, curves = zip(*parts, strict=True)
    return sum(weights), np.sum(totals, axis=0), join_lists(list(curves))


def _grids(
    partitions: Partitions,
    forest: Forest,
    varied: list[Varied],
    first_rows: np.ndarray,
    *spacing: Any,
) -> list[tuple[np.ndarray, np.ndarray]]:
    if not varied:
        return []
    shared = forest.schema, varied, Sample(first_rows, _GRID_ROWS)
    parts = partitions.reduce("find-grid", observed, join_lists, *shared, indexed=True)
    seen = map(np.concatenate, zip(*parts, strict=True))
    return [grid_of(*pair, *spacing) for pair in zip(varied, seen, strict=True)]


def _check_size(sizes: list[int], width: int, n_curves: int) -> None:
    if math.prod(sizes) > _MOST_POINTS:
        raise ValueError(
            f"The grid has {math.prod(sizes):,} points; the limit is {_MOST_POINTS:,}."
        )
    if 2 * (size := 8 * math.prod(sizes) * width * n_curves) > client_budget():
        raise MemoryError(f"Individual curves would take {format_bytes(size)}. Set max_samples.")


def partial_dependence(
    model: Any,
    X: Any,
    features: Any,
    *,
    sample_weight: Any = None,
    grid_resolution: int = 100,
    percentiles: Sequence[float] = (0.05, 0.95),
    custom_values: Mapping[Any, Any] | None = None,
    kind: str = "average",
    max_samples: float = 1.0,
) -> Dependence:
    """Predict for every row with one or two features set to each value of a grid.

    Parameters
    ----------
    model : fitted daskforest estimator
        A classifier must have one output.
    X, sample_weight : NumPy, pandas or Dask
    features : name or position, or a list of two
        A column, or a part of a date such as ``"departure (weekday)"``.
    grid_resolution : int, default=100
        The most points for each feature. A category keeps its most frequent levels.
    percentiles : (float, float), default=(0.05, 0.95)
        The ends of the grid, for a feature with at least that many values.
    custom_values : dict, optional
        From a feature to the values for its grid.
    kind : {"average", "individual", "both"}, default="average"
        The last two also give each row's own curve, in memory.
    max_samples : int or float, default=1.0
        The number or share of rows to use.

    Examples
    --------
    >>> from daskforest import DecisionTreeRegressor
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> partial_dependence(DecisionTreeRegressor().fit(X, [0, 2, 10, 12]), X, 0).average
    array([[ 1., 11.]])
    """
    forest = asking.forest_of(model, one_output=hasattr(model, "predict_proba"))
    keys = list(features) if pd.api.types.is_list_like(features) else [features]
    varied = [find_varied(forest.schema, key) for key in keys]
    used = [feature for one in varied for feature in one.features]
    if len(varied) not in (1, 2) or len(set(used)) < len(used):
        raise ValueError(f"features must name one feature or two different ones, not {features!r}.")
    if kind not in ("average", "individual", "both"):
        raise ValueError(f"kind must be 'average', 'individual' or 'both', not {kind!r}.")
    if np.shape(percentiles) != (2,) or not 0 <= percentiles[0] < percentiles[1] <= 1:
        raise ValueError(
            f"percentiles must be two rising numbers from 0 to 1, not {percentiles!r}."
        )
    asking.check_count("grid_resolution", grid_resolution, 2)
    _check_size([grid_resolution], 0, 0)
    names, each_row, grids = [one.name for one in varied], kind != "average", {}
    for key, values in (custom_values or {}).items():
        if (one := find_varied(forest.schema, key)).name not in names:
            raise ValueError(f"custom_values names {key!r}, which is not among the features.")
        grids[one.name] = given_grid(one, values)

    with asking.partitions_for(
        model, X, None, sample_weight, least_rows=_CACHED_ROWS
    ) as partitions:
        first_rows, others = first_rows_of(partitions), [v for v in varied if v.name not in grids]
        sample = Sample(first_rows, asking.row_limit(max_samples, first_rows[-1]))
        found = _grids(partitions, forest, others, first_rows, grid_resolution, percentiles)
        grids |= {one.name: grid for one, grid in zip(others, found, strict=True)}
        shown = [grids[name][0] for name in names]
        sizes = list(map(len, shown))
        _check_size(sizes, forest.width, sample.n_rows * each_row)
        shared = forest, [(one.features, grids[one.name][1]) for one in varied], sample, each_row
        sums = partitions.reduce(
            "partial-dependence", _sweep_part, _add_sums, *shared, indexed=True
        )
    weight, totals, curves = sums
    if not weight:
        raise ValueError("sample_weight is all zero: at least one weight must be non-zero.")
    classify = bool(forest.classes)
    outputs = forest.classes[0].tolist() if classify else forest.prediction_names or ["prediction"]
    kept = slice(int(classify and len(outputs) == 2), None)
    average, individual = (totals[kept] / weight).reshape(-1, *sizes), None
    if each_row:
        individual = np.concatenate([c[kept] for c in curves], 1).reshape(len(average), -1, *sizes)
    nominal = [one.is_nominal for one in varied]
    return Dependence(
        names, shown, outputs[kept], average, individual, sample.n_rows, nominal, classify
    )
