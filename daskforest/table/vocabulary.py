"""The levels of a category: counting them in bounded memory, choosing them, looking them up.

Levels are counted by their *spelling*, which is the same for 7, 7.0 and Decimal("7").
"""

import decimal
import heapq
import itertools
import math
import numbers
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.table.storage import (
    Values,
    as_categorical,
    as_numbers,
    is_categorical,
    is_plain_numeric,
)

MAX_LEVELS = 65_000
# With more distinct values than this, those seen once are identifiers and get no level.
MAX_LEVELS_WITH_SINGLETONS = 255
N_COUNTERS = 2 * MAX_LEVELS
_ROWS_PER_COUNT = 2**16
_SMALL_BATCH = 64
_TABLE_ROOM = 16  # entries for each level, in a table that is indexed by code


def spell(value: object) -> str:
    """One text for all the ways to store a value."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, numbers.Integral | np.bool_) and not isinstance(value, np.timedelta64):
        return str(int(value))
    if isinstance(value, float | np.floating | decimal.Decimal):
        is_whole = math.isfinite(value) and value == int(value)
        return str(int(value)) if is_whole else repr(float(value))
    return str(value)


def as_number(spelling: str) -> int | float:
    """The number that `spell` wrote."""
    return int(spelling) if spelling.lstrip("-").isdigit() else float(spelling)


def _is_arrow_text(values: Values) -> bool:
    if isinstance(values.dtype, pd.ArrowDtype):
        return values.dtype.pyarrow_dtype in (pa.string(), pa.large_string())
    return isinstance(values, pd.arrays.ArrowStringArray)


def _factorize(values: Values) -> tuple[np.ndarray, pa.Array]:
    """Each row's code, -1 if it is missing, and each code's spelling."""
    if is_categorical(values.dtype):
        values = as_categorical(values)
        codes, distinct = values.codes, values.categories.array
    else:
        codes, distinct = pd.factorize(
            values.astype(object) if values.dtype.kind in "ST" else values
        )
    if isinstance(distinct, np.ndarray) and distinct.dtype.kind == "f":
        is_whole = (np.abs(distinct.astype(float)) < 2**63) & (distinct == np.floor(distinct))
        distinct = distinct.astype(np.int64) if is_whole.all() else distinct
    if _is_arrow_text(distinct) or distinct.dtype.kind in "iu":
        return codes, pa.array(distinct).cast(pa.large_string())
    spellings = [None if value != value else spell(value) for value in distinct]  # Arrow has NaN.
    return codes, pa.array(spellings, pa.large_string())


class LevelCounts(NamedTuple):
    """A Misra-Gries summary: counts that are each at most `shortfall` too low.

    While `shortfall` is 0 they are exact. It stays 0 if the column has at most N_COUNTERS
    distinct values and never exceeds `rare`, wherever partitions end.
    """

    levels: pa.Array
    counts: np.ndarray
    n_values: int
    shortfall: int

    @property
    def rare(self) -> int:
        """The count up to which a value may have been lost from the summary."""
        return self.n_values // (N_COUNTERS + 1)

    def keeping(self, is_kept: np.ndarray) -> "LevelCounts":
        if is_kept.all():
            return self
        return self._replace(levels=self.levels.filter(is_kept), counts=self.counts[is_kept])


def _count_slices(values: Values) -> Iterator[LevelCounts]:
    for start in range(0, max(1, len(values)), _ROWS_PER_COUNT):
        run = values[start : start + _ROWS_PER_COUNT]
        if _is_arrow_text(run):
            spellings, counted = pc.value_counts(run.__arrow_array__()).flatten()
            spellings, counts = spellings.cast(pa.large_string()), counted.to_numpy()
        else:
            codes, spellings = _factorize(run)
            counts = np.bincount(codes[codes >= 0], minlength=len(spellings))
        is_kept = (counts > 0) & spellings.is_valid().to_numpy(zero_copy_only=False)
        yield LevelCounts(spellings, counts, int(counts[is_kept].sum()), 0).keeping(is_kept)


def count_levels(values: Values, among: pa.Array | None = None) -> LevelCounts:
    """Count a column's values, or only those `among` some candidates."""
    slices = _count_slices(values)
    if among is not None:
        slices = (found.keeping(np.asarray(pc.is_in(found.levels, among))) for found in slices)
    total = add_counts([next(slices)])
    for counts in slices:
        total = add_counts([total, counts])
    return total


def add_counts(parts: Sequence[LevelCounts]) -> LevelCounts:
    """The summary of several parts of one column."""
    joined = pa.concat_arrays([part.levels for part in parts]).dictionary_encode()
    counts = np.zeros(len(joined.dictionary), np.int64)
    np.add.at(counts, joined.indices.to_numpy(), np.concatenate([part.counts for part in parts]))
    cut = 0
    if len(counts) > N_COUNTERS:
        cut = int(np.partition(counts, -N_COUNTERS - 1)[-N_COUNTERS - 1])
    n_values, shortfall = sum(p.n_values for p in parts), sum(p.shortfall for p in parts) + cut
    return LevelCounts(joined.dictionary, counts - cut, n_values, shortfall).keeping(counts > cut)


