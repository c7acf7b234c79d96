"""The out-of-bag error of a forest's first tree, its first two, and so on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskforest.cluster.sampling import Sample
from daskforest.forest.model import Forest, add_trees
from daskforest.forest.out_of_bag import left_out_among
from daskforest.forest.truth import truth_of
from daskforest.inspection import asking
from daskforest.inspection.drawing import BLUE, Result, axes_or_new
from daskforest.inspection.scorings import find_scoring
from daskforest.inspection.training_rows import training_numbering
from daskforest.table.part import Part, take_rows
from daskforest.table.units import Numbering

_MOST_POINTS = 50


@dataclass(frozen=True, repr=False, eq=False)
class ErrorCurve(Result):
    """Out-of-bag error against the number of trees.

    Attributes
    ----------
    n_trees, errors : ndarray
    metric : str
        "error rate" or "RMSE".
    """

    n_trees: np.ndarray
    errors: np.ndarray
    metric: str
    n_rows: int

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({self.metric: self.errors}, pd.Index(self.n_trees, name="trees"))

    def plot(self, ax: Any = None) -> Any:
        """Returns the axes."""
        ax = axes_or_new(ax)
        ax.plot(self.n_trees, self.errors, ".-", color=BLUE)
        ax.set(xlabel="trees", ylabel=f"out-of-bag {self.metric}", xlim=(0, None))
        ax.grid(alpha=0.25)
        return ax

    def _display(self) -> tuple[str, pd.DataFrame]:
        table = self.to_frame()
        return f"Out-of-bag error on {self.n_rows:,} rows", table[:: -(len(table) // 10 or 1)][::-1]


def _running_losses(
    part: Part, index: int, forest: Forest, numbering: Numbering, sample: Sample, sizes: list[int]
) -> np.ndarray:
    """For each size of forest, the weighted loss and the weight of the rows with a prediction."""
    rows, totals = sample.rows(part, index), np.zeros((len(sizes), 2))
    if not len(rows):
        return totals
    truth, weights = truth_of(forest, part.y)[0, rows], asking.weights_of(part)[rows]
    encoded = forest.prepare(forest.schema.encode(take_rows(part.X, rows)))
    loss: Any = find_scoring(forest, "accuracy" if forest.classes else "r2").loss
    sums, n_votes = np.zeros((len(rows), forest.width)), np.zeros(len(rows))
    masks = left_out_among(forest, part, index, numbering, rows)
    for size, ((group, place), is_out) in enumerate(zip(forest.places(), masks, strict=True), 1):
        add_trees(group, place, encoded, is_out[None], sums)
        n_votes += is_out
        if size in sizes:
            means, counted = sums / np.maximum(n_votes, 1)[:, None], weights * (n_votes > 0)
            losses = counted * loss(truth, means[:, None])[:, 0]
            totals[sizes.index(size)] = losses.sum(), counted.sum()
    return totals


def oob_curve(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    max_samples: float = 1.0,
) -> ErrorCurve:
    """Follow the out-of-bag error as trees are added, to see whether more would help.

    Parameters
    ----------
    model : fitted daskforest forest with one output
    X, y, sample_weight, groups : NumPy, pandas or Dask
        The training data. Any other is refused.
    max_samples : int or float, default=1.0
        The number or share of rows to score.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from daskforest import RandomForestRegressor
    >>> X, y = make_friedman1(300, random_state=0)
    >>> errors = oob_curve(RandomForestRegressor(random_state=0).fit(X, y), X, y).errors
    >>> bool(errors[-1] < errors[0])
    True
    """
    forest = asking.forest_of(model)
    asking.require_targets(y)
    sizes = np.unique(np.linspace(1, forest.n_trees**0.5, _MOST_POINTS) ** 2 // 1).astype(int)
    sizes = np.union1d(sizes[:-1], forest.n_trees)
    with asking.partitions_for(model, X, y, sample_weight, groups, least_rows=2**15) as partitions:
        numbering = training_numbering(partitions, forest)
        sample = Sample(
            numbering.first_rows, asking.row_limit(max_samples, numbering.first_rows[-1])
        )
        shared = forest, numbering, sample, sizes.tolist()
        losses, weights = partitions.reduce(
            "add-trees", _running_losses, sum, *shared, indexed=True
        ).T
    errors = losses / np.where(weights > 0, weights, np.nan)
    if forest.classes:
        return ErrorCurve(sizes, errors, "error rate", sample.n_rows)
    return ErrorCurve(sizes, np.sqrt(errors), "RMSE", sample.n_rows)
