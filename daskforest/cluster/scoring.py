"""Mapping a forest over rows: on threads for data in memory, and lazily for Dask data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from dask.delayed import Delayed
from dask.utils import format_bytes

from daskforest.cluster.budget import budget_of
from daskforest.cluster.inputs import is_dask_frame, is_lazy, meta_of
from daskforest.cluster.partitions import Partitions, row_slices
from daskforest.cluster.runner import Runner
from daskforest.cluster.tasks import Literal, Tasks
from daskforest.forest.group import GroupSource
from daskforest.forest.model import Forest
from daskforest.table.part import Part, take_rows

_CELLS_PER_TREE = 2  # routing a row through a tree costs about as much as binning this many values
_FOREST_SHARE = 0.5  # of a worker's usable memory: receiving a forest briefly takes twice its size
_PIECES_PER_WORKER = 8
_GROUP_COPIES = 2  # a group is held as stored and as unpacked, or as received and as spilled

# `function(forest, block)` gives an array with a row for each row of the block.
RowFunction = Callable[..., np.ndarray]


def forest_room(runner: Runner) -> int:
    return int(budget_of(runner, wait=False).process * _FOREST_SHARE)


def pieces_of(forest: Forest, runner: Runner) -> list[Forest]:
    """The forest itself if a worker can hold it; otherwise runs of its groups, in tree order."""
    if runner.client is None:
        return [forest]
    budget = budget_of(runner, wait=False)
    room = int(budget.process * _FOREST_SHARE)
    if forest.__sizeof__() == forest.nbytes <= room:
        return [forest]
    largest = max(group.nbytes for group in forest.groups)
    if (needed := _GROUP_COPIES * largest * budget.threads) > budget.worker:
        raise MemoryError(
            f"A group of trees takes {format_bytes(largest)}, so a worker needs room for "
            f"{format_bytes(needed)}, but has {format_bytes(budget.worker)}. Give workers more memory "
            "or fewer threads, or grow smaller trees with min_samples_leaf or max_samples."
        )
    if forest.__sizeof__() <= room:
        return [forest]
    runs: list[list[GroupSource]] = [[]]
    for group in forest.groups:
        if runs[-1] and sum(g.nbytes for g in [*runs[-1], group]) > room // _PIECES_PER_WORKER:
            runs.append([])
        runs[-1].append(group)
    return [replace(forest, groups=tuple(run)) for run in runs]


def routing_pieces(forest: Forest, runner: Runner) -> list[Forest]:
    """As `pieces_of`, for work that only adds up the leaves' values."""
    if runner.client is None:
        return [forest]
    return [piece.for_routing() for piece in pieces_of(forest, runner)]


def require_whole(forest: Forest, runner: Runner) -> Forest:
    """For work that needs all of the trees in one task."""
    if len(pieces_of(forest, runner)) > 1:
        raise MemoryError(
            f"The forest takes {format_bytes(forest.nbytes)}, but a worker has room for "
            f"{format_bytes(forest_room(runner))}. Save it where the workers can read it and load it "
            "again, which leaves its trees in storage, or use larger workers."
        )
    return forest


