"""Bands that are mostly zeros, held as sparse arrays so that sorting and binning skip the zeros."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from daskforest.table.sparse import as_csr
from daskforest.tree.rarities import marked_cells

Band: TypeAlias = Any  # features x rows, as a NumPy array or a `csr_array`

_LEAST_CELLS, _SAMPLED, _MOST_SHARE = 2**14, 61, 1 / 10
_BAND_VALUES = 2**16  # a feature counts as one, so that 16 bits number a band's features


def squeeze(band: Band) -> Band:
    """The band as a sparse array, if that pays."""
    if not isinstance(band, np.ndarray) or band.size < _LEAST_CELLS:
        return band
    sample = band[:, ::_SAMPLED]
    is_thin = np.count_nonzero(sample != 0) <= _MOST_SHARE * sample.size
    return marked_cells(band, band != 0) if is_thin else band


def is_mostly_zeros(block: Any) -> bool:
    return scipy.sparse.issparse(block) and block.nnz <= _MOST_SHARE * np.prod(
        block.shape, dtype=float
    )


def sparse_bands(block: Any) -> Iterator[scipy.sparse.csr_array]:
    columns = scipy.sparse.csr_array(as_csr(block.T))
    bands = (columns.indptr[:-1] + np.arange(block.shape[1])) // _BAND_VALUES
    firsts = np.flatnonzero(np.diff(bands, prepend=-1, append=-1))
    return (columns[first:stop] for first, stop in pairwise(firsts))


def with_fillers(band: scipy.sparse.csr_array, fillers: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's stored values and then its filler, end to end, and where each feature starts."""
    return np.insert(band.data, band.indptr[1:], fillers), band.indptr + np.arange(len(band.indptr))


def sorted_values(band: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """As `with_fillers`, but in order, with one zero for all that are not stored."""
    values, starts = with_fillers(band, np.where(np.diff(band.indptr) < band.shape[1], 0, np.nan))
    features = np.arange(band.shape[0], dtype=np.min_scalar_type(band.shape[0] - 1))
    order = values.argsort()
    return values[order[features.repeat(np.diff(starts))[order].argsort(kind="stable")]], starts
