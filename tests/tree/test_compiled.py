"""The arithmetic under the kernels, and how they are cached."""

import hashlib
import os
import subprocess
import sys
from itertools import chain
from pathlib import Path

import numba
import numpy as np

from daskforest import RandomForestRegressor
from daskforest.tree.arithmetic import log2
from daskforest.tree.pointers import pointer
from daskforest.tree.simd import load, store
from tests.tree.test_properties import random_job
from tests.tree.test_rarities import make_rare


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


def digest_of_forests():
    """Random jobs, a table that is large enough to be copied into blocks, and a wide, sparse one."""
    X = np.random.default_rng(0).normal(size=(40_000, 20))
    large = RandomForestRegressor(2, max_features=5, random_state=0), X, X[:, 0] * X[:, 1], None
    X, y, _ = make_rare(0, 1300, missing=0, usual=(0,))
    sparse = RandomForestRegressor(2, max_features=30, random_state=0), X, y, None
    digest = hashlib.sha256()
    for model, X, y, weights in large, sparse, *map(random_job, range(60)):
        model.set_params(bootstrap=True).fit(X, y, weights)
        for array in model.predict(X), *chain(*model.forest_.trees()):
            digest.update(array.tobytes())
    return digest.hexdigest()


def test_a_cpu_without_vector_extensions_gives_the_same_forests(tmp_path):
    program = "from tests.tree.test_compiled import *; print(digest_of_forests())"
    generic = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    root = Path(__file__).parents[2]
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | generic, cwd=root, text=True
    )
    assert output.strip() == digest_of_forests()
