"""The target column: how many rows have one, and which task it calls for."""

from typing import Any, NamedTuple

import pandas as pd

from daskforest.cluster.partitions import Partitions
from daskforest.cluster.runner import Runner
from daskforest.io.source import Selection
from daskforest.table.columns import NUMERIC, blaming
from daskforest.table.part import Part
from daskforest.table.storage import Meaning, is_categorical, meanings_of

MAX_NUMBER_CLASSES = 20
MAX_TEXT_CLASSES = 1000


class Target(NamedTuple):
    n_rows: int
    n_missing: int
    values: frozenset[Any]  # all the distinct ones, or more than MAX_TEXT_CLASSES of them
    meanings: frozenset[Meaning]
    is_coded: bool

    @property
    def is_whole(self) -> bool:
        return self.meanings == {Meaning.NUMBER} and all(value % 1 == 0 for value in self.values)


def survey_target(runner: Runner, selection: Selection, name: str) -> Target:
    """One pass that reads just this column. It is an error if no row has a value."""
    column = selection.only(name).to_frame()
    target = Partitions(runner, column).reduce("read-target", _survey, _add)
    if not target.n_rows:
        raise ValueError("The data has no rows, or --filter leaves none.")
    if target.n_missing == target.n_rows:
        raise ValueError(f"The target {name!r} is missing in every row.")
    return target


def _survey(part: Part) -> Target:
    present = part.X.iloc[:, 0].dropna()
    with blaming(present.name):
        meanings = frozenset(meanings_of(present.array) if len(present) else ())
    values = frozenset(present.unique()[: MAX_TEXT_CLASSES + 1].tolist())
    return Target(
        part.n_rows, part.n_rows - len(present), values, meanings, is_categorical(present.dtype)
    )


def _add(parts: list[Target]) -> Target:
    n_rows, n_missing, values, meanings, is_coded = zip(*parts, strict=True)
    distinct = frozenset(list(frozenset().union(*values))[: MAX_TEXT_CLASSES + 1])
    return Target(
        sum(n_rows), sum(n_missing), distinct, frozenset().union(*meanings), any(is_coded)
    )


def choose_task(target: Target, name: str, asked: str | None) -> tuple[str, str]:
    """The task, and the reason for it."""
    held = " and ".join(sorted(meaning.value for meaning in target.meanings))
    is_numeric, n_values = target.meanings <= NUMERIC, len(target.values)
    if not is_numeric and (asked == "regression" or target.meanings != {Meaning.TEXT}):
        wanted = "numbers" if asked == "regression" else "numbers or labels"
        raise ValueError(f"The target {name!r} holds {held}, but it must hold {wanted}.")
    if asked:
        return asked, "as --task says"
    if not is_numeric and n_values > MAX_TEXT_CLASSES:
        raise ValueError(
            f"The target {name!r} is text with more than {MAX_TEXT_CLASSES:,} different values. "
            "If they really are classes, give --task classification."
        )
    # In a handful of rows, any quantity has few values.
    are_few = n_values <= min(MAX_NUMBER_CLASSES, max(2, (target.n_rows - target.n_missing) // 2))
    if target.meanings != {Meaning.NUMBER} or target.is_coded:
        return "classification", f"inferred: {name} holds {n_values:,} different labels"
    if target.is_whole and are_few:
        return (
            "classification",
            f"inferred: {name} holds {n_values} different whole numbers; --task overrides",
        )
    return "regression", f"inferred: {name} holds quantities; --task overrides"


def labelled_rows(frame: Any, name: str, target: Target, classify: bool) -> Any:
    """The rows that have a target. Whole labels become integers, so that 1 is not written 1.0."""
    as_integers = classify and target.is_whole and frame[name].dtype.kind == "f"
    if not (target.n_missing or as_integers):
        return frame
    meta = _labelled(frame._meta, name, as_integers)
    return frame.map_partitions(_labelled, name, as_integers, meta=meta, enforce_metadata=False)


def _labelled(rows: pd.DataFrame, name: str, as_integers: bool) -> pd.DataFrame:
    rows = rows.dropna(subset=[name])
    if as_integers and (rows[name] % 1 != 0).any():
        raise ValueError(f"The target {name!r} holds fractions, which are not class labels.")
    return rows.astype({name: "int64"}) if as_integers else rows
