"""Fingerprints: 64-bit sums over rows that tell one table from another, however it is partitioned.

They guard against mistakes, not against forgery.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from daskforest.table.zeros import Band
from daskforest.tree.compiler import inline, kernel
from daskforest.tree.keys import derive
from daskforest.tree.pointers import advance, frozen, pointer, unsigned
from daskforest.tree.simd import view

_MULTIPLIER = unsigned(0xBF58476D1CE4E5B9)


class Fingerprint(NamedTuple):
    """Each part depends on the order of the rows, and is 0 where there is no such data."""

    features: int
    targets: int
    weights: int
    units: int  # what bags draw, where that is not the row's position


def add_fingerprints(parts: Iterable[Fingerprint]) -> Fingerprint:
    return Fingerprint(*(sum(values) % 2**64 for values in zip(*parts, strict=True)))


@inline
def _bits(value: float) -> int:
    wide = np.float64(value) + 0.0  # one spelling of zero, and one of NaN
    return view(wide if wide == wide else np.nan, np.uint64)


@inline
def _mix(bits: int) -> int:
    mixed = bits * _MULTIPLIER
    return mixed ^ (mixed >> unsigned(32))


@kernel
def _absorb(hash_array: np.ndarray, columns: np.ndarray) -> None:
    hashes = pointer(hash_array)
    for column in range(len(columns)):
        values = advance(pointer(columns), column * columns.shape[1])
        for i in range(len(hash_array)):
            hashes[i] = _mix(hashes[i] ^ _bits(values[i]))


@kernel
def _absorb_sparse(
    hash_array: np.ndarray, starts: np.ndarray, rows: np.ndarray, values: np.ndarray
) -> None:
    """The same hashes. A zero has no bits to add, but it still takes its turn."""
    hashes = pointer(hash_array)
    for column in range(len(starts) - 1):
        for entry in range(pointer(starts)[column], pointer(starts)[column + 1]):
            hashes[pointer(rows)[entry]] ^= _bits(pointer(values)[entry])
        for i in range(len(hash_array)):
            hashes[i] = _mix(hashes[i])


@kernel
def _total(hashes: np.ndarray, first_row: int, step: int) -> int:
    total = 0
    for i in range(len(hashes)):
        total += derive(hashes[i], first_row + i * step)
    return total


class RowHashes:
    """A hash of each row, built up one column at a time."""

    def __init__(self, n_rows: int, columns: Iterable[Band] = ()) -> None:
        self._hashes = np.ones(n_rows, np.uint64)
        for column in columns:
            self.absorb(column)

    def absorb(self, columns: Band) -> None:
        """One column, or several as columns x rows."""
        if not isinstance(columns, np.ndarray):
            starts, rows = (part.astype(np.int64) for part in (columns.indptr, columns.indices))
            _absorb_sparse(self._hashes, starts, rows, columns.data.astype(float))
            return
        floats = columns if columns.dtype.kind == "f" else columns.astype(float)
        _absorb(self._hashes, frozen(np.atleast_2d(floats)))

    def absorbing(self, bands: Iterable[tuple[int, Band]]) -> Iterator[tuple[int, Band]]:
        """Pass on what `Schema.encode_bands` gives, absorbing it in order."""
        for first, band in bands:
            self.absorb(band)
            yield first, band

    def in_order(self, first_row: int) -> int:
        """These rows' share of a fingerprint."""
        return _total(self._hashes, first_row, 1) % 2**64

    def in_any_order(self) -> int:
        return _total(self._hashes, 0, 0) % 2**64
