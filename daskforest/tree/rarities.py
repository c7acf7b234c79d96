"""Rarities: an index of the codes that differ from their feature's usual one.

In a table that is mostly zeros, a feature's histogram follows from the few rows that have another
code, and most features are constant in a small node. With the index, the grower reads no table, and
grows the same trees. `excerpts.py` and `listing.py` have its side.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from daskforest.tree.layout import STEP

INDEX_BYTES = 40  # for each rare code, while the index is built
START_SHIFT, LENGTH_MASK = 32, 2**32 - 1  # a *span* is | start | length |

_MOST_RARE_SHARE = 1 / 12  # above this, reading every code is as fast
_MOST_RARE_CODES = 2**31 - 1
_LEAST_CELLS, _SAMPLED_ROWS, _BAND_CELLS = 2**16, 31, 2**19


class SparseCodes(NamedTuple):
    usual: np.ndarray  # per feature
    rare: scipy.sparse.csr_array  # features x rows. A stored 0 is the code for missing.

    @classmethod
    def of(cls, band: np.ndarray, usual: np.ndarray) -> "SparseCodes":
        return cls(usual, marked_cells(band, band != usual[:, None]))

    @property
    def nbytes(self) -> int:
        rare = self.rare
        return sum(part.nbytes for part in (self.usual, rare.data, rare.indices, rare.indptr))


def marked_cells(band: np.ndarray, is_marked: np.ndarray) -> scipy.sparse.csr_array:
    """Several times as fast as SciPy's own conversion, and it can store zeros."""
    features, rows = np.divmod(np.flatnonzero(is_marked), band.shape[1])
    starts = features.searchsorted(np.arange(len(band) + 1))
    return scipy.sparse.csr_array((band[features, rows], rows, starts), band.shape)


def join_features(bands: Sequence[SparseCodes]) -> SparseCodes:
    usual, rare = zip(*bands, strict=True)
    return SparseCodes(np.concatenate(usual), scipy.sparse.vstack(rare, "csr"))


def join_sparse_rows(parts: Sequence[SparseCodes]) -> SparseCodes:
    return SparseCodes(parts[0].usual, scipy.sparse.hstack([part.rare for part in parts], "csr"))


def most_rare_codes(n_cells: int) -> int:
    """For a table of this size to be worth an index. Less than none, if it is too small."""
    return min(int(n_cells * _MOST_RARE_SHARE), _MOST_RARE_CODES) if n_cells >= _LEAST_CELLS else -1


def find_rare_codes(table: np.ndarray, room: int) -> SparseCodes | None:
    """Those of features x rows, if they are few and their index takes at most `room` bytes."""
    (n_features, n_rows), most = table.shape, min(most_rare_codes(table.size), room // INDEX_BYTES)
    if most <= 0:
        return None
    sample = np.sort(table[:, np.linspace(0, n_rows - 1, _SAMPLED_ROWS, dtype=int)])
    usual = sample[:, _SAMPLED_ROWS // 2].copy()  # a code that most rows have is their median
    if np.count_nonzero(sample != usual[:, None]) > most * _SAMPLED_ROWS / n_rows:
        return None
    bands, n_left, size = [], min(2 * most, _MOST_RARE_CODES), max(_BAND_CELLS // n_rows, 1)
    for first in range(0, n_features, size):
        bands.append(SparseCodes.of(table[first : first + size], usual[first : first + size]))
        if (n_left := n_left - bands[-1].rare.nnz) < 0:
            return None
    return join_features(bands)


class Rarities(NamedTuple):
    n_features: int
    has_missing: bool
    usual: np.ndarray
    # By feature
    spans: np.ndarray
    rows: np.ndarray
    codes: np.ndarray
    # By row
    row_starts: np.ndarray
    row_features: np.ndarray
    row_codes: np.ndarray


def no_rarities(code_type: np.dtype) -> Rarities:
    codes, starts, numbers = (np.zeros(1, kind) for kind in (code_type, np.int64, np.uint32))
    return Rarities(0, False, codes, starts, numbers, codes, starts, numbers, codes)


def index_of(table: SparseCodes) -> Rarities:
    by_feature, by_row = table.rare, table.rare.tocsc()
    starts = by_feature.indptr.astype(np.int64)
    return Rarities(
        n_features=len(table.usual),
        has_missing=not (table.usual.all() and by_feature.data.all()),
        usual=table.usual.copy(),  # what a cluster delivers is read-only, which is another type
        spans=(starts[:-1] << START_SHIFT) | np.diff(starts),
        rows=np.pad(by_feature.indices.astype(np.uint32), (0, STEP)),
        codes=np.require(by_feature.data, requirements=["A", "W"]),
        row_starts=by_row.indptr.astype(np.int64),
        row_features=by_row.indices.astype(np.uint32),
        row_codes=by_row.data,
    )
