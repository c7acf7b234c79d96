"""What a fit costs beside growing trees, and the errors that Breiman published.

python -m benchmarks.costs DATA_FOLDER [--only NAME ...]
"""

import argparse
import os
import pickle
import tempfile
from functools import partial
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import sklearn.ensemble
from distributed import get_task_stream

import daskforest
from benchmarks.workloads import (
    N_THREADS,
    as_codes,
    in_new_process,
    load,
    noisy,
    print_header,
    print_row,
    read_table,
    timed,
    two_workers,
)


def breiman(folder):
    """Hold out 10% a hundred times; of two `max_features`, keep the better out of bag."""
    print_header("Table", "Test error, %", "Breiman (2001)")
    for name, published in (("sonar", 15.9), ("ionosphere", 7.1), ("diabetes", 24.2)):
        table, target, _ = read_table(folder, name)
        X, y, errors = as_codes(table).to_numpy(float), target.to_numpy(), []
        for seed in range(100):
            test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 10])
            forests = [
                daskforest.RandomForestClassifier(
                    max_features=n, oob_score=True, random_state=seed, n_jobs=1
                ).fit(X[train], y[train])
                for n in (1, X.shape[1].bit_length())
            ]
            errors.append(1 - max(forests, key=lambda f: f.oob_score_).score(X[test], y[test]))
        print_row(name, f"{100 * np.mean(errors):.1f}", published)


def _first_fit():
    X, y = noisy(100_000)
    model = daskforest.RandomForestClassifier(2)
    return timed(model.fit, X, y)[1], timed(model.predict, X)[1]


def compiling(_folder):
    print_header("First calls in a process", "Fit, s", "Predict, s")
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        for label in ("After installing", "Later"):
            print_row(label, *(f"{seconds:.1f}" for seconds in in_new_process(_first_fit)))
    del os.environ["NUMBA_CACHE_DIR"]


def cluster(folder):
    """Covertype from 8 Parquet files, with enough trees for a fit of over 10 s. Best of two."""
    table, target, _ = read_table(folder, "covertype")
    model = daskforest.RandomForestClassifier(250, n_jobs=N_THREADS, random_state=0)
    with tempfile.TemporaryDirectory() as scratch:
        dd.from_pandas(table.assign(y=target), 8).to_parquet(scratch)
        data = dd.read_parquet(scratch)
        X, y = data.drop(columns="y"), data.y

        def run():
            daskforest.RandomForestClassifier(4).fit(X, y).predict(X).compute()  # warms up
            fit, longer = timed(model.fit, X, y)[1], dd.concat([X] * 10)
            return fit, *(
                timed(lambda r: model.predict(r).compute(), rows)[1] for rows in (X, longer)
            )

        def run_on_both():
            threads = run()
            with two_workers():
                return threads, run()

        threads, workers = np.min([run_on_both() for _ in range(2)], axis=0)
    print_header("Covertype from Parquet", "2 threads, s", "2 workers, s", "Ratio")
    for stage, local, remote in zip(
        ("Fit", "Predict", "Predict ten times the rows"), threads, workers, strict=True
    ):
        print_row(stage, f"{local:.1f}", f"{remote:.1f}", f"{remote / local:.2f}")


def small_jobs(_folder):
    """What a cluster adds to a job of 1,000 rows in 4 partitions, beside tasks that do nothing."""
    X, y = noisy(1000)
    data = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=y), 4)
    X, y, model = data.drop(columns="y"), data.y, daskforest.RandomForestClassifier(32)
    calls = {
        "fit": lambda: model.fit(X, y),
        "predict": lambda: model.predict(X).compute(),
        "score": lambda: model.score(X, y),
    }
    threads = [timed(call, seconds=1)[1] for call in calls.values()]
    print_header("1,000 rows", "Tasks", "2 threads, ms", "As many empty tasks", "2 workers, ms")
    with two_workers():
        for (name, call), local in zip(calls.items(), threads, strict=True):
            with get_task_stream() as stream:
                call()
            remote, n_tasks = timed(call, seconds=2)[1], len(stream.data)
            empty = timed(_run_empty_tasks, n_tasks, seconds=1)[1]
            print_row(f"`{name}`", n_tasks, *(f"{s * 1e3:.0f}" for s in (local, empty, remote)))


def _run_empty_tasks(count):
    dask.compute(*(dask.delayed(int)() for _ in range(count)))


def model_file(folder):
    print_header(
        "Model file", "Bytes per node", "scikit-learn's pickle", "Load, ms", "Unpickle, ms"
    )
    for name, n_trees in (("covertype", 16), ("california", 100)):
        workload = load(folder, name)._replace(parameters={"n_estimators": n_trees})
        ours, theirs = (
            workload.forest(m).fit(*workload[:2]) for m in (daskforest, sklearn.ensemble)
        )
        with tempfile.TemporaryDirectory() as scratch:
            saved, pickled = Path(scratch, "ours"), Path(scratch, "theirs")
            ours.save(saved)
            pickled.write_bytes(pickle.dumps(theirs, pickle.HIGHEST_PROTOCOL))
            n_nodes = sum(tree.tree_.node_count for tree in theirs.estimators_)
            sizes = saved.stat().st_size / ours.forest_.n_nodes, pickled.stat().st_size / n_nodes
            loads = timed(daskforest.load, saved, seconds=1), timed(_unpickle, pickled, seconds=1)
        print_row(name, *(f"{size:.1f}" for size in sizes), *(f"{s * 1e3:.0f}" for _, s in loads))


def _unpickle(path):
    with path.open("rb") as file:
        return pickle.load(file)


def small_calls(folder):
    """One row through 100 trees, and what out-of-bag scoring adds to a fit."""
    workload = load(folder, "california")
    print_header("One row, µs", "daskforest", "scikit-learn", "Speed-up")
    for label, wrap in (
        ("Array", np.asarray),
        ("DataFrame", lambda X: pd.DataFrame(X).add_prefix("x")),
    ):
        models = (workload.forest(m, n_jobs=None) for m in (daskforest, sklearn.ensemble))
        fitted, row = (
            [m.fit(wrap(workload.X), workload.y) for m in models],
            wrap(workload.X_test[:1]),
        )
        fitted[0].predict(row)  # it may have to compile
        ours, theirs = (timed(model.predict, row, seconds=0.5)[1] * 1e6 for model in fitted)
        print_row(label, f"{ours:,.0f}", f"{theirs:,.0f}", f"{theirs / ours:.0f}×")
    print_header("Fit", "Plain, s", "With `oob_score`, s", "Added")
    for name in ("covertype", "flights_3m", "friedman", "california"):
        workload = load(folder, name)
        models = (workload.forest(daskforest, oob_score=oob) for oob in (False, True))
        fits = [partial(model.fit, *workload[:2]) for model in models]
        plain, scored = np.min(
            [[timed(fit, seconds=1)[1] for fit in fits] for _ in range(3)], axis=0
        )
        print_row(name, f"{plain:.3g}", f"{scored:.3g}", f"{scored / plain - 1:.0%}")


def main():
    parts = breiman, compiling, cluster, small_jobs, model_file, small_calls
    sections = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    arguments = parser.parse_args()
    for name in arguments.only:
        sections[name](arguments.data)


if __name__ == "__main__":
    main()
