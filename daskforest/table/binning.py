"""Binning: one part's values as the codes that trees are grown on. See `daskforest.tree.layout`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from daskforest.table.census import PartFacts, Questions, companion_columns
from daskforest.table.fingerprint import Fingerprint, RowHashes
from daskforest.table.part import Part
from daskforest.table.targets import Classes, encode_labels, real_targets
from daskforest.table.units import Numbering
from daskforest.table.zeros import Band, squeeze, with_fillers
from daskforest.tree.compiler import inline, kernel, routine
from daskforest.tree.nursery import Nursery
from daskforest.tree.pointers import (
    Pointer,
    advance,
    bit_length,
    frozen,
    local_buffer,
    pointer,
    signed,
)
from daskforest.tree.rarities import SparseCodes, join_features, marked_cells
from daskforest.tree.recipe import Rows
from daskforest.tree.thresholds import Edges

_RUN = 512
_MAX_SHORT_CODE = 2**16 - 2


class SourceChangedError(ValueError):
    def __str__(self) -> str:
        return (
            "The training data gave other rows, or the same rows in another order, when it was read "
            "again. Call .persist() on it, or write it to files, before fitting."
        )


@inline
def _bucket(value: float, lowest: float, scale: float, n_buckets: int) -> int:
    place = (value * 0.5 - lowest * 0.5) * scale  # halved, as the whole range may overflow
    place = place if place > 0 else 0.0
    return np.int32(place if place < n_buckets - 1.0 else n_buckets - 1.0)  # type: ignore[return-value]


@routine
def _rank_values(
    values: Pointer, n_rows: int, edges: Pointer, n_edges: int, starts: Pointer, codes: Pointer
) -> None:
    """Code each value as 1 + the number of edges below it, or 0 if it is missing."""
    # Evenly spaced buckets say where to start, which leaves a few steps of binary search.
    n_buckets = 2 * n_edges if 8 * n_rows > n_edges else 1
    for bucket in range(n_buckets):
        starts[bucket] = 0
    lowest, fullest = edges[0], n_edges
    scale = min(n_buckets / (edges[n_edges - 1] * 0.5 - lowest * 0.5), 1e300)
    if n_buckets > 1:
        for i in range(n_edges):
            starts[_bucket(edges[i], lowest, scale, n_buckets)] += 1
        n_before = fullest = 0
        for bucket in range(n_buckets):
            fullest = max(fullest, starts[bucket])
            starts[bucket], n_before = n_before, n_before + starts[bucket]
    # Each step is taken for a run of values at once, so that their cache misses overlap.
    n_below = local_buffer(np.int32, _RUN)
    for first in range(0, n_rows, _RUN):
        run, n_values = advance(values, first), min(_RUN, n_rows - first)
        for i in range(n_values):
            n_below[i] = _bucket(np.float64(run[i]), lowest, scale, n_buckets)
        for i in range(n_values):
            n_below[i] = starts[n_below[i]]
        for step in range(bit_length(fullest) - 1, -1, -1):
            for i in range(n_values):
                edge = edges[min(signed(n_below[i]) + (1 << step), n_edges) - 1]
                n_below[i] += signed(edge < run[i]) << step
        for i in range(n_values):
            codes[first + i] = (min(signed(n_below[i]), n_edges) + 1) * (run[i] == run[i])


@kernel
def _bin_lines(
    lines: np.ndarray,
    bounds: np.ndarray,
    n_levels: np.ndarray,
    edges: np.ndarray,
    offsets: np.ndarray,
    starts: np.ndarray,
    first_codes: np.ndarray,
    gap: int,
) -> None:
    """Bin each feature's values, which lie between its bounds. Its codes are followed by a `gap`."""
    for index in range(len(bounds) - 1):
        start, n_rows = pointer(bounds)[index], pointer(bounds)[index + 1] - pointer(bounds)[index]
        values = advance(pointer(lines), start)
        codes = advance(pointer(first_codes), start + index * gap)
        first, stop = pointer(offsets)[index], pointer(offsets)[index + 1]
        if stop > first:
            own = advance(pointer(edges), first)
            _rank_values(values, n_rows, own, stop - first, pointer(starts), codes)
        else:
            is_category = pointer(n_levels)[index] > 0
            for i in range(n_rows):
                codes[i] = np.int32(values[i] + 1 if is_category & (values[i] >= 0) else 0.0)


def _bin(
    values: np.ndarray,
    bounds: np.ndarray,
    first: int,
    n_levels: np.ndarray,
    edges: Edges,
    codes: np.ndarray,
    gap: int,
) -> None:
    offsets = frozen(edges.offsets[first : first + len(bounds)])
    starts = np.empty(2 * np.diff(offsets).max(), np.int32)
    about = frozen(n_levels[first:]), frozen(edges.values), offsets
    _bin_lines(frozen(values).ravel(), bounds, *about, starts, codes, gap)


