"""One input column: what it meant in training, and how its values become features."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskforest.table import dates
from daskforest.table.storage import (
    Meaning,
    Values,
    as_categorical,
    as_numbers,
    is_categorical,
    meanings_of,
)
from daskforest.table.vocabulary import MAX_LEVELS, Lookup, as_number, spell

NUMERIC = frozenset({Meaning.NUMBER, Meaning.BOOLEAN})
_KINDS = ("number", "boolean", "category", "ordered", "date", "duration", "empty")


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Name the column in an error about its values."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise _blame(name, error) from error


def _blame(name: object, error: Exception) -> Exception:
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"Column {name!r}: {error}")


@dataclasses.dataclass(frozen=True)
class Column:
    """How one input column is read.

    Attributes
    ----------
    name : str or int
        Its name, or its position in an array.
    kind : str
        "number", "boolean", "category", "ordered", "date", "duration", or "empty" if training saw
        no value.
    meanings : frozenset of Meaning
        What it may hold.
    levels : tuple
        The values of a category or an ordered column, all text or all numbers.
    parts : tuple of str
        The calendar parts of a date.
    zone : str or None
        The time zone in which they are read.
    """

    name: str | int
    kind: str = "number"
    meanings: frozenset[Meaning] = NUMERIC
    levels: tuple[Any, ...] = ()
    parts: tuple[str, ...] = ()
    zone: str | None = None

    def __reduce__(self) -> tuple[type, tuple]:
        # Leaves the cached lookup behind.
        return Column, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the features that this column becomes."""
        label = self.name if isinstance(self.name, str) else f"x{self.name}"
        return tuple(f"{label} ({part})" for part in self.parts) or (label,)

    @property
    def n_levels(self) -> int:
        """The number of levels, or 0 if trees split the column as a number."""
        return len(self.levels) if self.kind == "category" else 0

    @property
    def description(self) -> str:
        """One line for people."""
        if self.kind == "date":
            return f"date{f' in {self.zone}' if self.zone else ''}, as {', '.join(self.parts)}"
        if self.kind == "category" and not self.levels:
            return "unused: its values are (nearly) all different"
        if self.kind == "category":
            return f"category, {len(self.levels):,} level{'s' * (len(self.levels) > 1)}"
        if self.kind == "ordered":
            return f"ordered category, {self.levels[0]!r} to {self.levels[-1]!r}"
        return "unused: always missing" if self.kind == "empty" else self.kind

    def check(self, values: Values) -> None:
        """Refuse a column, which may have no rows, whose meaning is not that of training."""
        # pandas stores a column with nothing in it as floats, whatever it is meant to hold.
        if len(values) or values.dtype.kind != "f":
            with blaming(self.name):
                self._is_readable(values)

    def encode(self, values: Values) -> list[np.ndarray]:
        """The features of some values."""
        try:
            if len(values) and self._is_readable(values):
                return self._features(values)
        except (TypeError, ValueError) as error:
            raise _blame(self.name, error) from error
        return [np.full(len(values), np.nan, np.float32) for _ in self.feature_names]

    def _is_readable(self, values: Values) -> bool:
        """False if there is nothing to read; an error if there is something else."""
        if self.kind == "empty":
            return False
        found = meanings_of(values)
        if found <= self.meanings:
            return bool(found)
        if len(values) and np.all(pd.isna(values)):
            return False
        expected = self.meanings - {Meaning.BOOLEAN}
        raise ValueError(
            f"it holds {_in_words(found - self.meanings)}, but in training it held "
            f"{_in_words(expected)}. Convert it, or fit again."
        )

    def _features(self, values: Values) -> list[np.ndarray]:
        if self.kind in ("category", "ordered"):
            return [self._lookup(values)]
        if is_categorical(values.dtype):
            coded = as_categorical(values)
            features = self._features(pd.api.extensions.take(_plain(coded.categories), coded.codes))
            return [np.where(coded.codes < 0, np.nan, feature) for feature in features]
        if self.kind == "date":
            return dates.calendar_parts(values, self.zone, self.parts)
        return [dates.as_seconds(values) if self.kind == "duration" else as_numbers(values)]

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.levels)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, without the fields that have their defaults."""
        data: dict[str, Any] = {"name": self.name, "kind": self.kind}
        if self.meanings != NUMERIC:
            data["meanings"] = sorted(meaning.name.lower() for meaning in self.meanings)
        if self.levels:
            data["levels"] = [spell(level) for level in self.levels]
        if self.parts:
            data.update(parts=list(self.parts), zone=self.zone)
        return data

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Column":
        """The inverse of `to_dict`. `Schema.from_dict` words the errors of malformed data."""
        meanings = NUMERIC
        if "meanings" in data:
            meanings = frozenset(Meaning[name.upper()] for name in _texts(data["meanings"]))
        levels = as_levels(_texts(data.get("levels", [])), meanings)
        parts = tuple(_texts(data.get("parts", [])))
        column = cls(data["name"], data["kind"], meanings, levels, parts, data.get("zone"))
        if not column._is_consistent():
            raise ValueError(f"column {column.name!r} contradicts itself")
        if column.zone is not None:
            dates.time_zone(column.zone)
        return column

    def _is_consistent(self) -> bool:
        required_meanings = {
            "number": NUMERIC,
            "boolean": NUMERIC,
            "duration": {Meaning.DURATION},
            "date": {Meaning.DATE if self.zone is None else Meaning.ZONED_DATE},
        }
        return (
            type(self.name) in (str, int)
            and self.kind in _KINDS
            and self.meanings == required_meanings.get(self.kind, self.meanings)
            and (self.kind == "category" or bool(self.levels) == (self.kind == "ordered"))
            and len(set(self.levels)) == len(self.levels)
            and self.n_levels <= MAX_LEVELS
            and bool(self.parts) == (self.kind == "date")
            and len(set(self.parts) & set(dates.PARTS)) == len(self.parts)
            and (self.zone is None or (self.kind == "date" and isinstance(self.zone, str)))
        )


def as_levels(spellings: list[str], meanings: frozenset[Meaning]) -> tuple[Any, ...]:
    """Numbers for a column of numbers, and otherwise the spellings themselves."""
    return tuple(map(as_number, spellings) if meanings == NUMERIC else spellings)


def _plain(categories: pd.Index) -> Values:
    return categories.to_numpy() if isinstance(categories.dtype, np.dtype) else categories.array


def _in_words(meanings: set[Meaning] | frozenset[Meaning]) -> str:
    return " and ".join(sorted(meaning.value for meaning in meanings))


def _texts(data: object) -> list[str]:
    if not isinstance(data, list) or not all(isinstance(item, str) for item in data):
        raise TypeError("expected a list of texts")
    return data
