"""Data and assertions that many tests use."""

import time

import numpy as np
import pandas as pd


def assert_same_forest(one, other):
    """Every array of every tree is equal, bit for bit."""
    trees = zip(one.forest_.trees(), other.forest_.trees(), strict=True)
    for number, (first, second) in enumerate(trees):
        for name, a, b in zip(first._fields, first, second, strict=True):
            assert a.shape == b.shape, f"{name} of tree {number}"
            assert a.tobytes() == b.tobytes(), f"{name} of tree {number}"


def make_numbers(n_rows=600, n_features=6, missing=0.05, seed=0):
    """Features with gaps and ties, a noisy quantity, and three classes cut from it."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1] = np.round(2 * X[:, 1])
    quantity = X[:, 0] * X[:, 1] + 2 * X[:, 2] + rng.normal(size=n_rows)
    X[rng.random(X.shape) < missing] = np.nan
    return X, quantity, np.digitize(quantity, [-1, 1])


def make_frame(n_rows=600, seed=0):
    """As `make_numbers`, with a column of few levels and one of many."""
    X, quantity, _ = make_numbers(n_rows, 4, seed=seed)
    rng = np.random.default_rng(seed + 1)
    few, many = rng.integers(5, size=n_rows), rng.integers(70, size=n_rows)
    quantity = quantity + 3 * (few % 2) + many % 3
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame["few"] = pd.Series([f"f{level}" for level in few]).mask(rng.random(n_rows) < 0.05)
    frame["many"] = [f"m{level}" for level in many]
    return frame, quantity, np.array(["low", "middle", "high"])[np.digitize(quantity, [1, 3])]


def forbid_computing(*args, **kwargs):
    """A Dask scheduler for proving that a call is lazy."""
    raise AssertionError("something was computed")


def wait_until(condition):
    """For what a cluster does a moment after it is told."""
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")
