"""Pictures of an evaluation: the confusion matrix, ROC curves and residuals."""

from typing import Any

import numpy as np
import pandas as pd

from daskforest.inspection.drawing import BLUE, GREY, MOST_COLOURS, axes_or_new, label, legend
from daskforest.metrics.classes import roc_curve

_MOST_CLASSES, _MOST_WRITTEN = 30, 12


def plot_confusion(ax: Any, cells: Any, by_class: pd.DataFrame) -> Any:
    """`cells` is sparse. Each row is shaded by its own shares, so that a rare class shows."""
    shown = np.sort(np.argsort(-by_class["share"].to_numpy(), kind="stable")[:_MOST_CLASSES])
    totals, weights = cells.sum(axis=1)[shown], cells[shown][:, shown].toarray()
    shares, places = weights / np.where(totals > 0, totals, 1)[:, None], range(len(shown))
    ax, names = axes_or_new(ax, 5.4, 4.6), [label(name, 18) for name in by_class.index[shown]]
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(shown) > _MOST_WRITTEN:
        ax.figure.colorbar(image, ax=ax, label="share of the true class")
    for row, column in np.argwhere(weights) if len(shown) <= _MOST_WRITTEN else ():
        weight, share = weights[row, column], shares[row, column]
        text = f"{weight:,.0f}" if weight == int(weight) or weight > 100 else f"{weight:.3g}"
        text += f"\n{share:.0%}" * (len(shown) <= 4)
        style = {"color": "white" if share > 0.6 else "black", "fontsize": min(60 / len(shown), 10)}
        ax.text(column, row, text, ha="center", va="center", **style)
    turn = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 24 else {}
    ax.set_xticks(places, names, **turn)
    ax.set_yticks(places, names)
    some = f", commonest {len(shown)} of {len(by_class):,} classes" * (len(shown) < len(by_class))
    ax.set(xlabel="predicted", ylabel="true", title=f"Confusion matrix{some}")
    return ax


def plot_roc(ax: Any, histograms: Any, by_class: pd.DataFrame, positive: Any) -> Any:
    ax = axes_or_new(ax, 6.0, 4.4)
    ranked = (by_class if positive is None else by_class[by_class.index == positive]).dropna(
        subset="auc"
    )
    shown = ranked.nlargest(MOST_COLOURS, "share").index.sort_values()
    ax.plot([0, 1], [0, 1], ":", color=GREY)
    lines = [ax.plot(*roc_curve(histograms, by_class.index.get_loc(name)))[0] for name in shown]
    legend(ax, lines, [f"{by_class['auc'][name]:.3f}  {name}" for name in shown], "AUC, class")
    some = f", commonest {len(shown)} of {len(ranked):,} classes" * (len(shown) < len(ranked))
    ax.set(xlabel="false positive rate", ylabel="true positive rate", title=f"ROC{some}")
    return ax


def plot_residuals(ax: Any, pairs: np.ndarray, n_rows: int) -> Any:
    ax, (truth, predicted) = axes_or_new(ax), pairs.T
    ax.scatter(predicted, truth - predicted, s=8, alpha=0.35, linewidths=0, color=BLUE)
    ax.axhline(0, color="black", linewidth=0.8)
    some = f" of {len(pairs):,} rows, sampled from {n_rows:,}" * (len(pairs) < n_rows)
    ax.set(xlabel="predicted", ylabel="true minus predicted", title=f"Residuals{some}")
    return ax


class QualityPlots:
    """The plots of an `Evaluation`."""

    n_rows: int
    by_class: pd.DataFrame | None
    positive: Any
    _confusion: Any
    _histograms: Any
    _pairs: Any

    def plot(self, ax: Any = None) -> Any:
        """The confusion matrix of a classifier, or the residuals of a regressor. Returns the axes."""
        return self.plot_residuals(ax) if self.by_class is None else self.plot_confusion(ax)

    def plot_confusion(self, ax: Any = None) -> Any:
        """True against predicted classes, shaded by the share of the true class."""
        return plot_confusion(ax, self._confusion, self._classes())

    def plot_roc(self, ax: Any = None) -> Any:
        """The ROC curve of the positive class, or of each class against the rest."""
        return plot_roc(ax, self._histograms, self._classes(), self.positive)

    def plot_residuals(self, ax: Any = None) -> Any:
        """Errors against predictions, for a sample of at most 2,000 rows."""
        if self._pairs is None:
            raise ValueError("Residuals are for a regressor. Use plot_confusion or plot_roc.")
        return plot_residuals(ax, self._pairs, self.n_rows)

    def _classes(self) -> pd.DataFrame:
        if self.by_class is None:
            raise ValueError("This plot is for a classifier. Use plot_residuals.")
        return self.by_class
