"""Finding columns by name."""

import difflib
import numbers
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_MAX_LISTED = 5


def plain_names(labels: Iterable[Any]) -> tuple[str | int, ...]:
    """Column labels as JSON can hold them: integers, and text for everything else."""
    return tuple(
        int(label) if type(label) is not str and isinstance(label, numbers.Integral) else str(label)
        for label in labels
    )


def find_columns(wanted: Sequence[Any], available: Sequence[Any], where: str) -> list[int]:
    """The position of each wanted name. An error suggests the nearest name for a missing one."""
    positions = {name: position for position, name in enumerate(available)}
    missing = [name for name in wanted if name not in positions]
    if missing:
        others = [str(name) for name in positions.keys() - set(wanted)]
        listed = ", ".join(_with_suggestion(name, others) for name in missing[:_MAX_LISTED])
        more = f" and {len(missing) - _MAX_LISTED} more" if len(missing) > _MAX_LISTED else ""
        raise ValueError(f"{where} has no column {listed}{more}.")
    if len(positions) < len(available):
        counts = Counter(available)
        repeated = [name for name in dict.fromkeys(wanted) if counts[name] > 1]
        if repeated:
            raise ValueError(f"{where} has duplicate columns named {repeated[0]!r}. Rename them.")
    return [positions[name] for name in wanted]


def _with_suggestion(name: object, others: list[str]) -> str:
    by_folded = {other.casefold(): other for other in sorted(others)}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    return f"{name!r} (did you mean {by_folded[nearest[0]]!r}?)" if nearest else repr(name)


def marked_positions(marks: Any, names: Sequence[str | int] | None, n_columns: int) -> set[int]:
    """The positions meant by `categorical_features`: names, positions or a boolean mask."""
    if marks is None or (isinstance(marks, str) and marks == "from_dtype"):
        return set()
    if isinstance(marks, str) or not isinstance(marks, Iterable):
        raise ValueError(
            f"categorical_features must be a list of names, positions or booleans, not {marks!r}."
        )
    marks = list(marks)
    is_flag = [isinstance(mark, bool | np.bool_) for mark in marks]
    if marks and all(is_flag):
        if len(marks) != n_columns:
            raise ValueError(
                f"categorical_features is a mask of {len(marks)}, but X has {n_columns} columns."
            )
        return {position for position, mark in enumerate(marks) if mark}
    if not any(is_flag) and all(isinstance(mark, numbers.Integral) for mark in marks):
        outside = [int(mark) for mark in marks if not 0 <= mark < n_columns]
        if outside:
            raise ValueError(
                f"categorical_features has position {outside[0]}, but X has {n_columns} columns."
            )
        return set(map(int, marks))
    if not all(isinstance(mark, str) for mark in marks):
        raise ValueError("categorical_features must be all names, all positions or all booleans.")
    if names is None:
        raise ValueError("categorical_features has names, but X is an array. Give positions.")
    return set(find_columns(plain_names(marks), names, "categorical_features: X"))
