"""Fit beside the forests that run on clusters, each with 2 cores and listening on loopback. Needs Java.

python -m benchmarks.cluster_peers DATA_FOLDER [--only WORKLOAD ...]
"""

import argparse
import os
import socket
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import sklearn.ensemble

import daskforest
from benchmarks.workloads import (
    N_THREADS,
    in_new_process,
    load,
    print_header,
    print_row,
    timed,
    two_workers,
)

N_TREES = 8
LEAF_ROWS = {"covertype": 1, "noisy": 50}
JAVA_MEMORY_GB, WARM_ROWS = 14, 5000


def warm_and_fit(workload, library):
    workload.forest(library, n_estimators=4).fit(workload.X[:50_000], workload.y[:50_000])
    return timed(workload.forest(library).fit, workload.X, workload.y)


def on_dask(workload, _scratch):
    with two_workers():
        model, seconds = warm_and_fit(workload, daskforest)
    return seconds, model.predict(workload.X_test)


def on_joblib(workload, _scratch):
    with two_workers(), joblib.parallel_config(backend="dask"):
        model, seconds = warm_and_fit(workload, sklearn.ensemble)
    return seconds, model.predict(workload.X_test)


def write_files(workload, scratch):
    """The rows to warm up on, to train on and to predict."""
    parts = [(workload.X[:WARM_ROWS], workload.y[:WARM_ROWS]), workload[:2], workload[2:4]]
    for index, (X, y) in enumerate(parts):
        path = str(scratch / f"{index}.parquet")
        pd.DataFrame(X).add_prefix("x").assign(y=y, row=np.arange(len(y))).to_parquet(path)
        yield path


def on_spark(workload, scratch):
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.ml.classification import RandomForestClassifier
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.memory": f"{JAVA_MEMORY_GB}g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.maxResultSize": 0,
        "spark.local.dir": str(scratch),
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    with (
        SparkSession.builder.master(f"local[{N_THREADS}]")
        .config(map=settings)
        .getOrCreate() as spark
    ):
        spark.sparkContext.setLogLevel("ERROR")
        names = [f"x{i}" for i in range(workload.X.shape[1])]
        assemble = VectorAssembler(inputCols=names, outputCol="features").transform
        warm, train, test = (
            assemble(spark.read.parquet(path)).drop(*names).repartition(N_THREADS).cache()
            for path in write_files(workload, scratch)
        )
        train.count()
        # 30 is the greatest depth that it accepts.
        forest = RandomForestClassifier(
            labelCol="y",
            maxDepth=30,
            minInstancesPerNode=workload.parameters["min_samples_leaf"],
            featureSubsetStrategy="sqrt",
            seed=0,
        )
        forest.setNumTrees(2).fit(warm)
        model, seconds = timed(forest.setNumTrees(workload.parameters["n_estimators"]).fit, train)
        rows = model.transform(test).select("row", "prediction").collect()
    return seconds, np.array([prediction for _, prediction in sorted(rows)])


def on_h2o(workload, scratch):
    os.environ["DO_NOT_TRACK"] = "1"
    import h2o
    from h2o.backend import H2OLocalServer
    from h2o.estimators import H2ORandomForestEstimator

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (members := scratch / "members").write_text(f"127.0.0.1:{port}\n")  # or it would multicast
    with H2OLocalServer.start(
        nthreads=N_THREADS,
        max_mem_size=JAVA_MEMORY_GB << 30,
        ice_root=str(scratch),
        port=str(port),
        jvm_custom_args=[f"-Dai.h2o.flatfile={members}"],
        bind_to_localhost=True,
        verbose=False,
    ) as server:
        h2o.connect(server=server, verbose=False, telemetry=False)
        h2o.no_progress()
        warm, train, test = (
            h2o.import_file(path).drop("row") for path in write_files(workload, scratch)
        )

        def fit(rows, n_trees):
            rows["y"] = rows["y"].asfactor()
            # Depth 0 is unlimited. It would otherwise score itself every few seconds.
            model = H2ORandomForestEstimator(
                ntrees=n_trees,
                max_depth=0,
                min_rows=workload.parameters["min_samples_leaf"],
                score_tree_interval=n_trees,
                seed=0,
            )
            return timed(lambda: model.train(y="y", training_frame=rows))

        fit(warm, 2)
        model, seconds = fit(train, workload.parameters["n_estimators"])
        shares = model.predict(test).as_data_frame().drop(columns="predict")
    return seconds, shares.to_numpy().argmax(axis=1)


LIBRARIES = {
    "daskforest": on_dask,
    "scikit-learn on joblib": on_joblib,
    "Spark MLlib": on_spark,
    "H2O": on_h2o,
}


def measure(library, folder, name, n_rows):
    workload = load(folder, name)
    workload = workload._replace(
        X=workload.X[:n_rows],
        y=workload.y[:n_rows],
        parameters={"n_estimators": N_TREES, "min_samples_leaf": LEAF_ROWS[name]},
    )
    with tempfile.TemporaryDirectory() as scratch:
        seconds, predicted = LIBRARIES[library](workload, Path(scratch))
    return seconds, workload.error(predicted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=LEAF_ROWS, default=LEAF_ROWS)
    parser.add_argument("--rows", type=int, help="train on fewer, for a quick run")
    arguments = parser.parse_args()
    print_header("Workload", "Library", "Fit, s", "Error", "Our speed-up")
    for name in arguments.only:
        found = []
        for library in LIBRARIES:
            found.append(in_new_process(measure, library, arguments.data, name, arguments.rows))
            seconds, error = found[-1]
            ratio = f"{seconds / found[0][0]:.1f}×" if len(found) > 1 else ""
            print_row(name, library, f"{seconds:.3g}", f"{error:.4f}", ratio)


if __name__ == "__main__":
    main()
