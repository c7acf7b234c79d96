"""Fitting and scoring on a cluster of processes."""

import _thread
import io
import logging
import pickle
import subprocess
import sys
import time
from collections import Counter

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, LocalCluster, get_task_stream
from sklearn.base import clone

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.cluster import progress
from daskforest.cluster.collect import Collector
from tests.support import assert_same_forest, make_frame, make_numbers

FRAME, QUANTITY, LABELS = make_frame(3000)
MODEL = RandomForestClassifier(7, oob_score=True, random_state=0)


@pytest.fixture(scope="module")
def expected():
    return clone(MODEL).fit(FRAME, LABELS)


def trees_by_worker(stream):
    return Counter(task["worker"] for task in stream.data if task["key"][0].startswith("grow-tree"))


def test_parquet_on_a_cluster_gives_the_local_forest(expected, client, tmp_path):
    dd.from_pandas(FRAME.assign(y=LABELS), 5).to_parquet(tmp_path)
    data = dd.read_parquet(tmp_path)
    with get_task_stream() as stream:
        model = clone(MODEL).fit(data.drop(columns="y"), data.y)
    assert sum(trees_by_worker(stream).values()) == 7
    assert_same_forest(model, expected)
    assert model.oob_score_ == expected.oob_score_
    assert model.score(data, data.y) == expected.score(FRAME, LABELS)
    assert model.predict(data).compute().tolist() == expected.predict(FRAME).tolist()
    np.testing.assert_array_equal(model.oob_decision_function_, expected.oob_decision_function_)


def test_sparse_tables_stay_sparse_on_a_cluster(client, caplog):
    caplog.set_level(logging.INFO, "daskforest")
    X = scipy.sparse.random_array((600, 3000), density=0.005, format="csr", rng=0)
    y, model = X.sum(axis=1), RandomForestRegressor(3, max_features=40, random_state=0)
    chunked = da.from_array(scipy.sparse.csr_matrix(X), (250, -1), asarray=False)
    with dask.config.set(scheduler="threads"):
        local = clone(model).fit(X, y)
    for table in X, chunked:
        assert_same_forest(model.fit(table, y), local)
    assert caplog.text.count("mostly zeros") == 3


def test_every_worker_grows_trees_and_the_model_outlives_the_cluster(expected, tmp_path):
    options = {"n_workers": 3, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster), get_task_stream() as stream:
        model = clone(MODEL).fit(dd.from_pandas(FRAME, 1), LABELS)
    assert len(trees_by_worker(stream)) == 3
    (tmp_path / "job").write_bytes(pickle.dumps((model, FRAME, expected.predict_proba(FRAME))))
    check = "import pickle; m, X, p = pickle.load(open('job', 'rb'))\n"
    check += "assert (m.predict_proba(X) == p).all()"
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, check=True)


def test_the_table_reaches_a_worker_once(client):
    def received(dask_worker):
        logged = dask_worker.transfer_incoming_log
        return Counter(key for entry in logged for key in entry["keys"] if "table" in str(key))

    X, y, _ = make_numbers(20_000)
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    RandomForestRegressor(30).fit(X, y)
    assert sorted(found.total() for found in client.run(received).values()) == [0, 1]


def test_an_interrupt_cancels_the_work_and_keeps_the_old_model(client, monkeypatch):
    X, y, _ = make_numbers(20_000)
    model = RandomForestRegressor(2, random_state=0).fit(X, y)
    before = pickle.loads(pickle.dumps(model))
    monkeypatch.setattr(Collector, "receive", lambda *_: _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt) as kept_traceback:
        model.set_params(n_estimators=3000).fit(X, y)
    assert_same_forest(model, before)
    for _ in range(300):
        if not client.cluster.scheduler.tasks:
            break
        time.sleep(0.1)
    assert not client.cluster.scheduler.tasks, kept_traceback


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_in_a_terminal_and_not_in_a_log(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    clone(MODEL).fit(FRAME, LABELS)
    assert ("Grow trees" in stream.getvalue()) == is_terminal


@pytest.mark.usefixtures("client")
def test_a_prediction_carries_no_training_targets():
    X, y, _ = make_numbers(20_000)
    model = RandomForestRegressor(4, min_samples_leaf=200, quantiles=True).fit(X, y)
    lazy = model.predict(dd.from_pandas(pd.DataFrame(X[:50]), 2))
    assert len(cloudpickle.dumps(dict(lazy.dask))) < model.forest_.nbytes / 10
    np.testing.assert_array_equal(lazy.compute(), model.predict(X[:50]))
