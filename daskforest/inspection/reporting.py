"""The report: a model's quality, importances, dependence plots and the top of a tree, in one file."""

import html
import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daskforest.cluster.inputs import is_dask_array
from daskforest.estimators.summary import facts_of, pairs_html
from daskforest.forest.locations import Location, replacing
from daskforest.forest.model import Forest
from daskforest.inspection import asking
from daskforest.inspection.bagged_quality import evaluate_on_bags
from daskforest.inspection.curve import oob_curve
from daskforest.inspection.dependence import partial_dependence
from daskforest.inspection.display import frame_html, printable
from daskforest.inspection.drawing import matplotlib
from daskforest.inspection.evaluation import Evaluation, evaluate, positive_index
from daskforest.inspection.grids import NoValuesError
from daskforest.inspection.importance import Importances, permutation_importance
from daskforest.inspection.page import folded, page, picture, side_by_side, text
from daskforest.inspection.training_rows import NothingLeftOutError, NotTrainingDataError
from daskforest.inspection.tree_view import plot_tree, tree_size, tree_text

_N_REPEATS, _N_BARS, _N_CURVES, _RESOLUTION, _DEPTH = 3, 20, 6, 32, 3
_CURVE_SHARE = 4  # dependence needs this many times fewer rows than importance


@dataclass(frozen=True, repr=False)
class Report:
    """A page of HTML, which shows itself in a notebook.

    Attributes
    ----------
    html : str
    path : str or None
        Where it was written.
    """

    html: str
    path: str | None

    def __repr__(self) -> str:
        return printable(f"Report in {self.path}") if self.path else "Report, not written to a file"

    def _repr_html_(self) -> str:
        style = "width:100%;height:50rem;border:0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def _rows(n_used: int, n_rows: int) -> str:
    if n_used < n_rows:
        return f"a random sample of {n_used:,} of the {n_rows:,} rows"
    return f"{n_used:,} rows"


def _quality(found: Evaluation, oob: bool, is_same: bool) -> Iterator[str]:
    yield text("h2", "How good is it?")
    yield text(
        "p",
        "These are the training rows, so each is predicted only by the trees that left it out. For "
        "rows ordered in time, that flatters a forecast."
        if oob
        else "These are the training rows, and no tree left any out. New rows will score worse."
        if is_same
        else "Measured on the rows given. Any of them that the model was trained on flatter it.",
    )
    yield side_by_side(frame_html(*pair) for pair in found.tables().items())
    if found.by_class is None:
        yield picture(found.plot_residuals, "Residuals", 6.4, 3.8)
    else:
        confusion = picture(found.plot_confusion, "Confusion matrix", 4.8, 4.2)
        yield side_by_side([confusion, picture(found.plot_roc, "ROC curves", 6.0, 4.2)])


def _importance(found: Importances, n_rows: int) -> Iterator[str]:
    yield text("h2", "Which columns does it rely on?")
    some = f" The top {_N_BARS} of {len(found.names):,} are drawn." * (len(found.names) > _N_BARS)
    yield text(
        "p",
        f"The {found.effect} when a column is shuffled, on {_rows(found.n_rows, n_rows)}. Columns "
        f"that carry the same information share the credit.{some}",
    )
    height = 0.9 + 0.26 * min(len(found.names), _N_BARS)
    yield picture(partial(found.plot, top=_N_BARS), "Permutation importance", 7.5, height)
    yield folded("As a table", frame_html("Permutation importance", found.to_frame()))


def _most_split(forest: Forest, name: Any) -> Any:
    """A column's name or, for a date, that of its most useful part."""
    position = asking.column_position(forest.schema, name)
    if not forest.schema.columns[position].parts:
        return name
    gains = dict.fromkeys(forest.schema.columns[position].feature_names, 0.0)
    for tree in forest.trees():
        for feature, gain in zip(tree.used_features, tree.feature_gains, strict=True):
            if (part := forest.schema.feature_names[feature]) in gains:
                gains[part] += gain
    return max(gains, key=gains.__getitem__)


