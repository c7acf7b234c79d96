"""A training job for a cluster: will a flight arrive over 15 minutes late?

    python examples/train_job.py examples/flights.parquet late.dforest --scheduler tcp://HOST:8786

It replaces the model only if the new one does well enough on the latest flights. Otherwise it exits
with status 1, so that whatever scheduled it can raise the alarm.
"""

import argparse
import sys
from contextlib import nullcontext

import dask.dataframe as dd
import pandas as pd
from dask.distributed import Client

from daskforest import RandomForestClassifier
from daskforest.inspection import evaluate

FEATURES = ["departure", "sched_arr_time", "carrier", "origin", "dest", "distance"]


def train(arguments: argparse.Namespace) -> None:
    flights = dd.read_parquet(arguments.data).dropna(subset=["arr_delay"])
    flights["late"] = flights["arr_delay"] > 15

    # The model will score future flights, so it is tested on those after its training data.
    last_day = flights["departure"].max().compute()
    is_recent = flights["departure"] > last_day - pd.Timedelta(days=60)
    past, recent = flights[~is_recent], flights[is_recent]

    model = RandomForestClassifier(arguments.trees, min_samples_leaf=50, random_state=0, verbose=1)
    model.fit(past[FEATURES], past["late"], checkpoint=arguments.checkpoint)
    quality = evaluate(model, recent[FEATURES], recent["late"])
    print(quality)
    auc = quality.metrics["auc"]
    if not auc >= arguments.min_auc:
        sys.exit(f"ROC AUC is {auc:.3f}, below {arguments.min_auc}: nothing was saved.")
    model.metadata_ |= {"target": "late", "data": arguments.data, "auc": auc}
    model.save(arguments.model)  # in one step: a scoring job never sees half a file


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a model of late flights.")
    parser.add_argument("data", help="Parquet files that every worker can read")
    parser.add_argument("model", help="where to save the model")
    parser.add_argument("--scheduler", help="a Dask scheduler's address (default: local threads)")
    parser.add_argument("--checkpoint", help="a folder for this data, from which a retry resumes")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--min-auc", type=float, default=0.55)
    arguments = parser.parse_args()
    with Client(arguments.scheduler) if arguments.scheduler else nullcontext():
        train(arguments)
