"""Preparing a fit: the passes that learn the columns, take the census and bin the table."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import daskforest
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.runner import require_version
from daskforest.cluster.tasks import literals, spawn
from daskforest.table.binning import Binned, Binner, SourceChangedError
from daskforest.table.census import Census, Questions, merge_censuses, take_census
from daskforest.table.fingerprint import Fingerprint, add_fingerprints
from daskforest.table.part import Part, take_rows
from daskforest.table.schema import Schema, infer_schema
from daskforest.tree.recipe import Rows, join_rows


def _on_weighted_rows(part: Part, function: Callable[[Any], Any]) -> Any:
    weights = part.weights()
    return function(part.X if weights is None or weights.all() else take_rows(part.X, weights > 0))


def learn_schema(partitions: Partitions, categorical_features: Any) -> Schema:
    def reduce(function: Callable[[Any], Any], combine: Callable[[list[Any]], Any]) -> Any:
        return partitions.reduce("read-columns", _on_weighted_rows, combine, function)

    return infer_schema(partitions.meta, categorical_features, reduce)


def census_of(partitions: Partitions, questions: Questions) -> Census:
    merge = partial(merge_censuses, keep_all_values=questions.keep_all_values)
    return partitions.reduce("find-bins", take_census, merge, questions)


def _bin(part: Part, index: int, binner: Binner, table: np.ndarray | None = None) -> Binned:
    start, stop = binner.numbering.first_rows[index : index + 2]
    return binner.bin(part, index, None if table is None else table[:, start:stop])


def _join(*parts: Binned) -> Binned:
    rows, fingerprints = zip(*parts, strict=True)
    return Binned(join_rows(*rows), add_fingerprints(fingerprints))


def _bin_here(partitions: Partitions, binner: Binner) -> Binned:
    """The whole table in this process. Parts write straight into it, so it is never held twice."""
    codes = binner.empty_codes(int(binner.numbering.first_rows[-1]))
    parts = partitions.each("bin-rows", _bin, binner, codes, indexed=True)
    rows, fingerprint = _join(*(Binned(r._replace(codes=r.codes[:0]), f) for r, f in parts))
    return Binned(rows._replace(codes=codes), fingerprint)


def _fingerprint(binned: Binned) -> Fingerprint:
    return binned.fingerprint


class BinnedTable:
    """The binned rows, kept until the runner ends: as one `Binned` if `whole`, else one per part."""

    def __init__(self, partitions: Partitions, binner: Binner, whole: bool) -> None:
        runner = self.runner = partitions.runner
        self.whole, self.first_rows = whole, binner.numbering.first_rows.tolist()
        if partitions.is_lazy and (runner.client or not whole):
            parts = partitions.tasks("bin-rows", _bin, binner, indexed=True)
            joined = spawn("join-table", _join, [tuple(parts.refs)], parts) if whole else parts
            self.tasks = runner.keep("Bin rows", joined, parts)
            calls = ((ref,) for ref in self.tasks.refs)
            shares = runner.compute("Check", spawn("fingerprint", _fingerprint, calls, self.tasks))
        else:
            each = partial(partitions.each, "bin-rows", _bin, binner, indexed=True)
            binned = [_bin_here(partitions, binner)] if whole else list(each())
            self.tasks = runner.keep("Send table", literals("table", *binned))
            shares = [part.fingerprint for part in binned]
        self.shares: list[Fingerprint] = shares
        self.fingerprint = add_fingerprints(shares)


def checked_rows(binned: Binned, expected: Fingerprint, version: str) -> Rows:
    """A table that was lost with a worker is made again, and workers may join at any time."""
    require_version(version, daskforest.__version__, "a worker")
    if binned.fingerprint != expected:
        raise SourceChangedError
    return binned.rows
