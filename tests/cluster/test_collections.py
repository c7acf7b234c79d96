"""Dask arrays and frames in any chunking give the forest that NumPy gives."""

import pickle
from collections import Counter
from itertools import pairwise

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score

from daskforest import RandomForestClassifier, RandomForestRegressor, tune
from tests.support import assert_same_forest, forbid_computing, make_numbers

X, QUANTITY, LABELS = make_numbers(100, 12)
COLUMNS = list("abcdefghijkl")
FRAME = pd.DataFrame(X, np.arange(100) * 3, COLUMNS).assign(y=LABELS, w=np.arange(100) % 4)
MODEL = RandomForestClassifier(5, oob_score=True, random_state=0)


def fit(*data, **more):
    return clone(MODEL).fit(*data, **more)


def frame_of(frame, sizes):
    ends = np.cumsum([0, *sizes])
    parts = [dask.delayed(frame.iloc[a:b]) for a, b in pairwise(ends)]
    return dd.from_delayed(parts, meta=frame.iloc[:0])


LAYOUTS = {
    "chunks of columns": lambda: (da.from_array(X, (20, 5)), da.from_array(LABELS, 33)),
    "empty chunks": lambda: (da.from_array(X, ((0, 50, 0, 50), 12)), LABELS),
    "empty partitions": lambda: (frame_of(FRAME[COLUMNS], [0, 50, 0, 50]), FRAME.y),
    "only y is lazy": lambda: (X, da.from_array(LABELS, 7)),
    "a frame and an array": lambda: (dd.from_pandas(FRAME[COLUMNS], 3), da.from_array(LABELS, 7)),
    "other partition counts": lambda: (
        dd.from_pandas(FRAME[COLUMNS], 3),
        dd.from_pandas(FRAME.y, 7),
    ),
    "other partition ends": lambda: (
        frame_of(FRAME[COLUMNS], [99, 1]),
        frame_of(FRAME.y, [0, 100]),
    ),
    "unknown sizes": lambda: (
        (lambda d: d[d.w >= 0][COLUMNS].values)(dd.from_pandas(FRAME, 4)),
        dd.from_pandas(FRAME, 4).y.values,
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_forest_and_predictions(layout):
    features, y = LAYOUTS[layout]()
    expected, model = fit(X, LABELS), fit(features, y)
    assert_same_forest(model, expected)
    assert model.oob_score_ == expected.oob_score_
    assert model.score(features, y) == expected.score(X, LABELS)
    with dask.config.set(scheduler=forbid_computing):
        lazy = model.predict(features), model.predict_proba(features), model.apply(features)
    results = dask.compute(*lazy, model.oob_decision_function_)
    wanted = expected.predict(X), expected.predict_proba(X), expected.apply(X)
    for found, right in zip(results, (*wanted, expected.oob_decision_function_), strict=True):
        np.testing.assert_array_equal(found, right)


@pytest.mark.parametrize("most_optimized", [100, 1])
def test_columns_of_one_parquet_data_set_stay_paired(tmp_path, monkeypatch, most_optimized):
    monkeypatch.setattr("daskforest.cluster.partitions._MOST_OPTIMIZED_COLUMNS", most_optimized)
    dd.from_pandas(FRAME, 8).to_parquet(tmp_path)
    data = dd.read_parquet(tmp_path)
    expected = fit(X, LABELS, FRAME.w, groups=FRAME.b.fillna(9))
    assert_same_forest(fit(data[COLUMNS], data.y, data.w, groups=data.b.fillna(9)), expected)
    assert_same_forest(fit(data[COLUMNS].values, data.y.values), fit(X, LABELS))
    with pytest.raises(ValueError, match="y has 75 rows, but X has 100"):
        fit(data[COLUMNS], data.y[data.w > 0])


def test_frames_come_back_with_the_inputs_index_and_partitions():
    data = dd.from_pandas(FRAME, 4)
    model = fit(data[COLUMNS], data.y)
    for lazy in (model.predict(data), model.predict_proba(data), model.oob_decision_function_):
        assert lazy.divisions == data.divisions
        pd.testing.assert_index_equal(lazy.compute().index, FRAME.index)
    assert list(model.predict_proba(data).columns) == ["proba_0", "proba_1", "proba_2"]
    assigned = data.assign(guess=model.predict(data)).compute()
    np.testing.assert_array_equal(assigned.guess, model.predict(FRAME))
    with dask.config.set(scheduler=forbid_computing), pytest.raises(ValueError, match="'c'"):
        model.predict(data.drop(columns="c"))


def test_classes_and_trees_span_all_partitions():
    x = np.arange(900.0)[:, None]
    y = np.array(["a", "b", "c"])[np.arange(900) // 300]
    model = fit(da.from_array(x, 300), da.from_array(y, 300))
    assert_same_forest(model, fit(x, y))
    first_block = model.predict_proba(da.from_array(x, 300)).blocks[0].compute()
    assert first_block.shape == (300, 3)


def test_categories_are_read_by_value_and_not_by_code():
    parts = [
        pd.DataFrame({"k": pd.Categorical(pair * 20, pair)}) for pair in (["a", "b"], ["c", "b"])
    ]
    data = dd.from_delayed([dask.delayed(part) for part in parts], parts[0][:0], verify_meta=False)
    model = fit(data, np.tile([0, 1], 40))
    assert model.predict(
        pd.DataFrame({"k": pd.Categorical(list("bca"), list("cba"))})
    ).tolist() == [1, 0, 0]


def test_a_users_metric_sees_every_scored_row_at_once():
    model = clone(MODEL).set_params(oob_score=balanced_accuracy_score)
    expected = clone(model).fit(X, LABELS).oob_score_
    assert model.fit(da.from_array(X, 10), da.from_array(LABELS, 10)).oob_score_ == expected


def test_lazy_out_of_bag_rows_are_not_pickled():
    model = RandomForestRegressor(5, oob_score=True).fit(da.from_array(X, 30), QUANTITY)
    copy = pickle.loads(pickle.dumps(model))
    assert isinstance(model.oob_prediction_, da.Array)
    assert not hasattr(copy, "oob_prediction_")
    assert copy.oob_score_ == model.oob_score_


def loaded_by(load):
    return dd.from_map(load, range(4), meta=FRAME.iloc[:0])


def test_reads_of_the_source_do_not_grow_with_the_trees():
    reads = Counter()

    def load(index):
        reads[index] += 1
        return FRAME.iloc[index::4]

    data = loaded_by(load)
    RandomForestClassifier(40).fit(data[COLUMNS], data.y, data.w)
    assert reads == dict.fromkeys(range(4), 2)


@pytest.mark.parametrize("grouped", [False, True])
def test_tuning_reads_its_sample_once_unless_that_is_too_large(monkeypatch, grouped):
    monkeypatch.setattr("daskforest.estimators.tuning._MOST_ROWS", 60)
    reads = Counter()

    def load(index):
        reads[index] += 1
        return FRAME.iloc[[slice(70), slice(0), slice(70, 71), slice(71, None)][index]]

    data = loaded_by(load)
    groups = data.a.fillna(0).round(1) if grouped else None
    given = RandomForestClassifier(10, random_state=0), data[COLUMNS], data.y, data.w, groups
    kept, n_reads = tune(*given).trials_, reads.pop(0)
    monkeypatch.setattr("daskforest.estimators.tuning._MOST_KEPT_CELLS", 0)
    pd.testing.assert_frame_equal(tune(*given).trials_, kept, check_exact=True)
    assert n_reads <= 4 < len(kept) < reads[0]


def test_rows_keep_their_targets_when_each_read_has_a_new_order():
    data = loaded_by(lambda index: FRAME.iloc[index::4].sample(frac=1))
    model = RandomForestClassifier(3, bootstrap=False).fit(data[COLUMNS], data.y)
    assert model.score(FRAME, LABELS) == 1
    with pytest.raises(ValueError, match="another order"):
        fit(data[COLUMNS], data.y)


def test_a_source_that_changes_is_refused():
    data = loaded_by(lambda index: FRAME.iloc[index::4].assign(a=np.random.default_rng().random()))
    with pytest.raises(ValueError, match="other rows"):
        RandomForestClassifier(3).fit(data[COLUMNS], data.y)


def test_lazy_out_of_bag_rows_notice_that_the_data_has_changed():
    current = [FRAME]
    data = loaded_by(lambda index: current[0].iloc[index::4])
    model = fit(data[COLUMNS], data.y)
    current[0] = FRAME[::-1]
    with pytest.raises(ValueError, match="other rows"):
        model.oob_decision_function_.compute()


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_a_graph_of_many_partitions_holds_the_forest_once(kind):
    X, y, _ = make_numbers(4000)
    model = RandomForestRegressor(20).fit(X, y)
    data = da.from_array(X, 20) if kind == "array" else dd.from_pandas(pd.DataFrame(X), 200)
    graph = dask.optimize(model.predict(data))[0].__dask_graph__()
    # Pickled one by one, as they reach the workers.
    size = sum(len(cloudpickle.dumps(task)) for task in dict(graph).values())
    assert model.forest_.nbytes < size < 2 * model.forest_.nbytes
