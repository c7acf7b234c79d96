"""Dask graphs, built directly: each `dask.delayed` call costs time in the size of the graph below it."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef
from distributed.worker import get_worker, thread_state

_FAN_IN = 8


@dataclass(frozen=True)
class Tasks:
    """Some results, and a graph of all that they need apart from what a cluster already holds."""

    keys: list[Any]
    graph: dict[Any, Any]
    homes: dict[Any, list[str]] = field(default_factory=dict)  # where some tasks should run

    @property
    def refs(self) -> list[TaskRef]:
        return [TaskRef(key) for key in self.keys]

    def at(self, homes: Iterable[Sequence[str]]) -> "Tasks":
        """With the workers on which each result should be computed, if any."""
        wished = {key: list(home) for key, home in zip(self.keys, homes, strict=False) if home}
        return replace(self, homes=self.homes | wished)

    def delayed(self) -> list[Delayed]:
        return [Delayed(key, self.graph) for key in self.keys]


def _keys(name: str, count: int) -> list[tuple[str, int]]:
    # The dashboard shows the name; the token keeps one computation apart from the next.
    token = uuid.uuid4().hex
    return [(f"{name}-{token}", index) for index in range(count)]


class Literal(DataNode):
    """A value in a graph that a worker can spill, like any result."""

    __slots__ = ()

    def __reduce__(self) -> tuple[type, tuple]:
        return Literal, (self.key, self.value)

    def __call__(self, _: Any = ()) -> Any:
        # A worker keeps each task's definition, which here is the value itself, so spilling would
        # free nothing. The scheduler sends the definition again if the task has to run again.
        if key := getattr(thread_state, "key", None):
            state = get_worker().state
            if getattr(state.tasks.get(key), "run_spec", None) is self and not state.validate:
                state.tasks[key].run_spec = None
        return self.value


def literals(name: str, *values: Any) -> Tasks:
    """Values that the graph holds once. Unlike scattered data, they outlive any worker."""
    keys = _keys(name, len(values))
    return Tasks(keys, {key: Literal(key, value) for key, value in zip(keys, values, strict=True)})


def spawn(name: str, function: Callable[..., Any], calls: Iterable[tuple], *needs: Tasks) -> Tasks:
    """One task for each tuple of arguments, which may hold the `refs` of `needs`."""
    calls = list(calls)
    keys, graph = _keys(name, len(calls)), {}
    for needed in needs:
        graph.update(needed.graph)
    graph.update({key: Task(key, function, *call) for key, call in zip(keys, calls, strict=True)})
    return Tasks(keys, graph, {key: at for needed in needs for key, at in needed.homes.items()})


def _combine(combine: Callable[[list[Any]], Any], *results: Any) -> Any:
    return combine(list(results))


def fold(name: str, combine: Callable[[list[Any]], Any], tasks: Tasks) -> Tasks:
    """Reduce results to one, in order, a few at a time."""
    while len(tasks.keys) > 1:
        refs = tasks.refs
        calls = ((combine, *refs[i : i + _FAN_IN]) for i in range(0, len(refs), _FAN_IN))
        tasks = spawn(name, _combine, calls, tasks)
    return tasks
