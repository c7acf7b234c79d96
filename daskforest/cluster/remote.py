"""Running graphs on a cluster: which workers get them, how many at once, and after a worker dies."""

import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from operator import length_hint
from typing import Any

import distributed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.sizeof import sizeof
from distributed import Future, KilledWorker

import daskforest
from daskforest.cluster.tasks import Tasks

_FETCH_BYTES = 16 * 2**20  # small results are fetched together, up to this much
_FETCH_SECONDS, _POLL_SECONDS, _LAST_TASKS = 1.0, 0.02, 8
# Dask gives up on a task that was on four workers when they died, whatever they died of.
_MOST_REVIVALS = 8
_REVIVAL_SECONDS = 0.1  # the scheduler's word of a revival comes a moment later


def require_version(wanted: str, found: str, where: str) -> None:
    if found != wanted:
        raise RuntimeError(
            f"daskforest is {wanted} on the client but {found} on {where}. Install the same version "
            "on the client, the scheduler and every worker."
        )


def release(futures: Iterable[Future]) -> None:
    """The scheduler drops tasks that nobody waits for. Tracebacks would keep futures alive."""
    for future in futures:
        future.release()


class Remote:
    """One call's dealings with a cluster."""

    def __init__(self, client: distributed.Client) -> None:
        self.client = client
        self._checked: set[str] = set()
        self._revivals: Counter[Any] = Counter()
        self._submitted: list[Any] = []

    def check(self) -> dict[str, int]:
        """Each worker's threads. Refuses a cluster with another daskforest, or none."""

        def version() -> str:  # nested, so that it travels as code and needs nothing installed
            try:
                return __import__("daskforest").__version__
            except (AttributeError, ImportError):
                return "not installed"

        threads, found = self.client.nthreads(), {}
        if new := [worker for worker in threads if worker not in self._checked]:
            answers = self.client.run(version, workers=new, on_error="ignore")
            found = {f"worker {worker}": answer for worker, answer in answers.items()}
        if not self._checked:
            found["the scheduler"] = self.client.run_on_scheduler(version)
        for where, answer in found.items():
            require_version(daskforest.__version__, answer, where)
        self._checked.update(["scheduler", *new])
        return threads

    def threads(self) -> dict[str, int]:
        """As `check`, but waits for a worker, giving an adaptive cluster a reason to start one."""
        while not (threads := self.check()):
            distributed.wait(self.client.submit(os.getpid, pure=False))
        return threads

    def submit(self, tasks: Tasks, keys: list[Any], spread: bool = False) -> list[Future]:
        """Start the `keys` of a graph. `spread` is for `tasks.keys`: see `Runner.stream`."""
        homes, threads = tasks.homes, self.threads()
        # The scheduler queues a large set of tasks with few inputs, and feeds every worker from it,
        # new ones too. A small set would go only to the workers that hold its inputs.
        if spread and len(tasks.keys) <= 2 * sum(threads.values()):
            homes = homes | self._deal(tasks.keys, threads)
        self._submitted += keys
        with warnings.catch_warnings():
            # Large literals are deliberate: see `literals`.
            warnings.filterwarnings("ignore", "Sending large graph")
            # Given a plain dict, the client would hash every task and literal to name it.
            return self.client.get(_placed(tasks.graph, homes), keys, sync=False)

    def finished(self, futures: list[Future]) -> Iterator[Future]:
        """Each future once its result exists."""
        for future in distributed.as_completed(futures, loop=self.client.loop):
            self._through_deaths(lambda: _settle(future))  # noqa: B023
            yield future

    def results(
        self, tasks: Tasks, steps: Tasks | None, spread: bool, ahead: int | None
    ) -> Iterator[tuple[Any, Any]]:
        """Each key with its result, which the cluster then drops. Steps come without a result."""
        wanted, running, n_together = set(tasks.keys), dict[Any, Future](), 1
        waiting = iter(dict.fromkeys(tasks.keys + (steps or tasks).keys))
        finished = distributed.as_completed(loop=self.client.loop)

        def start_more() -> None:
            n_more = ahead and max(ahead * sum(self.threads().values()) - len(running), 0)
            if keys := list(islice(waiting, n_more)):
                graph = {key: tasks.graph[key] for key in keys} if ahead else tasks.graph
                futures = self.submit(replace(tasks, graph=graph), keys, spread)
                running.update(zip(keys, futures, strict=True))
                finished.update(futures)

        try:
            start_more()
            for first in finished:
                # A fetch costs about as much as a task does, so it waits a little for more results.
                batch, due = [first], time.monotonic() + _FETCH_SECONDS * (not length_hint(waiting))
                while len(batch) < n_together:
                    if finished.has_ready():
                        batch.append(next(finished))
                    elif time.monotonic() < due and len(running) - len(batch) > _LAST_TASKS:
                        time.sleep(_POLL_SECONDS)
                    else:
                        break
                fetched = self._through_deaths(lambda: self._fetch(batch, wanted))  # noqa: B023
                release(running.pop(future.key) for future in batch)
                if fetched:
                    n_together = _FETCH_BYTES // max(map(sizeof, fetched.values()))
                if length_hint(waiting):
                    start_more()
                for future in batch:
                    yield future.key, fetched.pop(future.key, None)
        finally:
            release(running.values())

    def _fetch(self, futures: list[Future], wanted: set[Any]) -> dict[Any, Any]:
        for future in futures:
            _settle(future)
        chosen = [future for future in futures if future.key in wanted]
        # Through the scheduler, results are copied twice. But only local workers are surely in reach.
        direct = isinstance(self.client.cluster, distributed.LocalCluster) or None
        values = self.client.gather(chosen, direct=direct) if chosen else []
        return {future.key: value for future, value in zip(chosen, values, strict=True)}

    def _deal(self, keys: list[Any], threads: dict[str, int]) -> dict[Any, list[str]]:
        """Give each task a worker, the least busy first."""
        busy = self.client.processing()
        turns = sorted(
            ((len(busy.get(worker, ())) + turn) / n_threads, worker)
            for worker, n_threads in threads.items()
            for turn in range(n_threads)
        )
        return {key: [worker] for key, (_, worker) in zip(keys, cycle(turns))}

    def _through_deaths(self, wait: Callable[[], Any]) -> Any:
        """Call `wait`, and have Dask try again any task that it blames for the loss of workers."""
        while True:
            try:
                return wait()
            except KilledWorker as error:
                if self._revivals[error.task] == _MOST_REVIVALS:
                    error.add_note(
                        "If the workers ran out of memory while reading, X's partitions are too "
                        "large for them: keep each below a tenth of a worker's memory per thread."
                    )
                    raise
                self._revivals[error.task] += self.client.run_on_scheduler(_revive, self._submitted)
                time.sleep(_REVIVAL_SECONDS)


def _revive(keys: list[Any], dask_scheduler: distributed.Scheduler) -> bool:
    """Retry all that failed in one step: Dask lets a retried task wait for ever on one that is not."""
    known = (dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks)
    failed = [task.key for task in known if task.state == "erred"]
    return bool(failed and dask_scheduler.stimulus_retry(failed))


def _placed(graph: dict[Any, Any], homes: dict[Any, list[str]]) -> HighLevelGraph:
    """The homes are wishes: an idle worker may take a task, and any other inherits it."""
    free = dict(graph)
    placed = {key: free.pop(key) for key in homes if key in free}
    wishes = {"workers": homes.get, "allow_other_workers": True}
    layers = {"free": free, "placed": MaterializedLayer(placed, annotations=wishes)}
    return HighLevelGraph(layers, {"free": set(), "placed": {"free"}})


def _settle(future: Future) -> None:
    """Wait for a result that was lost or is being tried again, and raise a task's error."""
    while future.status != "finished":
        if future.cancelled():
            future.result()
        if (error := future.exception()) is not None:
            raise error.with_traceback(future.traceback())
