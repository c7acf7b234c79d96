"""The estimators' parameters and attributes, each described once."""

import inspect
import textwrap
from typing import TypeVar

from sklearn.base import ClassifierMixin

Documented = TypeVar("Documented", bound=type)

_FEATURES = '"sqrt", "log2", int, float or None'
_PARAMETERS = {
    "n_estimators": ("int", "The number of trees."),
    "criterion": (
        "str",
        'The loss that splits lower: "gini", "entropy" (or "log_loss") or "misclassification" for '
        'classes; "squared_error" or "poisson" for quantities.',
    ),
    "splitter": ('"best"', "The only choice: every cut point of each drawn feature is scored."),
    "max_depth": ("int or None", "The most splits on any path from the root."),
    "min_samples_split": (
        "int or float",
        "The fewest distinct rows, or share of all, that are split.",
    ),
    "min_samples_leaf": ("int or float", "The fewest distinct rows, or share of all, in a leaf."),
    "min_weight_fraction_leaf": ("float", "The least share of a tree's weight in a leaf."),
    "max_features": (_FEATURES, "How many features that vary in a node are drawn for its split."),
    "max_leaf_nodes": (
        "int or None",
        "The most leaves. With a limit, the best splits are made first.",
    ),
    "min_impurity_decrease": ("float", "The least that a split must lower the tree's mean loss."),
    "min_impurity": ("float", "A node whose impurity is at most this is a leaf."),
    "random_state": (
        "int, RandomState, Generator or None",
        "A number gives the same trees from the same rows, on any cluster.",
    ),
    "ccp_alpha": (
        "float",
        "Prunes the subtrees that lower the mean loss by at most this per leaf.",
    ),
    "monotonic_cst": (
        "array-like, dict or None",
        "Per column: 1 or -1 if the target, or the second class's probability, may only rise or only "
        "fall with it, else 0.",
    ),
    "categorical_features": (
        "names, positions, mask or None",
        "Columns whose numbers are category codes. Text and categorical columns need no marking.",
    ),
    "max_bins": (
        "int or None",
        "Caps the cut points tried per feature in a node. None tries every distinct value.",
    ),
    "bootstrap": (
        'bool, "subsample", "rotation" or "balanced"',
        "How a tree draws its rows: n with replacement; 63.2% without; all but one of five folds in "
        "turn; or, for a classifier, from each class as many as the rarest has. False takes all.",
    ),
    "max_samples": ("int, float or None", "The number or share of draws, for the first two ways."),
    "max_features_per_tree": (_FEATURES, "How many features are drawn for each whole tree."),
    "oob_score": (
        "bool or callable",
        "Score each row by the trees that left it out, with accuracy, R² or ``metric(y, predicted)``.",
    ),
    "n_jobs": ("int or None", "Threads. None is every core. Under a Client, the cluster decides."),
    "verbose": ("int", "If not 0, show all progress, in a log too."),
    "warm_start": ("bool", "Keep the trees of the last fit, and grow only those that are missing."),
    "class_weight": (
        'dict, list of dict, "balanced", "balanced_subsample" or None',
        "Scales the loss of each class. A forest can balance each tree's draws, or all the rows.",
    ),
    "quantiles": (
        "bool",
        "Keep each leaf's targets, for `predict_quantiles` and `predict_interval`.",
    ),
}

_ATTRIBUTES = {
    "feature_importances_": ("ndarray", "Each column's share of the decrease in impurity."),
    "n_features_in_": ("int", "The number of columns."),
    "feature_names_in_": ("ndarray", "Their names, if all are strings."),
    "schema_": ("Schema", "How each column is read."),
    "metadata_": ("dict", "JSON data of your own, saved with the model."),
}
_CLASSES = {"classes_": ("ndarray", "The sorted labels.")}
_OOB_SCORE = "float", "With `oob_score`: the score of the rows that some tree left out."
_OOB_ROWS = (
    "array",
    "With `oob_score`: each row's result, or NaN. Lazy, and not saved, for Dask data.",
)


def _section(title: str, entries: dict[str, tuple[str, str]]) -> str:
    lines = [title, "-" * len(title)]
    for name, (kind, text) in entries.items():
        lines += [f"{name} : {kind}", textwrap.indent(textwrap.fill(text, 80), "    ")]
    return "\n".join(lines)


def document(estimator: Documented) -> Documented:
    """Fill in `{parameters}` with numpydoc sections for the estimator's own signature."""
    parameters = {
        name: (f"{_PARAMETERS[name][0]}, default={parameter.default!r}", _PARAMETERS[name][1])
        for name, parameter in inspect.signature(estimator).parameters.items()
    }
    attributes = (_CLASSES if issubclass(estimator, ClassifierMixin) else {}) | _ATTRIBUTES
    if "oob_score" in parameters:
        attributes |= {"oob_score_": _OOB_SCORE, estimator._per_row_name: _OOB_ROWS}  # type: ignore[attr-defined]
    sections = f"{_section('Parameters', parameters)}\n\n{_section('Attributes', attributes)}"
    estimator.__doc__ = inspect.cleandoc(estimator.__doc__ or "").replace("{parameters}", sections)
    return estimator
