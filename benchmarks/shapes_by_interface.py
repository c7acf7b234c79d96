"""The shapes of `shapes.py` through pandas, Dask threads, a cluster and the command line.

python -m benchmarks.shapes_by_interface [--only NAME ...]
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import scipy.sparse

import daskforest
from benchmarks.command_line import DASKFOREST, keep_bytecode, measure
from benchmarks.interfaces import INTERFACES, N_PARTITIONS, finish, scheduler_for
from benchmarks.shapes import SHAPES
from benchmarks.workloads import brief, print_header, print_row, timed

WARM_UPS = "500 rows", "sparse, 2,000 one-hot"


def write(workload, folder):
    for name, X, y in ("train", *workload[:2]), ("test", *workload[2:4]):
        table = pd.DataFrame(X).add_prefix("x").assign(y=y)
        dd.from_pandas(table, N_PARTITIONS).to_parquet(folder / name, overwrite=True)


def tables_for(interface, workload, folder):
    """X, y and the rows to predict. Parquet holds no sparse matrix, so Dask gets its rows in chunks."""
    X, y, X_test = workload[:3]
    if interface == "NumPy":
        return X, y, X_test
    if scipy.sparse.issparse(X):
        if interface == "pandas":
            zeros = pd.SparseDtype(X.dtype, 0)
            X, X_test = (pd.DataFrame(rows.toarray()).astype(zeros) for rows in (X, X_test))
        else:
            X, X_test = (
                da.from_array(rows, (-(-rows.shape[0] // N_PARTITIONS), -1), asarray=False)
                for rows in (X, X_test)
            )
        return X, y, X_test
    reader = pd if interface == "pandas" else dd
    train, test = (reader.read_parquet(folder / name) for name in ("train", "test"))
    return train.drop(columns="y"), train["y"], test.drop(columns="y")


def time_calls(model, X, y, X_test):
    fit = timed(model.fit, X, y, seconds=1.5)[1]
    return fit, timed(finish, lambda: model.predict(X_test), seconds=0.5)[1]


def time_commands(parameters, folder):
    options = [] if parameters.pop("oob_score", False) else ["--no-oob"]
    if marked := parameters.pop("categorical_features", None):
        options += ["--categorical", *(f"x{position}" for position in marked)]
    for name, value in parameters.items():
        options += [f"--{name.replace('_', '-')}", value]
    model, output = folder / "model", folder / "scored.parquet"
    train = "train", folder / "train", "--target", "y", "--model", model, "--seed", 0, *options
    predict = "predict", model, folder / "test", "--output", output, "--overwrite"
    return [measure(*DASKFOREST, *command)[0] for command in (train, predict)]


def time_shapes(names, interface, scratch):
    with scheduler_for(interface):
        for name in [*WARM_UPS, *names]:
            make, own = SHAPES[name]
            workload, folder = make(), scratch / str(list(SHAPES).index(name))
            is_sparse = scipy.sparse.issparse(workload.X)
            if not (is_sparse or folder.exists()):
                write(workload, folder)
            if interface in INTERFACES:
                tables = tables_for(interface, workload, folder)
                yield name, time_calls(workload.forest(daskforest, **own), *tables)
            else:
                yield name, () if is_sparse else time_commands(workload.parameters | own, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=SHAPES)
    names, interfaces = parser.parse_args().only, (*INTERFACES, "Commands")
    warnings.simplefilter("ignore")  # of large graphs
    with tempfile.TemporaryDirectory() as scratch:
        keep_bytecode(Path(scratch))
        found = [dict(time_shapes(names, interface, Path(scratch))) for interface in interfaces]
    print_header("Seconds to fit / predict", *interfaces)
    for name in names:
        print_row(name, *(brief(column[name]) for column in found))


if __name__ == "__main__":
    main()
