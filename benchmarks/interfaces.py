"""The public calls through each interface, at a small size, a usual one and ten times that.

python -m benchmarks.interfaces
"""

import argparse
import tempfile
import warnings
from contextlib import nullcontext
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
from distributed import Client
from sklearn.datasets import make_friedman1

import daskforest
from benchmarks.command_line import DASKFOREST, keep_bytecode, measure
from benchmarks.workloads import N_THREADS, in_new_process, print_header, print_row, timed
from daskforest import inspection

SIZES, N_PARTITIONS = (1_000, 50_000, 500_000), 4
PARAMETERS = {"n_estimators": 32, "max_features": 6, "min_samples_leaf": 5, "random_state": 0}
OPTIONS = ["--trees", 32, "--max-features", 6, "--min-samples-leaf", 5, "--seed", 0]
INTERFACES = ("NumPy", "pandas", "Dask threads", "2 workers")


def write_table(path, n_rows):
    X, y = make_friedman1(n_rows, 20, noise=1, random_state=0)
    dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=y), N_PARTITIONS).to_parquet(path)


def time_calls(path, interface):
    table = (pd if interface in INTERFACES[:2] else dd).read_parquet(path)
    X, y = table.drop(columns="y"), table["y"]
    if interface == "NumPy":
        X, y = X.to_numpy().copy(), y.to_numpy()
    model, ranges = (
        daskforest.RandomForestRegressor(**PARAMETERS, quantiles=q) for q in (False, True)
    )
    calls = {
        "fit": lambda: model.fit(X, y),
        "predict": lambda: model.predict(X),
        "apply": lambda: model.apply(X),
        "score": lambda: model.score(X, y),
        "evaluate": lambda: inspection.evaluate(model, X, y),
        "fit with quantiles": lambda: ranges.fit(X, y),
        "predict_interval": lambda: ranges.predict_interval(X),
        "partial_dependence": lambda: inspection.partial_dependence(
            model, X, 0 if interface == "NumPy" else "x0"
        ),
    }

    def finish(call):
        return result.compute() if dask.is_dask_collection(result := call()) else result

    return {name: timed(finish, call, seconds=0.3)[1] for name, call in calls.items()}


def time_interface(paths, interface):
    warnings.filterwarnings("ignore", "Sending large graph")
    options = {"n_workers": N_THREADS, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(**options) if interface == "2 workers" else nullcontext():
        return [time_calls(path, interface) for path in [paths[1], *paths]][1:]  # one warms up


def time_commands(path):
    model, output = path.with_suffix(".model"), path.with_suffix(".out.parquet")
    commands = {
        "train": [path, "--target", "y", "--model", model, *OPTIONS],
        "predict": [model, path, "--output", output, "--overwrite"],
        "evaluate": [model, path],
        "describe": [model],
    }
    return {name: measure(*DASKFOREST, name, *rest) for name, rest in commands.items()}


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        keep_bytecode(Path(scratch))
        paths = [Path(scratch, str(size)) for size in SIZES]
        for path, size in zip(paths, SIZES, strict=True):
            in_new_process(write_table, path, size)
        found = [in_new_process(time_interface, paths, interface) for interface in INTERFACES]
        print_header(
            "Seconds for " + " / ".join(f"{size:,}" for size in SIZES) + " rows", *INTERFACES
        )
        for name in found[0][0]:
            print_row(
                f"`{name}`", *(" / ".join(f"{run[name]:.2g}" for run in runs) for runs in found)
            )
        _, *runs = (time_commands(path) for path in [paths[0], *paths])
    print_header("Command, at those sizes", "Seconds", "Peak memory, MB")
    for name in runs[0]:
        seconds, memory = zip(*(run[name] for run in runs), strict=True)
        print_row(
            f"`{name}`",
            " / ".join(map("{:.1f}".format, seconds)),
            " / ".join(map("{:.0f}".format, memory)),
        )


if __name__ == "__main__":
    main()
