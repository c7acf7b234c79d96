"""Quantile regression forests (Meinshausen, 2006), and intervals calibrated on out-of-bag rows.

A row's distribution is the targets in the leaves that it reaches. Each tree has the same mass, which
its leaf's rows share by weight. One such share is an *atom*.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskforest.forest.model import Forest, leaves_of
from daskforest.table.storage import Block
from daskforest.tree.compiler import inline, kernel
from daskforest.tree.pointers import Pointer, advance, frozen, pointer, pointers

N_COVERAGES = 1001  # at which a calibration is tabulated, evenly from 0 to 1

_CELLS = 2**21  # rows times trees at a time
_ROUNDING = 1e-12  # of a mass: ten atoms of 0.1 must reach the level 1
_SHORT_LEAF = 24


class _Reached(NamedTuple):
    """The leaves that some rows reach. Each is held once, sorted, however many rows reach it."""

    targets: np.ndarray
    masses: np.ndarray  # of a leaf's targets up to and including each; the last is 1
    starts: np.ndarray  # rows x trees
    sizes: np.ndarray


@inline
def _sort_leaf(targets: Pointer, weights: Pointer, size: int) -> None:
    """Shell sort, which for a short leaf is insertion sort."""
    gap = size
    while gap > 1:
        gap = gap * 4 // 9 | 1 if gap > _SHORT_LEAF else 4 if gap > 8 else 1
        for i in range(gap, size):
            target, weight, place = targets[i], weights[i], i
            while place >= gap and targets[place - gap] > target:
                targets[place], weights[place] = targets[place - gap], weights[place - gap]
                place -= gap
            targets[place], weights[place] = target, weight


@kernel
def _copy_leaves(
    leaves: np.ndarray,
    leaf_rows: np.ndarray,
    row_targets: np.ndarray,
    row_weights: np.ndarray,
    places: np.ndarray,
    targets: np.ndarray,
    masses: np.ndarray,
) -> int:
    """Copy these leaves of a tree, note their `places` among the copies, and count the targets."""
    for leaf in leaves:
        places[leaf] = 1
    source = n_copied = 0
    for leaf in range(len(leaf_rows)):
        size = leaf_rows[leaf]
        if places[leaf]:
            copy, mass = advance(pointer(targets), n_copied), advance(pointer(masses), n_copied)
            for i in range(size):
                copy[i], mass[i] = row_targets[source + i], row_weights[source + i]
            _sort_leaf(copy, mass, size)
            for i in range(1, size):
                mass[i] += mass[i - 1]
            for i in range(size):
                mass[i] /= mass[size - 1]
            places[leaf], n_copied = n_copied, n_copied + size
        source += size
    return n_copied


def _reach(forest: Forest, matrix: np.ndarray) -> _Reached:
    encoded, copies, n_copied = forest.prepare(matrix), [], 0
    starts, sizes = np.empty((2, forest.n_trees, len(matrix)), np.int64)
    for first, group in forest.read_groups():
        by_tree = zip(group, leaves_of(group, encoded).T.copy(), strict=True)
        for number, (tree, leaves) in enumerate(by_tree, first):
            places = np.zeros(len(tree.leaf_rows), np.int64)
            sizes[number] = tree.leaf_rows[leaves]
            copy = np.empty((2, min(sizes[number].sum(), len(tree.row_targets))))
            stored = map(frozen, (tree.leaf_rows, tree.row_targets, tree.row_weights))
            size = _copy_leaves(leaves, *stored, places, *copy)  # type: ignore[call-arg]
            starts[number], n_copied = places[leaves] + n_copied, n_copied + size
            copies.append(copy[:, :size])
    targets, masses = np.concatenate(copies, axis=1)
    return _Reached(targets, masses, starts.T.copy(), sizes.T.copy())


def _in_runs(forest: Forest, matrix: np.ndarray) -> Iterator[tuple[slice, _Reached]]:
    step = max(_CELLS // forest.n_trees, 1)
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        yield rows, _reach(forest, np.ascontiguousarray(matrix[rows]))


@inline
def _first_above(targets: Pointer, start: int, stop: int, bound: float, or_equal: bool) -> int:
    """A binary search without a branch on the data, in a run that is not empty."""
    size = stop - start
    while size > 1:
        half = size >> 1
        value = targets[start + half - 1]
        start += half * (value < bound if or_equal else value <= bound)
        size -= half
    return start + (targets[start] < bound if or_equal else targets[start] <= bound)


@inline
def _mass_before(masses: Pointer, leaf_start: int, place: int) -> float:
    return masses[max(place - 1, 0)] * (place > leaf_start)


@inline
def _select(reached: _Reached, cell: int, n_trees: int, wanted: float, runs: Pointer) -> float:
    """Quickselect over sorted runs: the least target up to which the mass is `wanted`.

    A run is its leaf's start, its own start and stop, and the cut that the pivot makes in it.
    """
    for tree in range(n_trees):
        run, start = advance(runs, 4 * tree), reached.starts[cell + tree]
        run[0], run[1], run[2] = start, start, start + reached.sizes[cell + tree]
    n_runs, found = n_trees, np.nan
    while n_runs:
        run = advance(runs, 4 * (n_runs >> 1))
        pivot, mass = reached.targets[(run[1] + run[2]) >> 1], 0.0
        for i in range(n_runs):
            run = advance(runs, 4 * i)
            run[3] = _first_above(reached.targets, run[1], run[2], pivot, False)
            mass += _mass_before(reached.masses, run[0], run[3])
            mass -= _mass_before(reached.masses, run[0], run[1])
        is_enough, n_kept = mass >= wanted, 0
        if is_enough:
            found = pivot
        else:
            wanted -= mass
            found = pivot if not found >= pivot else found  # stands if rounding leaves nothing more
        for i in range(n_runs):
            run, kept = advance(runs, 4 * i), advance(runs, 4 * n_kept)
            start, stop = run[3], run[2]
            if is_enough:
                start, stop = run[1], _first_above(reached.targets, run[1], run[2], pivot, True)
            kept[0], kept[1], kept[2] = run[0], start, stop
            n_kept += start < stop
        n_runs = n_kept
    return found


@kernel
def _find_quantiles(
    arrays: _Reached, levels: np.ndarray, runs: np.ndarray, quantiles: np.ndarray
) -> None:
    reached, n_trees = pointers(arrays), arrays.starts.shape[1]
    for row in range(len(levels)):
        for index in range(levels.shape[1]):
            wanted = (levels[row, index] - _ROUNDING) * n_trees
            quantiles[row, index] = _select(reached, row * n_trees, n_trees, wanted, pointer(runs))


def _quantiles(reached: _Reached, levels: np.ndarray) -> np.ndarray:
    """`levels` has a row for each row."""
    quantiles, runs = np.empty(levels.shape), np.empty(4 * reached.starts.shape[1], np.int64)
    _find_quantiles(reached, levels, runs, quantiles)
    return quantiles


def predict_quantiles(forest: Forest, block: Block, levels: np.ndarray) -> np.ndarray:
    """Rows x levels: the least target at which each row's distribution reaches each level."""
    quantiles = np.empty((block.shape[0], len(levels)))
    for rows, reached in _in_runs(forest, forest.schema.encode(block)):
        quantiles[rows] = _quantiles(reached, np.tile(levels, (len(reached.starts), 1)))
    return quantiles


