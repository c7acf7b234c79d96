"""Bags: how often each row is drawn for a tree.

What is drawn is a *unit*: a row's position in the whole table, or a group's number. A bag is a
function of the seed, the tree and the unit, so any task can compute any stretch of any bag. Saved
models rely on that to find their out-of-bag rows: these draws are part of the file format.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Literal

import numpy as np

from daskforest.tree.compiler import inline, kernel
from daskforest.tree.keys import Purpose, below, derive, generator, subkey, tree_key
from daskforest.tree.pointers import bit_length, local_buffer, pointer, signed

N_FOLDS = 5
MAX_DRAWS_PER_UNIT = 1000  # on average; it keeps every count far inside 16 bits
_BLOCK = 4096  # units whose draws are made together
_RUN = 512
_FAN_OUT = 1024  # parts among which one multinomial splits its draws
_NO_BUFFER = np.zeros(0, np.uint16)

Method = Literal["bootstrap", "subsample", "rotation", "all"]


@dataclass(frozen=True)
class Bagging:
    """How a forest's bags are drawn.

    The units are numbered through the `strata`, whose sizes it gives; a bootstrap draws `n_draws`
    from each. There is one stratum, except for a balanced bootstrap, which has one per class.
    """

    method: Method
    seed: int
    strata: tuple[int, ...]
    n_draws: int

    @property
    def n_units(self) -> int:
        return sum(self.strata)

    def counts(
        self, tree: int, start: int, stop: int, buffer: np.ndarray = _NO_BUFFER
    ) -> np.ndarray:
        """How often the tree draws each of the units from `start` up to `stop`.

        The result is the start of `buffer`, if that is long enough.
        """
        size = stop - start
        counts = buffer[:size] if len(buffer) >= size else np.empty(size, np.uint16)
        counts[:] = self.method == "all"
        if self.method == "all":
            return counts
        if self.method == "bootstrap":
            key = tree_key(self.seed, tree, Purpose.BAG)
            for index, end in enumerate(accumulate(self.strata)):
                size = self.strata[index]
                _share_draws(counts, start - end + size, size, self.n_draws, subkey(key, index))
            return counts
        # Shuffle the units, and leave out one stretch of the shuffled order.
        n_units, deal = self.n_units, tree
        left_out = self.n_draws, n_units
        if self.method == "rotation":
            deal, fold = divmod(tree, N_FOLDS)
            left_out = fold * n_units // N_FOLDS, (fold + 1) * n_units // N_FOLDS
        _mark_kept(counts, start, n_units, *left_out, tree_key(self.seed, deal, Purpose.BAG))
        return counts

    def row_counts(
        self,
        tree: int,
        first_row: int,
        n_rows: int,
        units: np.ndarray | None,
        buffer: np.ndarray = _NO_BUFFER,
    ) -> np.ndarray:
        """How often the tree draws each of a run of rows, given their units if they have any."""
        if units is None or not n_rows:
            return self.counts(tree, first_row, first_row + n_rows, buffer)
        first = int(units.min())
        return self.counts(tree, first, int(units.max()) + 1)[units - first]


def _share_draws(counts: np.ndarray, first: int, n_units: int, n_draws: int, key: int) -> None:
    """Draw from `n_units` units, and record the draws of units `first`, `first + 1`, ..."""
    if max(first, 0) >= min(first + len(counts), n_units):
        return
    part, shares = _shares(n_units, n_draws, key)
    if part == _BLOCK:
        _draw_in_blocks(counts, first, n_units, shares, key)
        return
    for index, share in enumerate(shares.tolist()):
        size = min(part, n_units - index * part)
        _share_draws(counts, first - index * part, size, share, subkey(key, index))


@lru_cache(1024)  # each partition asks again, and seeding a generator is slow
def _shares(n_units: int, n_draws: int, key: int) -> tuple[int, np.ndarray]:
    """The size of the parts that the units are cut into, and each part's draws."""
    part = _BLOCK
    while part * _FAN_OUT < n_units:
        part *= _FAN_OUT
    if n_units <= part:
        return part, np.array([n_draws], np.int64)
    sizes = np.minimum(part, n_units - np.arange(0, n_units, part))
    return part, generator(key).multinomial(n_draws, sizes / n_units).astype(np.int64)


@kernel
def _draw_in_blocks(
    counts: np.ndarray, first: int, n_units: int, shares: np.ndarray, key: int
) -> None:
    n_wanted, tally, places = len(counts), pointer(counts), local_buffer(np.uint32, _RUN)
    for block in range(max(first, 0) // _BLOCK, len(shares)):
        offset = block * _BLOCK - first
        if offset >= n_wanted:
            break
        size, block_key = min(_BLOCK, n_units - block * _BLOCK), derive(key, block)
        is_inside = (offset >= 0) & (offset + size <= n_wanted)
        for start in range(0, shares[block], _RUN):
            n_draws = min(_RUN, shares[block] - start)
            for i in range(n_draws):  # apart from the tally, this loop runs in vectors
                places[i] = below(derive(block_key, start + i), signed(np.uint32(size)))
            for i in range(n_draws):
                if is_inside or 0 <= offset + places[i] < n_wanted:
                    tally[offset + places[i]] += 1


@inline
def shuffled_position(position: int, size: int, key: int) -> int:
    """Where a keyed permutation of range(size) sends `position`."""
    # A Feistel network permutes a power of two; it is applied until the result is in range again.
    n_bits = max(bit_length(size - 1), 4)
    low_bits = n_bits >> 1
    low_mask, high_mask = (1 << low_bits) - 1, (1 << (n_bits - low_bits)) - 1
    while True:
        low, high = position & low_mask, position >> low_bits
        for step in range(0, 6, 2):
            low = (low + derive(key, high * 8 + step)) & low_mask
            high = (high + derive(key, low * 8 + step + 1)) & high_mask
        position = (high << low_bits) | low
        if position < size:
            return position


@kernel
def _mark_kept(
    counts: np.ndarray, first: int, n_units: int, gap_start: int, gap_stop: int, key: int
) -> None:
    for index in range(len(counts)):
        counts[index] = not gap_start <= shuffled_position(first + index, n_units, key) < gap_stop