def map_rows(
    function: RowFunction,
    forest: Forest,
    X: Any,
    name: str,
    columns: list[Any] | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Any:
    """Apply `function(forest, block)` to a table from `as_table`.

    Data in memory gives an array. Dask data gives a lazy result with the same partitions: an array
    for an array; for a frame, a series called `name`, or a frame with these `columns`.
    """
    if not is_lazy(X):
        return _map_in_memory(function, forest, X, X.shape[1], name, Runner(n_jobs, verbose))
    with Runner(lazy=False) as runner:
        runner.check_workers()
        require_whole(forest, runner)
    return _map_lazily(function, forest, _narrowed(forest, X), name, columns)


def map_means(
    finish: RowFunction,
    forest: Forest,
    X: Any,
    name: str,
    columns: list[Any] | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Any:
    """As `map_rows` with `finish(forest, forest.predict(block))`, for a forest of any size.

    `finish` may use the forest's classes, but not its trees.
    """
    last = partial(_finish_means, finish, forest.n_trees)
    if not is_lazy(X):
        X = forest.schema.as_stored(X)
        # The forest reads a sparse matrix at the cost of its stored values.
        width = X.nnz // max(X.shape[0], 1) if scipy.sparse.issparse(X) else X.shape[1]
        return _map_in_memory(last, forest, X, width, name, Runner(n_jobs, verbose))
    with Runner(lazy=False) as runner:
        runner.check_workers()
        *earlier, final = routing_pieces(forest, runner)
    X, sums = _narrowed(forest, X), ()
    for piece in earlier:
        sums = (_map_lazily(_add_values, piece, X, "add-trees", list(range(forest.width)), *sums),)  # type: ignore[assignment]
    return _map_lazily(last, final, X, name, columns, *sums)


def reduce_means(
    partitions: Partitions,
    forest: Forest,
    name: str,
    function: Callable[[Part, Forest, np.ndarray], Any],
    combine: Callable[[list[Any]], Any],
) -> Any:
    """Reduce `function(part, forest, forest.predict(part.X))`, for a forest of any size.

    `function` may use the forest's classes, but not its trees.
    """
    forest.schema.check(partitions.meta)
    partitions.keep_sparse(forest.schema)
    *earlier, final = routing_pieces(forest, partitions.runner) if partitions.is_lazy else [forest]
    if partitions.is_lazy:
        partitions.runner.check_workers()
    if earlier:
        partitions.pair_by_position()
    sums: tuple[Tasks, ...] = ()
    for piece in earlier:
        sums = (partitions.tasks("add-trees", _add_part, piece, *sums),)
    return partitions.reduce(
        name, partial(_on_means, function, forest.n_trees), combine, final, *sums
    )


def _add_part(part: Part, forest: Forest, sums: Any = None) -> np.ndarray:
    return _add_values(forest, part.X, sums)


def _on_means(
    function: Callable[..., Any], n_trees: int, part: Part, forest: Forest, sums: Any = None
) -> Any:
    return _finish_means(partial(function, part), n_trees, forest, part.X, sums)


def _add_values(forest: Forest, block: Any, sums: Any = None) -> np.ndarray:
    start = np.zeros((block.shape[0], forest.width)) if sums is None else np.array(sums, order="C")
    return forest.add_values(block, start)


def _finish_means(
    finish: RowFunction, n_trees: int, forest: Forest, block: Any, sums: Any = None
) -> np.ndarray:
    means = _add_values(forest, block, sums)
    means /= n_trees
    return finish(forest, means)


def _map_in_memory(
    function: RowFunction, forest: Forest, X: Any, width: int, name: str, runner: Runner
) -> Any:
    work_per_row = width // 8 + _CELLS_PER_TREE * forest.n_trees
    slices = row_slices((X.shape[0], width), runner.n_threads, work_per_row)
    if len(slices) == 1:
        if not X.shape[0]:
            forest.schema.check(X)
        return function(forest, X)
    blocks = runner.call(
        name.capitalize(), lambda rows: function(forest, take_rows(X, rows)), slices
    )
    result = None
    for rows, block in zip(slices, blocks, strict=True):
        if result is None:
            result = np.empty((X.shape[0], *block.shape[1:]), block.dtype)
        result[rows] = block
    return result


def _narrowed(forest: Forest, X: Any) -> Any:
    """X with only the columns that the forest reads, after checking them."""
    meta = meta_of(X)
    forest.schema.check(meta)
    if is_dask_frame(X) and forest.schema.n_columns < meta.shape[1]:
        return X[list(meta.columns[list(forest.schema.positions(meta))])]
    return X


def label_rows(values: np.ndarray, index: pd.Index, name: str, columns: list[Any] | None) -> Any:
    if values.ndim == 1:
        return pd.Series(values, index, name=name, dtype=values.dtype, copy=False)
    return pd.DataFrame(values, index, columns, dtype=values.dtype, copy=False)


def _frame_task(
    block: Any, forest: Forest, *sums: Any, function: RowFunction, label: str, names: Any
) -> Any:
    return label_rows(function(forest, block, *sums), block.index, label, names)


def _array_task(block: Any, forest: Forest, *sums: Any, function: RowFunction) -> np.ndarray:
    return function(forest, block, *sums)


def _map_lazily(
    function: RowFunction, forest: Forest, X: Any, name: str, columns: list[Any] | None, *sums: Any
) -> Any:
    # A named literal is in the graph once, however many partitions there are, and needs no cluster.
    key = f"forest-{forest.token}"
    shipped = Delayed(key, {key: Literal(key, forest)})
    empty = function(forest, meta_of(X))
    if is_dask_frame(X):
        meta = label_rows(empty, X._meta.index, name, columns)
        options = {"function": function, "label": name, "names": columns}
        return X.map_partitions(
            _frame_task, shipped, *sums, meta=meta, token=name, enforce_metadata=False, **options
        )
    import dask.array as da

    axes = "ijk"[: empty.ndim]
    return da.blockwise(
        _array_task,
        axes,
        *(X, "iy", shipped, None),
        *(argument for earlier in sums for argument in (earlier, "iz")),
        new_axes=dict(zip(axes[1:], empty.shape[1:], strict=True)),
        concatenate=True,
        align_arrays=False,
        meta=empty,
        token=name,
        function=function,
    )
