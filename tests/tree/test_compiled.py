"""The arithmetic under the kernels, and how they are cached."""

import os
import subprocess
import sys

import numba
import numpy as np

from daskforest.tree.arithmetic import log2
from daskforest.tree.pointers import pointer
from daskforest.tree.simd import load, store


def test_our_logarithm_matches_numpys():
    @numba.njit
    def apply(values):
        for i in range(0, len(values), 4):
            store(pointer(values), i, log2(load(pointer(values), i, 4)))

    values = np.append(np.exp(np.random.default_rng(0).uniform(-40, 40, 9996)), [1, 2, 2**51, 0.5])
    logs = values.copy()
    apply(logs)
    np.testing.assert_allclose(logs, np.log2(values), rtol=1e-15, atol=1e-15)
    assert logs[-4:].tolist() == [0, 1, 51, -1]


def test_compiling_is_announced_and_later_processes_reuse_it(tmp_path):
    command = [sys.executable, "-c", "from daskforest.tree.keys import subkey; subkey(1, 2)"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert "compiling" in first.stderr
    assert second.stderr == ""