@kernel
def _find_depths(
    arrays: _Reached, is_out: np.ndarray, truth: np.ndarray, found: np.ndarray
) -> None:
    reached = pointers(arrays)
    for row in range(len(truth)):
        value, n_trees, up_to, below, atoms = truth[row], 0, 0.0, 0.0, 0.0
        least, most = np.inf, -np.inf
        for tree in range(is_out.shape[1]):
            if is_out[row, tree]:
                start, size = arrays.starts[row, tree], arrays.sizes[row, tree]
                cut = _first_above(reached.targets, start, start + size, value, False)
                up_to += _mass_before(reached.masses, start, cut)
                cut = _first_above(reached.targets, start, start + size, value, True)
                below += _mass_before(reached.masses, start, cut)
                least = min(least, reached.targets[start])
                most = max(most, reached.targets[start + size - 1])
                n_trees, atoms = n_trees + 1, atoms + 1 / size
        found[row, 0], found[row, 1] = min(up_to, n_trees - below) / n_trees, atoms / n_trees**2
        found[row, 2] = max(least - value, value - most, 0.0)


def conformity(
    forest: Forest, matrix: np.ndarray, is_out: np.ndarray, truth: np.ndarray, jitter: np.ndarray
) -> np.ndarray:
    """Rows x 2: how deep each target lies in its out-of-bag distribution, and how far outside it.

    The depth is the mass of the thinner tail. An out-of-bag row has about a third of the atoms that
    a new row will have. So the target is counted as an atom too, at a uniform `jitter` within it: the
    depth is then distributed alike for any number of trees.
    """
    found = np.empty((len(matrix), 3))
    for rows, reached in _in_runs(forest, matrix):
        _find_depths(reached, frozen(is_out[rows]), frozen(truth[rows]), found[rows])
    depth, atom, excess = found.T
    return np.column_stack([(depth + jitter * atom) / (1 + atom), excess])


def tabulate(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From `conformity`, a calibration: the depth and the excess that give each coverage."""
    coverages = np.linspace(0, 1, N_COVERAGES)
    pairs = zip(scores.T, (coverages[::-1], coverages), strict=True)
    return np.stack([np.quantile(s, at, weights=weights, method="inverted_cdf") for s, at in pairs])


def predict_interval(forest: Forest, block: Block, coverage: float) -> np.ndarray:
    """Rows x 2: the lower and upper bounds."""
    assert forest.calibration is not None
    coverages, bounds = np.linspace(0, 1, N_COVERAGES), np.empty((block.shape[0], 2))
    depth, excess = (np.interp(coverage, coverages, line) for line in forest.calibration)
    for rows, reached in _in_runs(forest, forest.schema.encode(block)):
        atom = (1 / reached.sizes).mean(axis=1) / forest.n_trees
        level = np.clip(depth * (1 + atom) - atom / 2, 0, 0.5)
        # Where even the outermost targets are too close, the out-of-bag misses say how far to go.
        margin = np.where(level < atom / 2, excess, 0.0)
        bounds[rows] = _quantiles(reached, np.column_stack([level, 1 - level]))
        bounds[rows] += np.column_stack([-margin, margin])
    return bounds
