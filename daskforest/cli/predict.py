"""`daskforest predict`

Workers read, score and format the pieces. This process writes their results in order, and lets only
a few be under way at a time, so that its memory does not grow with the input.
"""

from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskforest.cli.model_input import as_features, count_missing, feature_names, open_for_model
from daskforest.cli.session import (
    listed_columns,
    note,
    read_options,
    refuse_to_replace_input,
    running,
    show,
)
from daskforest.cli.spreads import asked_spreads
from daskforest.cluster.partitions import row_slices
from daskforest.cluster.progress import progress_bar
from daskforest.cluster.runner import Runner, map_in_threads
from daskforest.cluster.scoring import RowFunction, require_whole
from daskforest.cluster.tasks import literals, spawn
from daskforest.estimators.persistence import load
from daskforest.estimators.quantiles import Spread
from daskforest.estimators.tasks import probability_names
from daskforest.forest.model import Forest
from daskforest.inspection.display import printable
from daskforest.inspection.evaluation import positive_index
from daskforest.io.output import Output, check_new_file
from daskforest.io.source import Chunk, Piece, PieceReader, Selection

_PIECES_PER_THREAD = 4
_MOST_CHUNKS = 32  # under way on a cluster: unlike pieces, they hold their rows
# A column's share of gaps is far above training's if it is higher by this much, and in the odds.
_FAR_IN_SHARE, _FAR_IN_ODDS = 0.05, 3
_SHARE_IF_UNKNOWN = 0.25


class Scored(NamedTuple):
    encoded: Any
    n_rows: int
    n_missing: np.ndarray


class Scorer(NamedTuple):
    """From a piece of the input to a piece of the output."""

    read: PieceReader
    features: list[str]
    kept: list[str]
    output: Output
    with_probabilities: bool
    threshold: float | None
    positive: int
    spreads: list[Spread]

    def score(self, forest: Forest, piece: Piece | Chunk, n_threads: int = 1) -> Scored:
        table, n_missing = self.table(forest, piece, n_threads)
        return Scored(self.output.encode(table), len(table), n_missing)

    def table(
        self, forest: Forest, piece: Piece | Chunk | None, n_threads: int = 1
    ) -> tuple[pa.Table, np.ndarray]:
        rows, copies = self.read.with_copies(piece, self.kept, as_spelt=self.output.is_csv)
        block = as_features(rows, self.features, forest.schema)
        forest.schema.check(block)
        runs = row_slices(block.shape, n_threads, forest.n_trees)

        def ask(function: RowFunction) -> np.ndarray:
            found = map_in_threads(lambda run: function(forest, block[run]), runs, n_threads)
            return np.concatenate(list(found))

        results = self._results(forest, ask(Forest.predict))
        for function, names in self.spreads:
            results |= zip(names, ask(function).T, strict=True)
        if clashes := results.keys() & copies.keys():
            raise ValueError(f"--keep {min(clashes)}: the output has its own column of that name.")
        return pa.table(copies | results), count_missing(forest.schema, block)

    def _results(self, forest: Forest, means: np.ndarray) -> dict[str, Any]:
        if not forest.classes:
            return dict(zip(forest.prediction_names or ["prediction"], means.T, strict=True))
        (labels,) = forest.classes
        if self.threshold is None:
            chosen = means.argmax(axis=1)
        else:
            chosen = np.where(
                means[:, self.positive] >= self.threshold, self.positive, 1 - self.positive
            )
        results = {"prediction": pa.array(labels).take(chosen)}
        if self.with_probabilities:
            results |= zip(probability_names(labels), means.T, strict=True)
        return results


