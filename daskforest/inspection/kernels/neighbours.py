"""Each row's nearest rows, by the number of trees in which they share a leaf.

A row's *mates* in a tree are the other rows of its leaf. Mates are tallied from the row's smallest
leaf to its largest. Once a row not yet met could no longer beat the k best, the few rows that still
could are compared directly, and the largest leaves are never read. The result is exact.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, kernel
from daskforest.tree.compress import compress
from daskforest.tree.layout import STEP
from daskforest.tree.pointers import (
    Pointer,
    advance,
    bit_count,
    frozen,
    pointer,
    pointers,
    prefetch,
)
from daskforest.tree.simd import as_bits, first_lanes, gather, load, store

_FIRST_CHECK = 2048  # mates tallied before the first try to stop; then after each doubling
_TREES_PER_TALLY = 4  # comparing two rows' leaves in this many trees costs as much as one tally
_MOST_FETCHED, _LINE = 256, 16  # a leaf's members


class LeafIndex(NamedTuple):
    """Rows are renumbered in the order of their first tree's leaves, so that mates lie close."""

    positions: np.ndarray  # each row's position in the user's table
    leaves: np.ndarray  # rows x trees, numbered through all the trees
    starts: np.ndarray  # where each leaf begins in `members`
    members: np.ndarray  # padded to allow a whole last STEP


@kernel
def _list_members(leaves: np.ndarray, cursors: np.ndarray, members: np.ndarray) -> None:
    for row in range(len(leaves)):
        members[cursors[leaves[row]]] = row
        cursors[leaves[row]] += 1


def index_leaves(*blocks: np.ndarray) -> LeafIndex:
    """From blocks of trees x rows, in which each tree numbers its own leaves."""
    positions = np.argsort(np.concatenate([block[0] for block in blocks]), kind="stable")
    shape = len(blocks[0]), len(positions)
    leaves, sizes, n_leaves = np.empty(shape, np.int32), [], 0
    members = np.zeros(leaves.size + STEP, np.uint32)
    for tree in range(len(leaves)):
        own = np.concatenate([block[tree] for block in blocks])[positions]
        sizes.append(np.bincount(own))
        _list_members(own, np.cumsum(sizes[-1]) - sizes[-1], members[tree * shape[1] :])
        leaves[tree], n_leaves = own + n_leaves, n_leaves + len(sizes[-1])
    starts = np.cumsum(np.concatenate([[0], *sizes]))
    return LeafIndex(positions, leaves.T.copy(), starts, members)


@inline
def _offer(best: Pointer, scores: Pointer, k: int, row: int, score: int) -> None:
    """Keep the k highest scores, in falling order."""
    if score > scores[k - 1]:
        place = k - 1
        while place and scores[place - 1] < score:
            best[place], scores[place] = best[place - 1], scores[place - 1]
            place -= 1
        best[place], scores[place] = row, score


@inline
def _shared(leaves: Pointer, n_trees: int, row: int, other: int) -> int:
    first, second, count = advance(leaves, row * n_trees), advance(leaves, other * n_trees), 0
    for tree in range(n_trees):
        count += first[tree] == second[tree]
    return count


@inline
def _tally(mates: Pointer, n_mates: int, tallies: Pointer, met: Pointer, n_met: int) -> int:
    """Count a leaf's rows, and add the new ones to `met`. Apart, neither loop waits for the other."""
    for i in range(0, n_mates, STEP):
        is_new = as_bits((gather(tallies, mates, i, STEP) == 0) & first_lanes(n_mates - i, STEP))
        store(met, n_met, compress(load(mates, i, STEP), is_new))
        n_met += bit_count(is_new)
    for i in range(n_mates):
        tallies[mates[i]] += 1
    return n_met


@kernel
def _search(
    arrays: LeafIndex,
    first_row: int,
    by_size: np.ndarray,
    tally_array: np.ndarray,
    met_array: np.ndarray,
    neighbours: np.ndarray,
    counts: np.ndarray,
) -> None:
    index, tallies, met = pointers(arrays), pointer(tally_array), pointer(met_array)
    (n_rows, k), n_trees = neighbours.shape, by_size.shape[1]
    for query in range(n_rows):
        row, leaves = first_row + query, advance(pointer(by_size), query * n_trees)
        best, scores = advance(pointer(neighbours), query * k), advance(pointer(counts), query * k)
        total = 0
        for tree in range(n_trees):
            start, stop = index.starts[leaves[tree]], index.starts[leaves[tree] + 1]
            total += stop - start
            for place in range(start, min(stop, start + _MOST_FETCHED), _LINE):
                prefetch(index.members, place)
        tallies[row], n_met, done, next_check = 1, 0, 0, _FIRST_CHECK  # so it never meets itself
        for tree in range(n_trees):
            start, stop = index.starts[leaves[tree]], index.starts[leaves[tree] + 1]
            n_met = _tally(advance(index.members, start), stop - start, tallies, met, n_met)
            done, n_left = done + stop - start, n_trees - 1 - tree
            if n_left and (done < next_check or total < 2 * done):
                continue
            next_check = 2 * done
            for place in range(k):
                best[place], scores[place] = -1, 0
            for i in range(n_met):
                _offer(best, scores, k, met[i], tallies[met[i]])
            if not n_left:
                break
            floor = n_trees if scores[k - 1] else 0  # the k-th best is at least this
            for place in range(k if floor else 0):
                floor = min(floor, _shared(index.leaves, n_trees, row, best[place]))
            n_rivals = 0
            for i in range(n_met):
                n_rivals += tallies[met[i]] + n_left >= floor
            if floor <= n_left or n_rivals * n_trees > (total - done) * _TREES_PER_TALLY:
                continue
            for place in range(k):
                scores[place] = floor - 1
            for i in range(n_met):
                if tallies[met[i]] + n_left > scores[k - 1]:
                    _offer(best, scores, k, met[i], _shared(index.leaves, n_trees, row, met[i]))
            break
        tallies[row] = 0
        for i in range(n_met):
            tallies[met[i]] = 0


def nearest(index: LeafIndex, rows: slice, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some rows' positions, their neighbours' (-1 for none), and the trees that they share."""
    leaves, n_rows = index.leaves[rows], len(index.positions)
    order = np.argsort(index.starts[leaves + 1] - index.starts[leaves], axis=1, kind="stable")
    neighbours, counts = np.empty((2, len(leaves), k), np.int32)
    tallies = np.zeros(n_rows, np.min_scalar_type(leaves.shape[1] + 1))  # narrow, to stay cached
    scratch = tallies, np.empty(n_rows + STEP, np.uint32)
    by_size = np.take_along_axis(leaves, order, axis=1)
    _search(LeafIndex(*map(frozen, index)), rows.start, by_size, *scratch, neighbours, counts)
    return index.positions[rows], np.where(neighbours < 0, -1, index.positions[neighbours]), counts
