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
from daskforest.io.source import Source


def run(arguments: Namespace) -> None:
    with running(arguments) as runner:
        model = daskforest.load(arguments.model)
        target = target_name(arguments, model)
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


def target_name(arguments: Namespace, model: Any) -> str:
    target = arguments.target or model.metadata_.get("target")
    if target is None:
        raise ValueError("The model does not know its target's name. Give --target COLUMN.")
    return target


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
    source = open_for_model(runner, model, locations, options, target)
    return evaluate(model, *labelled_data(runner, model, source, target, weight), positive=positive)


def labelled_data(
    runner: Runner, model: Any, source: Source, target: str, *roles: str | None
) -> list[Any]:
    """X, y and the column of each role, or None, for the rows that have a target."""
    features = feature_names(model.schema_, source, (target, *roles))
    selection = source.select([*features, target, *filter(None, roles)])
    found = survey_target(runner, selection, target)
    if found.n_missing:
        note(f"Evaluating without the {found.n_missing:,} rows that have no {target}.")
    rows = labelled_rows(selection.to_frame(), target, found, classify=False)
    X = as_features(rows, features, model.schema_)
    return [X, rows[target], *(rows[role] if role else None for role in roles)]
