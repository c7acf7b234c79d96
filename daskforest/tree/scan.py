"""The threshold scan: score every cut of a histogram, and keep the node's best.

Each vector holds the same bin of SLOTS features, so running sums need no shuffles. Of equal cuts the
first wins: the earlier feature drawn, missing values to the right, the lower threshold.
"""

import numpy as np

from daskforest.tree.arithmetic import INFINITY, to_float
from daskforest.tree.compiler import inline, routine
from daskforest.tree.criteria import cut_score, join_terms, lane_terms
from daskforest.tree.histogram import lane_stride
from daskforest.tree.layout import (
    MAJORITY,
    MAX_ROWS,
    ROW_COUNT_SHIFT,
    SLOT_FEATURE,
    SLOT_MISSING,
    SLOTS,
    SQUARES,
    Work,
)
from daskforest.tree.pointers import Pointer, Record, advance, bit_length, local_buffer
from daskforest.tree.simd import (
    Vector,
    as_bits,
    first_lanes,
    lane,
    largest,
    load,
    maximum,
    splat,
    store,
    where,
)
from daskforest.tree.totals import counts_rows_apart, target_origin, weight_mask

# Which constraints a copy of the scan checks.
_NONE, _LEAF_ROWS, _ALL = 0, 1, 2
_TWO_LANES = 2 * SLOTS

Best = tuple[Vector, Vector, Vector, Vector]  # per slot: score, tiebreak, bin, middle value


@inline
def _accumulate(running: Pointer, cells: Pointer, stride: int, index: int) -> Vector:
    sums = load(running, index * SLOTS, SLOTS) + load(cells, index * stride, SLOTS)
    store(running, index * SLOTS, sums)
    return sums


@inline
def _directions(work: Work) -> Vector:
    signs = local_buffer(np.float64, SLOTS)
    for slot in range(SLOTS):
        signs[slot] = work.monotonic[work.slots[SLOT_FEATURE + slot]]
    return load(signs, 0, SLOTS)


@inline
def _scan(
    work: Work,
    settings: Record,
    node: Record,
    n_bins: int,
    missing_left: bool,
    running: Pointer,
    labelled: bool,
    n_sums: int,
    score: int,
    checks: int,
) -> Best:
    """Callers pass the last four as constants where they can, and LLVM drops the rest."""
    stride, weight, n_rows = lane_stride(n_bins), node.weight, node.n_rows
    rows_apart = checks == _ALL and counts_rows_apart(settings)
    n_lanes = n_sums + (not labelled) + rows_apart
    mask = -1 if checks == _NONE else weight_mask(settings)
    sum_mask = mask if labelled else -1
    min_rows = settings.min_leaf_rows if settings.min_leaf_rows > 1 else 0
    most_rows = splat(n_rows - min_rows if min_rows else MAX_ROWS, SLOTS)
    min_weight = max(settings.min_leaf_fraction * settings.root_weight * node.weight_scale, 1.0)
    for index in range(n_lanes):
        missing = load(work.histogram, index * stride, SLOTS)
        store(running, index * SLOTS, missing & (-1 if missing_left else 0))

    best_score = splat(-INFINITY, SLOTS)
    best_tiebreak = best_middle = middle = splat(0.0, SLOTS)
    best_bin, bins = splat(0, SLOTS), splat(1, SLOTS)
    for bin_idx in range(1, n_bins + 1):
        cells = advance(work.histogram, bin_idx * SLOTS)
        packed = _accumulate(running, cells, stride, 0)
        left_weight = left = to_float(packed & sum_mask)
        right = splat(work.sums[0], SLOTS) - left
        left_terms, right_terms = lane_terms(score, left), lane_terms(score, right)
        positive = (left > 0.0) & (right > 0.0)
        for index in range(1, n_sums):
            sums = _accumulate(running, cells, stride, index)
            left = to_float(sums & sum_mask)
            right = splat(work.sums[index], SLOTS) - left
            left_terms = join_terms(score, left_terms, lane_terms(score, left))
            right_terms = join_terms(score, right_terms, lane_terms(score, right))
            positive &= (left > 0.0) & (right > 0.0)
            packed, left_weight = packed + sums, left_weight + left
        if not labelled:
            packed = _accumulate(running, cells, stride, n_sums)
            left_weight = to_float(packed & mask)
        right_weight = splat(weight, SLOTS) - left_weight
        value, tiebreak = cut_score(score, left_terms, left_weight, right_terms, right_weight)

        # Cuts are ruled out through their scores, so that each bin waits only for one maximum.
        if checks != _NONE:
            left_rows = packed >> ROW_COUNT_SHIFT
            if rows_apart:
                left_rows = _accumulate(running, cells, stride, n_lanes - 1)
            value = where(((left_rows - min_rows) | (most_rows - left_rows)) < 0, -INFINITY, value)
        if checks == _ALL:
            allowed = (left_weight >= min_weight) & (right_weight >= min_weight)
            if settings.needs_positive_sums:
                allowed &= positive
            if settings.monotonic:
                in_order, middle = _is_monotonic(
                    work, settings, node, left / left_weight, right / right_weight
                )
                allowed &= in_order
            value = where(allowed, value, -INFINITY)
        wins = value > best_score
        if score == MAJORITY:
            wins |= (value == best_score) & (tiebreak > best_tiebreak) & (value > -INFINITY)
        best_score, best_bin = maximum(value, best_score), where(wins, bins, best_bin)
        bins += 1
        if checks == _ALL:
            best_tiebreak = where(wins, tiebreak, best_tiebreak)
            best_middle = where(wins, middle, best_middle)
    return best_score, best_tiebreak, best_bin, best_middle


