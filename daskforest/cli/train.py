"""`daskforest train`"""

import dataclasses
import time
from argparse import Namespace
from typing import Any

import numpy as np

import daskforest
from daskforest.cli.describe import columns_text, summary_of, top_columns_text
from daskforest.cli.evaluate import evaluate_files
from daskforest.cli.inspect_columns import look_at, suspicions
from daskforest.cli.parser import FOREST_OPTIONS
from daskforest.cli.session import (
    listed_columns,
    note,
    read_options,
    refuse_to_replace_input,
    running,
    show,
)
from daskforest.cli.target import choose_task, labelled_rows, survey_target
from daskforest.cli.tuning import held_out_rows, tuned
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.runner import Runner
from daskforest.forest.archive import ModelFileError, open_archive
from daskforest.forest.model_file import MODEL_KIND
from daskforest.inspection.display import printable
from daskforest.inspection.evaluation import evaluate_out_of_bag, positive_index
from daskforest.io.options import ReadOptions
from daskforest.io.output import check_writable, exists
from daskforest.io.source import Selection, Source
from daskforest.table.names import find_columns
from daskforest.table.targets import merge_labels


def run(arguments: Namespace) -> None:
    if arguments.validate_filter and not arguments.validate:
        raise ValueError("--validate-filter needs --validate DATA.")
    check_writable(arguments.model)
    _refuse_other_file(arguments)
    with running(arguments) as runner:
        source = Source(runner, arguments.data, read_options(arguments))
        refuse_to_replace_input(arguments.model, source)
        features = _choose_features(arguments, source)
        selection = source.select([*features, *_roles(arguments)])
        validation = _open_validation_data(runner, arguments, selection, features)
        _say(arguments, _source_text(source))
        model, results = _fit_and_save(
            runner,
            arguments,
            selection,
            validation,
            features,
            listed_columns(arguments.categorical, source),
        )
        if arguments.validate:
            results["validation"] = evaluate_files(
                runner,
                model,
                arguments.validate,
                _validation_options(arguments),
                arguments.target,
                arguments.weight,
                arguments.positive,
            )
    titles = {"out_of_bag": "Out of bag", "validation": "Validation"}
    texts = [
        top_columns_text(model),
        *(f"{titles[name]}: {result}" for name, result in results.items()),
    ]
    data = summary_of(model) | {name: result.to_dict() for name, result in results.items()}
    show(arguments, "\n" + "\n\n".join(texts), data)
    for warning in model.metadata_["warnings"]:
        note(f"Note: {warning}")


def _say(arguments: Namespace, text: str) -> None:
    """Part of the report, as soon as it is known. With --json it would spoil the output."""
    for line in text.split("\n"):
        note(line) if arguments.json else print(printable(line))


def _refuse_other_file(arguments: Namespace) -> None:
    if exists(arguments.model) and not arguments.overwrite:
        try:
            with open_archive(arguments.model) as archive:
                archive.manifest(MODEL_KIND)
        except ModelFileError:
            raise FileExistsError(
                f"{arguments.model} exists and is not a model. Give --overwrite to replace it."
            ) from None


def _roles(arguments: Namespace) -> list[str]:
    return [
        name for name in (arguments.target, arguments.weight, arguments.group) if name is not None
    ]


def _choose_features(arguments: Namespace, source: Source) -> list[str]:
    chosen, dropped, coded = (
        listed_columns(names, source)
        for names in (arguments.features, arguments.drop, arguments.categorical)
    )
    find_columns([*_roles(arguments), *chosen, *dropped, *coded], source.names, "The data")
    if arguments.target in chosen:
        raise ValueError(f"The target {arguments.target!r} cannot also be one of the --features.")
    features = chosen or [
        name for name in source.names if name not in {*dropped, *_roles(arguments)}
    ]
    if not features:
        raise ValueError("No column is left to learn from.")
    find_columns(coded, features, "--categorical: the list of features")
    return features


def _validation_options(arguments: Namespace) -> ReadOptions:
    return dataclasses.replace(read_options(arguments), filters=tuple(arguments.validate_filter))


def _open_validation_data(
    runner: Runner, arguments: Namespace, training: Selection, features: list[str]
) -> Selection | None:
    """Find a wrong path or a missing column now, not after the fit."""
    if arguments.validate:
        source = Source(
            runner, arguments.validate, _validation_options(arguments), training.text_formats
        )
        weights = [arguments.weight] if arguments.weight else []
        find_columns([*features, arguments.target, *weights], source.names, "--validate: the data")
        return source.select([arguments.target, *weights, *(features if arguments.tune else [])])
    return None


