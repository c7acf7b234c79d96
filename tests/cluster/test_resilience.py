"""Workers that die, join late or have the wrong software, and clusters that are shared."""

import gc
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import numpy as np
import psutil
import pytest
from distributed import Client, KilledWorker, LocalCluster, SchedulerPlugin, get_task_stream
from sklearn.base import clone

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.cluster import remote
from daskforest.cluster.collect import Collector
from tests.support import assert_same_forest, make_frame, make_numbers, wait_until

FRAME, QUANTITY, LABELS = make_frame(2000)
MODEL = RandomForestClassifier(30, oob_score=True, random_state=0)
ON_LOOPBACK = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def expected():
    return clone(MODEL).fit(FRAME, LABELS)


@pytest.fixture(scope="module")
def mortal_cluster():
    """Nannies restart its workers. Dask gives up on a task at its first death, not its fourth."""
    strict = {"allowed_failures": 0}
    # This long after a death, Dask closes the nanny for good if its worker happens to be down again.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patient, LocalCluster(n_workers=2, scheduler_kwargs=strict, **ON_LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def mortal(mortal_cluster):
    with Client(mortal_cluster) as client:
        client.wait_for_workers(2)
        yield client


class Killer(SchedulerPlugin):
    """Kills the worker that is given a task of the next of these kinds, after `spared` of them."""

    name = "killer"

    def __init__(self, cluster, kinds, spared=0):
        self.cluster, self.kinds, self.spared, self.killed = cluster, list(kinds), spared, set()

    def transition(self, key, start, finish, *args, **kwargs):
        if finish != "processing" or not self.kinds or self.kinds[0] not in str(key):
            return
        self.spared -= 1
        worker = self.cluster.scheduler.tasks[key].processing_on
        if self.spared < 0 and worker.address not in self.killed:
            self.killed.add(worker.address)
            self.kinds.pop(0)
            process = self.cluster.workers[worker.name].process
            if process.running.is_set():
                os.kill(process.pid, signal.SIGKILL)
            else:
                self.cluster.loop.add_callback(self.kill_once_started, process)

    @staticmethod
    async def kill_once_started(process):
        """A nanny gives up for good on a worker that dies before it has heard of its start."""
        await process.running.wait()
        os.kill(process.pid, signal.SIGKILL)

    def __enter__(self):
        self.cluster.scheduler.add_plugin(self)

    def __exit__(self, error, *_):
        self.cluster.scheduler.remove_plugin(self.name)
        assert error or not self.kinds


def test_a_worker_is_killed_after_five_trees_from_memory(expected, mortal):
    model = clone(MODEL)
    with Killer(mortal.cluster, ["grow-tree"], spared=5):
        model.fit(FRAME, LABELS)
    assert_same_forest(model, expected)


def test_a_worker_is_killed_in_every_stage(expected, mortal):
    model = clone(MODEL)
    with Killer(mortal.cluster, ["find-bins", "join-table", "grow-tree", "score-out-of-bag"]):
        model.fit(dd.from_pandas(FRAME, 4), LABELS)
    assert_same_forest(model, expected)
    assert model.oob_score_ == expected.oob_score_


def test_workers_are_killed_while_trees_grow_in_parts(mortal):
    model = RandomForestRegressor(2, random_state=0)
    whole = clone(model).fit(FRAME, QUANTITY)
    tiny = dask.config.set({"daskforest.task-memory": "100kB"})
    with tiny, Killer(mortal.cluster, ["sum-nodes", "grow-subtree"]):
        model.fit(dd.from_pandas(FRAME, 4), QUANTITY)
    assert_same_forest(model, whole)


def test_all_workers_are_killed_while_predicting(expected, mortal, monkeypatch):
    monkeypatch.setattr(mortal.cluster.scheduler, "allowed_failures", 3)
    with Killer(mortal.cluster, ["probabilities"] * 2, spared=2):
        found = expected.predict_proba(dd.from_pandas(FRAME, 8)).compute()
    np.testing.assert_array_equal(found, expected.predict_proba(FRAME))


def test_a_task_that_keeps_killing_workers_ends_the_fit(mortal, monkeypatch):
    monkeypatch.setattr(remote, "_MOST_REVIVALS", 1)
    X = dd.from_pandas(FRAME, 1).map_partitions(lambda _: os._exit(1), meta=FRAME[:0])
    with pytest.raises(KilledWorker, match="partitions are too large"):
        clone(MODEL).fit(X, LABELS)


def test_an_adaptive_cluster_starts_from_zero_and_a_late_worker_gets_trees(expected, monkeypatch):
    receive = Collector.receive

    def add_a_worker(collector, number, tree):
        adaptive.minimum = 2
        wait_until(lambda: len(client.nthreads()) == 2)
        receive(collector, number, tree)

    monkeypatch.setattr(Collector, "receive", add_a_worker)
    # No room to spare, so that few trees are grown before the second worker comes.
    monkeypatch.setattr("daskforest.cluster.plan.tree_bytes_at_most", lambda *_: 10**8)
    options = {"n_workers": 0, "memory_limit": "1.2GB", **ON_LOOPBACK}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        adaptive = cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=100)
        with get_task_stream() as stream:
            model = clone(MODEL).fit(dd.from_pandas(FRAME, 3), LABELS)
    assert len({task["worker"] for task in stream.data if "grow-tree" in str(task["key"])}) == 2
    assert_same_forest(model, expected)


@pytest.mark.parametrize("found", ["0.0.1", "not installed"])
def test_a_worker_with_other_software_is_named(expected, client, found):
    def swap():
        import daskforest

        sys.modules["the real daskforest"] = daskforest
        sys.modules["daskforest"] = None if found == "not installed" else type(sys)("daskforest")
        if sys.modules["daskforest"]:
            sys.modules["daskforest"].__version__ = found

    def restore():
        sys.modules["daskforest"] = sys.modules.pop("the real daskforest")

    worker, X = min(client.nthreads()), dd.from_pandas(FRAME, 2)
    client.run(swap, workers=[worker])
    try:
        for call in lambda: clone(MODEL).fit(X, LABELS), lambda: expected.predict(X):
            with pytest.raises(RuntimeError, match=f"but {found} on worker {worker}"):
                call()
    finally:
        client.run(restore, workers=[worker])


def test_twenty_fits_leave_nothing_behind(client):
    def memory():
        gc.collect()
        return psutil.Process().memory_info().rss

    X, y, _ = make_numbers(40_000, 25)  # 2 MB as a table, and 8 MB as bins
    model, scheduler = (
        RandomForestRegressor(2, max_depth=1, max_features=1),
        client.cluster.scheduler,
    )
    for fits in 2, 20:
        before = client.run(memory)
        for _ in range(fits):
            model.fit(X, y)
        wait_until(lambda: not scheduler.tasks)
        wait_until(
            lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values())
        )
    assert all(after < before[worker] + 30e6 for worker, after in client.run(memory).items())


def test_two_fits_at_once_do_not_disturb_each_other(expected, client):
    X, other = dd.from_pandas(FRAME, 3), RandomForestRegressor(9, random_state=1)
    with ThreadPoolExecutor(2) as pool:
        fits = [pool.submit(clone(m).fit, X, y) for m, y in ((MODEL, LABELS), (other, QUANTITY))]
    assert_same_forest(fits[0].result(), expected)
    assert_same_forest(fits[1].result(), other.fit(FRAME, QUANTITY))
