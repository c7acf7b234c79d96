"""A batch scoring job that keeps each flight's identifiers beside its probabilities.

    python examples/score_job.py late.dforest examples/flights.parquet scores --scheduler tcp://HOST:8786

Workers read, score and write their own partitions, so no row passes through this process. The file
_SUCCESS appears last, for whatever waits on the result.
"""

import argparse
import sys
from contextlib import nullcontext

import dask.dataframe as dd
import fsspec
from dask.distributed import Client

import daskforest

IDENTIFIERS = ["carrier", "flight", "departure"]


def score(arguments: argparse.Namespace) -> None:
    storage, folder = fsspec.url_to_fs(arguments.output)
    if storage.exists(folder) and storage.ls(folder):
        sys.exit(f"{arguments.output} is not empty. Give each run a folder of its own.")
    model = daskforest.load(arguments.model)
    flights = dd.read_parquet(arguments.data)

    # The model picks its columns by name. The result is lazy, with the partitions and index of
    # `flights`, so the two line up row by row without a join.
    probabilities = model.predict_proba(flights)
    scores = flights.assign(**{name: probabilities[name] for name in probabilities.columns})
    scores[[*IDENTIFIERS, *probabilities.columns]].to_parquet(arguments.output, write_index=False)
    storage.touch(f"{folder}/_SUCCESS")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Score flights with a saved classifier.")
    parser.add_argument("model", help="a file from train_job.py")
    parser.add_argument("data", help="Parquet files that every worker can read")
    parser.add_argument("output", help="a new folder that every worker can write")
    parser.add_argument("--scheduler", help="a Dask scheduler's address (default: local threads)")
    arguments = parser.parse_args()
    with Client(arguments.scheduler) if arguments.scheduler else nullcontext():
        score(arguments)
