"""The commands, timed as whole processes; scoring is set against pandas with scikit-learn.

python -m benchmarks.command_line DATA_FOLDER
"""

import argparse
import gzip
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DASKFOREST = [sys.executable, "-m", "daskforest"]
PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
LEAF_ROWS, FEATURE_SHARE = 5, 1 / 3


def measure(*command: object, repeats: int = 1) -> tuple[float, float]:
    """The least seconds of some runs, and that run's peak memory in megabytes."""
    runs = []
    for _ in range(repeats):
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"Failed: {command}")
        runs.append((time.perf_counter() - started, usage.ru_maxrss / 1024))
    return min(runs)


def keep_bytecode(folder: Path) -> None:
    """Warm runs have bytecode, also where the environment neither holds nor writes any."""
    os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(folder / "bytecode"))


# These run in processes of their own, and import there: a child starts with its parent's peak memory.


def prepare(source: str, folder: str, n_rows: str, n_trees: str) -> None:
    """Write the inputs, and fit the peer."""
    import pandas as pd
    from sklearn.ensemble import RandomForestRegressor

    table = pd.read_parquet(source)[: int(n_rows)]
    table.to_parquet(Path(folder, "all.parquet"))
    for copy in range(10):
        table.to_parquet(Path(folder, f"copy-{copy}.parquet"))
    pd.concat([table] * 10).to_parquet(
        Path(folder, "one-group.parquet"), index=False, row_group_size=10 * len(table)
    )
    header, rows = (
        gzip.compress(part.to_csv(index=False, header=not len(part)).encode(), 1)
        for part in (table[:0], table)
    )
    for n_copies in (1, 10):
        Path(folder, f"{n_copies}.csv.gz").write_bytes(header + rows * n_copies)
    y = table.pop("delay")
    levels = {name: table[name].astype("category").dtype for name in ("origin", "destination")}
    model = RandomForestRegressor(
        int(n_trees),
        min_samples_leaf=LEAF_ROWS,
        max_features=FEATURE_SHARE,
        n_jobs=-1,
        random_state=0,
    )
    Path(folder, "peer.pickle").write_bytes(
        pickle.dumps((levels, model.fit(as_codes(table, levels), y)))
    )


def as_codes(table, levels):
    return table.assign(
        **{name: table[name].astype(kind).cat.codes for name, kind in levels.items()}
    )


def score_with_peer(folder: str) -> None:
    import pandas as pd

    levels, model = pickle.loads(Path(folder, "peer.pickle").read_bytes())
    table = pd.read_parquet(Path(folder, "all.parquet"), columns=list(model.feature_names_in_))
    predictions = pd.DataFrame({"prediction": model.predict(as_codes(table, levels))})
    predictions.to_parquet(Path(folder, "peer-out.parquet"))


def in_process(function, *arguments: object) -> list[object]:
    call = f"import runpy, sys; runpy.run_path(sys.argv[1])[{function.__name__!r}](*sys.argv[2:])"
    return [sys.executable, "-c", call, __file__, *arguments]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trees", type=int, default=32)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()

    def report(label: str, *command: object, repeats: int = arguments.repeats) -> None:
        print(
            "| {} | {:.2f} | {:.0f} |".format(label, *measure(*command, repeats=repeats)),
            flush=True,
        )

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        model, table = folder / "model", folder / "all.parquet"
        keep_bytecode(folder)
        print("| Command | Seconds | Peak memory, MB |\n|---|---|---|")
        report("`--help`", *DASKFOREST, "--help")
        report(
            "`train`, penguins",
            *DASKFOREST,
            "train",
            PENGUINS,
            "--target",
            "species",
            "--model",
            model,
        )
        source = arguments.data / "flights_3m.parquet"
        measure(*in_process(prepare, source, folder, arguments.rows, arguments.trees))
        forest = [
            "--trees",
            arguments.trees,
            "--min-samples-leaf",
            LEAF_ROWS,
            "--max-features",
            FEATURE_SHARE,
            "--seed",
            0,
        ]
        report(
            "`train`, flights_3m",
            *DASKFOREST,
            "train",
            table,
            "--target",
            "delay",
            "--model",
            model,
            *forest,
            repeats=1,
        )
        predict = [*DASKFOREST, "predict", "--overwrite", "--output", folder / "out.parquet", model]
        report("`predict`, flights_3m", *predict, table)
        report("the same with pandas and scikit-learn", *in_process(score_with_peer, folder))
        for label, name in {
            "ten times the rows": "copy-*.parquet",
            "those in one row group": "one-group.parquet",
            "flights_3m as gzipped CSV": "1.csv.gz",
            "ten times the rows in one such file": "10.csv.gz",
        }.items():
            report(f"`predict`, {label}", *predict, folder / name, repeats=1)


if __name__ == "__main__":
    main()
