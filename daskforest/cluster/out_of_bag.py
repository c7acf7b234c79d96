"""Out-of-bag predictions and their score, over the partitions of the training data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Alias

from daskforest.cluster.inputs import is_dask_frame
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.scoring import label_rows, routing_pieces
from daskforest.cluster.tasks import Tasks, fold, literals, spawn
from daskforest.forest.model import Forest
from daskforest.forest.out_of_bag import Votes, features_share, vote
from daskforest.metrics.scores import Totals, add_totals, totals_of
from daskforest.table.binning import SourceChangedError
from daskforest.table.part import Part, take_rows
from daskforest.table.units import Numbering

Metric = Callable[[Any, Any], float]


class _Scored(NamedTuple):
    """What a part adds to the score: totals, or the truth and predictions for a user's metric."""

    shares: list[int]  # of the fingerprint
    totals: Totals | None
    pairs: list[tuple[np.ndarray, np.ndarray]]


def _score_part(part: Part, votes: Votes, forest: Forest, keep_pairs: bool) -> _Scored:
    weights = part.weights()
    scored = (votes.n_trees > 0) & (True if weights is None else weights > 0)
    y, means = take_rows(part.y, scored), votes.means()[scored]
    if keep_pairs:
        predicted = forest.decide(means)
        return _Scored([], None, [(np.asarray(y).reshape(predicted.shape), predicted)])
    return _Scored([], totals_of(forest, y, means, None), [])


def _score_and_check(
    part: Part, index: int, votes: Votes, forest: Forest, numbering: Numbering, keep_pairs: bool
) -> _Scored:
    share = features_share(part, forest.schema, int(numbering.first_rows[index]))
    return _score_part(part, votes, forest, keep_pairs)._replace(shares=[share])


def _combine(parts: list[_Scored]) -> _Scored:
    totals = [part.totals for part in parts if part.totals is not None]
    return _Scored(
        [share for part in parts for share in part.shares],
        add_totals(totals) if totals else None,
        [pair for part in parts for pair in part.pairs],
    )


def _conclude(scored: _Scored, metric: Metric | None) -> tuple[float, list[int]]:
    if scored.totals is not None:
        return scored.totals.score, scored.shares
    assert metric is not None
    truth, predicted = map(np.concatenate, zip(*scored.pairs, strict=True))
    return metric(truth, predicted) if len(truth) else float("nan"), scored.shares


def _vote_and_score(
    part: Part, index: int, forest: Forest, numbering: Numbering, keep_pairs: bool
) -> tuple[np.ndarray, _Scored]:
    votes = vote(part, index, forest, numbering)
    return votes.means(), _score_part(part, votes, forest, keep_pairs)


def _checked_means(
    part: Part,
    index: int,
    votes: Votes,
    forest: Forest,
    numbering: Numbering,
    shares: list[int],
    labels: tuple[str, list[str] | None] | None,
) -> Any:
    if features_share(part, forest.schema, int(numbering.first_rows[index])) != shares[index]:
        raise SourceChangedError
    means = shape_means(forest, votes.means())
    return means if labels is None else label_rows(means, part.X.index, *labels)


def shape_means(forest: Forest, means: np.ndarray) -> np.ndarray:
    return means if forest.classes else forest.decide(means)


def score_out_of_bag(
    partitions: Partitions,
    forest: Forest,
    numbering: Numbering,
    metric: Metric | None,
    columns: list[str] | None,
) -> tuple[float, Any]:
    """The score, and each row's prediction: lazy for Dask data, and in a frame with `columns`."""
    keep_pairs = metric is not None
    if not partitions.is_lazy:
        shared = forest, numbering, keep_pairs
        results = partitions.each("out-of-bag", _vote_and_score, *shared, indexed=True)
        means, scored = zip(*results, strict=True)
        score = _conclude(_combine(list(scored)), metric)[0]
        return score, shape_means(forest, np.concatenate(means))

    # The votes pass through the forest in pieces if a worker cannot hold it.
    earlier: tuple[Tasks, ...] = ()
    first_tree, outline = 0, replace(forest, groups=())
    for piece in routing_pieces(forest, partitions.runner):
        shared_inputs = piece, numbering, first_tree, *earlier
        earlier = (partitions.tasks("out-of-bag", vote, *shared_inputs, indexed=True),)
        first_tree += piece.n_trees
    inputs = *earlier, outline, numbering
    steps = partitions.tasks(
        "score-out-of-bag", _score_and_check, *inputs, keep_pairs, indexed=True
    )
    total, scorer = fold("score-combine", _combine, steps), literals("metric", metric)
    conclusion = spawn("score", _conclude, [(*total.refs, *scorer.refs)], total, scorer)
    score, shares = partitions.runner.compute("Out of bag", conclusion, steps)[0]
    if forest.training is None or sum(shares) % 2**64 != forest.training.fingerprint.features:
        raise SourceChangedError

    X, empty = partitions.data.X, shape_means(forest, np.zeros((0, forest.width)))
    labels = ("prediction", columns) if is_dask_frame(X) else None
    blocks = partitions.tasks(
        "out-of-bag-rows", _checked_means, *inputs, shares, labels, indexed=True
    )
    if labels is not None:
        import dask.dataframe as dd

        divisions = (
            X.divisions if X.npartitions == len(partitions) else (None,) * (len(partitions) + 1)
        )
        meta = label_rows(empty, X._meta.index, *labels)
        return score, dd.from_graph(blocks.graph, meta, divisions, blocks.keys, "out-of-bag")
    import dask.array as da

    name, more_axes = f"{blocks.keys[0][0]}-array", (0,) * (empty.ndim - 1)
    keys = [(name, index, *more_axes) for index in range(len(partitions))]
    aliases = {key: Alias(key, block) for key, block in zip(keys, blocks.keys, strict=True)}
    chunks = tuple(np.diff(numbering.first_rows).tolist()), *((size,) for size in empty.shape[1:])
    return score, da.Array(blocks.graph | aliases, name, chunks, meta=empty)
