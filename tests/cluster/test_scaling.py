"""What a fit asks of the scheduler and leaves on the workers as it grows."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import SchedulerPlugin

from daskforest import RandomForestRegressor
from daskforest.cluster.collect import Collector
from daskforest.cluster.runner import Runner
from daskforest.cluster.tasks import literals
from tests.support import make_frame, wait_until


class GraphSize(SchedulerPlugin):
    name, size = "graph-size", 0

    def update_graph(self, scheduler, *, tasks, **_):
        self.size += sum(1 + len(scheduler.tasks[key].dependencies) for key in tasks)


def test_graphs_grow_with_partitions_plus_trees(client):
    def size(n_partitions, n_trees):
        X, counter = da.arange(4 * n_partitions, chunks=4)[:, None], GraphSize()
        client.cluster.scheduler.add_plugin(counter)
        RandomForestRegressor(n_trees).fit(X, X[:, 0])
        client.cluster.scheduler.remove_plugin(counter.name)
        return counter.size

    assert size(8, 8) + size(32, 64) == size(8, 64) + size(32, 8)


def test_trees_wait_for_a_slow_client_before_they_are_grown(client, monkeypatch):
    scheduler, receive, counts = client.cluster.scheduler, Collector.receive, []

    def dawdle(*arguments):
        wait_until(lambda: not scheduler.queued and not any(client.processing().values()))
        counts.append(sum("grow-tree" in str(key) for key in list(scheduler.tasks)))
        receive(*arguments)

    monkeypatch.setattr(Collector, "receive", dawdle)
    monkeypatch.setattr("daskforest.cluster.plan.tree_bytes_at_most", lambda *_: 10**11)
    X, y, _ = make_frame()
    with dask.config.set({"daskforest.task-memory": "1TB"}):
        RandomForestRegressor(40).fit(dd.from_pandas(X, 2), y)
    assert len(counts) == 40
    assert max(counts) <= 12  # three for each thread, and as many on their way out


def test_a_worker_can_spill_a_literal(client):
    def held(dask_worker):
        state = dask_worker.state.tasks.get(kept.keys[0])
        return state and (state.state, state.run_spec)

    with Runner() as runner:
        kept = runner.keep("Send", literals("large", np.ones(1000)))
        assert set(client.run(held).values()) == {None, ("memory", None)}
