"""The public calls through each interface, at a small size, a usual one and ten times that.

python -m benchmarks.interfaces
"""

import argparse
import tempfile
import tracemalloc
import warnings
from contextlib import nullcontext
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
from matplotlib import pyplot
from sklearn.datasets import make_friedman1

import daskforest
from benchmarks.command_line import DASKFOREST, keep_bytecode, measure
from benchmarks.workloads import brief, in_new_process, print_header, print_row, timed, two_workers
from daskforest import export, inspection

SIZES, N_PARTITIONS = (1_000, 50_000, 500_000), 4
PARAMETERS = {"n_estimators": 32, "max_features": 6, "min_samples_leaf": 5, "random_state": 0}
OPTIONS = ["--trees", 32, "--max-features", 6, "--min-samples-leaf", 5, "--seed", 0]
INTERFACES = ("NumPy", "pandas", "Dask threads", "2 workers")


def write_table(path, n_rows, seed=0):
    X, y = make_friedman1(n_rows, 20, noise=1, random_state=seed)
    dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=y), N_PARTITIONS).to_parquet(path)


def read(path, interface):
    table = (pd if interface in INTERFACES[:2] else dd).read_parquet(path)
    X, y = table.drop(columns="y"), table["y"]
    return (X.to_numpy().copy(), y.to_numpy()) if interface == "NumPy" else (X, y)


def forest(**more):
    return daskforest.RandomForestRegressor(**PARAMETERS | more)


def calls_on(X, y, model, ranges, shallow):
    return {
        "fit": lambda: forest().fit(X, y),
        "fit, quantiles": lambda: forest(quantiles=True).fit(X, y),
        "tune": lambda: daskforest.tune(forest(), X, y),
        "predict": lambda: model.predict(X),
        "apply": lambda: model.apply(X),
        "score": lambda: model.score(X, y),
        "predict_interval": lambda: ranges.predict_interval(X),
        "evaluate": lambda: inspection.evaluate(model, X, y),
        "permutation_importance": lambda: inspection.permutation_importance(
            model, X, y, n_repeats=1
        ),
        "partial_dependence": lambda: inspection.partial_dependence(model, X, 0),
        "shap_values": lambda: inspection.shap_values(shallow, X).values,
        "proximity": lambda: inspection.proximity(model, X).neighbors,
        "report": lambda: inspection.report(model, X, y),
    }


def finish(call):
    return result.compute() if dask.is_dask_collection(result := call()) else result


def scheduler_for(interface):
    return two_workers() if interface == "2 workers" else nullcontext()


def seconds_of(call):
    return timed(finish, call, seconds=0.3)[1]


def megabytes_of(call):
    """The peak of what Python and NumPy allocate."""
    tracemalloc.start()
    finish(call)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def measure_interface(cost_of, paths, training, interface):
    warnings.filterwarnings("ignore", "Sending large graph")
    with scheduler_for(interface):
        kinds = {}, {"quantiles": True}, {"max_depth": 3}
        models = [forest(**kind).fit(*read(training, interface)) for kind in kinds]
        runs = [
            {
                name: cost_of(call)
                for name, call in calls_on(*read(path, interface), *models).items()
            }
            for path in paths
        ]
    return runs[1:]  # the first warms up


def print_interfaces(title, cost_of, paths, training, interfaces):
    given = cost_of, paths, training
    found = [in_new_process(measure_interface, *given, interface) for interface in interfaces]
    sizes = " / ".join(f"{int(path.name):,}" for path in paths[1:])
    print_header(f"{title} for {sizes} rows", *interfaces)
    for name in found[0][0]:
        print_row(f"`{name}`", *(by_size(runs, name) for runs in found))


def time_model_calls(path):
    """The calls that take a model and no rows."""
    X, y = read(path, "pandas")
    model, other = (forest(random_state=seed).fit(X, y) for seed in (0, 1))
    saved = path.with_suffix(".saved")
    calls = {
        "save": lambda: model.save(saved),
        "load": lambda: daskforest.load(saved),
        "merge": lambda: daskforest.merge([model, other]),
        "plot_tree": lambda: pyplot.close(inspection.plot_tree(model).figure),
        "to_onnx": lambda: export.to_onnx(model),
        "to_treelite": lambda: export.to_treelite(model),
    }
    return {name: timed(call, seconds=0.3)[1] for name, call in calls.items()}


def time_models(paths):
    return [time_model_calls(path) for path in [paths[0], *paths]][1:]


def by_size(runs, name):
    return brief(run[name] for run in runs)


def time_commands(path):
    model, output = path.with_suffix(".model"), path.with_suffix(".out.parquet")
    commands = {
        "train": [path, "--target", "y", "--model", model, *OPTIONS],
        "predict": [model, path, "--output", output, "--overwrite"],
        "evaluate": [model, path],
        "describe": [model],
        "report": [model, path, "--output", path.with_suffix(".html"), "--overwrite"],
        "export": [model, "--output", path.with_suffix(".onnx"), "--overwrite"],
    }
    return {name: measure(*DASKFOREST, name, *rest) for name, rest in commands.items()}


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        keep_bytecode(Path(scratch))
        paths = [Path(scratch, str(size)) for size in SIZES]
        for path, size in zip(paths, SIZES, strict=True):
            in_new_process(write_table, path, size)
        in_new_process(write_table, training := Path(scratch, "training"), SIZES[1], 1)
        print_interfaces("Seconds", seconds_of, [paths[0], *paths], training, INTERFACES)
        print_interfaces("Peak MB", megabytes_of, paths, training, ("NumPy", "Dask threads"))
        runs = in_new_process(time_models, paths)
        print_header("With a forest grown on those rows", "Seconds")
        for name in runs[0]:
            print_row(f"`{name}`", by_size(runs, name))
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
