"""The order in which a node of a very wide table draws its features."""

import numpy as np
import pytest
import scipy.stats

from daskforest import DecisionTreeRegressor, RandomForestRegressor


def root_features(model, X, y):
    return np.array([tree.feature[0] for tree in (e.tree_ for e in model.fit(X, y).estimators_)])


@pytest.mark.parametrize("n_features", [1025, 2048, 3000])
def test_every_feature_is_drawn(n_features):
    X, y = np.random.default_rng(0).normal(size=(40, n_features)), np.arange(40) % 2
    for feature in (0, 1, 1023, 1024, n_features - 1):
        marked = X.copy()
        marked[:, feature] = y
        assert DecisionTreeRegressor(max_depth=1).fit(marked, y).feature_importances_[feature] == 1


@pytest.mark.parametrize("spacing", [1, 64, 200])
def test_pairs_of_features_are_drawn_together_as_often_as_any_others(spacing):
    """Of six features that vary, a root draws two and takes the better. Feature k has k worse ones."""
    y = np.arange(20.0) < 10
    X = np.zeros((20, 1100))
    for k in range(6):
        X[: 4 + k, k * spacing] = 1
    model = RandomForestRegressor(
        3000, max_features=2, max_depth=1, bootstrap=False, random_state=0
    )
    counts = np.bincount(root_features(model, X, y) // spacing)
    assert counts[0] == 0
    assert scipy.stats.chisquare(counts[1:], 200 * np.arange(1, 6)).pvalue > 0.001
