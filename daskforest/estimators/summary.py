"""How a fitted model shows itself in a notebook: its size, its quality and its top features."""

import html
from typing import Any

import numpy as np
from dask.utils import format_bytes
from sklearn import get_config

_N_TOP, _N_LABELS = 8, 6


def facts_of(model: Any) -> dict[str, str]:
    """A fitted model's size and quality, as plain text."""
    forest = model.forest_
    n_leaves = (forest.n_nodes + forest.n_trees) // 2
    trees = f"{forest.n_trees:,} tree{'s' * (forest.n_trees > 1)}"
    rows = f"{forest.training.n_rows:,} rows of " if forest.training else ""
    facts = {
        "Size": f"{trees}, {n_leaves:,} leaves, {format_bytes(forest.nbytes)}",
        "Fitted on": f"{rows}{forest.schema.n_columns:,} columns",
    }
    if len(forest.classes) == 1:
        labels = forest.classes[0]
        more = f" and {len(labels) - _N_LABELS:,} more" if len(labels) > _N_LABELS else ""
        facts["Classes"] = ", ".join(map(str, labels[:_N_LABELS])) + more
    if hasattr(model, "oob_score_"):
        metric = "score" if callable(model.oob_score) else "accuracy" if forest.classes else "R²"
        facts[f"Out-of-bag {metric}"] = f"{model.oob_score_:.4g}"
    elif hasattr(model, "oob_score") and forest.training:
        facts["Quality"] = "not measured: fit with oob_score=True"
    return facts


def pairs_html(pairs: dict[str, str]) -> str:
    """A table of plain texts."""
    return _table([(html.escape(name), html.escape(text)) for name, text in pairs.items()])


def _table(rows: list[tuple[str, str]]) -> str:
    left = 'style="text-align:left"'
    cells = "".join(f"<tr><th {left}>{name}</th><td {left}>{body}</td></tr>" for name, body in rows)
    return f"<table>{cells}</table>"


def _summary(model: Any) -> str:
    shares, columns = model.forest_.importances, model.forest_.schema.columns
    bar = '<span style="display:inline-block;height:.7em;background:#3b76af;width:{:.1f}em"></span>'
    top = [
        (
            html.escape(str(columns[index].name)),
            f"{bar.format(10 * shares[index] / shares.max())} {shares[index]:.1%}",
        )
        for index in np.argsort(-shares, kind="stable")[:_N_TOP]
        if shares[index]
    ]
    # The classes keep Jupyter from reading a pair of dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><code>{html.escape(repr(model))}</code></p>'
        f"{pairs_html(facts_of(model))}"
        f"<p>Top features, by their share of the decrease in impurity</p>{_table(top)}</div>"
    )


class NotebookSummary:
    """Before fitting, the display is scikit-learn's."""

    def _has_summary(self) -> bool:
        return hasattr(self, "forest_") and get_config()["display"] == "diagram"

    @property
    def _repr_html_(self) -> Any:
        return (lambda: _summary(self)) if self._has_summary() else super()._repr_html_  # type: ignore[misc]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self._has_summary():
            return super()._repr_mimebundle_(**options)  # type: ignore[misc]
        return {"text/plain": repr(self), "text/html": _summary(self)}
