"""Data and forests larger than a worker, lost workers, and many workers. Prints Markdown.

    python -m benchmarks.scaling SCRATCH_FOLDER [--only NAME] [--fraction 0.1]

The folder receives 6 GB of Parquet, which later runs reuse, and up to 3 GB of trees. Each run has a
process of its own, so that its peak memory is its own (this needs Linux). Times leave out the start
of the cluster and a warm-up fit.
"""

import argparse
import hashlib
import logging
import os
import random
import re
import shutil
import subprocess
import sys
import threading
import time
import timeit
import warnings
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, SchedulerPlugin

import daskforest
from benchmarks.workloads import in_new_process

FILE_ROWS, N_FEATURES, GB = 500_000, 28, 10**9
INTERPRETER = 0.33 * GB  # does not shrink with --fraction

warnings.filterwarnings("ignore", "Sending large graph")


def make_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N_FEATURES, n_rows), np.float32)
    signal = X[0] * X[1] + X[2] * X[3] + np.sin(2 * X[4]) + 0.3 * X[5:14].sum(axis=0)
    frame = pd.DataFrame(X.T, columns=[f"x{i}" for i in range(N_FEATURES)])
    return frame.assign(y=(signal + rng.logistic(size=n_rows) > 0).astype(np.int8))


def read_rows(scratch, n_rows):
    """X and y from Parquet files, which are written if they are not there."""
    paths = [scratch / "rows" / f"part-{i:04}.parquet" for i in range(-(-n_rows // FILE_ROWS))]
    for index, path in enumerate(paths):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make_rows(FILE_ROWS, index).to_parquet(path, compression=None, use_dictionary=False)
    frame = dd.read_parquet(list(map(str, paths)))
    return frame.drop(columns="y"), frame["y"]


def peak_memory():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def digest(arrays):
    total = hashlib.sha256()
    for array in arrays:
        total.update(np.ascontiguousarray(array).view(np.uint8))
    return total.hexdigest()[:10]


def forest_digest(model):
    return digest(array.ravel() for tree in model.forest_.trees() for array in tree)


class Ledger(SchedulerPlugin):
    """Counts what the scheduler was given, and the workers that it lost."""

    name = "ledger"

    def __init__(self):
        self.tasks = self.edges = self.deaths = 0
        self.submitting = 0.0

    def update_graph(self, scheduler, *, tasks, **_):
        states = [scheduler.tasks[key] for key in tasks]
        new = [state for state in states if state.state == "released"]
        self.tasks += len(new)
        self.edges += sum(len(state.dependencies) for state in new)

    def log_event(self, topic, message):
        if topic == "scheduler" and isinstance(message, dict) and "metrics" in message:
            self.submitting += message["metrics"]["duration_seconds"]

    def remove_worker(self, **_):
        self.deaths += 1


def warm_up():
    rows = dd.from_pandas(make_rows(4000, 0), 8)
    for budget in (None, "200kB"):
        with dask.config.set({"daskforest.task-memory": budget}):
            model = daskforest.RandomForestClassifier(8, min_samples_leaf=50)
            model.fit(rows.drop(columns="y"), rows["y"]).score(rows.drop(columns="y"), rows["y"])


@contextmanager
def cluster(n_workers, memory):
    """Single-threaded workers. The scheduler runs in this process, and counts as the client."""
    options = {"dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with Client(
        n_workers=n_workers, threads_per_worker=1, memory_limit=memory, **options
    ) as client:
        warm_up()
        client.register_plugin(Ledger())
        yield client


def costs(client):
    found = {"Client peak, GB": peak_memory() / GB}
    if client is None:
        return found
    ledger = client.cluster.scheduler.plugins["ledger"]
    sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    return found | {
        "Worker peak, GB": max(client.run(peak_memory).values()) / GB,
        "Deaths": ledger.deaths,
        "Sent, GB": sum(sent.values()) / GB,
        "Tasks": ledger.tasks,
        "Edges": ledger.edges,
    }


def fit_rows(label, scratch, n_rows, n_workers, memory, n_trees=4, task_memory=None):
    X, y = read_rows(scratch, n_rows)
    model = daskforest.RandomForestClassifier(n_trees, min_samples_leaf=50, random_state=0)
    with cluster(n_workers, memory) if n_workers else nullcontext(warm_up()) as client:
        logging.basicConfig()
        logging.getLogger("daskforest").setLevel(logging.INFO)
        with dask.config.set({"daskforest.task-memory": task_memory}):
            start = time.perf_counter()
            model.fit(X, y)
        seconds = time.perf_counter() - start
        facts = {"Run": label, "Rows": n_rows, "Seconds": seconds, "Forest": forest_digest(model)}
        return facts | costs(client)


def alone(function, *arguments, **options):
    return in_new_process(partial(function, *arguments, **options))


def shrunk(memory, fraction):
    """A worker's limit for a fraction of the work."""
    fixed = INTERPRETER / 0.65
    return int(fixed + (memory - fixed) * fraction)


def large_data(scratch, fraction):
    """4 trees with leaves of 50, on 28 float32 columns from Parquet."""
    n_rows, memory = int(50e6 * fraction), shrunk(2 * GB, fraction)
    workers = f"4 workers of {memory / GB:.2g} GB"
    alone(read_rows, scratch, n_rows)
    yield alone(fit_rows, "Threads, table in memory", scratch, n_rows, 0, None)
    yield alone(fit_rows, workers, scratch, n_rows, 4, memory)
    yield alone(fit_rows, "Threads, table in memory", scratch, n_rows // 10, 0, None)
    yield alone(fit_rows, workers, scratch, n_rows // 10, 4, memory)
    budget = int(0.04 * GB * fraction)
    label = f"{workers}, tasks of {budget / 1e6:.0f} MB"
    yield alone(fit_rows, label, scratch, n_rows // 10, 4, memory, task_memory=budget)


def on_one_core(function, *arguments):
    """The client and the scheduler then share the worker's core, as they do with a worker on each."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    return function(*arguments)


def more_workers(scratch, fraction):
    """100 trees with leaves of 50, from Parquet."""
    job = scratch, int(2e6 * fraction)
    yield alone(fit_rows, "1 worker", *job, 1, 4 * GB, 100)
    yield alone(on_one_core, fit_rows, "1 worker, all on one core", *job, 1, 4 * GB, 100)
    yield alone(fit_rows, "2 workers", *job, 2, 4 * GB, 100)


def fit_large_forest(scratch, fraction):
    rows = make_rows(500_000, 0)
    X, y = rows.iloc[:, :4], rows["x5"]
    model = daskforest.RandomForestRegressor(round(240 * fraction), max_features=1, random_state=0)
    with cluster(2, shrunk(1.5 * GB, fraction)) as client:
        start = time.perf_counter()
        model.fit(X, y, checkpoint=scratch / "checkpoint").save(scratch / "large.dforest")
        facts = {"Run": "Fit with a checkpoint, and save", "Seconds": time.perf_counter() - start}
        return facts | {"Forest, GB": model.forest_.nbytes / GB} | costs(client)


def score_large_forest(label, scratch, memory, in_storage):
    X = make_rows(100_000, 1).iloc[:, :4]
    model = None if in_storage else daskforest.load(scratch / "large.dforest")
    with cluster(*memory) if memory else nullcontext() as client:
        start = time.perf_counter()
        model = model or daskforest.load(scratch / "large.dforest")
        predicted = model.predict(dd.from_pandas(X, 4)).compute() if client else model.predict(X)
        facts = {"Run": label, "Seconds": time.perf_counter() - start}
        return facts | {"Predictions": digest([predicted])} | costs(client)


def large_forest(scratch, fraction):
    """A regression forest, scored on 100,000 rows in 4 partitions by 2 workers of 1.5 GB."""
    workers = 2, shrunk(1.5 * GB, fraction)
    try:
        yield alone(fit_large_forest, scratch, fraction)
        yield alone(score_large_forest, "Predict on threads", scratch, None, False)
        yield alone(score_large_forest, "Load and predict from storage", scratch, workers, True)
        yield alone(score_large_forest, "Predict from the client's memory", scratch, workers, False)
    finally:
        shutil.rmtree(scratch / "checkpoint", ignore_errors=True)
        (scratch / "large.dforest").unlink(missing_ok=True)


class Workers:
    """Bare worker processes. A nanny sometimes fails to replace one that is killed again and again."""

    def __init__(self, client, n_workers):
        self._command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            client.scheduler.address,
        ]
        self._command += ["--no-nanny", "--nthreads=1", "--memory-limit=2GB", "--host=127.0.0.1"]
        self._command += ["--dashboard-address=127.0.0.1:0"]
        self.processes, self.n_kills = [self._start() for _ in range(n_workers)], 0

    def _start(self):
        return subprocess.Popen(self._command, stderr=subprocess.DEVNULL)

    def replace(self, index):
        self.processes[index].kill()
        self.processes[index].wait()
        self.processes[index] = self._start()
        self.n_kills += 1

    def close(self):
        for process in self.processes:
            process.kill()


def fit_with_kills(n_runs):
    rows = dd.from_pandas(make_rows(200_000, 0), 8)
    X, y = rows.drop(columns="y"), rows["y"]

    def work():
        model = daskforest.RandomForestClassifier(12, oob_score=True, random_state=0).fit(X, y)
        return forest_digest(model), model.oob_score_, digest([model.predict_proba(X).compute()])

    def kill(rng, seconds):
        for index in rng.sample(range(2), rng.choice([1, 1, 2])):
            time.sleep(rng.uniform(0, 0.8 * seconds))
            if not finished.is_set():
                workers.replace(index)

    expected, results, rng = work(), [], random.Random(0)
    options = {"dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with Client(n_workers=0, **options) as client, closing(Workers(client, 2)) as workers:
        for label, budget in ("Whole table", None), ("Summed histograms", "8MB"):
            with dask.config.set({"daskforest.task-memory": budget}):
                client.wait_for_workers(2)
                seconds = min(timeit.repeat(work, number=1, repeat=2))
                outcomes, workers.n_kills = [], 0
                while len(outcomes) < n_runs // 2:
                    finished, before = threading.Event(), workers.n_kills
                    killer = threading.Thread(target=kill, args=(rng, seconds))
                    killer.start()
                    is_same = work() == expected
                    finished.set()
                    killer.join()
                    if workers.n_kills > before or not is_same:
                        outcomes.append(is_same)
            counts = {"Runs": len(outcomes), "Kills": workers.n_kills, "Identical": sum(outcomes)}
            results.append({"Plan": label} | counts)
    return results


def kills(_, fraction):
    """Fit, out-of-bag score and predictions on 200,000 rows, with SIGKILLs at random moments."""
    yield from alone(fit_with_kills, max(round(20 * fraction), 2))


def submit_many(n_partitions, n_trees):
    X = da.random.default_rng(0).normal(size=(10 * n_partitions, 4), chunks=(10, 4))
    with cluster(2, 2 * GB) as client:
        start, busy = time.perf_counter(), time.thread_time()
        daskforest.RandomForestClassifier(n_trees, max_depth=3).fit(X, X[:, 0] > 0)
        seconds, busy = time.perf_counter() - start, time.thread_time() - busy
        return {
            "Partitions": n_partitions,
            "Trees": n_trees,
            "Calling thread, CPU s": busy,
            "Scheduler taking graphs, s": client.cluster.scheduler.plugins["ledger"].submitting,
            "Whole fit, s": seconds,
        } | {name: costs(client)[name] for name in ("Tasks", "Edges")}


def submission(_, fraction):
    """Partitions of 10 rows and trees of depth 3, so that the graphs are all of the cost."""
    for n_partitions, n_trees in (200, 1000), (2000, 100), (2000, 1000):
        yield alone(submit_many, int(n_partitions * fraction), int(n_trees * fraction))


def print_table(rows):
    def cell(value):
        return (
            f"{value:.2f}" if isinstance(value, float) else f"{value:{',' * (type(value) is int)}}"
        )

    names = list(dict.fromkeys(name for row in rows for name in row))
    for cells in names, ["---"] * len(names), *([r.get(name, "") for name in names] for r in rows):
        print("|", " | ".join(map(cell, cells)), "|", flush=True)


def main():
    runs = {
        run.__name__: run for run in (large_data, more_workers, large_forest, kills, submission)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--only", choices=runs, action="append")
    parser.add_argument("--fraction", type=float, default=1.0, help="of the sizes, for a quick run")
    arguments = parser.parse_args()
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    for name in arguments.only or runs:
        print(f"\n## {name}\n\n{runs[name].__doc__}\n")
        print_table(list(runs[name](arguments.scratch.resolve(), arguments.fraction)))


if __name__ == "__main__":
    main()
