"""Sparse rows as the dense matrices that trees read, at the cost of the stored values alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

_MOST_RUN_CELLS = 2**22
_CACHED_CELLS, _LEAST_CACHED_ROWS = 2**19, 96  # fewer rows would leave traversal's pool part empty


def as_csr(block: Any) -> scipy.sparse.csr_matrix:
    """The block with each cell stored at most once. The caller's matrix is not changed."""
    rows = block.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def row_runs(shape: tuple[int, int], fits_cache: bool = False) -> Iterator[slice]:
    """Runs of rows that are small enough to make dense."""
    run = max(_MOST_RUN_CELLS // shape[1], 1)
    if fits_cache:
        run = min(run, max(_CACHED_CELLS // shape[1], _LEAST_CACHED_ROWS))
    return (slice(start, min(start + run, shape[0])) for start in range(0, shape[0], run))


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
    block: scipy.sparse.csr_matrix, runs: list[slice], *versions: np.ndarray
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Each run of rows of an `as_csr` block, once for each version of its stored values.

    The next run overwrites the same buffers.
    """
    buffers = [np.zeros((runs[0].stop, block.shape[1]), values.dtype, "F") for values in versions]
    for rows in runs:
        stored, cells = _stored_in(block, rows)
        for buffer, values in zip(buffers, versions, strict=True):
            buffer[cells] = values[stored]
        yield rows, [buffer[: rows.stop - rows.start] for buffer in buffers]
        for buffer in buffers:
            buffer[cells] = 0
