"""`daskforest evaluate`"""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import daskforest
from daskforest.cli.model_input import as_features, feature_names, open_for_model
from daskforest.cli.session import note, read_options, running, show
from daskforest.cli.target import labelled_rows, survey_target
from daskforest.cluster.runner import Runner
from daskforest.inspection import Evaluation, evaluate
from daskforest.io.options import ReadOptions


def run(arguments: Namespace) -> None:
    with running(arguments) as runner:
        model = daskforest.load(arguments.model)
        target = arguments.target or model.metadata_.get("target")
        if target is None:
            raise ValueError("The model does not know its target's name. Give --target COLUMN.")
        result = evaluate_files(
            runner,
            model,
            arguments.data,
            read_options(arguments),
            target,
            arguments.weight,
            arguments.positive,
        )
    show(arguments, str(result), result.to_dict())


def evaluate_files(
    runner: Runner,
    model: Any,
    locations: Sequence[str],
    options: ReadOptions,
    target: str,
    weight: str | None,
    positive: str | None,
) -> Evaluation:
    """The model's quality on the rows that have a target."""
    if model.n_outputs_ != 1:
        raise ValueError(f"evaluate takes a model with one output, not {model.n_outputs_}.")
    source = open_for_model(runner, model, locations, options, target)
    features = feature_names(model.schema_, source, (target, weight))
    frame = source.select([*features, target, *([weight] if weight else [])]).to_frame()
    found = survey_target(runner, frame, target)
    if found.n_missing:
        note(f"Evaluating without the {found.n_missing:,} rows that have no {target}.")
    rows = labelled_rows(frame, target, found, classify=False)
    X = as_features(rows, features, model.schema_)
    return evaluate(model, X, rows[target], rows[weight] if weight else None, positive=positive)
