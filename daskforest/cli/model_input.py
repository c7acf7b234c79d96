"""Reading data as a saved model read its training data."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from daskforest.cli.session import note
from daskforest.cluster.runner import Runner
from daskforest.inspection.asking import forest_of
from daskforest.io.options import ReadOptions
from daskforest.io.source import Source
from daskforest.io.text_typing import formats_for, text_format_of
from daskforest.table.schema import Schema


def open_for_model(
    runner: Runner,
    model: Any,
    locations: Sequence[str],
    options: ReadOptions,
    target: str | None = None,
) -> Source:
    """The files, with the model's formats and markers of missing values imposed."""
    expected = formats_for(model.schema_)
    if target is not None:
        expected.setdefault(target, _target_format(model))
    markers = (*options.missing, *model.metadata_.get("missing_markers", ()))
    options = dataclasses.replace(options, missing=markers)
    return Source(runner, locations, options, expected, imposed=dict(model.schema_.text_formats))


def _target_format(model: Any) -> str:
    (labels,) = forest_of(model).classes or (np.zeros(0),)
    return "number" if labels.dtype.kind in "biuf" else text_format_of(list(map(str, labels)))


def feature_names(schema: Schema, source: Source, others: Collection[str | None]) -> list[str]:
    """The source's columns that the model reads, in the model's order."""
    if schema.names is not None:
        return list(map(str, schema.names))
    names = [name for name in source.names if name not in others]
    if len(names) != schema.n_columns:
        raise ValueError(
            f"The model was fitted on an array of {schema.n_columns} columns, so it takes them by "
            f"position, but the data has {len(names)}."
        )
    note("The model was fitted on an array, so it takes the columns in the files' order.")
    return names


def as_features(rows: Any, names: list[str], schema: Schema) -> Any:
    """The named columns of a pandas or Dask frame, under the labels that the model knows."""
    labels = {name: column.name for name, column in zip(names, schema.columns, strict=True)}
    renamed = {name: label for name, label in labels.items() if name != label}
    return rows[names].rename(columns=renamed) if renamed else rows[names]


def count_missing(schema: Schema, block: pd.DataFrame) -> np.ndarray:
    """For each column, the rows in which it is missing or has a level that the model lacks."""
    counts = np.zeros(schema.n_columns, np.int64)
    counts[schema.feature_columns] = [
        count for _, band in schema.encode_bands(block) for count in np.isnan(band).sum(axis=1)
    ]
    return counts