@inline
def _is_monotonic(
    work: Work, settings: Record, node: Record, left: Vector, right: Vector
) -> tuple[Vector, Vector]:
    """Whether the sides' means of the last lane keep to the constraints, and their midpoint."""
    origin = target_origin(work, settings, 0) if settings.n_targets else 0.0
    scale, signs = node.target_unit * node.target_boost, _directions(work)
    left, right = left / scale + origin, right / scale + origin
    bounded = (left >= node.lower) & (left <= node.upper)
    bounded &= (right >= node.lower) & (right <= node.upper)
    return (signs == 0.0) | (bounded & ((right - left) * signs >= 0.0)), (left + right) * 0.5


@routine
def _scan_any(work: Work, settings: Record, node: Record, n_bins: int, missing_left: bool) -> Best:
    labelled, n_sums, score = settings.n_classes > 0, node.n_sums, settings.score
    return _scan(
        work, settings, node, n_bins, missing_left, work.running, labelled, n_sums, score, _ALL
    )


@inline
def _scan_fastest(work: Work, settings: Record, node: Record, n_bins: int, left: bool) -> Best:
    """Choose the leanest copy of the scan that covers the node. All give the same scores."""
    unusual = (settings.score != SQUARES) | (settings.n_targets > 1) | counts_rows_apart(settings)
    if unusual | (settings.monotonic != 0) | (settings.min_leaf_fraction > 0):
        return _scan_any(work, settings, node, n_bins, left)
    registers, n_sums = local_buffer(np.int64, _TWO_LANES), node.n_sums
    if settings.n_targets:
        return _scan(work, settings, node, n_bins, left, registers, False, 1, SQUARES, _LEAF_ROWS)
    if (n_sums == 2) & (settings.min_leaf_rows == 1):
        return _scan(work, settings, node, n_bins, left, registers, True, 2, SQUARES, _NONE)
    running = work.running
    return _scan(work, settings, node, n_bins, left, running, True, n_sums, SQUARES, _LEAF_ROWS)


@inline
def scan_histogram(
    work: Work, settings: Record, node: Record, n_bins: int, width: int
) -> tuple[int, int]:
    """Record a better cut in the node, and return its slot and last left bin; else slot -1."""
    has_missing = first_lanes(width, SLOTS) & (load(work.slots, SLOT_MISSING, SLOTS) != 0)
    winner = last_bin = -1
    for side in range(1 + (as_bits(has_missing) != 0)):
        scores, tiebreaks, bins, middles = _scan_fastest(work, settings, node, n_bins, side == 1)
        score = largest(scores)
        tiebreak = 0.0
        if settings.score == MAJORITY:
            tiebreak = largest(where(scores == score, tiebreaks, 0.0))
            scores = where(tiebreaks == tiebreak, scores, -INFINITY)
        if (score > node.score) | ((score == node.score) & (tiebreak > node.tiebreak)):
            tied = as_bits(scores == score)
            winner = bit_length(tied & -tied) - 1
            last_bin = lane(bins, winner)
            node.score, node.tiebreak, node.middle = score, tiebreak, lane(middles, winner)
            node.feature, node.missing_left = work.slots[SLOT_FEATURE + winner], side
    return winner, last_bin
