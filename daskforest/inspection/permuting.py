"""One partition's share of permutation importance.

A *case* is one set of columns in one repeat. Shuffling a column of a partitioned table would move
every value, so rows take their values from a *pool* of donors instead: the whole table if it is small,
or else a sample of it, in which each donor is used equally often.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from daskforest.cluster.sampling import Sample, shuffled
from daskforest.forest.model import Forest
from daskforest.forest.out_of_bag import left_out_among
from daskforest.forest.truth import truth_of
from daskforest.inspection.asking import weights_of
from daskforest.inspection.kernels.detours import Swaps, add_swapped_tree
from daskforest.inspection.scorings import Scoring
from daskforest.metrics import classes as class_metrics
from daskforest.metrics.scores import Totals, add_totals, target_totals
from daskforest.table.part import Part, take_rows
from daskforest.table.schema import Schema
from daskforest.table.units import Numbering

_BLOCK_CELLS = 2**22  # of totals at a time


class Experiment(NamedTuple):
    sets: list[np.ndarray]  # of features
    keys: list[int]  # one shuffle for each repeat
    sample: Sample  # the rows that are scored
    pool: np.ndarray
    scoring: Scoring
    numbering: Numbering | None  # if each tree scores only the rows that it left out

    def __sizeof__(self) -> int:
        return self.pool.nbytes


class Outcome(NamedTuple):
    """Sums over rows. With a row loss `sums` has five arrays, and else `ClassSums` for each case."""

    n_rows: int
    targets: Totals
    sums: list[Any]


def add_outcomes(parts: Sequence[Outcome | None]) -> Outcome | None:
    found = [part for part in parts if part is not None]
    if not found:
        return None
    n_rows, targets, sums = zip(*found, strict=True)
    add: Any = class_metrics.add_class_sums if isinstance(sums[0][0], tuple) else sum
    return Outcome(sum(n_rows), add_totals(targets), list(map(add, zip(*sums, strict=True))))


def donors_of(part: Part, index: int, schema: Schema, sample: Sample) -> list[np.ndarray]:
    rows = sample.rows(part, index)
    return [schema.encode(take_rows(part.X, rows))] if len(rows) else []


def _layers(sets: list[np.ndarray], n_features: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of sets that share no feature, each with the set of every feature."""
    first, set_of = 0, np.full(n_features, -1)
    for index, features in enumerate(sets):
        if (set_of[features] >= 0).any():
            yield slice(first, index), set_of
            first, set_of = index, np.full(n_features, -1)
        set_of[features] = index - first
    yield slice(first, len(sets)), set_of


def _predict_cases(
    forest: Forest, table: np.ndarray, sets: list[np.ndarray], is_used: np.ndarray | None
) -> np.ndarray:
    """Rows x cases x width of sums over trees. The first case is the rows as they are."""
    n_rows, n_repeats, width = len(table), table.shape[1] - 1, forest.width
    encoded, all_rows = forest.prepare(table.reshape(-1, table.shape[2])), np.arange(n_rows)
    cases = np.empty((n_rows, 1 + len(sets) * n_repeats, width))
    for run, set_of in _layers(sets, table.shape[2]):
        changes = np.zeros((n_rows, run.stop - run.start, n_repeats, width))
        swaps = Swaps(table, set_of, np.zeros((n_rows, width)), changes)
        for tree, (group, place) in enumerate(forest.places()):
            rows = all_rows if is_used is None else np.flatnonzero(is_used[tree])
            add_swapped_tree(group, place, swaps, rows, encoded)
        cases[:, 0] = swaps.sums
        changed = cases[:, 1 + run.start * n_repeats : 1 + run.stop * n_repeats]
        np.add(changes.reshape(n_rows, -1, width), swaps.sums[:, None], out=changed)
    return cases


def _score(plan: Experiment, truth: np.ndarray, cases: np.ndarray, weights: np.ndarray) -> Outcome:
    targets = target_totals(truth[None], truth[None], weights)
    if plan.scoring.loss is None:
        positive, by_case = cases.shape[2] - 1, cases.round(12).clip(0, 1).swapaxes(0, 1)
        sums = [class_metrics.class_sums(truth, case, weights, positive) for case in by_case]
        return Outcome(len(truth), targets, sums)
    losses = plan.scoring.loss(truth, cases)
    rises = (losses[:, 1:] - losses[:, :1]).reshape(len(truth), len(plan.sets), -1)
    by_row, squared = rises.mean(axis=2), weights**2
    means = [np.einsum("r,r...->...", weights, values) for values in (losses[:, 0], rises)]
    spreads = [np.einsum("r,rs->s", squared, by_row**power) for power in range(3)]
    return Outcome(len(truth), targets, [*means, *spreads])


def permute_part(part: Part, index: int, forest: Forest, plan: Experiment) -> Outcome | None:
    truth, weights, rows = (
        truth_of(forest, part.y)[0],
        weights_of(part),
        plan.sample.rows(part, index),
    )
    rows, bags = rows[weights[rows] > 0], None
    if plan.numbering is not None:
        masks = left_out_among(forest, part, index, plan.numbering, rows)
        bags = np.stack([np.packbits(mask) for mask in masks])
    n_features, n_repeats, total = forest.schema.n_features, len(plan.keys), None
    cells = (n_repeats + 1) * max(len(plan.sets) * forest.width, n_features)
    step = 8 * max(_BLOCK_CELLS // cells // 8, 1)
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        table = np.empty((len(block), 1 + n_repeats, n_features))
        table[:, 0] = forest.schema.encode(take_rows(part.X, block))
        for repeat, key in enumerate(plan.keys, 1):
            places = shuffled(plan.sample.first_rows[index] + block, plan.sample.n_all_rows, key)
            table[:, repeat] = plan.pool[places % len(plan.pool)]
        is_used, n_trees = None, np.full(len(block), forest.n_trees)
        if bags is not None:
            is_used = np.unpackbits(bags[:, start // 8 :], axis=1, count=len(block))
            n_trees = is_used.sum(axis=0)
        cases = _predict_cases(forest, table, plan.sets, is_used)
        if not n_trees.all():
            block, cases, n_trees = block[n_trees > 0], cases[n_trees > 0], n_trees[n_trees > 0]
        if len(block):
            cases /= n_trees[:, None, None]
            total = add_outcomes([total, _score(plan, truth[block], cases, weights[block])])
    return total