def candidates(found: LevelCounts) -> pa.Array:
    """The values of an inexact summary that may be more than rare, and need an exact count."""
    return found.levels.filter(found.counts + found.shortfall > max(1, found.rare))


def choose_levels(found: LevelCounts, recount: LevelCounts | None) -> list[str]:
    """The spellings that get a level. `recount` has the exact counts of any `candidates`."""
    if found.shortfall == 0:
        too_few = int(len(found.levels) > MAX_LEVELS_WITH_SINGLETONS)
    elif recount is None:
        return []
    else:
        found, too_few = recount, max(1, found.rare)
    levels, counts, _, _ = found.keeping(found.counts > too_few)
    if len(levels) > MAX_LEVELS:
        table = pa.table({"level": levels, "count": counts})
        levels = table.sort_by([("count", "descending"), ("level", "ascending")])["level"]
    return levels[:MAX_LEVELS].to_pylist()


def merge_orders(orders: Iterable[Sequence[str]], numeric: bool) -> list[str]:
    """One order that keeps each partition's. Levels that none of them compares are sorted."""
    followers: dict[str, set[str]] = defaultdict(set)
    for order in orders:
        for level, follower in itertools.zip_longest(order, order[1:]):
            followers[level].update([] if follower is None else [follower])
    waiting = Counter(itertools.chain.from_iterable(followers.values()))
    key = as_number if numeric else str
    ready = sorted((key(level), level) for level in followers if not waiting[level])
    merged = []
    while ready:
        merged.append(heapq.heappop(ready)[1])
        for follower in followers[merged[-1]]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, (key(follower), follower))
    if len(merged) < len(followers):
        raise ValueError("its partitions order their categories differently; give them one dtype")
    return merged


class Lookup:
    """Finds the index of each value among some levels; NaN if it is missing or not one of them."""

    def __init__(self, levels: Sequence[object]) -> None:
        self._spellings = [spell(level) for level in levels]
        are_codes = all(type(level) is int and abs(level) < 2**53 for level in levels)
        self._codes = np.array(levels, np.float64) if are_codes else None

    @cached_property
    def _as_index(self) -> pd.Index:
        index = pd.Index(self._codes)
        index.get_indexer(index[:1])  # builds its hash table, which threads must not do at once
        return index

    @cached_property
    def _as_table(self) -> np.ndarray | None:
        """By code, if the codes are small. The last entry stands for every other value."""
        codes = self._codes
        if codes is None or codes.min() < 0 or codes.max() > _TABLE_ROOM * len(codes):
            return None
        table = np.full(int(codes.max()) + 2, np.nan, np.float32)
        table[codes.astype(int)] = np.arange(len(codes))
        return table

    @cached_property
    def _as_dict(self) -> dict[str | None, float]:
        return {spelling: index for index, spelling in enumerate(self._spellings)}

    @cached_property
    def _as_arrow(self) -> pa.Array:
        return pa.array(self._spellings, pa.large_string())

    def __call__(self, values: Values) -> np.ndarray:
        if not self._spellings:
            return np.full(len(values), np.nan, np.float32)
        if _is_arrow_text(values):
            return self._find(values.__arrow_array__())
        if len(values) <= _SMALL_BATCH and values.dtype.kind not in "mM":
            return self._find_each(None if pd.isna(value) else spell(value) for value in values)
        if is_plain_numeric(values.dtype) and (table := self._as_table) is not None:
            codes = as_numbers(values)
            places = np.fmin(np.fmax(codes, 0), len(table) - 1).astype(np.intp)
            return table[np.where(places == codes, places, -1)]
        if self._codes is not None and is_plain_numeric(values.dtype):
            places = self._as_index.get_indexer(values.astype(np.float64))
            return np.where(places < 0, np.nan, places.astype(np.float32))
        codes, spellings = _factorize(values)
        return np.append(self._find(spellings), np.float32(np.nan))[codes]

    def _find(self, spellings: pa.Array) -> np.ndarray:
        # Arrow hashes all the levels on each call, which only a large batch repays.
        if len(spellings) <= _SMALL_BATCH + len(self._spellings) // 8:
            return self._find_each(spellings.to_pylist())
        found = pc.index_in(spellings.cast(pa.large_string()), self._as_arrow)
        return found.cast(pa.float32()).to_numpy(zero_copy_only=False)

    def _find_each(self, spellings: Iterable[str | None]) -> np.ndarray:
        indices = self._as_dict
        return np.array([indices.get(spelling, np.nan) for spelling in spellings], np.float32)
