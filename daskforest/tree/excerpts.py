"""Excerpts: the part of the index in `rarities.py` that concerns one subtree's rows.

They are to an index what blocks are to a table. A deep node would pass over nearly all of a feature's
rare codes, and over most features. Its excerpt has few that are not its own, and fits a cache.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, routine
from daskforest.tree.layout import STEP, Work
from daskforest.tree.pointers import Pointer, Record, advance, signed
from daskforest.tree.rarities import LENGTH_MASK, START_SHIFT, Rarities

_LEAST_THINNING = 4  # an excerpt has at most one in so many of its source's rare codes
_LEAST_ROOM = 64
_MOST_CODES_PER_READ = 16  # in an excerpt, for each that a search of its source would read


class Excerpts(NamedTuple):
    """One grower's stack of them. Source 0 is the whole index, and has no part in the long arrays."""

    n_sources: int
    starts: np.ndarray  # per source: where its part of `rows`, `codes` and `features` begins
    n_rows: np.ndarray  # per source
    n_codes: np.ndarray
    n_present: np.ndarray
    spans: np.ndarray  # excerpts x features
    rows: np.ndarray
    codes: np.ndarray
    features: np.ndarray


class Excerpt(NamedTuple):
    """What a node's search reads. It exists only in compiled code."""

    n_features: int  # in the table
    has_missing: bool
    usual: Pointer
    spans: Pointer
    rows: Pointer
    codes: Pointer
    n_present: int  # features that have a rare code here; all of them, for the whole index
    present: Pointer


def _sizes(n_codes: int) -> list[int]:
    sizes = [n_codes]
    while sizes[-1] // _LEAST_THINNING >= _LEAST_ROOM:
        sizes.append(sizes[-1] // _LEAST_THINNING)
    return sizes


def excerpt_bytes(n_codes: int, n_features: int) -> int:
    """The most that one grower's excerpts take."""
    return sum(12 * size + 8 * n_features for size in _sizes(n_codes)[1:])


def make_excerpts(rarities: Rarities) -> Excerpts:
    sizes = _sizes(int(rarities.row_starts[-1]))
    starts = np.cumsum([0, 0, *(size + 1 for size in sizes[1:])])
    counts = np.zeros((3, len(sizes)), np.int64)
    counts[:, 0] = len(rarities.row_starts) - 1, sizes[0], rarities.n_features
    return Excerpts(
        n_sources=len(sizes),
        starts=starts,
        n_rows=counts[0],
        n_codes=counts[1],
        n_present=counts[2],
        spans=np.zeros((len(sizes) - 1, rarities.n_features), np.int64),
        rows=np.zeros(starts[-1] + STEP, np.uint32),
        codes=np.empty(starts[-1], rarities.codes.dtype),
        features=np.empty(starts[-1] + STEP, np.uint32),
    )


@inline
def excerpt_of(rarities: Rarities, excerpts: Excerpts, source: int) -> Excerpt:
    start, n_features = excerpts.starts[source], rarities.n_features
    return Excerpt(
        n_features,
        rarities.has_missing,
        rarities.usual,
        advance(excerpts.spans, (source - 1) * n_features) if source else rarities.spans,
        advance(excerpts.rows, start) if source else rarities.rows,
        advance(excerpts.codes, start) if source else rarities.codes,
        excerpts.n_present[source],
        advance(excerpts.features, start),
    )


@inline
def _fill(work: Work, n_rows: int, rarities: Rarities, excerpt: Excerpt) -> int:
    """Sort the rows' rare codes by feature, by counting. Returns how many features have any."""
    spans, present, starts = excerpt.spans, excerpt.present, rarities.row_starts
    for index in range(excerpt.n_present):
        spans[present[index]] = 0
    n_present = stop = 0
    for i in range(n_rows):
        row = signed(work.rows[i])
        for entry in range(starts[row], starts[row + 1]):
            feature = present[n_present] = rarities.row_features[entry]
            n_present += spans[feature] == 0
            spans[feature] += 1
    for index in range(n_present):
        stop += spans[present[index]] & LENGTH_MASK
        spans[present[index]] |= stop << START_SHIFT
    for i in range(n_rows):
        row = signed(work.rows[i])
        for entry in range(starts[row], starts[row + 1]):
            feature = rarities.row_features[entry]
            spans[feature] -= 1 << START_SHIFT
            place = spans[feature] >> START_SHIFT
            excerpt.rows[place], excerpt.codes[place] = row, rarities.row_codes[entry]
    return n_present


@routine
def make_excerpt(
    work: Work, settings: Record, node: Record, rarities: Rarities, excerpts: Excerpts
) -> None:
    """Give the node an excerpt of its own, if that is worth it."""
    # Depth-first growth finishes every node that used an excerpt before it is overwritten.
    old = node.source = 0 if settings.max_leaves else node.source
    if (old + 1 == excerpts.n_sources) | (node.n_rows * _LEAST_THINNING > excerpts.n_rows[old]):
        return
    n_codes, n_old_codes = 0, excerpts.n_codes[old]
    for i in range(node.n_rows):
        row = signed(work.rows[i])
        n_codes += rarities.row_starts[row + 1] - rarities.row_starts[row]
    n_read = n_old_codes * settings.max_features // (min(n_codes, excerpts.n_present[old]) + 1)
    if (n_codes * _LEAST_THINNING <= n_old_codes) & (n_codes <= _MOST_CODES_PER_READ * n_read):
        new = node.source = old + 1
        excerpt = excerpt_of(rarities, excerpts, new)
        excerpts.n_present[new] = _fill(work, node.n_rows, rarities, excerpt)
        excerpts.n_rows[new], excerpts.n_codes[new] = node.n_rows, n_codes
