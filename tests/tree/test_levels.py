"""Splits of categories."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from daskforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.support import make_frame
from tests.tree.reference import loss_of_cut, only_tree


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_levels_with_many_rows_are_split_into_the_best_subsets(criterion):
    rng = np.random.default_rng(0)
    codes = rng.integers(7, size=3000)
    y = (rng.random(3000) < rng.random(7)[codes]).astype(int)
    estimator = DecisionTreeClassifier if criterion == "gini" else DecisionTreeRegressor
    stump = estimator(max_depth=1, categorical_features=[0]).fit(codes[:, None], y)
    subsets = (np.isin(codes, s) for size in (1, 2, 3) for s in combinations(range(7), size))
    best = min(loss_of_cut(criterion, y, np.ones(3000), left) for left in subsets)
    found = loss_of_cut(criterion, y, np.ones(3000), stump.apply(codes[:, None]) == 1)
    assert found == pytest.approx(best)


def test_three_classes_scattered_over_levels_take_two_splits():
    codes = np.random.default_rng(0).integers(30, size=6000)
    X = pd.DataFrame({"level": codes.astype(str)})
    model = DecisionTreeClassifier().fit(X, codes % 3)
    assert (model.get_n_leaves(), model.score(X, codes % 3)) == (3, 1)


def test_tens_of_thousands_of_levels_are_all_told_apart():
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(30_000), 3)[:, None]
    y = rng.integers(4, size=30_000)[codes[:, 0]]
    assert DecisionTreeClassifier(categorical_features=[0]).fit(codes, y).score(codes, y) == 1


def test_training_rows_reach_the_leaves_that_they_were_grown_in():
    X, y, _ = make_frame(8000)
    model = DecisionTreeRegressor(min_samples_leaf=3, max_features=2, random_state=0).fit(X, y)
    tree = only_tree(model)
    assert np.bincount(model.apply(X) - len(tree.splits)).tolist() == tree.leaf_rows.tolist()


def test_an_unseen_level_goes_where_a_missing_one_does():
    X, y, _ = make_frame(2000)
    model = RandomForestRegressor(5, random_state=0).fit(X, y)
    unseen, missing = X.assign(few="new", many="new"), X.assign(few=None, many=None)
    np.testing.assert_array_equal(model.predict(unseen), model.predict(missing))


def test_a_noise_column_with_many_levels_does_not_flatter_the_out_of_bag_score():
    rng = np.random.default_rng(0)
    X, y = rng.integers(300, size=(4000, 1)), rng.integers(2, size=4000)
    model = RandomForestClassifier(30, categorical_features=[0], oob_score=True, random_state=0)
    assert model.fit(X, y).oob_score_ < 0.55


@pytest.mark.parametrize("seed", range(5))
def test_a_few_levels_need_only_a_few_rows_each(seed):
    X, y = pd.DataFrame({"level": list("abc") * 12}), np.tile([0, 10, 90], 12)
    stump = DecisionTreeRegressor(max_depth=1, random_state=seed).fit(X, y)
    assert stump.predict(X[:3]).tolist() == [5, 5, 90]
