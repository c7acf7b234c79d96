"""Run `daskforest train` on workers that SLURM starts. Other arguments are passed on to it.

    python deploy/slurm_train.py --jobs 4 --queue batch -- DATA --target COLUMN --model FILE

Start it in a folder, and from a Python environment, that the nodes share.
"""

import argparse
import sys
import tempfile

from dask_jobqueue import SLURMCluster
from distributed import Client

from daskforest.cli.main import main as daskforest


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=4, help="workers, each a job of its own")
    parser.add_argument("--cores", type=int, default=8, help="of each worker")
    parser.add_argument("--memory", default="32GiB", help="of each worker")
    parser.add_argument("--walltime", default="02:00:00")
    parser.add_argument("--queue")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network between the nodes, such as ib0")
    parser.add_argument("train", nargs="+", help="after --, the arguments of daskforest train")
    options = vars(parser.parse_args())
    n_jobs, train = options.pop("jobs"), options.pop("train")
    with (
        tempfile.TemporaryDirectory(prefix=".tls-", dir=".") as private,
        SLURMCluster(
            processes=1,  # the threads of a job share one copy of the table
            security=True,  # mutual TLS, with keys made for this run
            shared_temp_directory=private,
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
            **options,
        ) as cluster,
        Client(cluster),
    ):
        # Unlike `scale`, this replaces a job that reaches its walltime.
        cluster.adapt(minimum_jobs=n_jobs, maximum_jobs=n_jobs)
        return daskforest(["train", *train])


if __name__ == "__main__":
    sys.exit(main())
