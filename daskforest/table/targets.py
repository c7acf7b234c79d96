"""Targets: checking them, finding a classifier's classes, and encoding labels as indices.

An *output* is one column of y.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from daskforest.table.part import finite_numbers, missing_error
from daskforest.tree.layout import MAX_CLASSES

Classes = tuple[np.ndarray, ...]  # sorted labels for each output; empty for a regressor


def outputs_of(y: Any) -> list[Any]:
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"y must have one or more columns, but its shape is {y.shape}.")
    if y.ndim == 1:
        return [y]
    return [column for _, column in y.items()] if isinstance(y, pd.DataFrame) else list(y.T)


def real_targets(y: Any) -> np.ndarray:
    """Outputs x rows."""
    return np.stack([finite_numbers(output, "y") for output in outputs_of(y)])


def factorize_labels(output: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's index into the labels that occur, and those labels."""
    if output.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold labels.")
    indices, found = pd.factorize(output)
    if (indices < 0).any():
        raise missing_error("y")
    labels = np.asarray(found)
    if labels.dtype == object and not all(isinstance(label, str) for label in labels):
        labels = pd.Index(labels, tupleize_cols=False).infer_objects().to_numpy()
    if labels.dtype.kind == "f":
        finite_numbers(labels, "y")
        if (fractional := labels[labels != np.round(labels)]).size:
            raise ValueError(
                f"Unknown label type: continuous. y holds {fractional[0]}, but a classifier needs "
                "class labels. Use a regressor, or convert the labels to text."
            )
    _check_class_count(len(labels))
    return indices, labels


def _check_class_count(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"y has more than {MAX_CLASSES:,} different labels, the most that a classifier takes. "
            "If it is a quantity, use a regressor."
        )


def merge_labels(found: Sequence[np.ndarray]) -> np.ndarray:
    """The sorted union of several sets of labels."""
    present = [labels for labels in found if len(labels)] or found[:1]
    if len({labels.dtype.kind in "US" for labels in present}) > 1:
        present = [labels.astype(object) for labels in present]  # or numbers would become text
    try:
        classes = np.unique(np.concatenate(present))
    except TypeError as error:
        raise ValueError(
            f"Unknown label type: y mixes labels of different types ({error})."
        ) from error
    _check_class_count(len(classes))
    return classes


def positions_in(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's index in `classes`, or -1."""
    return pd.Index(classes, tupleize_cols=False).get_indexer(pd.Index(labels, tupleize_cols=False))


def encode_labels(y: Any, classes: Classes) -> np.ndarray:
    """Outputs x rows of class indices, with -1 for a label that is not a class."""
    outputs = outputs_of(y)
    check_output_count(len(outputs), len(classes))
    factorized = zip(classes, map(factorize_labels, outputs), strict=True)
    return np.stack([positions_in(known, labels)[rows] for known, (rows, labels) in factorized])


def check_output_count(n_given: int, n_fitted: int) -> None:
    if n_given != n_fitted:
        raise ValueError(f"y has {n_given} columns, but the model was fitted on {n_fitted}.")


def split_by_output(values: np.ndarray, classes: Classes) -> list[np.ndarray]:
    """Cut a forest's columns, one per class of each output, into one array per output."""
    if len(classes) == 1:
        return [values]
    return np.split(values, np.cumsum([len(labels) for labels in classes[:-1]]), axis=1)
