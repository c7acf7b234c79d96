"""Labels and parameters as JSON. Whatever JSON lacks becomes an object with one key, its type."""

import datetime
import decimal
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

# In order of precedence: the type, its spelling, and the way back.
_TYPES: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "dict": (dict, lambda mapping: [list(item) for item in mapping.items()], dict),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "timestamp": ((datetime.datetime, np.datetime64), lambda v: str(pd.Timestamp(v)), pd.Timestamp),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "duration": (
        (datetime.timedelta, np.timedelta64),
        lambda v: str(pd.Timedelta(v)),
        pd.Timedelta,
    ),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], lambda v: pd.Interval(*v)),
}


def to_json(value: Any) -> Any:
    for name, (types, spell, _) in _TYPES.items():
        if isinstance(value, types):
            return {name: to_json(spell(value))}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | range | np.ndarray | pd.Index | pd.Series):
        return [to_json(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise TypeError(
        f"A model file cannot hold {value!r}, of type {type(value).__name__}. Use labels and "
        "parameters that are text, numbers or dates."
    )


def from_json(data: Any) -> Any:
    if isinstance(data, dict):
        ((name, spelling),) = data.items()
        return _TYPES[name][2](from_json(spelling))
    return [from_json(item) for item in data] if isinstance(data, list) else data


def labels_to_json(labels: np.ndarray) -> dict[str, Any]:
    # Text is as wide as its longest label; a stated width would be a way to exhaust memory.
    dtype = {"U": "U", "S": "S", "T": "U"}.get(labels.dtype.kind, labels.dtype.name)
    return {"dtype": dtype, "labels": to_json(labels)}


def labels_from_json(data: dict[str, Any]) -> np.ndarray:
    dtype, values = np.dtype(data["dtype"]), from_json(data["labels"])
    if dtype.kind not in "biufmMOUS" or dtype.itemsize > 16 or len(set(values)) != len(values):
        raise ValueError("its classes are not valid")
    labels = np.fromiter(values, object, len(values))
    return labels.astype(dtype) if dtype.kind not in "mM" else pd.Index(values).to_numpy(dtype)
