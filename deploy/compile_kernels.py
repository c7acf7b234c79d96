"""Fill Numba's cache by using each path once, so that no worker starts by compiling."""

import tempfile

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse

import daskforest

rng = np.random.default_rng(0)
for dtype in np.float32, np.float64:
    X = pd.DataFrame(rng.normal(size=(2000, 3)).astype(dtype), columns=["a", "b", "c"])
    for table in X, X.assign(kind=rng.choice(["p", "q", "r"], len(X))):
        for budget in None, "40kB":
            model = daskforest.RandomForestClassifier(2, oob_score=True, ccp_alpha=1e-9)
            with dask.config.set({"daskforest.task-memory": budget}):
                model.fit(dd.from_pandas(table, 2), rng.integers(2, size=len(X)))
        with tempfile.TemporaryDirectory() as folder:
            model.save(f"{folder}/model")
            daskforest.load(f"{folder}/model").predict(table)
    sparse = scipy.sparse.random_array((2000, 100), density=0.01, dtype=dtype)
    daskforest.RandomForestRegressor(2).fit(sparse, X.a).predict(sparse)
