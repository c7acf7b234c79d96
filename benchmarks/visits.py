"""The grower's time for each row and feature that it visits, beside a bare histogram loop.

python -m benchmarks.visits DATA_FOLDER
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np

import daskforest
from benchmarks.workloads import WORKLOADS, load, print_header, print_row, timed
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.runner import Runner
from daskforest.estimators.fitting import Fit

# Growth is stopped at each of these node sizes in turn. The differences are the cost of each band.
LEAST_ROWS = (2048, 33, 2)
BANDS = ("From 2,048 rows", "33 to 2,047", "Under 33")


@numba.njit
def add_up(bins, weights, histogram, n_repeats):
    for _ in range(n_repeats):
        for i in range(len(bins)):
            histogram[bins[i]] += weights[i]


def floor():
    """Nanoseconds to add a row to one of 256 bins, with all of it in the first cache."""
    bins, n_repeats = np.random.default_rng(0).integers(256, size=2048, dtype=np.uint8), 1000
    arrays = bins, np.ones(len(bins), np.int64), np.zeros(256, np.int64)
    add_up(*arrays, 1)
    return timed(add_up, *arrays, n_repeats, seconds=0.5)[1] / n_repeats / len(bins) * 1e9


def rows_in_splits(tree):
    """The sum over splits of their distinct rows."""
    rows, leaf_rows = [0] * len(tree.splits), tree.leaf_rows.tolist()
    for index, children in reversed(list(enumerate(tree.splits[["left", "right"]].tolist()))):
        rows[index] = sum(rows[child] if child >= 0 else leaf_rows[~child] for child in children)
    return sum(rows)


def costs(workload):
    """Seconds and visits for two trees on one thread, after binning, down to each of LEAST_ROWS."""
    parameters = workload.forest(daskforest)._parameters()
    with Runner(n_jobs=1) as runner:
        fit = Fit(Partitions(runner, workload.X, workload.y), parameters, workload.classify)
        whole = fit.recipe(parameters, seed=0)
        fit.grow(whole, range(1))
        recipes = [
            replace(whole, rules=replace(whole.rules, min_samples_split=n)) for n in LEAST_ROWS
        ]
        # In turns, so that a slow spell of the machine does not fall on one band.
        rounds = [[timed(fit.grow, r, range(2), seconds=0.2) for r in recipes] for _ in range(5)]
    for runs in zip(*rounds, strict=True):
        n_visits = sum(map(rows_in_splits, runs[0][0].trees())) * whole.rules.max_features
        yield min(seconds for _, seconds in runs), n_visits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    print_header("Nanoseconds a visit (share of the time)", "Whole tree", *BANDS)
    for name in WORKLOADS:
        totals = np.array(list(costs(load(folder, name))))
        (all_seconds, all_visits), bands = totals[-1], np.diff(totals, axis=0, prepend=0)
        cells = (
            f"{max(s, 0) / visits * 1e9:.1f} ({max(s, 0) / all_seconds:.0%})" for s, visits in bands
        )
        print_row(name, f"{all_seconds / all_visits * 1e9:.1f}", *cells)
    print_row("A bare histogram loop", f"{floor():.2f}", *[""] * len(BANDS))


if __name__ == "__main__":
    main()
