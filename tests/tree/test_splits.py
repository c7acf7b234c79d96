"""Which cut is chosen, and where its threshold lies."""

import numpy as np
import pytest
import sklearn.tree

from daskforest import DecisionTreeClassifier, DecisionTreeRegressor
from daskforest.tree.pruning import leaf_values
from tests.support import assert_same_forest, make_numbers
from tests.tree.reference import every_cut, loss_of_cut, only_tree, walk


def tree_for(criterion, **parameters):
    estimator = DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier
    return estimator(criterion=criterion, random_state=0, **parameters)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "misclassification", "squared_error"])
@pytest.mark.parametrize(
    ("weighted", "min_leaf", "max_bins"), [(0, 1, 256), (1, 1, None), (0, 4, None), (1, 4, 256)]
)
def test_every_split_is_the_best_and_every_leaf_the_mean(criterion, weighted, min_leaf, max_bins):
    X, quantity, labels = make_numbers(90, 5, missing=0.1, seed=min_leaf + weighted)
    y = quantity if criterion == "squared_error" else labels
    weights = np.random.default_rng(0).exponential(size=len(y)) if weighted else np.ones(len(y))
    model = tree_for(criterion, min_samples_leaf=min_leaf, max_bins=max_bins)
    tree = only_tree(model.fit(X, y, weights if weighted else None))
    for reference, rows, _, left in walk(tree, X):
        cuts = list(every_cut(X[rows], min_leaf))
        if left is not None:
            best = min(loss_of_cut(criterion, y[rows], weights[rows], cut) for cut in cuts)
            assert loss_of_cut(criterion, y[rows], weights[rows], left) == pytest.approx(best)
            continue
        assert len(set(y[rows])) == 1 or not cuts
        assert tree.leaf_rows[~reference] == len(rows) >= min_leaf
        targets = y[rows, None] if criterion == "squared_error" else np.eye(3)[y[rows]]
        expected = np.average(targets, axis=0, weights=weights[rows])
        assert leaf_values(tree)[~reference] == pytest.approx(expected)


def test_misclassification_ties_are_broken_by_gini():
    rng = np.random.default_rng(0)
    X = rng.random((2000, 3)).round(2)
    y = ((X[:, 2] > 0.9) & (rng.random(2000) < 0.1)).astype(int)  # no cut lowers the error
    stumps = (tree_for(c, max_depth=1).fit(X, y) for c in ("misclassification", "gini"))
    by_error, by_gini = (only_tree(stump).splits.tolist() for stump in stumps)
    assert by_error == by_gini
    assert tree_for("misclassification").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("criterion", ["gini", "log_loss", "misclassification", "squared_error"])
def test_xor_is_learnt_through_a_split_of_zero_gain(criterion):
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (20, 1)), np.tile([0, 1, 1, 0], 20)
    assert tree_for(criterion).fit(X, y).predict(X).tolist() == y.tolist()


def test_all_values_are_candidates_even_where_they_collide_in_float32():
    rng = np.random.default_rng(0)
    ranks = rng.permutation(200_000)[:, None]
    X, y = 1 + ranks * 2.0**-45, np.sin(ranks[:, 0] / 9000) + rng.normal(size=len(ranks))
    assert len(np.unique(X.astype(np.float32))) == 1
    ours = DecisionTreeRegressor(max_bins=None, max_depth=8).fit(X, y)
    textbook = sklearn.tree.DecisionTreeRegressor(max_depth=8).fit(ranks, y)
    np.testing.assert_allclose(ours.predict(X), textbook.predict(ranks), atol=1e-9)
    assert (DecisionTreeRegressor(max_bins=None).fit(X, y).predict(X) == y).all()


def test_exact_search_covers_every_window_of_many_classes():
    rng = np.random.default_rng(0)
    X = rng.permutation(3000)[:, None] * 1.0
    y = np.where(X[:, 0] > 2712, 30, rng.integers(30, size=3000))
    assert only_tree(tree_for("gini", max_bins=None, max_depth=1).fit(X, y)).splits[0][0] == 2712.5


def test_default_bins_merge_none_of_65000_values():
    rng = np.random.default_rng(0)
    values = np.concatenate([np.zeros(20_000), 1 + np.arange(64_999) * 2.0**-52])
    X = rng.permutation(values)[:, None]
    y = (X[:, 0].view(np.int64) % 7 == 3).astype(int)
    assert DecisionTreeClassifier().fit(X, y).score(X, y) == 1


