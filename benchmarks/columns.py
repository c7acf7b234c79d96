"""Text columns as they are, against scikit-learn; and the cost of a column of unique strings.

python -m benchmarks.columns DATA_FOLDER
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, metrics
from sklearn.model_selection import train_test_split

import daskforest
from benchmarks.workloads import read_table

TABLES = ("adult", "census_kdd", "ames", "flights")
SKLEARN_MAX_LEVELS = 255


def load(folder: Path, name: str, n_rows: int) -> tuple[pd.DataFrame, pd.Series]:
    table, y, _ = read_table(folder, name)
    table, y = table[:n_rows], y[:n_rows]
    return table, y > 15 if name == "flights" else y if name == "ames" else y == y.max()


def measure(library, X, y, seed, settings, **more) -> dict[str, float]:
    """Held-out AUC or RMSE, the seconds of the fit, and the error out of bag and held out."""
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
    classify = y.dtype == bool
    kind = library.RandomForestClassifier if classify else library.RandomForestRegressor
    model, started = kind(random_state=seed, **settings, **more), time.perf_counter()
    model.fit(X_train, y_train)
    result = {"seconds": time.perf_counter() - started}
    if classify:
        result["quality"] = metrics.roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    else:
        result["quality"] = metrics.root_mean_squared_error(y_test, model.predict(X_test))
    if more.get("oob_score"):
        result |= {"out of bag": 1 - model.oob_score_, "held out": 1 - model.score(X_test, y_test)}
    return result


def compare(X: pd.DataFrame, y: pd.Series, settings: dict, n_seeds: int) -> list[str]:
    levels = {name: X[name].astype("category") for name in X.select_dtypes(exclude="number")}
    codes = X.assign(**{name: column.cat.codes for name, column in levels.items()})
    codes = codes.mask(codes[list(levels)].lt(0).reindex(columns=X.columns, fill_value=False))
    native = [name for name in levels if len(levels[name].cat.categories) <= SKLEARN_MAX_LEVELS]
    for table in (X, codes):  # Compiles, or loads compiled code.
        measure(daskforest, table[:1000], y[:1000], 0, settings | {"n_estimators": 2})

    def mean(library, table, **more) -> pd.Series:
        runs = [measure(library, table, y, seed, settings, **more) for seed in range(n_seeds)]
        return pd.DataFrame(runs).mean()

    turns = [(mean(daskforest, X), mean(daskforest, codes)) for _ in range(3)]
    ours, ours_on_codes = (
        min(runs, key=lambda run: run.seconds) for runs in zip(*turns, strict=True)
    )
    peers = mean(ensemble, codes), mean(ensemble, codes, categorical_features=native)
    errors = mean(daskforest, X, oob_score=True)[["out of bag", "held out"]]
    figures = [result.quality for result in (ours, *peers)] + errors.tolist()
    return [*(f"{figure:.5g}" for figure in figures), f"{ours.seconds / ours_on_codes.seconds:.2f}"]


def fit_with_identifiers(n_rows: int, settings: dict, with_identifiers: bool) -> list[float]:
    """Error, peak megabytes of the process, and megabytes of the file."""
    random, n_all = np.random.default_rng(0), n_rows + n_rows // 4
    X = pd.DataFrame(random.standard_normal((n_all, 20), np.float32), copy=False).add_prefix("x")
    y = X.x0 * X.x1 + np.sin(3 * X.x2) + X.x3 + random.logistic(size=n_all) > 0
    if with_identifiers:
        X["id"] = "order-" + pd.Series(random.permutation(n_all), dtype="int64[pyarrow]").astype(
            str
        )
    model = daskforest.RandomForestClassifier(random_state=0, **settings).fit(
        X[:n_rows], y[:n_rows]
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder, "model"))
        return [1 - model.score(X[n_rows:], y[n_rows:]), peak, file.stat().st_size / 2**20]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=TABLES)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument(
        "--seeds", type=int, default=1, help="ames, being small, gets 5 times as many"
    )
    parser.add_argument("--rows", type=int, default=10**6, help="the most rows of any table")
    arguments = parser.parse_args()
    settings = {"n_estimators": arguments.trees, "n_jobs": 2}

    # First, because a new process starts with its parent's peak.
    print("| Columns | Error | Peak memory, MB | File, MB |\n|---|---|---|---|")
    for label, with_identifiers in (("20 numbers", False), ("and unique strings", True)):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            figures = pool.apply(fit_with_identifiers, (arguments.rows, settings, with_identifiers))
        print("| {} | {:.4f} | {:.0f} | {:.1f} |".format(label, *figures), flush=True)

    print(
        "\n| Table | daskforest | scikit-learn, codes | scikit-learn, native | Error out of bag "
        "| Error held out | Fit time over that on codes |\n" + "|---" * 7 + "|"
    )
    for name in arguments.tables:
        n_seeds, metric = (
            (5 * arguments.seeds, "RMSE") if name == "ames" else (arguments.seeds, "AUC")
        )
        cells = compare(*load(arguments.data, name, arguments.rows), settings, n_seeds)
        print(f"| {name}, {metric} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