def _dependence(model: Any, X: Any, names: Any, n_rows: int, **options: Any) -> Iterator[str]:
    pictures, n_used = [], 0
    for name in names:
        try:
            feature = _most_split(model.forest_, name)
            found = partial_dependence(model, X, [feature], grid_resolution=_RESOLUTION, **options)
        except NoValuesError:
            continue
        pictures.append(picture(found.plot, f"Partial dependence on {name}", 5.4, 3.3))
        n_used = found.n_rows
    if pictures:
        yield text("h2", "How does the prediction change with them?")
        yield text(
            "p",
            f"The mean prediction when {_rows(n_used, n_rows)} are all given the same value. Each "
            f"plot has its own scale, and at most the {_RESOLUTION} commonest levels. This describes "
            "the model, not cause and effect.",
        )
        yield side_by_side(pictures)


def _tree(model: Any) -> Iterator[str]:
    yield text("h2", "What does a tree look like?")
    yield text(
        "p",
        f"The first {_DEPTH} levels of the first tree, with its own training rows. Dots mark where "
        "it goes on. The trees of a forest differ from each other.",
    )
    draw = partial(plot_tree, model, 0, _DEPTH)
    yield picture(draw, "The top of the first tree", *tree_size(model, 0, _DEPTH))
    yield folded("As text", text("pre", tree_text(model, 0, _DEPTH)))


def _write_page(
    model: Any, X: Any, y: Any, sample_weight: Any, groups: Any, positive: Any, max_samples: int
) -> str:
    weights, is_same = {"sample_weight": sample_weight}, True
    try:
        quality, oob = evaluate_on_bags(model, X, y, sample_weight, groups, positive), True
    except (NotTrainingDataError, NothingLeftOutError) as error:
        is_same = isinstance(error, NothingLeftOutError)
        if groups is not None:
            raise
        quality, oob = evaluate(model, X, y, sample_weight, positive=positive), False
    options: dict[str, Any] = weights | {"groups": groups, "max_samples": max_samples}
    importances = permutation_importance(model, X, y, oob=oob, n_repeats=_N_REPEATS, **options)
    top = importances.to_frame().query("importance > 0").index[:_N_CURVES]

    facts = {"Model": " ".join(repr(model).split()), **facts_of(model)}
    facts.pop("Quality", None)
    blocks = [pairs_html(facts), *_quality(quality, oob, is_same)]
    if oob:
        curve = oob_curve(model, X, y, **options)
        blocks += [
            text("h2", "Would more trees help?"),
            text(
                "p", f"Only if this still falls. It is from {_rows(curve.n_rows, quality.n_rows)}."
            ),
            picture(curve.plot, "Out-of-bag error against the number of trees", 6.4, 3.2),
        ]
    blocks += _importance(importances, quality.n_rows)
    n_used = -(-max_samples // _CURVE_SHARE)
    blocks += _dependence(model, X, top, quality.n_rows, max_samples=n_used, **weights)
    name = None if is_dask_array(y) else getattr(y, "name", None)  # an array's is its graph key
    target = model.metadata_.get("target", name)
    title = "Model report" if target is None else f"Predicting {target}"
    return page(title, [*blocks, *_tree(model)])


def report(
    model: Any,
    X: Any,
    y: Any,
    path: Location | None = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    positive: Any = None,
    max_samples: int = 10_000,
) -> Report:
    """Describe a model in one HTML file that needs no network.

    Parameters
    ----------
    model : fitted daskforest estimator with one output
    X, y, sample_weight : NumPy, pandas or Dask
        Held-out rows, or the training rows. Those are recognised, and scored out of bag.
    path : path or fsspec URL, optional
        Where to write the page. If that fails, any file that was there is left whole.
    groups : array-like, optional
        With the training rows, the groups that ``fit`` was given.
    positive : label, optional
        As for `evaluate`.
    max_samples : int, default=10000
        The rows behind the importances. Dependence uses a quarter as many, and quality all rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from daskforest import RandomForestClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> report(RandomForestClassifier(20).fit(X, y), X, y, "memory://iris.html")
    Report in memory://iris.html
    """
    forest = asking.forest_of(model)
    asking.require_targets(y)
    asking.check_count("max_samples", max_samples)
    positive_index(forest.classes[0] if forest.classes else np.empty(0), positive)
    matplotlib("figure")  # before the work, if it is missing
    with nullcontext() if path is None else replacing(path) as file:  # a bad path fails at once
        content = _write_page(model, X, y, sample_weight, groups, positive, max_samples)
        if file is not None:
            file.write(content.encode(errors="backslashreplace"))
    return Report(content, None if path is None else os.fspath(path))
