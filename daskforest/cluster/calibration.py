"""Calibrating a quantile forest's intervals, on a sample of its out-of-bag rows.

The sample comes to the forest, which is far larger: its leaves hold their rows' targets.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskforest.cluster.partitions import Partitions, row_slices
from daskforest.cluster.sampling import Sample
from daskforest.forest.model import Forest
from daskforest.forest.out_of_bag import left_out_units
from daskforest.forest.quantiles import conformity, tabulate
from daskforest.table.part import Part, take_rows
from daskforest.table.storage import Block
from daskforest.table.targets import real_targets
from daskforest.table.units import Numbering
from daskforest.tree.sampling import Bagging

_MOST_ROWS = 20_000  # they fix a coverage of 90% to within about 0.2%
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly between 0 and 1


class _Drawn(NamedTuple):
    """A part's rows of the sample that have weight, and that some tree left out."""

    X: Block
    is_out: np.ndarray  # rows x trees
    truth: np.ndarray
    jitter: np.ndarray
    weights: np.ndarray


def _draw(part: Part, index: int, bagging: Bagging, n_trees: int, numbering: Numbering) -> _Drawn:
    rows, weights = Sample(numbering.first_rows, _MOST_ROWS).rows(part, index), part.weights()
    weights = np.ones(part.n_rows) if weights is None else weights
    units = numbering.units_among(part, index, (), rows)
    is_out = np.column_stack(list(left_out_units(bagging, n_trees, units)))
    counts = is_out.any(axis=1) & (weights[rows] > 0)
    rows = rows[counts]
    truth = real_targets(part.y)[0, rows]
    jitter = (numbering.first_rows[index] + rows) * _GOLDEN % 1
    return _Drawn(take_rows(part.X, rows), is_out[counts], truth, jitter, weights[rows])


def _scores(forest: Forest, drawn: list[_Drawn]) -> np.ndarray:
    blocks, is_out, truth, jitter, _ = zip(*drawn, strict=True)
    matrix = np.concatenate([forest.schema.encode(block) for block in blocks])
    return conformity(forest, matrix, *map(np.concatenate, (is_out, truth, jitter)))


def calibrate(partitions: Partitions, forest: Forest, numbering: Numbering) -> Forest:
    """The forest with its calibration, if it has out-of-bag rows to make one from."""
    if forest.training is None or forest.training.bagging.method == "all":
        return forest
    shared, runner = (forest.training.bagging, forest.n_trees, numbering), partitions.runner
    drawn = partitions.each("draw-sample", _draw, *shared, indexed=True)
    found = [rows for rows in drawn if len(rows.truth)]
    if not found:
        return forest
    weights = np.concatenate([rows.weights for rows in found])
    # Each call goes through the whole forest, so it takes many parts at once.
    shape = len(weights), forest.schema.n_features
    step = -(-len(found) // len(row_slices(shape, runner.n_threads, forest.n_trees)))
    runs = [found[first : first + step] for first in range(0, len(found), step)]
    scores = np.concatenate(list(runner.call("Calibrate", partial(_scores, forest), runs)))
    return replace(forest, calibration=tabulate(scores, weights))