def run(arguments: Namespace) -> None:
    output = Output(arguments.output, escape_formulas=not arguments.raw_text)
    if arguments.raw_text and not output.is_csv:
        raise ValueError("--raw-text is for CSV output. Text in Parquet is never changed.")
    check_new_file(output.location, arguments.overwrite)
    with running(arguments) as runner:
        model = load(arguments.model)
        forest = require_whole(model.forest_, runner)
        positive, spreads = _check_options(arguments, forest), asked_spreads(arguments, forest)
        source = open_for_model(runner, model, arguments.data, read_options(arguments))
        refuse_to_replace_input(output.location, source, arguments.model)
        kept = listed_columns(arguments.keep, source)
        features = feature_names(forest.schema, source, kept)
        selection = source.select([*features, *kept], carried=kept)
        scorer = Scorer(
            selection.read,
            features,
            kept,
            output,
            arguments.proba,
            arguments.threshold,
            positive,
            spreads,
        )
        n_rows, n_missing = _write(runner, scorer, forest, selection)
    gaps = _far_more_gaps(model, n_missing / max(n_rows, 1))
    for gap in gaps:
        share, usual = gap["share"], gap["training_share"]
        before = "" if usual is None else f", against {usual:.1%} in training"
        note(
            f"Warning: column {gap['column']!r} is missing or unseen in {share:.1%} of rows{before}."
        )
    text = printable(f"Wrote {n_rows:,} rows to {output.location}")
    show(arguments, text, {"n_rows": n_rows, "output": output.location, "missing_or_unseen": gaps})


def _check_options(arguments: Namespace, forest: Forest) -> int:
    """The index of the positive class."""
    if len(forest.classes) > 1:
        raise ValueError("predict takes a classifier with one output. Use the Python API.")
    labels = forest.classes[0] if forest.classes else np.empty(0)
    if arguments.proba and not len(labels):
        raise ValueError("--proba is for classifiers, but this model is a regressor.")
    if arguments.threshold is not None and len(labels) != 2:
        raise ValueError("--threshold is for a classifier of two classes.")
    if arguments.positive is not None and arguments.threshold is None:
        raise ValueError("--positive names the class for --threshold, which is not given.")
    positive = positive_index(labels, arguments.positive)
    if arguments.threshold is not None:
        note(
            f"Predicting {labels[positive]} where its probability is at least {arguments.threshold}."
        )
    return positive


def _write(
    runner: Runner, scorer: Scorer, forest: Forest, selection: Selection
) -> tuple[int, np.ndarray]:
    empty, n_missing = scorer.table(forest, None)
    n_rows = 0
    bar = progress_bar("Predict", selection.count_steps(), 0)
    with bar, scorer.output.writer(empty) as write:
        for scored in _score_in_order(runner, scorer, forest, selection):
            write(scored.encoded)
            n_rows, n_missing = n_rows + scored.n_rows, n_missing + scored.n_missing
            bar.update()
    return n_rows, n_missing


def _score_in_order(
    runner: Runner, scorer: Scorer, forest: Forest, selection: Selection
) -> Iterator[Scored]:
    steps, n_steps = selection.steps(), selection.count_steps()
    if runner.client is None:
        # A few large pieces would leave threads idle, so each is shared between threads too.
        n_inner = -(-_PIECES_PER_THREAD * runner.n_threads // (n_steps or 1))
        n_inner = min(n_inner, runner.n_threads)
        yield from map_in_threads(
            lambda step: scorer.score(forest, step, n_inner), steps, runner.n_threads
        )
        return
    shipped = runner.keep("Send forest", literals("forest", scorer, forest))
    while wave := _next_wave(steps, _PIECES_PER_THREAD * runner.count_slots()):
        calls = ((*shipped.refs, step) for step in wave)
        results: dict[int, Scored] = {}
        runner.stream(
            spawn("predict", Scorer.score, calls, shipped), results.__setitem__, spread=True
        )
        yield from map(results.pop, sorted(results))


def _next_wave(steps: Iterator[Piece | Chunk], size: int) -> list[Piece | Chunk]:
    wave, n_chunks = [], 0
    for step in islice(steps, size):
        wave.append(step)
        if (n_chunks := n_chunks + isinstance(step, Chunk)) == _MOST_CHUNKS:
            break
    return wave


def _far_more_gaps(model: Any, shares: np.ndarray) -> list[dict[str, Any]]:
    known = model.metadata_.get("missing_shares") or [None] * len(shares)
    gaps = []
    for column, share, in_training in zip(
        model.schema_.columns, shares.tolist(), known, strict=True
    ):
        usual = _SHARE_IF_UNKNOWN if in_training is None else in_training
        is_far = share - usual > _FAR_IN_SHARE and share * (1 - usual) > _FAR_IN_ODDS * usual * (
            1 - share
        )
        is_used = column.kind != "empty" and (column.kind != "category" or column.levels)
        if is_far and is_used:
            gaps.append({"column": column.name, "share": share, "training_share": in_training})
    return gaps
