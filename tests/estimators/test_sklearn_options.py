"""Options against scikit-learn's trees. With max_bins=None both are textbook CART.

Leaves are kept large: in a node of a few rows many cuts tie, and each library picks its own.
"""

import numpy as np
import pytest
from sklearn import tree

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor


def problem(seed, n_rows=400):
    """Features that float32 holds, as scikit-learn rounds to it, and weights that break ties
    but add exactly: with rounding errors, scikit-learn splits pure nodes.
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32).astype(float)
    signal = X[:, 0] + np.sin(3 * X[:, 1]) - X[:, 2] * X[:, 3] + rng.normal(0, 0.7, n_rows)
    other = 3 * X[:, 1] + rng.normal(size=n_rows)
    targets = {
        "real": signal,
        "reals": np.column_stack([signal, other]),
        "counts": rng.poisson(np.exp(signal / 2)),
        "count pairs": rng.poisson(np.exp(np.column_stack([signal, other]) / 4)),
        "binary": (signal > 0.5).astype(int),
        "classes": np.digitize(signal, [-1, 0.5]),
        "labels": np.column_stack([signal > 0, np.digitize(other, [-2, 2])]),
    }
    return X, targets, rng.integers(2**9, 2**11, n_rows) / 2**10


def outputs(model, X):
    if not hasattr(model, "predict_proba"):
        return model.predict(X)
    shares = model.predict_proba(X)
    return np.hstack(shares) if isinstance(shares, list) else shares


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("reals", {}),
        ("reals", {"min_impurity_decrease": 0.03}),
        ("reals", {"ccp_alpha": 0.05}),
        ("labels", {}),
        ("labels", {"criterion": "entropy"}),
        ("labels", {"criterion": "entropy", "ccp_alpha": 0.015}),
        ("labels", {"min_impurity_decrease": 0.005}),
        ("labels", {"class_weight": "balanced"}),
        ("labels", {"class_weight": [{0: 1, 1: 3}, {0: 2, 1: 1, 2: 0.5}]}),
        ("counts", {"criterion": "poisson"}),
        ("counts", {"criterion": "poisson", "ccp_alpha": 0.01}),
        ("counts", {"criterion": "poisson", "min_impurity_decrease": 0.01}),
        ("count pairs", {"criterion": "poisson"}),
        ("real", {"ccp_alpha": 0.02}),
        ("real", {"ccp_alpha": 100.0}),
        ("real", {"ccp_alpha": 0.03, "max_leaf_nodes": 12}),
        ("classes", {"ccp_alpha": 0.008}),
        ("classes", {"ccp_alpha": 0.02, "criterion": "log_loss"}),
        ("real", {"min_weight_fraction_leaf": 0.08}),
        ("classes", {"min_weight_fraction_leaf": 0.08, "class_weight": {0: 5, 1: 1, 2: 1}}),
        ("real", {"monotonic_cst": [1, -1, 0, 0]}),
        ("real", {"monotonic_cst": [1, 1, 0, -1], "max_leaf_nodes": 10}),
        ("binary", {"monotonic_cst": [1, -1, 0, 0]}),
    ],
    ids=str,
)
def test_same_tree_as_scikit_learn(target, options, seed):
    X, targets, weights = problem(seed)
    is_classifier = target in ("binary", "classes", "labels")
    name = "DecisionTreeClassifier" if is_classifier else "DecisionTreeRegressor"
    options = {"min_samples_leaf": 12, "random_state": 0} | options
    ours = getattr(daskforest, name)(max_bins=None, **options).fit(X, targets[target], weights)
    theirs = getattr(tree, name)(**options).fit(X, targets[target], weights)
    np.testing.assert_allclose(outputs(ours, X), outputs(theirs, X), atol=1e-7)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-7)
    if options.get("class_weight") != "balanced":  # whose factors do not add exactly
        assert (ours.get_depth(), ours.get_n_leaves()) == (
            theirs.get_depth(),
            theirs.get_n_leaves(),
        )


@pytest.mark.parametrize("options", [{}, {"ccp_alpha": 0.002}, {"max_leaf_nodes": 30}], ids=str)
@pytest.mark.parametrize("target", ["real", "binary"])
def test_forests_are_monotonic_everywhere(target, options):
    X, targets, _ = problem(0, 1500)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    kind = RandomForestRegressor if target == "real" else RandomForestClassifier
    model = kind(5, monotonic_cst=[1, -1, 0, 0], random_state=0, **options).fit(X, targets[target])
    grid = np.linspace(-3, 3, 60)
    for column, direction in (0, 1), (1, -1):
        sweep = np.repeat(X[:200], len(grid), axis=0)
        sweep[:, column] = np.tile(grid, 200)
        curves = outputs(model, sweep).reshape(200, len(grid), -1)[..., -1]
        assert (direction * np.diff(curves) >= -1e-12).all()
        assert np.ptp(curves, axis=1).max() > 0


def test_poisson_never_predicts_zero():
    X, targets, _ = problem(0)
    model = RandomForestRegressor(5, criterion="poisson", random_state=0).fit(X, targets["counts"])
    assert min(member.predict(X).min() for member in model.estimators_) > 0


def test_balanced_subsample_balances_each_trees_own_draws():
    X, targets, weights = problem(1)
    y, options = targets["classes"], {"min_samples_leaf": 12, "max_features": None}
    model = RandomForestClassifier(3, class_weight="balanced_subsample", max_bins=None, **options)
    model.set_params(random_state=0).fit(X, y, weights)
    for member, drawn in zip(model.estimators_, model.estimators_samples_, strict=True):
        rows, draws = np.unique(drawn, return_counts=True)
        factors = len(drawn) / 3 / np.bincount(y[drawn])
        theirs = tree.DecisionTreeClassifier(**options)
        theirs.fit(X[rows], y[rows], draws * weights[rows] * factors[y[rows]])
        np.testing.assert_allclose(outputs(member, X[rows]), outputs(theirs, X[rows]), atol=1e-7)


def test_log_probabilities():
    X, targets, _ = problem(0)
    model = RandomForestClassifier(5, random_state=0).fit(X, targets["classes"])
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


@pytest.mark.parametrize("target", ["reals", "labels"])
def test_forests_of_several_outputs_average_their_trees(target):
    X, targets, _ = problem(0)
    kind = RandomForestRegressor if target == "reals" else RandomForestClassifier
    model = kind(20, oob_score=True, random_state=0).fit(X, targets[target])
    each = np.array([outputs(member, X) for member in model.estimators_])
    np.testing.assert_allclose(outputs(model, X), each.mean(axis=0))
    assert model.predict(X).shape == (len(X), 2)

    left_out = np.array([~np.isin(np.arange(len(X)), rows) for rows in model.estimators_samples_])
    means = (each * left_out[..., None]).sum(axis=0) / left_out.sum(axis=0)[:, None]
    found = model.oob_prediction_ if target == "reals" else model.oob_decision_function_
    np.testing.assert_allclose(found, means)