def bin_sparsely(
    band: Band, first: int, n_levels: np.ndarray, edges: Edges, code_type: Any
) -> SparseCodes:
    """The codes of the features from `first` on, where that of zero is the usual one."""
    band = marked_cells(band, band != 0) if isinstance(band, np.ndarray) else band
    values, bounds = with_fillers(band, 0)
    codes = np.empty(len(values), code_type)
    _bin(values, bounds, first, n_levels, edges, codes, 0)
    usual, stored = codes[bounds[1:] - 1], np.delete(codes, bounds[1:] - 1)
    kept = np.flatnonzero(stored != usual.repeat(np.diff(band.indptr)))
    rare = stored[kept], band.indices[kept], kept.searchsorted(band.indptr)
    return SparseCodes(usual, scipy.sparse.csr_array(rare, band.shape))


def bin_band(band: Band, first: int, n_levels: np.ndarray, edges: Edges, codes: np.ndarray) -> None:
    """Write the codes of the features from `first` on."""
    band, (n_features, n_rows) = squeeze(band), band.shape
    if isinstance(band, np.ndarray):
        bounds = np.arange(n_features + 1) * n_rows
        gap = codes.strides[0] // codes.itemsize - n_rows
        _bin(band, bounds, first, n_levels, edges, codes[first], gap)
    else:
        usual, rare = bin_sparsely(band, first, n_levels, edges, codes.dtype)
        target, cells = codes[first : first + n_features], rare.tocoo()
        target[:] = usual[:, None]
        target[cells.row, cells.col] = cells.data


class Binned:
    """Binned rows. Each process that holds them has a nursery of its own, for as long as it does.

    If their codes are `sparse`, those of `rows` have no features.
    """

    def __init__(
        self, rows: Rows, fingerprint: Fingerprint, sparse: SparseCodes | None = None
    ) -> None:
        self.rows, self.fingerprint, self.sparse = rows, fingerprint, sparse
        self.nursery = Nursery(rows, sparse)

    def __reduce__(self) -> tuple[type, tuple]:
        return Binned, (self.rows, self.fingerprint, self.sparse)

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in (*self.rows, self.sparse) if part is not None)


@dataclass(frozen=True, eq=False)
class Binner:
    """All that is needed to bin any one part, without the others."""

    questions: Questions
    edges: Edges
    classes: Classes
    class_weights: tuple[np.ndarray, ...]  # per output, or empty
    numbering: Numbering
    parts: list[PartFacts]

    def __sizeof__(self) -> int:
        return self.edges.values.nbytes + 12 * sum(self.numbering.strata) * (
            self.numbering.group_hashes is not None
        )

    def empty_codes(self, n_rows: int) -> np.ndarray:
        return np.empty((self.questions.schema.n_features, n_rows), self.code_type)

    @property
    def code_type(self) -> type:
        return np.uint16 if np.diff(self.edges.offsets).max() < _MAX_SHORT_CODE else np.uint32

    def bin(
        self, part: Part, index: int, is_sparse: bool, codes: np.ndarray | None = None
    ) -> Binned:
        """Bin part number `index`, into `codes` if given."""
        schema, hashes, code_type = self.questions.schema, RowHashes(part.n_rows), self.code_type
        if codes is None:
            codes = np.empty((0 if is_sparse else schema.n_features, part.n_rows), code_type)

        def bin_one(item: tuple[int, Band]) -> Any:
            given = item[1], item[0], schema.n_levels, self.edges
            return bin_sparsely(*given, code_type) if is_sparse else bin_band(*given, codes)

        bands = list(
            self.questions.map_bands(bin_one, hashes.absorbing(schema.encode_bands(part.X)))
        )
        first_row = int(self.numbering.first_rows[index])
        features = hashes.in_order(first_row)
        if self.questions.may_change:
            for column in companion_columns(part, self.questions.classify):
                hashes.absorb(column)
            if hashes.in_any_order() != self.parts[index].content:
                raise SourceChangedError

        targets = encode_labels(part.y, self.classes) if self.classes else real_targets(part.y)
        weights, units = part.weights(), self.numbering.units(part, index, self.classes)
        for factors, labels in zip(self.class_weights, targets, strict=False):
            weights = factors[labels] if weights is None else weights * factors[labels]
        shares = (column_share(columns, first_row) for columns in (targets, weights, units))
        rows = Rows(codes, self._as_grown(targets), weights, units)
        return Binned(
            rows, Fingerprint(features, *shares), join_features(bands) if is_sparse else None
        )

    def _as_grown(self, targets: np.ndarray) -> np.ndarray:
        if len(self.classes) == 1:
            return targets[0].astype(np.uint16)
        if not self.classes:
            return targets
        # Gini and entropy of several outputs are the same sums over one column per class.
        outputs = zip(targets, self.classes, strict=True)
        return np.concatenate(
            [row == np.arange(len(c))[:, None] for row, c in outputs], dtype=float
        )


def column_share(columns: np.ndarray | None, first_row: int) -> int:
    """The share in a fingerprint of one column, or of several stacked as columns x rows."""
    if columns is None:
        return 0
    return RowHashes(columns.shape[-1], [columns]).in_order(first_row)
