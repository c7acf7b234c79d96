"""Calibrating a quantile forest's intervals, on a sample of its out-of-bag rows."""

import warnings
from dataclasses import replace

import numpy as np

from daskforest.cluster.partitions import Partitions
from daskforest.cluster.sampling import Sample, join_lists
from daskforest.cluster.scoring import pieces_of
from daskforest.forest.model import Forest
from daskforest.forest.out_of_bag import left_out_among
from daskforest.forest.quantiles import conformity, tabulate
from daskforest.table.part import Part, take_rows
from daskforest.table.targets import real_targets
from daskforest.table.units import Numbering

_MOST_ROWS = 20_000  # they fix a coverage of 90% to within about 0.2%
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly between 0 and 1


def _scores(part: Part, index: int, forest: Forest, numbering: Numbering) -> list[np.ndarray]:
    """A row's two scores, then its weight."""
    rows, weights = Sample(numbering.first_rows, _MOST_ROWS).rows(part, index), part.weights()
    weights = np.ones(part.n_rows) if weights is None else weights
    is_out = np.column_stack(list(left_out_among(forest, part, index, numbering, rows)))
    counts = is_out.any(axis=1) & (weights[rows] > 0)
    if not counts.any():
        return []
    rows = rows[counts]
    matrix, truth = forest.schema.encode(take_rows(part.X, rows)), real_targets(part.y)[0, rows]
    jitter = (numbering.first_rows[index] + rows) * _GOLDEN % 1
    scores = conformity(forest, matrix, is_out[counts], truth, jitter)
    return [np.column_stack([scores, weights[rows]])]


def calibrate(partitions: Partitions, forest: Forest, numbering: Numbering) -> Forest:
    """The forest with its calibration, if it has out-of-bag rows to make one from."""
    if forest.training is None or forest.training.bagging.method == "all":
        return forest
    if partitions.is_lazy and len(pieces_of(forest, partitions.runner)) > 1:
        message = "Intervals are not calibrated: no worker holds the forest. Pass checkpoint=."
        warnings.warn(message, stacklevel=4)
        return forest
    found = partitions.reduce("calibrate", _scores, join_lists, forest, numbering, indexed=True)
    if not found:
        return forest
    scores = np.concatenate(found)
    return replace(forest, calibration=tabulate(scores[:, :2], scores[:, 2]))
