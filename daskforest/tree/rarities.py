"""Rarities: an index of the codes that differ from their feature's usual one.

In a table that is mostly zeros, a feature's histogram follows from the few rows that have another
code, and most features are constant in a small node. The index finds both without reading the table.
It only saves time: the trees are the same without it. `listing.py` has the grower's side.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.layout import STEP

_MOST_RARE_SHARE = 1 / 30  # above this, reading every code is as fast
_LEAST_CELLS, _SAMPLED_ROWS, _BAND_CELLS = 2**16, 31, 2**19
_INDEX_BYTES = 40  # for each rare code, while the index is built


class Rarities(NamedTuple):
    n_features: int  # 0 if there is no index
    usual: np.ndarray  # per feature
    # By feature
    starts: np.ndarray
    rows: np.ndarray
    codes: np.ndarray
    # By row
    row_starts: np.ndarray
    features: np.ndarray


def no_rarities(code_type: np.dtype) -> Rarities:
    codes, starts, numbers = (np.zeros(1, kind) for kind in (code_type, np.int64, np.uint32))
    return Rarities(0, codes, starts, numbers, codes, starts, numbers)


def find_rarities(table: np.ndarray, room: int) -> Rarities | None:
    """The index of features x rows, if rare codes are few and it takes at most `room` bytes."""
    n_features, n_rows = table.shape
    if table.size < _LEAST_CELLS or not room:
        return None
    sample = np.sort(table[:, np.linspace(0, n_rows - 1, _SAMPLED_ROWS, dtype=int)])
    usual = sample[:, _SAMPLED_ROWS // 2].copy()  # a code that most rows have is their median
    most_share = min(_MOST_RARE_SHARE, room / _INDEX_BYTES / table.size)
    if np.count_nonzero(sample != usual[:, None]) > most_share * sample.size:
        return None
    found, n_left, size = [], 2 * most_share * table.size, max(_BAND_CELLS // n_rows, 1)
    for first in range(0, n_features, size):
        band = slice(first, first + size)
        found.append(np.flatnonzero(table[band] != usual[band, None]) + first * n_rows)
        if (n_left := n_left - len(found[-1])) < 0:
            return None
    features, rows = (part.astype(np.uint32) for part in np.divmod(np.concatenate(found), n_rows))
    starts, row_starts = _starts(features, n_features), _starts(rows, n_rows)
    by_row = features[rows.argsort(kind="stable")]
    padded = np.pad(rows, (0, STEP))
    return Rarities(n_features, usual, starts, padded, table[features, rows], row_starts, by_row)


def _starts(numbers: np.ndarray, count: int) -> np.ndarray:
    return np.append(0, np.bincount(numbers, minlength=count).cumsum())