def _source_text(source: Source) -> str:
    count = f"{len(source.files):,} file{'s' * (len(source.files) > 1)}"
    if (layout := source.csv_layout) is None:
        return f"Data: {count}, Parquet"
    unnamed = "; columns without a name are left out" if "" in layout.names else ""
    return (
        f"Data: {count}, CSV in {layout.text.encoding} with {layout.delimiter!r} between fields "
        f"and the header on line {layout.header_line}{unnamed}"
    )


def _fit_and_save(
    runner: Runner,
    arguments: Namespace,
    selection: Selection,
    validation: Selection | None,
    features: list[str],
    coded: list[str],
) -> tuple[Any, dict[str, Any]]:
    """The model, and its out-of-bag evaluation if it has one."""
    frame, name = selection.to_frame(), arguments.target
    target = survey_target(runner, selection, name)
    task, reason = choose_task(target, name, arguments.task)
    classify, n_rows = task == "classification", target.n_rows - target.n_missing
    _say(arguments, f"Task: {task} ({reason})")
    _say(arguments, f"Rows: {n_rows:,}, after leaving out {target.n_missing:,} with no {name}")
    rows = labelled_rows(frame, name, target, classify)
    if arguments.positive is not None:
        labels = [int(label) if target.is_whole else label for label in target.values if classify]
        positive_index(merge_labels([np.array(labels)]), arguments.positive)

    X, y = rows[features], rows[name]
    weights, groups = (
        None if role is None else rows[role] for role in (arguments.weight, arguments.group)
    )
    model, started = _estimator(arguments, classify, coded), time.perf_counter()
    if arguments.tune:
        held_out = validation and held_out_rows(runner, validation, features, arguments)
        model, trials = tuned(arguments, model, held_out, X, y, weights, groups)
        _say(arguments, trials)
    else:
        model.fit(X, y, weights, groups, checkpoint=arguments.checkpoint)
    seconds = time.perf_counter() - started

    look = look_at(Partitions(runner, X, y), model.schema_, n_rows)
    model.schema_ = model.schema_.with_text_formats(selection.text_formats)
    model.metadata_ = {
        "target": name,
        "n_left_out": target.n_missing,
        "missing_markers": arguments.missing,
        "missing_shares": (look.n_missing / look.n_rows).tolist(),
        "warnings": [
            *suspicions(look, model.schema_, model.feature_importances_, classify),
            *_advice(arguments, model, selection),
        ],
    }
    model.save(arguments.model)
    _say(arguments, "\n" + columns_text(model))
    seed = model.forest_.training.bagging.seed
    _say(
        arguments,
        f"\nGrew {arguments.trees:,} trees in {seconds:.1f} s with --seed {seed}\n"
        f"Saved {arguments.model}",
    )
    if not np.isfinite(getattr(model, "oob_score_", np.nan)):
        return model, {}
    return model, {
        "out_of_bag": evaluate_out_of_bag(model, y, weights, positive=arguments.positive)
    }


def _estimator(arguments: Namespace, classify: bool, coded: list[str]) -> Any:
    given = {name: value for name, value in vars(arguments).items() if name in FOREST_OPTIONS}
    if "class_weight" in given and not classify:
        raise ValueError("--class-weight is for classification, but the task is regression.")
    if arguments.quantiles:
        if classify:
            raise ValueError("--quantiles is for regression, but the task is classification.")
        given["quantiles"] = True
    estimator = daskforest.RandomForestClassifier if classify else daskforest.RandomForestRegressor
    return estimator(
        arguments.trees,
        random_state=arguments.seed,
        categorical_features=coded or None,
        oob_score=not arguments.no_oob and given.get("bootstrap") is not False,
        **given,
    )


def _advice(arguments: Namespace, model: Any, selection: Selection) -> list[str]:
    advice = [
        f"Column {name!r} has the text {markers[0]!r}, which was read as a value. If it means no "
        f"value, give --missing {markers[0]!r}."
        for name, markers in selection.markers_kept.items()
    ]
    dates = [column.name for column in model.schema_.columns if column.kind == "date"]
    if dates and not arguments.validate:
        advice.append(
            f"The data has dates ({dates[0]!r}). Out-of-bag rows lie among the training rows in "
            "time, so they flatter a forecast: measure on later rows with --validate."
        )
    if arguments.tune and arguments.validate:
        advice.append(
            "--tune chose by the data of --validate, so its figures are a little too good."
        )
    if arguments.validate == arguments.data and not (arguments.filter or arguments.validate_filter):
        advice.append("--validate names the training data, so its figures are too good.")
    return advice
