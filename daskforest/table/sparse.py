"""Sparse rows as the dense matrices that trees read, at the cost of the stored values alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

_MOST_RUN_CELLS = 2**22
_CACHED_CELLS, _LEAST_RUN_ROWS = 2**19, 96  # fewer rows would leave traversal's pool part empty
_LEAST_PACKING = 2


def as_csr(block: Any) -> scipy.sparse.csr_matrix:
    """The block with each cell stored at most once. The caller's matrix is not changed."""
    rows = block.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _runs_of(n_rows: int, run: int) -> Iterator[slice]:
    return (slice(start, min(start + run, n_rows)) for start in range(0, n_rows, run))


def row_runs(shape: tuple[int, int]) -> Iterator[slice]:
    """Runs of rows that are small enough to make dense."""
    return _runs_of(shape[0], max(_MOST_RUN_CELLS // shape[1], 1))


def _stored_in(block: scipy.sparse.csr_matrix, rows: slice) -> tuple[slice, tuple[Any, Any]]:
    """Where a run's values are stored, and the row and column of each in the run."""
    bounds = block.indptr[rows.start : rows.stop + 1]
    stored, counts = slice(bounds[0], bounds[-1]), bounds[1:] - bounds[:-1]
    return stored, (np.arange(len(counts)).repeat(counts), block.indices[stored])


def dense_rows(block: scipy.sparse.csr_matrix, rows: slice) -> np.ndarray:
    """Some rows of an `as_csr` block. SciPy's own slicing costs more than a short run does."""
    dense = np.zeros((min(rows.stop, block.shape[0]) - rows.start, block.shape[1]), block.dtype)
    stored, cells = _stored_in(block, rows)
    dense[cells] = block.data[stored]
    return dense


def dense_runs(
    block: scipy.sparse.csr_matrix, fits_cache: bool, *versions: np.ndarray
) -> Iterator[tuple[slice, list[np.ndarray], np.ndarray | None]]:
    """Runs of rows of an `as_csr` block, each once for each version of its stored values.

    Where a run stores far fewer values than it has columns, it keeps only those that it uses, after one
    of zeros. Then it comes with the new place of each column. The next run overwrites the same buffers.
    """
    (n_rows, width), most_cells = block.shape, _CACHED_CELLS if fits_cache else _MOST_RUN_CELLS
    runs = list(_runs_of(n_rows, max(most_cells // width, _LEAST_RUN_ROWS)))
    most_stored = max(block.indptr[rows.stop] - block.indptr[rows.start] for rows in runs)
    places = np.zeros(width, np.uint32) if _LEAST_PACKING * most_stored < width else None
    shape = runs[0].stop, width if places is None else most_stored + 1
    buffers = [np.zeros(shape, values.dtype, "F") for values in versions]
    for rows in runs:
        stored, (lines, columns) = _stored_in(block, rows)
        cells = lines, columns
        if places is not None:
            places[columns] = np.arange(1, len(columns) + 1)  # a repeated column keeps one of them
            cells = lines, places[columns]
        for buffer, values in zip(buffers, versions, strict=True):
            buffer[cells] = values[stored]
        yield rows, [buffer[: rows.stop - rows.start] for buffer in buffers], places
        for buffer in buffers:
            buffer[cells] = 0
        if places is not None:
            places[columns] = 0
