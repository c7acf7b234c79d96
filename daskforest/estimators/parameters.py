"""From an estimator's parameters, and the size of the data, to the rules and bags of its trees."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions

from daskforest.table.names import find_columns
from daskforest.table.schema import Schema
from daskforest.table.targets import Classes
from daskforest.tree.layout import MAX_ROWS
from daskforest.tree.recipe import NO_LIMIT, Rules
from daskforest.tree.sampling import MAX_DRAWS_PER_UNIT, N_FOLDS, Bagging, Method

Parameters = Mapping[str, Any]

MAX_BINS = 65_000
SUBSAMPLE_SHARE = 0.632  # of the rows that a bootstrap draws at least once


def _count(least: int) -> Interval:
    return Interval(Integral, least, NO_LIMIT, closed="both")


_SHARE = Interval(RealNotInt, 0, 1, closed="right")
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
_FEATURES = [_count(1), _SHARE, StrOptions({"sqrt", "log2"}), None]

TREE_CONSTRAINTS: dict[str, list[Any]] = {
    "max_depth": [_count(1), None],
    "min_samples_split": [_count(2), _SHARE],
    "min_samples_leaf": [_count(1), Interval(RealNotInt, 0, 1, closed="neither")],
    "min_weight_fraction_leaf": [Interval(Real, 0, 0.5, closed="both")],
    "max_features": _FEATURES,
    "max_leaf_nodes": [_count(2), None],
    "min_impurity_decrease": [_NOT_NEGATIVE],
    "min_impurity": [_NOT_NEGATIVE],
    "ccp_alpha": [_NOT_NEGATIVE],
    "max_bins": [Interval(Integral, 2, MAX_BINS, closed="both"), None],
    "random_state": ["random_state", np.random.Generator],
    "monotonic_cst": ["array-like", dict, None],
    "categorical_features": ["array-like", StrOptions({"from_dtype"}), None],
}
FOREST_CONSTRAINTS = TREE_CONSTRAINTS | {
    "n_estimators": [Interval(Integral, 1, 10**7, closed="both")],
    "oob_score": ["boolean", callable],
    "n_jobs": [_count(1), Interval(Integral, None, -1, closed="right"), None],
    "verbose": ["verbose"],
    "warm_start": ["boolean"],
    "max_samples": [_count(1), Interval(RealNotInt, 0, None, closed="neither"), None],
    "max_features_per_tree": _FEATURES,
}
CLASSIFIER_CRITERIA = [StrOptions({"gini", "entropy", "log_loss", "misclassification"})]
REGRESSOR_CRITERIA = [StrOptions({"squared_error", "poisson"})]

# What a forest would be given to grow the one tree of a decision tree, and what some forests lack.
IMPLIED = {
    "n_estimators": 1,
    "bootstrap": False,
    "oob_score": False,
    "n_jobs": None,
    "verbose": 0,
    "warm_start": False,
    "max_samples": None,
    "max_features_per_tree": None,
    "class_weight": None,
    "quantiles": False,
}


def check_combination(parameters: Parameters, has_groups: bool) -> None:
    """Refuse what is wrong whatever the data."""
    bootstrap = parameters["bootstrap"]
    if parameters["max_samples"] is not None and bootstrap in (False, "rotation", "balanced"):
        raise ValueError(f"max_samples cannot be set with bootstrap={bootstrap!r}.")
    if parameters["oob_score"] and not bootstrap:
        raise ValueError("oob_score needs rows that trees leave out, but bootstrap=False.")
    if has_groups and bootstrap == "balanced":
        raise ValueError("bootstrap='balanced' draws rows by class, so it cannot draw groups.")


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    # As in scikit-learn, None follows np.random.seed.
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))


def feature_count(value: Any, n_features: int) -> int:
    if value is None:
        return n_features
    if isinstance(value, str):
        value = math.isqrt(n_features) if value == "sqrt" else n_features.bit_length() - 1
    count = value if isinstance(value, Integral) else value * n_features
    return max(1, min(int(count), n_features))


def _row_count(value: Any, n_rows: int, least: int) -> int:
    count = value if isinstance(value, Integral) else math.ceil(value * n_rows)
    return min(max(int(count), least), MAX_ROWS)


def rules_of(
    parameters: Parameters, schema: Schema, classes: Classes, n_outputs: int, n_rows: int
) -> Rules:
    single_output_only = {
        "criterion='misclassification'": parameters["criterion"] == "misclassification",
        "monotonic_cst": parameters["monotonic_cst"] is not None,
        "quantiles=True": parameters["quantiles"],
        "bootstrap='balanced'": parameters["bootstrap"] == "balanced",
        "class_weight='balanced_subsample'": parameters["class_weight"] == "balanced_subsample",
    }
    for name, is_chosen in single_output_only.items():
        if is_chosen and n_outputs > 1:
            raise ValueError(f"{name} is not supported with multiple outputs.")
    per_tree = feature_count(parameters["max_features_per_tree"], schema.n_features)
    limits = ("max_bins", "max_depth", "max_leaf_nodes")
    sizes = ("min_weight_fraction_leaf", "min_impurity", "min_impurity_decrease", "ccp_alpha")
    return Rules(
        criterion="entropy"
        if parameters["criterion"] == "log_loss"
        else str(parameters["criterion"]),
        max_features=feature_count(parameters["max_features"], per_tree),
        features_per_tree=per_tree,
        min_samples_split=_row_count(parameters["min_samples_split"], n_rows, 2),
        min_samples_leaf=_row_count(parameters["min_samples_leaf"], n_rows, 1),
        monotonic=_directions(parameters["monotonic_cst"], schema, classes),
        balance_each_bag=parameters["class_weight"] == "balanced_subsample",
        keep_targets=bool(parameters["quantiles"]),
        **{name: parameters[name] and int(parameters[name]) for name in limits},
        **{name: float(parameters[name]) for name in sizes},  # type: ignore[arg-type]
    )


def _directions(constraints: Any, schema: Schema, classes: Classes) -> tuple[int, ...] | None:
    if constraints is None:
        return None
    if classes and len(classes[0]) > 2:
        raise ValueError("monotonic_cst is not supported with multiclass classification.")
    if isinstance(constraints, dict):
        names = [column.name for column in schema.columns]
        directions = np.zeros(schema.n_columns, object)
        directions[find_columns(list(constraints), names, "X")] = list(constraints.values())
    else:
        directions = np.asarray(constraints)
    if directions.shape != (schema.n_columns,) or not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must hold -1, 0 or 1 for each of the {schema.n_columns} columns."
        )
    for column, direction in zip(schema.columns, directions, strict=True):
        if direction and column.kind in ("category", "date"):
            raise ValueError(f"monotonic_cst cannot apply to {column.name!r}, a {column.kind}.")
    if not directions.any() or (classes and len(classes[0]) < 2):
        return None
    return tuple(map(int, directions[schema.feature_columns]))


def bagging_of(parameters: Parameters, seed: int, strata: tuple[int, ...]) -> Bagging:
    bootstrap, size, n_units = parameters["bootstrap"], parameters["max_samples"], sum(strata)
    method: Method = "bootstrap"
    n_draws = min(strata)
    if bootstrap == "rotation":
        method, n_draws = "rotation", n_units - n_units // N_FOLDS
    elif bootstrap == "subsample":
        method, n_draws = "subsample", round(SUBSAMPLE_SHARE * n_units)
    elif not bootstrap:
        method = "all"
    if size is not None:
        n_draws = int(size) if isinstance(size, Integral) else max(int(size * n_units), 1)
        most = n_units if method == "subsample" else min(MAX_DRAWS_PER_UNIT * n_units, MAX_ROWS)
        if n_draws > most:
            raise ValueError(
                f"max_samples={size} asks for {n_draws:,} draws, but bootstrap={bootstrap!r} can make "
                f"at most {most:,} from {n_units:,} rows or groups."
            )
    return Bagging(method, seed, strata, n_draws)


def class_weights_of(
    choice: Any, classes: Classes, counts: list[np.ndarray]
) -> tuple[np.ndarray, ...]:
    """Each class's factor, for each output. `counts` are the classes' numbers of rows."""
    if choice is None or choice == "balanced_subsample":
        return ()
    if choice == "balanced":
        return tuple(n.sum() / np.count_nonzero(n) / np.maximum(n, 1) for n in counts)
    choices = [choice] if isinstance(choice, dict) else choice
    if len(choices) != len(classes) or not all(isinstance(one, dict) for one in choices):
        raise ValueError(f"class_weight must have one dict for each of the {len(classes)} outputs.")
    return tuple(map(_factors, choices, classes))


def _factors(given: dict[Any, Any], labels: np.ndarray) -> np.ndarray:
    keys = np.fromiter(given, object, len(given))
    known = {label: place for place, label in enumerate(labels)}
    places, factors = np.array([known.get(key, -1) for key in keys], int), np.ones(len(labels))
    if (places < 0).any() and (places >= 0).sum() < len(labels):
        raise ValueError(
            f"class_weight names {keys[places < 0][0]!r}, but the classes are {labels.tolist()[:20]}."
        )
    values = list(given.values())
    if not all(isinstance(value, Real) and 0 <= float(value) <= 1e50 for value in values):
        raise ValueError("class_weight must hold finite numbers that are not negative.")
    factors[places[places >= 0]] = np.array(values, float)[places >= 0]
    return factors
