"""When growth stops, and what does not affect it."""

import dask
import numpy as np
import pandas as pd
import pytest
import sklearn.tree

from daskforest import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestRegressor
from daskforest.cluster import plan
from daskforest.tree import blocks, building
from daskforest.tree.building import Grower, Root, finish
from daskforest.tree.keys import subkey
from daskforest.tree.recipe import Recipe, Rows, Rules
from daskforest.tree.sampling import Bagging
from daskforest.tree.thresholds import Edges
from tests.support import assert_same_forest, make_frame, make_numbers
from tests.tree.reference import impurity, only_tree, walk


@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 4},
        {"max_leaf_nodes": 2},
        {"max_leaf_nodes": 23},
        {"max_leaf_nodes": 23, "max_depth": 5},
        {"min_samples_split": 40},
        {"min_samples_split": 0.1},
        {"min_samples_leaf": 15},
        {"min_samples_leaf": 0.03},
        {"min_impurity_decrease": 0.02},
    ],
    ids=str,
)
def test_stopping_rules_give_scikit_learns_tree(limit):
    X, y, _ = make_numbers(800, missing=0)
    X, weights = X.astype(np.float32), np.random.default_rng(0).exponential(size=len(y))
    ours = DecisionTreeRegressor(max_bins=None, **limit).fit(X, y, weights)
    theirs = sklearn.tree.DecisionTreeRegressor(**limit).fit(X, y, weights)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    # Two features may make the same cut of a small node, and then either gets the credit.
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.01)


@pytest.mark.parametrize(
    ("criterion", "limit"),
    [("gini", 0.3), ("entropy", 0.8), ("misclassification", 0.21), ("squared_error", 2.0)],
)
def test_a_node_is_a_leaf_exactly_if_it_is_pure_enough(criterion, limit):
    X, quantity, labels = make_numbers(missing=0)
    regress = criterion == "squared_error"
    y, estimator = (
        (quantity, DecisionTreeRegressor) if regress else (labels, DecisionTreeClassifier)
    )
    tree = only_tree(estimator(criterion=criterion, min_impurity=limit).fit(X, y))
    for _, rows, _, left in walk(tree, X):
        assert (left is None) == (impurity(criterion, y[rows], np.ones(len(rows))) <= limit)


def test_there_is_no_hidden_depth_limit():
    X, y = np.arange(3000.0)[:, None], np.arange(3000) % 2
    model = DecisionTreeClassifier(max_bins=None).fit(X, y)
    assert (model.get_depth(), model.score(X, y)) == (2999, 1)


def test_constant_features_do_not_use_up_the_draws():
    X = np.zeros((200, 40))
    X[:, 17] = np.arange(200)
    assert DecisionTreeRegressor(max_features=1).fit(X, X[:, 17]).get_n_leaves() == 200


def test_features_are_drawn_evenly_per_split_and_per_tree():
    X, y, _ = make_numbers(100, missing=0)
    stumps = RandomForestRegressor(600, max_features=1, max_depth=1, random_state=0).fit(X, y)
    assert np.abs(stumps.feature_importances_ - 1 / 6).max() < 0.05
    narrow = RandomForestRegressor(80, max_features_per_tree=2, random_state=0).fit(X, y)
    pairs = {tuple(tree.used_features) for tree in narrow.forest_.trees()}
    assert {len(pair) for pair in pairs} == {2}
    assert len(pairs) > 12


@pytest.mark.parametrize("parameters", [{}, {"max_leaf_nodes": 300}])
@pytest.mark.parametrize("room_before_copy", [1, 10**9])
def test_buffer_sizes_and_cache_blocks_do_not_change_the_tree(
    monkeypatch, parameters, room_before_copy
):
    X, y, _ = make_frame(20_000)
    model = RandomForestRegressor(2, max_features=2, random_state=0, **parameters)
    expected = sklearn.clone(model).fit(X, y)
    monkeypatch.setattr(building, "_FIRST_ROOM", 2)
    monkeypatch.setattr(plan, "_ROOM_BEFORE_COPY", room_before_copy)
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", (24_000, 2_400))
    assert_same_forest(model.fit(X, y), expected)


def test_a_subtree_regrows_from_its_rows_and_its_key():
    rng = np.random.default_rng(0)
    codes = rng.integers(1, [[900], [3], [2], [900], [2]], size=(5, 3000), dtype=np.uint16)
    rows = Rows(codes, rng.normal(size=(1, 3000)) + codes[0] / 100, None, None)
    edges = Edges(np.tile(np.arange(1.0, 901), 5), np.arange(6) * 900, np.ones(5, np.uint8))
    bagging = Bagging("bootstrap", 0, (3000,), 3000)
    recipe = Recipe(Rules("squared_error", 2, 5), bagging, edges, np.zeros(5, np.int32), 3000, 0, 1)
    counts = bagging.counts(0, 0, 3000)
    whole = finish(recipe, Grower(recipe, rows).subtree(0, counts, Root(key=7)), None)
    _, _, _, left = next(walk(whole, codes.T * 1.0))
    right = rng.permutation(np.flatnonzero(~left))
    root = Root(subkey(7, 1), depth=1)
    again = finish(recipe, Grower(recipe, rows.take(right)).subtree(0, counts[right], root), None)
    tail = whole.splits[whole.splits["right"][0] :]
    assert len(tail) > 100
    assert again.splits[["threshold", "rule"]].tolist() == tail[["threshold", "rule"]].tolist()
    assert again.values.tolist() == whole.values[-len(again.values) :].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_histograms_summed_over_any_slices_give_the_same_splits(seed):
    import dask.array as da

    X, y, _ = make_numbers(1500, seed=seed)
    ends = np.sort(np.random.default_rng(seed).integers(1501, size=4))
    chunks = tuple(np.diff([0, *ends, 1500]).tolist())
    model = DecisionTreeRegressor(max_depth=4, random_state=seed)
    expected = sklearn.clone(model).fit(X, y)
    with dask.config.set({"daskforest.task-memory": "20kB"}):
        assert_same_forest(model.fit(da.from_array(X, (chunks, -1)), y), expected)


def test_a_wide_array_is_binned_by_column_into_the_same_forest():
    X = np.random.default_rng(0).normal(size=(200, 3000))
    model = RandomForestRegressor(3, max_features=50, oob_score=True, n_jobs=2, random_state=0)
    by_row = sklearn.clone(model).fit(pd.DataFrame(X), X[:, 7])
    assert_same_forest(model.fit(X, X[:, 7]), by_row)
    assert model.forest_.training == by_row.forest_.training
    assert model.oob_score_ == pytest.approx(by_row.oob_score_)
