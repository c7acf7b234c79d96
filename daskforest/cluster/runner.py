"""Where work runs: on the current `Client`, or on threads of this process."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from operator import length_hint
from typing import Any, Self

import dask
import dask.threaded
import distributed
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from dask.task_spec import DataNode
from distributed.worker import thread_state

from daskforest.cluster.progress import progress_bar
from daskforest.cluster.remote import Remote, release
from daskforest.cluster.tasks import Tasks, literals

Receiver = Callable[[int, Any], None]


def in_worker_task() -> bool:
    return bool(getattr(thread_state, "key", None))


def current_client() -> distributed.Client | None:
    """The client that `dask.compute` would use."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, distributed.Client) else None


def count_threads(n_jobs: int | None) -> int:
    """As in scikit-learn, except that None takes every core, or one inside a worker's task."""
    if n_jobs is None:
        return 1 if in_worker_task() else dask.config.get("num_workers", None) or CPU_COUNT
    return n_jobs if n_jobs > 0 else max(CPU_COUNT + 1 + n_jobs, 1)


def map_in_threads(
    function: Callable[[Any], Any], items: Iterable[Any], n_threads: int
) -> Iterator:
    """Results in order. Work stays just ahead of the reader, and stops when the reader does."""
    if min(n_threads, length_hint(items, n_threads)) <= 1:
        yield from map(function, items)
        return
    pool, started = ThreadPoolExecutor(n_threads, "daskforest"), deque[Any]()
    try:
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > 2 * n_threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Runner:
    """Runs one call's work with progress. Leaving it, by Ctrl-C too, frees all it put on a cluster.

    Data in memory that is already inside a worker's task (a grid search, say) stays in that task.
    """

    def __init__(self, n_jobs: int | None = None, verbose: int = 0, lazy: bool = True) -> None:
        self.n_threads, self.verbose = count_threads(n_jobs), verbose
        self.client: distributed.Client | None = None
        self._remote: Remote | None = None
        self._lazy, self._exits = lazy, ExitStack()
        self._kept: dict[Any, list[distributed.Future]] = {}

    def __enter__(self) -> Self:
        if not in_worker_task():
            self.client = current_client()
        elif self._lazy:
            self.client = self._exits.enter_context(distributed.worker_client())
        self._remote = None if self.client is None else Remote(self.client)
        return self

    def __exit__(self, *_: object) -> None:
        while self._kept:
            release(self._kept.popitem()[1])
        self._exits.close()

    def workers(self) -> dict[str, dict[str, Any]]:
        """The cluster's workers. Waits for one, giving an adaptive cluster a reason to start it."""
        assert self._remote is not None
        while not (workers := self._remote.client.scheduler_info(n_workers=-1)["workers"]):
            self._remote.threads()
        return workers

    def count_slots(self) -> int:
        """How many tasks can run at once."""
        return self.n_threads if self._remote is None else sum(self._remote.threads().values())

    def check_workers(self) -> None:
        """Refuse a cluster whose scheduler or workers have another daskforest, or none."""
        if self._remote is not None:
            self._remote.check()

    def call(self, label: str, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator:
        """Map on this process's threads, without a graph."""
        results = map_in_threads(function, items, self.n_threads)
        with progress_bar(label, len(items), self.verbose) as bar, closing(results):  # type: ignore[type-var]
            for result in results:
                bar.update()
                yield result

    def compute(self, label: str, tasks: Tasks, steps: Tasks | None = None) -> list[Any]:
        """The results. The bar counts `steps`, which are tasks on the way to them, if given."""
        results = [None] * len(tasks.keys)
        with progress_bar(label, len((steps or tasks).keys), self.verbose) as bar:
            self.stream(tasks, results.__setitem__, bar.update, steps)
        return results

    def keep(
        self, label: str, tasks: Tasks, steps: Tasks | None = None, spread: bool = False
    ) -> Tasks:
        """Compute results and leave them where they are, until `drop` or the runner's end."""
        if self._remote is None:
            is_literal = isinstance(tasks.graph[tasks.keys[0]], DataNode)
            return tasks if is_literal else literals("kept", *self.compute(label, tasks, steps))
        kept, counted = set(tasks.keys), set((steps or tasks).keys)
        futures = self._remote.submit(tasks, list(kept | counted), spread)
        self._kept[tasks.keys[0]] = futures
        with progress_bar(label, len(counted), self.verbose) as bar:
            for future in self._remote.finished(futures):
                bar.update(future.key in counted)
                if future.key not in kept:
                    future.release()
        return Tasks(tasks.keys, {})

    def holders(self, kept: Tasks) -> list[Sequence[str]]:
        """The workers that hold each result. Left to itself, the scheduler would move many of them."""
        if self.client is None:
            return [()] * len(kept.keys)
        wanted = set(kept.keys)
        found = self.client.who_has([f for f in self._kept[kept.keys[0]] if f.key in wanted])
        return [found[key] for key in kept.keys]

    def drop(self, kept: Tasks) -> None:
        release(self._kept.pop(kept.keys[0], []))

    def stream(
        self,
        tasks: Tasks,
        receive: Receiver,
        tick: Callable[[], Any] = int,
        steps: Tasks | None = None,
        spread: bool = False,
        ahead: int | None = None,
    ) -> None:
        """Hand over each result, with its index, as it is finished, and then let go of it.

        `spread` deals the tasks out to the workers, wherever their inputs are. `ahead` is for tasks
        whose inputs are all kept: a cluster has at most so many per thread, finished ones included.
        """
        indices = {key: index for index, key in enumerate(tasks.keys)}
        counted = set((steps or tasks).keys)

        def finished(key: Any, result: Any) -> None:
            if key in indices:
                receive(indices[key], result)
            if key in counted:
                tick()

        if self._remote is None:
            self._stream_locally(tasks, finished)
            return
        with closing(self._remote.results(tasks, steps, spread, ahead)) as results:  # type: ignore[type-var]
            for key, result in results:
                finished(key, result)

    def _stream_locally(self, tasks: Tasks, finished: Callable[[Any, Any], None]) -> None:
        cache: dict[Any, Any] = {}
        wanted = set(tasks.keys)

        def after_task(key: Any, result: Any, *_: object) -> None:
            finished(key, result)
            if key in wanted:
                cache[key] = None

        callbacks = [*Callback.active, (None, None, None, after_task, None)]
        threads = self.n_threads
        dask.threaded.get(tasks.graph, tasks.keys, cache, threads, callbacks=callbacks)
