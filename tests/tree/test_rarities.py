"""A table that is mostly one value gives the trees that reading every cell gives."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.table import zeros
from daskforest.tree import building, listing, nursery, rarities
from daskforest.tree.rarities import find_rare_codes, index_of
from tests.support import assert_same_forest


def make_rare(seed, n_features=160, usual=(0, 0, 0, 0.5, np.nan), missing=0.05):
    """Columns of all densities, whose usual value is one of these."""
    rng = np.random.default_rng(seed)
    is_rare = rng.random((900, n_features)) < 0.002 + 1.0 / np.arange(1, n_features + 1) ** 1.3
    values = rng.normal(size=is_rare.shape)
    values[:, ::2] = np.round(2 * values[:, ::2])
    values[rng.random(values.shape) < missing] = np.nan
    X = np.where(is_rare, values, rng.choice(usual, n_features))
    signal = np.nansum(X * rng.normal(size=n_features), axis=1)  # BLAS rounds by its thread count
    return X, signal + rng.normal(size=900), rng


@pytest.fixture
def indexes(monkeypatch):
    """Each index that a fit makes."""
    made = []
    monkeypatch.setattr(nursery, "index_of", lambda table: made.append(table) or index_of(table))
    return made


def read_every_cell(monkeypatch):
    monkeypatch.setattr(rarities, "_LEAST_CELLS", np.inf)
    monkeypatch.setattr(zeros, "_MOST_SHARE", -1)


@pytest.mark.parametrize(
    ("n_classes", "is_weighted", "options"),
    [
        (2, False, {}),
        (7, False, {"max_bins": 5}),
        (7, True, {"min_samples_leaf": 3, "criterion": "entropy"}),
        (5, True, {"min_weight_fraction_leaf": 0.002}),
        (3, False, {"min_samples_leaf": 3, "max_features_per_tree": 0.9}),
        (2, False, {"max_leaf_nodes": 140, "criterion": "misclassification"}),
        (0, False, {"max_features": 9}),
        (0, False, {"max_depth": 12}),
        (0, True, {"max_features": 30, "min_samples_leaf": 2, "max_bins": 3000}),
        (0, False, {"max_features": 9, "max_bins": None}),
    ],
)
@pytest.mark.parametrize(
    "table",
    [{}, {"usual": (0, 0.5), "missing": 0}, {"n_features": 1300, "usual": (0,), "missing": 0}],
)
@pytest.mark.parametrize("seed", range(2))
def test_the_index_changes_no_tree(
    monkeypatch, indexes, n_classes, is_weighted, options, table, seed
):
    X, y, rng = make_rare(seed, **table)
    weights = rng.choice([0, 0.3, 1, 7], len(y)) if is_weighted else None
    if n_classes:
        y = ((y.argsort().argsort() / len(y)) ** (1 + 2 * seed) * n_classes).astype(int)
    elif seed:
        y = np.column_stack([y, np.sin(y)])
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    model = kind(2, random_state=seed, **options)
    indexed = sklearn.clone(model).fit(X, y, weights)
    read_every_cell(monkeypatch)
    assert_same_forest(indexed, model.fit(X, y, weights))
    assert len(indexes) == 1


def test_stamps_start_again_when_they_run_out(monkeypatch):
    def nearly_spent(*given):
        lists = listing.make_lists(*given)
        lists.stamped[:] = 2**31 - 3000
        return lists

    X, y, _ = make_rare(0)
    model = RandomForestRegressor(2, max_features=9, random_state=0)
    expected = sklearn.clone(model).fit(X, y)
    monkeypatch.setattr(building, "make_lists", nearly_spent)
    assert_same_forest(model.fit(X, y), expected)


def test_no_index_is_made_without_room_or_where_the_sampled_rows_mislead():
    table = np.ones((100, 3100), np.uint16)
    table[3, 5] = 2
    assert find_rare_codes(table, 10**6).rare.indices.tolist() == [5]
    assert find_rare_codes(table, 0) is None
    table[:, 1::2] = 2
    table[:, np.linspace(0, 3099, 31, dtype=int)] = 1
    assert find_rare_codes(table, 10**9) is None


def in_sparse_chunks(X):
    return da.from_array(X, chunks=((300, 0, 1, 599), -1)).map_blocks(scipy.sparse.csr_matrix)


def in_dense_chunks(X):
    return da.from_array(X, chunks=((0, 899, 1), -1))


def with_stored_zeros(X):
    return rarities.marked_cells(X, (X != 0) | (np.arange(len(X)) % 400 == 0)[:, None])


@pytest.mark.parametrize("room", [None, "1.2MB"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "store",
    [
        np.asarray,
        pd.DataFrame,
        scipy.sparse.csc_array,
        in_sparse_chunks,
        in_dense_chunks,
        with_stored_zeros,
    ],
)
def test_skipping_zeros_changes_no_bin_and_no_fingerprint(monkeypatch, store, dtype, room):
    monkeypatch.setattr(zeros, "_BAND_VALUES", 1000)
    X, y, rng = make_rare(0, 1100, usual=(0,))
    X, weights = X.astype(dtype), rng.choice([0, 1, 2], len(y))
    X[:, 7], X[:, 8], X[:, 9], X[:, 1050:] = -0.0, np.nan, 1 + y**2, 0
    model = RandomForestRegressor(2, max_features=9, random_state=0)
    with dask.config.set({"daskforest.task-memory": room}):
        skipping = sklearn.clone(model).fit(store(X), y, weights)
    read_every_cell(monkeypatch)
    assert_same_forest(skipping, model.fit(X, y, weights))
    assert skipping.forest_.training == model.forest_.training


@pytest.mark.parametrize(
    "X", [scipy.sparse.csr_array((300, 1500)), scipy.sparse.eye_array(300, 1500)]
)
def test_a_table_with_next_to_nothing_in_it(indexes, X):
    y = np.arange(300) % 3
    model = RandomForestClassifier(1, bootstrap=False).fit(X, y)
    assert model.score(X, y) == (1 if X.nnz else pytest.approx(1 / 3))
    assert len(indexes) == 1


def test_a_bag_without_weight_needs_no_codes(monkeypatch, indexes):
    X, y, _ = make_rare(0, usual=(0,))
    model, weights = RandomForestRegressor(12, random_state=0), np.arange(900) < 2
    sparse = sklearn.clone(model).fit(scipy.sparse.csr_array(X), y, weights)
    read_every_cell(monkeypatch)
    assert_same_forest(sparse, model.fit(X, y, weights))
    assert len(indexes) == 1
