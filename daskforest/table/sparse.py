"""Sparse rows as the dense matrices that trees read, at the cost of the stored values alone."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from daskforest.table.storage import Block

_RUN_CELLS = 2**22


def as_csr(block: Block) -> scipy.sparse.csr_matrix:
    """The block with each cell stored at most once. The caller's matrix is not changed."""
    rows = block.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def row_runs(shape: tuple[int, int]) -> Iterator[slice]:
    """Runs of rows that are small enough to make dense."""
    run = max(_RUN_CELLS // shape[1], 1)
    return (slice(start, min(start + run, shape[0])) for start in range(0, shape[0], run))


def dense_runs(
    block: scipy.sparse.csr_matrix, *versions: np.ndarray
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Each run of rows of an `as_csr` block, once for each version of its stored values.

    The next run overwrites the same buffers.
    """
    runs, width = list(row_runs(block.shape)), block.shape[1]
    buffers = [np.zeros(runs[0].stop * width, values.dtype) for values in versions]
    for rows in runs:
        bounds, n_cells = block.indptr[rows.start : rows.stop + 1], (rows.stop - rows.start) * width
        stored = slice(bounds[0], bounds[-1])
        places = np.repeat(np.arange(0, n_cells, width), np.diff(bounds)) + block.indices[stored]
        for cells, values in zip(buffers, versions, strict=True):
            cells[places] = values[stored]
        yield rows, [cells[:n_cells].reshape(-1, width) for cells in buffers]
        for cells in buffers:
            cells[places] = 0
