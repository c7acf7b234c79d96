import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.inspection import proximity
from tests.support import make_frame, make_numbers


def all_pairs(model, rows):
    shared = sum(leaves == leaves[:, None] for leaves in model.apply(rows).T) / model.n_estimators
    np.fill_diagonal(shared, 0)
    return shared


# Shallow trees have the large leaves at which the search stops early.
@pytest.mark.parametrize("max_depth", [2, 5, None])
@pytest.mark.parametrize("k", [1, 12])
def test_finds_the_nearest_of_all_pairs(max_depth, k):
    rows, quantity, _ = make_numbers(1500)
    model = RandomForestRegressor(30, max_depth=max_depth, max_features=2, random_state=0)
    found, shared = proximity(model.fit(rows, quantity), rows, k), all_pairs(model, rows)
    np.testing.assert_array_equal(found.proximities, -np.sort(-shared)[:, :k])
    pairs = found.matrix.tocoo()
    np.testing.assert_array_equal(pairs.data, shared[pairs.row, pairs.col])
    assert found.matrix.has_canonical_format
    assert pairs.nnz == np.count_nonzero(found.proximities)


def test_rows_without_enough_neighbours():
    model = RandomForestClassifier(3, bootstrap=False).fit([[0], [1], [9]], [0, 0, 1])
    found = proximity(model, [[0], [1], [9]], k=2)
    assert found.neighbors.tolist() == [[1, -1], [0, -1], [-1, -1]]
    assert found.outlier_scores.argmax() == 2
    assert proximity(model, [[0]]).embedding.shape == (1, 2)


def test_a_mislabelled_row_is_the_outlier_and_classes_lie_apart():
    y = np.arange(300) % 2
    rows = np.random.default_rng(0).normal(size=(300, 4)) + 2.5 * y[:, None]
    rows[7] = 0
    model = RandomForestClassifier(40, min_samples_leaf=5, random_state=0).fit(rows, y)
    found = proximity(model, rows, y=y)
    assert found.outlier_scores.argmax() == 7
    assert abs(np.corrcoef(found.embedding.x, y)[0, 1]) > 0.9


def test_a_cluster_gives_the_same_in_the_users_labels(client):
    frame, _, labels = make_frame(300)
    frame.index += 1000
    model = RandomForestClassifier(10, random_state=0).fit(frame, labels)
    lazy = dd.from_pandas(frame, 4).map_partitions(lambda part: part[part.index >= 1100])
    found, expected = proximity(model, lazy, 3), proximity(model, frame[100:], 3)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    pd.testing.assert_frame_equal(found.embedding, expected.embedding)
    assert found.to_frame().row.min() == 1100


def test_too_many_rows_are_refused():
    rows, quantity, _ = make_numbers(100)
    model = RandomForestRegressor(10).fit(rows, quantity)
    with dask.config.set({"daskforest.client-memory": "10kB"}), pytest.raises(MemoryError):
        proximity(model, rows)