def test_rows_reach_their_own_leaves_in_a_column_too_varied_to_keep_whole():
    rng = np.random.default_rng(0)
    X, y = rng.standard_cauchy((150_000, 1)), rng.normal(size=150_000)
    model = DecisionTreeRegressor(min_samples_leaf=20).fit(X, y)
    tree = only_tree(model)
    assert np.bincount(model.apply(X) - len(tree.splits)).tolist() == tree.leaf_rows.tolist()


@pytest.mark.parametrize("max_bins", [2, 3, 8])
def test_max_bins_caps_the_cut_points_of_a_node(max_bins):
    X = np.arange(30.0)[:, None]
    stumps = (tree_for("gini", max_bins=max_bins, max_depth=1) for _ in range(29))
    cuts = {only_tree(s.fit(X, X[:, 0] > i)).splits[0][0] for i, s in enumerate(stumps)}
    assert 1 <= len(cuts) < max_bins
    assert tree_for("gini", max_bins=max_bins).fit(X, X[:, 0] > 10).score(X, X[:, 0] > 10) == 1


def test_the_threshold_is_midway_and_equal_values_go_left():
    model = DecisionTreeRegressor().fit([[1.0], [4.0]], [0, 1])
    assert model.predict([[2.5], [np.nextafter(2.5, 3)]]).tolist() == [0, 1]


def test_thresholds_are_finite_beside_the_largest_floats():
    top, tiny = np.finfo(float).max, 5e-324
    column = [-top, np.nextafter(-top, 0), -tiny, 0, tiny, 1, np.nextafter(1, 2), top / 2, top]
    X = np.array([*column, np.nextafter(top, 0), np.nan])[:, None]
    model = DecisionTreeRegressor().fit(X, np.arange(len(X)))
    assert np.isfinite(only_tree(model).splits["threshold"]).all()
    assert model.predict(X).tolist() == list(range(len(X)))


def test_the_two_zeros_are_one_value():
    assert DecisionTreeClassifier().fit([[0.0], [-0.0]], [0, 1]).get_n_leaves() == 1


@pytest.mark.parametrize("label", [0, 1])
def test_the_side_of_missing_values_is_learnt(label):
    X, y = [[1], [2], [8], [9], [np.nan]], [0, 0, 1, 1, label]
    assert DecisionTreeClassifier(max_depth=1).fit(X, y).predict([[np.nan]]) == label


def test_being_missing_can_be_the_whole_split():
    model = DecisionTreeClassifier().fit([[1], [1], [np.nan]], [0, 0, 1])
    assert model.predict([[-1e300], [1e300], [np.nan]]).tolist() == [0, 0, 1]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_missing_value_first_seen_at_predict_follows_the_larger_side(sign):
    X = sign * np.arange(100.0)[:, None]
    assert DecisionTreeClassifier().fit(X, np.arange(100) >= 90).predict([[np.nan]]) == 0


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (-1e9, 1), (0, 1e90)])
def test_regression_ignores_the_targets_offset_and_scale(offset, scale):
    X, y, _ = make_numbers(2000)
    plain = tree_for("squared_error", min_samples_leaf=20).fit(X, y)
    moved = tree_for("squared_error", min_samples_leaf=20).fit(X, offset + scale * y)
    np.testing.assert_allclose((moved.predict(X) - offset) / scale, plain.predict(X), atol=1e-6)


@pytest.mark.parametrize("outlier", [1e12, -1e12])
def test_one_outlier_costs_the_other_rows_nothing(outlier):
    X, y, _ = make_numbers(5000, missing=0)
    y[0] = outlier
    predicted = tree_for("squared_error", min_samples_split=10).fit(X, y).predict(X)
    ordinary = np.abs(predicted) < 1e6
    assert ordinary.sum() > len(y) - 10
    assert np.mean((predicted - y)[ordinary] ** 2) < 0.15 * y[1:].var()


def test_weights_of_very_different_sizes_all_count():
    X, y = np.arange(8.0)[:, None], np.arange(8.0) ** 2
    weights = np.array([1e30, 1e-30, 1, 1, 1e-30, 1e-30, 1e12, 3])
    assert DecisionTreeRegressor().fit(X, y, weights).predict(X).tolist() == y.tolist()


def test_weights_of_one_change_nothing():
    X, quantity, labels = make_numbers()
    for criterion, y in (("gini", labels), ("squared_error", quantity)):
        plain, ones = (tree_for(criterion).fit(X, y, w) for w in (None, np.ones(len(y))))
        assert_same_forest(plain, ones)
