"""Preparing a fit: the passes that learn the columns, take the census and bin the table."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from dask.utils import format_bytes

import daskforest
from daskforest.cluster.budget import budget_of
from daskforest.cluster.inputs import is_dask_array
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.plan import Plan
from daskforest.cluster.remote import require_version
from daskforest.cluster.tasks import literals, spawn
from daskforest.table.binning import Binned, Binner, SourceChangedError
from daskforest.table.census import Census, Questions, merge_censuses, take_census
from daskforest.table.fingerprint import Fingerprint, add_fingerprints
from daskforest.table.part import Part, take_rows
from daskforest.table.schema import Schema, infer_schema
from daskforest.tree.rarities import join_sparse_rows
from daskforest.tree.recipe import join_rows

_LEAST_SLICE_ROWS = 1024
_BYTES_PER_EXACT_VALUE = 16  # as an edge, for binning and for growing
_ARRAY_COPIES, _FRAME_COPIES = 2, 3  # of a partition: as read, as converted, and as selected


def _check_partitions(partitions: Partitions, n_rows: int, table_bytes: int) -> None:
    """Refuse a partition of so many rows if reading it would kill a worker.

    `table_bytes` is the size of the dense table that the workers hold by then, if any.
    """
    stays_sparse = not table_bytes and scipy.sparse.issparse(partitions.data.X._meta)
    if partitions.runner.client is None or stays_sparse:
        return
    meta = partitions.meta
    if isinstance(meta, np.ndarray):
        per_row = _ARRAY_COPIES * meta.itemsize * meta.shape[1]
    else:
        per_row = _FRAME_COPIES * sum(getattr(dtype, "itemsize", 8) for dtype in meta.dtypes)
    budget = budget_of(partitions.runner)
    room = budget.room_to_survive(table_bytes) // min(budget.threads, len(partitions))
    if n_rows * per_row > room:
        raise MemoryError(
            f"A partition of {n_rows:,} rows needs {format_bytes(n_rows * per_row)}, but a task has "
            f"room for {format_bytes(room)}. Read X in partitions of at most {room // per_row:,} "
            "rows, or give workers more memory or fewer threads."
        )


def _on_weighted_rows(part: Part, function: Callable[[Any], Any]) -> Any:
    weights = part.weights()
    return function(part.X if weights is None or weights.all() else take_rows(part.X, weights > 0))


def learn_schema(partitions: Partitions, categorical_features: Any) -> Schema:
    def reduce(function: Callable[[Any], Any], combine: Callable[[list[Any]], Any]) -> Any:
        return partitions.reduce("read-columns", _on_weighted_rows, combine, function)

    X = partitions.data.X
    if is_dask_array(X) and not np.isnan(X.shape[0]):
        _check_partitions(partitions, max(X.chunks[0]), 0)
    return infer_schema(partitions.meta, categorical_features, reduce)


def _merge_all_values(room: int, censuses: list[Census]) -> Census:
    held = sum(census.sketches.values.size for census in censuses)
    if (needed := _BYTES_PER_EXACT_VALUE * held) > room:
        raise MemoryError(
            f"With max_bins=None, every worker holds every distinct value of X. The first {held:,} "
            f"need {format_bytes(needed)}, but there is room for {format_bytes(room)}. Give max_bins "
            "a number, or use larger workers."
        )
    return merge_censuses(censuses, keep_all_values=True)


def census_of(partitions: Partitions, questions: Questions) -> Census:
    merge = partial(merge_censuses, keep_all_values=questions.keep_all_values)
    if questions.keep_all_values and partitions.is_lazy:
        merge = partial(_merge_all_values, budget_of(partitions.runner).worker)
    return partitions.reduce("find-bins", take_census, merge, questions)


def _bin(
    part: Part, index: int, binner: Binner, is_sparse: bool, table: np.ndarray | None = None
) -> Binned:
    start, stop = binner.numbering.first_rows[index : index + 2]
    return binner.bin(part, index, is_sparse, None if table is None else table[:, start:stop])


def _join(*parts: Binned) -> Binned:
    sparse = [p.sparse for p in parts if p.sparse]
    return Binned(
        join_rows(*(p.rows for p in parts)),
        add_fingerprints(p.fingerprint for p in parts),
        join_sparse_rows(sparse) if sparse else None,
    )


def _bin_here(partitions: Partitions, binner: Binner, is_sparse: bool) -> Binned:
    """The whole table in this process. Parts write straight into a dense one, so it is held once."""
    if is_sparse:
        return _join(*partitions.each("bin-rows", _bin, binner, True, indexed=True))
    codes = binner.empty_codes(int(binner.numbering.first_rows[-1]))
    parts = partitions.each("bin-rows", _bin, binner, False, codes, indexed=True)
    rest = _join(*(Binned(p.rows._replace(codes=p.rows.codes[:0]), p.fingerprint) for p in parts))
    return Binned(rest.rows._replace(codes=codes), rest.fingerprint)


def _fingerprint(binned: Binned) -> Fingerprint:
    # This runs once the source is read. Arrow would keep its buffers, hundreds of megabytes.
    pa.default_memory_pool().release_unused()
    return binned.fingerprint


def _slice(binned: Binned, start: int, stop: int) -> Binned:
    """A slice answers for its source by the fingerprint of the whole part."""
    if stop - start == binned.rows.n_rows:
        return binned
    return Binned(binned.rows.take(np.arange(start, stop)), binned.fingerprint)


def _slices(first_rows: list[int], plan: Plan, n_slots: int) -> list[tuple[int, int, int]]:
    """Parts with ranges of their rows, so that none is too much for a task and all have work."""
    size = max(min(plan.subtree_rows // 2, first_rows[-1] // n_slots), _LEAST_SLICE_ROWS)
    return [
        (index, *ends)
        for index, n_rows in enumerate(np.diff(first_rows).tolist())
        for count in [max(n_rows // size, 1)]
        for ends in pairwise(n_rows * i // count for i in range(count + 1))
    ]


class BinnedTable:
    """The binned rows, kept until the runner ends: as one `Binned`, or one per slice of a part."""

    def __init__(self, partitions: Partitions, binner: Binner, plan: Plan) -> None:
        runner = self.runner = partitions.runner
        starts = binner.numbering.first_rows.tolist()
        slices = [(0, 0, starts[-1])] if plan.whole else _slices(starts, plan, runner.count_slots())
        self.first_rows = [starts[index] + start for index, start, _ in slices]
        if partitions.is_lazy and (runner.client or not plan.whole):
            table_bytes = 0 if plan.is_sparse else starts[-1] * binner.empty_codes(1).nbytes
            _check_partitions(partitions, int(np.diff(starts).max()), table_bytes)
            bin_part = partial(_bin, is_sparse=plan.is_sparse)
            tasks = parts = partitions.tasks("bin-rows", bin_part, binner, indexed=True)
            refs = parts.refs
            if plan.whole:
                tasks = spawn("join-table", _join, [tuple(refs)], parts)
            elif len(slices) > len(refs):
                tasks = spawn(
                    "slice-rows", _slice, ((refs[i], *ends) for i, *ends in slices), parts
                )
            self.tasks = runner.keep("Bin rows", tasks, parts, spread=len(slices) > len(refs))
            calls = ((ref,) for ref in self.tasks.refs)
            shares = runner.compute("Check", spawn("fingerprint", _fingerprint, calls, self.tasks))
        else:
            if plan.whole:
                binned = [_bin_here(partitions, binner, plan.is_sparse)]
            else:
                binned = list(partitions.each("bin-rows", _bin, binner, False, indexed=True))
            binned = [_slice(binned[index], *ends) for index, *ends in slices]
            self.tasks = runner.keep("Send table", literals("table", *binned))
            shares = [part.fingerprint for part in binned]
        self.shares: list[Fingerprint] = shares
        once_per_part = {index: share for (index, _, _), share in zip(slices, shares, strict=True)}
        self.fingerprint = add_fingerprints(once_per_part.values())


def checked(binned: Binned, expected: Fingerprint, version: str) -> Binned:
    """A table that was lost with a worker is made again, and workers may join at any time."""
    require_version(version, daskforest.__version__, "a worker")
    if binned.fingerprint != expected:
        raise SourceChangedError
    return binned
