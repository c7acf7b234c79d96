"""What all plots and results share. Matplotlib is imported only when something is drawn."""

from typing import Any

import pandas as pd

from daskforest.extras import import_extra
from daskforest.inspection.display import frame_html, frame_text, printable

BLUE, GREY = "#3b76af", "#8a8a8a"
MOST_COLOURS = 10


def matplotlib(module: str) -> Any:
    return import_extra(f"matplotlib.{module}", "plot")


def axes_or_new(ax: Any, width: float = 6.4, height: float = 4.0) -> Any:
    if ax is None:
        ax = matplotlib("pyplot").subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shortened(value: object, most: int) -> str:
    text = printable(value)
    return text if len(text) <= most else text[: most - 1] + "…"


def label(value: object, most: int = 32) -> str:
    """A user's name or label, which Matplotlib must not read as a formula."""
    return shortened(value, most).replace("$", r"\$")


def legend(ax: Any, handles: list[Any], names: Any, title: str | None = None) -> None:
    """Beside the plot, where it hides nothing."""
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    ax.legend(handles, [label(name, 24) for name in names], title=title, **place)


def bars(ax: Any, values: pd.Series, errors: Any, axis_label: str) -> Any:
    """Named values, from the top down."""
    ax, places = axes_or_new(ax, height=1.0 + 0.28 * len(values)), range(len(values))
    ax.barh(places, values, xerr=errors, color=BLUE, error_kw={"linewidth": 1})
    ax.set_yticks(places, list(map(label, values.index)))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set(xlabel=axis_label, ylim=(len(values) - 0.4, -0.6))
    return ax


class Result:
    """Displays itself as a titled table, in a terminal and in a notebook."""

    def _display(self) -> tuple[str, pd.DataFrame]:
        raise NotImplementedError

    def __getitem__(self, name: str) -> Any:
        """As in the bunches that scikit-learn returns."""
        if not (isinstance(name, str) and hasattr(self, name)):
            raise KeyError(name)
        return getattr(self, name)

    def __repr__(self) -> str:
        title, table = self._display()
        return printable(title) + (f"\n{frame_text(table)}" if len(table) else "")

    def _repr_html_(self) -> str:
        return frame_html(*self._display())
