"""Partitions: X with its targets, weights and groups, cut into parts that hold the same rows.

`reduce` is the one map-and-reduce that every pass over the data uses. Data in memory is cut into
views and visited by threads; Dask data is read anew by each pass, so nothing has to hold it.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import dask
import numpy as np
import scipy.sparse
from dask.core import flatten

from daskforest.cluster.inputs import (
    as_column,
    as_table,
    is_dask_array,
    is_dask_frame,
    is_lazy,
    meta_of,
)
from daskforest.cluster.runner import Runner, map_in_threads
from daskforest.cluster.tasks import Tasks, fold, literals, spawn
from daskforest.table.part import Part, UnequalLengthsError, join_blocks, take_rows
from daskforest.table.schema import Schema

_MOST_ROWS, _MOST_CELLS = 2**19, 2**25  # in one part of a table in memory
_LEAST_WORK = 2**16  # cells; less is not worth a thread
_MOST_OPTIMIZED_COLUMNS = 4096

# Dask's tuning merges small files, differently for each selection of columns.
_KEEP_PARTITIONS = {"optimization.tune.active": False}


def row_slices(shape: tuple[int, int], n_threads: int, work_per_row: int) -> list[slice]:
    """Equal runs of rows: enough to bound memory, and to keep the threads equally busy."""
    n_rows, n_columns = shape
    n_parts = -(-n_rows // max(min(_MOST_ROWS, _MOST_CELLS // max(n_columns, 1)), 1))
    n_busy = max(min(n_threads, n_rows * work_per_row // _LEAST_WORK, n_rows), 1)
    n_parts = max(-(-n_parts // n_busy), 1) * n_busy
    return [slice(*ends) for ends in pairwise(n_rows * i // n_parts for i in range(n_parts + 1))]


def _visit(
    function: Callable[..., Any], pack: Callable[..., Part], n_blocks: int, *arguments: Any
) -> Any:
    return function(pack(*arguments[:n_blocks]).checked(), *arguments[n_blocks:])


def _as_packed(part: Part) -> Part:
    return part


class Partitions:
    """Per-part functions are called as `function(part, *shared)`, or, if `indexed`, with the part's
    index before `shared`. Each shared value reaches a worker once.
    """

    def __init__(
        self, runner: Runner, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> None:
        X = as_table(X)
        others = map(as_column, (y, sample_weight, groups), Part._fields[1:])
        self.runner, self.meta, self.is_lazy = runner, meta_of(X), is_lazy(X)
        self.data = Part(X, *others)
        self._columns: list[Tasks] = []  # of Dask data: the blocks that `_pack` makes a part of
        self._pack: Callable[..., Part] = _as_packed
        self._paired_on_trust = False
        if self.is_lazy:
            self._pair_lazily()
            return
        self.data = Part(*(v.compute() if is_lazy(v) else v for v in self.data)).checked()

    @cached_property
    def _parts(self) -> list[Part]:
        shape = self.data.X.shape
        slices = row_slices(shape, self.runner.n_threads, shape[1] + 8)
        return [_take(self.data, rows) for rows in slices]

    def cut_for_columns(self) -> Callable[..., Iterator[Any]]:
        """Lengthen the parts of a wide matrix, since each column of each part has a cost of its own.

        Returns the `map` with which a part should go through its bands of columns.
        """
        X, n_threads = self.data.X, self.runner.n_threads
        if isinstance(X, np.ndarray) and X.shape[1] > X.shape[0] and X.size > _LEAST_WORK:
            self._parts = [self.data]
            return partial(map_in_threads, n_threads=n_threads)
        if scipy.sparse.issparse(X):
            slices = row_slices((self.data.n_rows, 1), n_threads, 1)
            self._parts = [_take(self.data, rows) for rows in slices]
        return map

    def keep_sparse(self, schema: Schema) -> None:
        """Turn a frame of sparse columns into a matrix now, since even slicing one is slow."""
        if (X := schema.as_stored(self.data.X)) is not self.data.X:
            self.data = self.data._replace(X=X)
            self.cut_for_columns()

    def cut_for_progress(self, n_rounds: int, least_rows: int) -> None:
        """Shorten the parts of data in memory for slow work, so that each thread takes several."""
        if not self.is_lazy:
            n_rows, n_threads = self.data.n_rows, self.runner.n_threads
            n_parts = n_threads * max(min(n_rounds, n_rows // (least_rows * n_threads)), 1)
            slices = row_slices(self.data.X.shape, n_parts, _LEAST_WORK)
            self._parts = [_take(self.data, rows) for rows in slices]

    def __len__(self) -> int:
        return len(self._columns[0].keys if self.is_lazy else self._parts)

    def reduce(
        self,
        name: str,
        function: Callable[..., Any],
        combine: Callable[[list[Any]], Any],
        *shared: Any,
        indexed: bool = False,
    ) -> Any:
        """Call `function` on each part, and `combine` on lists of results, in the parts' order."""
        if not self.is_lazy:
            results = self.each(name, function, *shared, indexed=indexed)
            total = next(results)
            for result in results:
                total = combine([total, result])
            return total
        steps = self.tasks(name, function, *shared, indexed=indexed)
        try:
            return self.runner.compute(
                _label(name), fold(f"{name}-combine", combine, steps), steps
            )[0]
        except UnequalLengthsError:
            if not self._paired_on_trust:
                raise
        self.pair_by_position()
        return self.reduce(name, function, combine, *shared, indexed=indexed)

    def each(
        self, name: str, function: Callable[..., Any], *shared: Any, indexed: bool = False
    ) -> Iterator[Any]:
        """Every part's result, in this process."""
        if self.is_lazy:
            tasks = self.tasks(name, function, *shared, indexed=indexed)
            return iter(self.runner.compute(_label(name), tasks))
        parts = self._parts
        return self.runner.call(
            _label(name), lambda i: function(parts[i], *[i][:indexed], *shared), range(len(parts))
        )

    def tasks(
        self, name: str, function: Callable[..., Any], *shared: Any, indexed: bool = False
    ) -> Tasks:
        """A task for each part of Dask data. A shared `Tasks` gives each part its own result."""
        needs = [v if isinstance(v, Tasks) else literals(_name_of(v), v) for v in shared]
        refs = [
            need.refs if need is v else need.refs * len(self)
            for need, v in zip(needs, shared, strict=True)
        ]
        blocks = list(zip(*(column.refs for column in self._columns), strict=True))
        calls = (
            (function, self._pack, len(own), *own, *[index][:indexed], *others)
            for index, (own, *others) in enumerate(zip(blocks, *refs, strict=True))
        )
        return spawn(name, _visit, calls, *self._columns, *needs)

    def kept(self, name: str, cut: Callable[[Part, int], Part]) -> "Partitions":
        """What `cut` leaves of each part, held so that no later pass reads the source."""
        smaller = copy.copy(self)
        if self.is_lazy:
            held = self.runner.keep(_label(name), self.tasks(name, cut, indexed=True))
            smaller._columns, smaller._pack = [held], _as_packed
        else:
            smaller._parts = list(self.each(name, cut, indexed=True))
        return smaller

    def _pair_lazily(self) -> None:
        given = {name: v for name, v in self.data._asdict().items() if v is not None}
        X, pack = self.data.X, partial(_pack, tuple(given))
        if all(is_dask_frame(v) and v.npartitions == X.npartitions for v in given.values()):
            # One expression, so that a shared source is read, filtered or shuffled once for all.
            import dask.dataframe as dd

            options = {"enforce_metadata": False, "align_dataframes": False}
            optimize = _optimizer_for(X)
            counts = {optimize(v, fuse=False).npartitions for v in given.values()}
            if len(counts) == 1:
                packed = dd.map_partitions(pack, *given.values(), meta=(None, object), **options)
                self._columns, self._paired_on_trust = [_blocks(optimize(packed))], len(given) > 1
                return
        elif all(is_lazy(v) for v in given.values()) and not all(
            map(_known_lengths, given.values())
        ):
            blocks = [blocks_of(v) for v in given.values()]
            if len({len(tasks.keys) for tasks in blocks}) == 1:
                self._columns, self._pack, self._paired_on_trust = blocks, pack, True
                return
        self.pair_by_position()

    def pair_by_position(self) -> None:
        """Cut everything else where X is cut. This takes a pass if the lengths are not known."""
        given = {name: v for name, v in self.data._asdict().items() if v is not None}
        blocks = {name: blocks_of(v) for name, v in given.items() if is_lazy(v)}
        lengths = {name: _known_lengths(given[name]) for name in blocks}
        unknown = [blocks[name] for name in blocks if not lengths[name]]
        if unknown:
            calls = ((ref,) for tasks in unknown for ref in tasks.refs)
            counted = iter(
                self.runner.compute("Counting rows", spawn("count-rows", _length, calls, *unknown))
            )
            for name in blocks:
                lengths[name] = lengths[name] or [next(counted) for _ in blocks[name].keys]
        ends = np.cumsum([0, *lengths["X"]]).tolist()
        pieces = [blocks["X"]]
        for name, values in list(given.items())[1:]:
            n_rows = sum(lengths[name]) if name in blocks else len(values)
            if n_rows != ends[-1]:
                raise UnequalLengthsError(name, n_rows, ends[-1])
            if name in blocks:
                is_aligned = lengths[name] == lengths["X"]
                pieces.append(
                    blocks[name] if is_aligned else _recut(blocks[name], lengths[name], ends)
                )
            else:
                pieces.append(
                    literals(name, *(take_rows(values, slice(*e)) for e in pairwise(ends)))
                )
        self._columns, self._pack = pieces, partial(_pack, tuple(given))
        self._paired_on_trust = False


