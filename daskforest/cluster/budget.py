"""How much memory a fit or a forest may use.

Two Dask settings override the defaults: `daskforest.task-memory` bounds what one task holds, and
`daskforest.client-memory` the trees that the calling process holds. Neither changes the forest.
"""

from typing import NamedTuple

import dask
from dask.utils import parse_bytes
from distributed.system import MEMORY_LIMIT

from daskforest.cluster.runner import Runner

# Workers start to spill at 60 to 70% of their limit, and are killed at 95%.
_USABLE_SHARE, _SPILL_SHARE, _FATAL_SHARE = 0.65, 0.7, 0.95
_SUDDEN_SHARE = 0.18  # what tasks may take at once in a worker that is full enough to spill
_INTERPRETER_BYTES = 330 * 10**6  # Python with Dask, pandas, Arrow and Numba loaded
_CLIENT_SHARE = 0.5


class Budget(NamedTuple):
    """The smallest worker's usable bytes, and how its threads and the cluster share them."""

    process: int  # `worker`, or the user's setting
    limit: int
    threads: int  # of that worker
    n_workers: int
    is_set: bool  # by the user, as a bound on each task, shared inputs included

    @property
    def worker(self) -> int:
        """What that worker can hold without spilling, whatever the setting."""
        return _usable(self.limit)

    def fits(self, shared: int, private: int) -> bool:
        """Whether tasks fit that each need `private` bytes beside `shared` ones."""
        return shared <= self.shared_room(private)

    def shared_room(self, private: int) -> int:
        return self.process - private * (1 if self.is_set else self.threads)

    def private_room(self, shared: int) -> int:
        return (self.process - shared) // (1 if self.is_set else self.threads)

    def room_beside(self, spillable: int) -> int:
        """For each task, when the workers hold results of this total size between them."""
        if self.is_set:
            return self.process
        sudden = min(int(self.limit * _SUDDEN_SHARE), self.process)
        left = self.process - spillable // self.n_workers
        # Smaller tasks cost less than spilling does, up to a point.
        return (left if 2 * left >= sudden else sudden) // self.threads

    def room_to_survive(self, spillable: int) -> int:
        """For all of a worker's tasks together, up to the point at which it is killed."""
        held = min(_INTERPRETER_BYTES + spillable // self.n_workers, self.limit * _SPILL_SHARE)
        return int(self.limit * _FATAL_SHARE - held)


def _setting(name: str) -> int | None:
    value = dask.config.get(f"daskforest.{name}", None)
    try:
        size = None if value is None else parse_bytes(value)
    except (AttributeError, TypeError, ValueError):
        size = 0
    if size is not None and size <= 0:
        raise ValueError(f"daskforest.{name} must be a size such as '512MB', not {value!r}.")
    return size


def _usable(limit: int) -> int:
    return max(int(limit * _USABLE_SHARE) - _INTERPRETER_BYTES, limit // 10)


def budget_of(runner: Runner, wait: bool = True) -> Budget:
    """Without `wait`, a cluster that has no workers yet is taken to be like this machine."""
    machines = [(MEMORY_LIMIT, runner.n_threads)]
    if runner.client is not None:
        workers = runner.workers() if wait else runner.client.scheduler_info(-1)["workers"]
        found = [(w["memory_limit"] or MEMORY_LIMIT, w["nthreads"]) for w in workers.values()]
        machines = found or machines
    limit = min(limit for limit, _ in machines)
    threads = max(-(-threads * limit // own) for own, threads in machines)
    chosen = _setting("task-memory")
    return Budget(chosen or _usable(limit), limit, threads, len(machines), chosen is not None)


def client_budget() -> int:
    return _setting("client-memory") or int(MEMORY_LIMIT * _CLIENT_SHARE)
