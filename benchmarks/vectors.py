"""Fit and predict with the kernels compiled for narrower vectors than this CPU has. x86-64 only.

python -m benchmarks.vectors DATA_FOLDER
"""

import argparse
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.stats import gmean

from benchmarks.peers import OURS, measure
from benchmarks.workloads import WORKLOADS, in_new_process, print_header, print_row

# Unless features are listed, Numba takes those of this CPU, whatever the name.
TARGETS = {
    "This CPU": {},
    "AVX2 alone": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"},
    "Generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}


def seconds_for(target, folder, name, caches):
    with patch.dict(os.environ, TARGETS[target], NUMBA_CACHE_DIR=str(Path(caches, target))):
        found = in_new_process(measure, OURS, folder, name, False)[OURS]
    return found["fit"], found["predict"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    print_header("Time over this CPU's, fit / predict", *list(TARGETS)[1:])
    ratios = []
    with tempfile.TemporaryDirectory() as caches:
        for name in WORKLOADS:
            rounds = [[seconds_for(t, folder, name, caches) for t in TARGETS] for _ in range(2)]
            native, *others = np.min(rounds, axis=0)
            ratios.append(np.divide(others, native))
            print_ratios(name, ratios[-1])
    print_ratios("Geometric mean", gmean(ratios))


def print_ratios(label, ratios):
    print_row(label, *(f"{fit:.2f} / {predict:.2f}" for fit, predict in ratios))


if __name__ == "__main__":
    main()