def _optimizer_for(frame: Any) -> Callable[..., Any]:
    """Dask's takes time in the square of the columns. A wide frame gains little, but for a filter."""
    is_wide = frame.ndim == 2 and len(frame.columns) > _MOST_OPTIMIZED_COLUMNS
    is_skipped = is_wide and all(type(step).__name__ != "Filter" for step in frame.expr.walk())

    def optimize(collection: Any, fuse: bool = True) -> Any:
        with dask.config.set(_KEEP_PARTITIONS):
            if not is_skipped:
                return collection.optimize(fuse)
            # Still fused, since a worker measures every column of every task's result.
            lowered = collection.expr.lower_completely()
            return type(collection)(lowered.fuse() if fuse else lowered)

    return optimize


def _blocks(collection: Any) -> Tasks:
    with dask.config.set(_KEEP_PARTITIONS):
        return Tasks(list(flatten(collection.__dask_keys__())), dict(collection.__dask_graph__()))


def blocks_of(collection: Any) -> Tasks:
    """Arrays are not optimised: that would give each its own copy of a source that they share."""
    return _blocks(
        _optimizer_for(collection)(collection) if is_dask_frame(collection) else collection
    )


def _known_lengths(values: Any) -> list[int]:
    known = is_dask_array(values) and not np.isnan(values.shape[0])
    return list(values.chunks[0]) if known else []


def _recut(blocks: Tasks, lengths: Sequence[int], ends: Sequence[int]) -> Tasks:
    starts, refs, calls = np.cumsum([0, *lengths]), blocks.refs, []
    for start, stop in pairwise(ends):
        first = min(int(np.searchsorted(starts, start, "right")) - 1, len(refs) - 1)
        last = max(int(np.searchsorted(starts, stop)), first + 1)
        calls.append((start - int(starts[first]), stop - start, *refs[first:last]))
    return spawn("recut-rows", _join_rows, calls, blocks)


def _join_rows(skip: int, n_rows: int, *blocks: Any) -> Any:
    return take_rows(join_blocks(blocks), slice(skip, skip + n_rows))


def _pack(names: Sequence[str], *blocks: Any) -> Part:
    return Part(**dict(zip(names, blocks, strict=True)))


def _take(part: Part, rows: slice) -> Part:
    return Part(*(values if values is None else take_rows(values, rows) for values in part))


def _length(block: Any) -> int:
    return block.shape[0]


def _name_of(value: Any) -> str:
    return type(value).__name__.lower()


def _label(name: str) -> str:
    return name.replace("-", " ").capitalize()
