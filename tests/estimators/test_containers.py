"""Lists, Polars, Arrow, xarray and sparse matrices give the forest of the same dense values."""

import datetime
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn
import xarray as xr

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.inspection import permutation_importance, shap_values
from tests.support import assert_same_forest

rng = np.random.default_rng(0)
COLUMNS = {
    "size": [None if value < 0.1 else value for value in rng.random(120).tolist()],
    "count": rng.choice([1, 2, 3, None], 120).tolist(),
    "colour": rng.choice(["red", "blue", None], 120).tolist(),
    "flag": rng.choice([True, False, None], 120).tolist(),
    "day": [datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in range(120)],
}
LABELS = rng.choice(["a", "b", "c"], 120).tolist()


def shares(X, y):
    return RandomForestClassifier(5, random_state=0).fit(X, y).predict_proba(X)


@pytest.mark.parametrize(
    ("table", "column"),
    [
        (pl.DataFrame, pl.Series),
        (pa.table, lambda values: pa.chunked_array([values])),
        (pa.record_batch, pa.array),
        (lambda columns: list(map(list, zip(*columns.values(), strict=True))), list),
    ],
    ids=["polars", "arrow table", "arrow batch", "lists"],
)
def test_tables(table, column):
    expected = shares(pd.DataFrame(COLUMNS), pd.Series(LABELS))
    np.testing.assert_array_equal(shares(table(COLUMNS), column(LABELS)), expected)


def test_a_polars_query_is_refused_by_name():
    with pytest.raises(TypeError, match="collect"):
        shares(pl.LazyFrame(COLUMNS), LABELS)


def test_a_chunked_data_array_stays_lazy():
    X = rng.random((120, 3))
    lazy = shares(xr.DataArray(X).chunk(50), xr.DataArray(LABELS))
    np.testing.assert_array_equal(lazy.compute(), shares(X, LABELS))


def in_two_halves(dense):
    """A CSR matrix that stores each value as two entries."""
    once = scipy.sparse.csr_matrix(dense)
    twice = once.data.repeat(2) / 2, once.indices.repeat(2), once.indptr * 2
    return scipy.sparse.csr_matrix(twice, dense.shape)


@pytest.mark.parametrize("marked", [None, [1]])
@pytest.mark.parametrize(
    "store",
    [scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array, in_two_halves],
)
def test_sparse_equals_dense(store, marked, monkeypatch):
    monkeypatch.setattr("daskforest.table.sparse._MOST_RUN_CELLS", 700)
    X = rng.integers(-4, 5, (300, 20)) * (rng.random((300, 20)) < 0.2) / 1.0
    X[::9, 0] = np.nan
    y = X[:, 1] % 3 + X[:, 2]
    options = {"oob_score": True, "categorical_features": marked, "random_state": 0}
    dense, sparse = (RandomForestRegressor(6, **options).fit(data, y) for data in (X, store(X)))
    np.testing.assert_array_equal(sparse.predict(store(X)), dense.predict(X))
    np.testing.assert_array_equal(sparse.apply(store(X)), dense.apply(X))
    np.testing.assert_array_equal(sparse.oob_prediction_, dense.oob_prediction_)
    chunked = da.from_array(X, chunks=(100, 20)).map_blocks(scipy.sparse.csr_matrix)
    np.testing.assert_array_equal(dense.predict(chunked).compute(), dense.predict(X))


@pytest.mark.parametrize("fill", [0, 1, np.nan])
def test_a_frame_of_sparse_columns_equals_the_dense_one(fill):
    cells = np.where(rng.random((400, 200)) < 0.03, rng.normal(size=(400, 200)), fill)
    dense, y = pd.DataFrame(cells).add_prefix("x"), rng.normal(size=400)
    sparse = dense.astype(pd.SparseDtype(float, fill))
    models = [RandomForestRegressor(2, random_state=0).fit(X, y) for X in (dense, sparse)]
    assert_same_forest(*models)
    shuffled = sparse[sparse.columns[::-1]].assign(more=sparse.x0)
    np.testing.assert_array_equal(models[1].predict(shuffled), models[0].predict(dense))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_very_wide_sparse_rows_get_the_answers_of_dense_ones(dtype, monkeypatch):
    monkeypatch.setattr("daskforest.table.sparse._CACHED_CELLS", 1)
    X = np.zeros((300, 1500), dtype)
    X[:, ::100] = rng.normal(size=(300, 15)) * (rng.random((300, 15)) < 0.2)
    X[np.arange(300), rng.integers(1500, size=300)], X[::40, 100] = 0.1, np.nan
    y, sparse = np.nan_to_num(X).sum(axis=1), scipy.sparse.csr_array(X)
    model = RandomForestRegressor(8, quantiles=True, oob_score=True, random_state=0).fit(sparse, y)
    assert model.oob_score_ == sklearn.clone(model).fit(X, y).oob_score_
    for ask in (
        model.predict,
        model.apply,
        model.predict_interval,
        lambda rows: (
            permutation_importance(model, rows, y, n_repeats=1, random_state=0).importances
        ),
        lambda rows: shap_values(model, rows[:20]).values,
    ):
        np.testing.assert_array_equal(ask(sparse), ask(X))


def test_infinity_in_a_sparse_matrix_is_refused():
    model = RandomForestRegressor(1).fit(np.eye(3), [1, 2, 3])
    with pytest.raises(ValueError, match="infinity, in column 2"):
        model.predict(scipy.sparse.csr_array(np.diag([1, 1, np.inf])))
    with pytest.raises(ValueError, match="infinity, in column 29"):
        model.fit(scipy.sparse.csr_array(np.diag([1] * 29 + [-np.inf])), np.ones(30))


def test_a_sparse_matrix_takes_memory_by_stored_value():
    X = scipy.sparse.random_array((40_000, 5_000), density=0.0005, format="csr", rng=0)
    y = X[:, :300].sum(axis=1)
    model = RandomForestRegressor(1, max_depth=2, max_features=20, oob_score=True, n_jobs=1)
    model.fit(X[:50], y[:50])  # compiles
    tracemalloc.start()
    try:
        model.fit(X, y).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40_000 * 5_000 / 8  # a bit for each cell


def test_a_sparse_matrix_that_needs_a_dense_table_too_large_is_refused():
    X = scipy.sparse.eye_array(10**7, 10**5, format="csr")
    with pytest.raises(MemoryError, match="1.82 TiB, zeros included"):
        RandomForestRegressor(categorical_features=[0]).fit(X, np.ones(10**7))
    with dask.config.set({"daskforest.client-memory": "1kB"}), pytest.raises(MemoryError):
        RandomForestRegressor().fit(X[:10, :100], np.ones(10))
