"""A table that is mostly one value gives the trees that reading every cell gives."""

import numpy as np
import pytest
import scipy.sparse
import sklearn

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.table import zeros
from daskforest.tree import building, listing, nursery
from daskforest.tree.rarities import find_rarities
from tests.support import assert_same_forest


def make_rare(seed):
    """Columns of all densities, whose usual value is 0, another number, or missing."""
    rng = np.random.default_rng(seed)
    is_rare = rng.random((900, 160)) < 1.0 / np.arange(1, 161) ** 1.2
    values = rng.normal(size=is_rare.shape)
    values[:, ::2] = np.round(2 * values[:, ::2])
    values[rng.random(values.shape) < 0.05] = np.nan
    X = np.where(is_rare, values, rng.choice([0, 0, 0, 0.5, np.nan], 160))
    return X, np.nan_to_num(X) @ rng.normal(size=160) + rng.normal(size=900), rng


@pytest.mark.parametrize(
    ("n_classes", "is_weighted", "options"),
    [
        (2, False, {}),
        (7, False, {"max_bins": 5}),
        (7, True, {"min_samples_leaf": 3, "criterion": "entropy"}),
        (3, False, {"min_samples_leaf": 3, "max_features_per_tree": 60}),
        (2, False, {"max_leaf_nodes": 40, "criterion": "misclassification"}),
        (0, False, {"max_features": 9}),
        (0, True, {"max_features": 30, "min_samples_leaf": 2, "max_bins": 3000}),
        (0, False, {"max_features": 9, "max_bins": None}),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_the_index_changes_no_tree(monkeypatch, n_classes, is_weighted, options, seed):
    X, y, rng = make_rare(seed)
    weights = rng.choice([0, 0.3, 1, 7], len(y)) if is_weighted else None
    if n_classes:
        y = y.argsort().argsort() * n_classes // len(y)
    elif seed:
        y = np.column_stack([y, np.sin(y)])
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    model, found = kind(3, random_state=seed, **options), []
    monkeypatch.setattr(
        nursery, "find_rarities", lambda *given: found.append(find_rarities(*given)) or found[0]
    )
    indexed = sklearn.clone(model).fit(X, y, weights)
    assert found[0] is not None
    monkeypatch.setattr(nursery, "find_rarities", lambda *_: None)
    assert_same_forest(indexed, model.fit(X, y, weights))


def test_stamps_start_again_when_they_run_out(monkeypatch):
    def nearly_spent(*given):
        lists = listing.make_lists(*given)
        lists.span[:] = 2**31 - 3000
        return lists

    X, y, _ = make_rare(0)
    model = RandomForestRegressor(2, max_features=9, random_state=0)
    expected = sklearn.clone(model).fit(X, y)
    monkeypatch.setattr(building, "make_lists", nearly_spent)
    assert_same_forest(model.fit(X, y), expected)


def test_no_index_is_made_without_room_or_where_the_sampled_rows_mislead():
    table = np.ones((100, 3100), np.uint16)
    table[3, 5] = 2
    assert find_rarities(table, 10**6).rows[0] == 5
    assert find_rarities(table, 0) is None
    table[:, 1::2] = 2
    table[:, np.linspace(0, 3099, 31, dtype=int)] = 1
    assert find_rarities(table, 10**9) is None


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_squeezing_out_zeros_changes_no_bin(monkeypatch, store):
    X, y, rng = make_rare(0)
    X = np.where(rng.random(X.shape) < 0.08, X, 0)
    X[:, 7], X[:, 150:] = -0.0, 0
    model = RandomForestRegressor(2, max_features=9, random_state=0, n_jobs=1)
    assert zeros.squeeze(X.T) is not None
    squeezed = sklearn.clone(model).fit(store(X), y)
    monkeypatch.setattr(zeros, "_MOST_SHARE", -1)
    assert_same_forest(squeezed, model.fit(X, y))
