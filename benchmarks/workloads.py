"""The tables that the benchmarks run on, and what they share for timing and printing."""

import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1

N_THREADS = 2
WORKLOADS = (
    "noisy",
    "covertype",
    "flights_3m",
    "fashion_mnist",
    "friedman",
    "census_kdd",
    "california",
    "rare",
)


class Workload(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    parameters: dict

    @property
    def classify(self):
        return self.y.dtype.kind != "f"

    def forest(self, library, **more):
        kind = library.RandomForestClassifier if self.classify else library.RandomForestRegressor
        return kind(**{"n_jobs": N_THREADS, "random_state": 0} | self.parameters | more)

    def error(self, predicted):
        """The share of wrong labels, or RMSE."""
        if self.classify:
            return float(np.mean(predicted != self.y_test))
        return float(np.sqrt(np.mean((predicted - self.y_test) ** 2)))


def read_table(folder: Path, name: str) -> tuple[pd.DataFrame, pd.Series, bool]:
    """Shuffled features and target, and whether the target is a class."""
    facts = json.loads((folder / "datasets.json").read_text())[name]
    table = pd.read_parquet(folder / f"{name}.parquet").drop(columns=facts["drop"])
    table = table.dropna(subset=facts["target"]).sample(frac=1, random_state=0, ignore_index=True)
    return table, table.pop(facts["target"]), facts["task"] == "classification"


def as_codes(table: pd.DataFrame) -> pd.DataFrame:
    """Text as integer codes, for the peers that take only numbers."""
    text = table.select_dtypes(exclude="number")
    return table.assign(**{name: pd.factorize(text[name], sort=True)[0] for name in text})


def noisy(n_rows, n_features=28):
    """Standard normal features, up to 14 of them informative, and logistic noise in the label."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features), np.float32)
    signal = X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3] / 2 + np.sin(2 * X[:, 4]) + X[:, 5:14].sum(1) / 4
    return X, (signal + rng.logistic(size=n_rows) > 0).astype(np.int32)


def rare(n_rows):
    """A class of 1% among 70 continuous features."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 70), np.float32)
    risk = X[:, 0] * X[:, 1] + 0.6 * X[:, 2:10].sum(1) + rng.logistic(0, 0.5, n_rows)
    return X, (risk > np.quantile(risk, 0.99)).astype(np.int32)


def split(X, y, **parameters) -> Workload:
    cut = len(y) * 4 // 5
    return Workload(X[:cut], y[:cut], X[cut:], y[cut:], parameters)


def load(folder: Path, name: str) -> Workload:
    """One of WORKLOADS, as float32 in C order, which no peer has to convert."""
    if name in ("noisy", "rare"):
        X, y = noisy(1_250_000) if name == "noisy" else rare(500_000)
    elif name == "friedman":
        X, y = make_friedman1(625_000, 20, noise=1, random_state=0)
    else:
        table, target, classify = read_table(folder, name)
        X = as_codes(table).to_numpy(np.float32)
        y = pd.factorize(target, sort=True)[0] if classify else target.to_numpy(float)
    parameters = {"n_estimators": 100 if name == "california" else 32}
    if y.dtype.kind == "f":
        parameters |= {"max_features": X.shape[1] // 3, "min_samples_leaf": 5}
    return split(np.ascontiguousarray(X, np.float32), y, **parameters)


def timed(function, *arguments, seconds=0.0):
    """The result and the best time of a call, repeated until `seconds` have passed."""
    best, spent = np.inf, 0.0
    while True:
        started = time.perf_counter()
        result = function(*arguments)
        taken = time.perf_counter() - started
        best, spent = min(best, taken), spent + taken
        if spent >= seconds:
            return result, best


def in_new_process(function, *arguments):
    """Keeps one library's thread pools and freed memory out of another's figures."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def brief(figures):
    """Each to two significant digits."""
    return " / ".join(np.format_float_positional(f, 2, False, False, "-") for f in figures)


def two_workers():
    from distributed import Client

    return Client(n_workers=N_THREADS, threads_per_worker=1, dashboard_address="127.0.0.1:0")
