"""An ONNX model's inputs, and the nodes that turn them into features as `Schema.encode` does."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from daskforest.export.common import block_of
from daskforest.export.onnx_graph import ML_DOMAIN, Graph, Value
from daskforest.inspection.asking import forest_of
from daskforest.table import dates
from daskforest.table.columns import NUMERIC, Column
from daskforest.table.schema import Schema
from daskforest.table.storage import Values, iter_values
from daskforest.table.vocabulary import spell

MATRIX = "X"
_NO_DATE = np.iinfo(np.int64).min  # NumPy's NaT


class Input(NamedTuple):
    dtype: type
    text: str


def _input_of(column: Column) -> Input:
    if column.kind == "date":
        clock = f" on a clock in {column.zone}" if column.zone else ""
        return Input(np.int64, f"Microseconds since 1970{clock}; the lowest int64 if missing.")
    if column.kind in ("category", "ordered") and not _has_double_levels(column):
        return Input(object, "Text. What training did not see counts as missing.")
    unit = "Seconds, as a double" if column.kind == "duration" else "A double"
    return Input(np.float64, f"{unit}; NaN if missing.")


def _has_double_levels(column: Column) -> bool:
    return column.meanings == NUMERIC and all(float(level) == level for level in column.levels)


def _takes_matrix(schema: Schema) -> bool:
    return not schema.is_named and all(_input_of(c).dtype is np.float64 for c in schema.columns)


def input_names(schema: Schema) -> list[str]:
    if _takes_matrix(schema):
        return [MATRIX]
    names = [c.name if isinstance(c.name, str) and c.name else f"x{c.name}" for c in schema.columns]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"Two columns would both be the ONNX input {name!r}. Rename one.")
    return names


def described_inputs(schema: Schema) -> dict[str, str]:
    """What each input holds, in words."""
    if _takes_matrix(schema):
        return {MATRIX: f"Rows of {schema.n_columns} doubles; NaN if missing."}
    return dict(zip(input_names(schema), (_input_of(c).text for c in schema.columns), strict=True))


def _months(clock: Value) -> Value:
    """Months since 1970, by the Gregorian cycles of 400, 100 and 4 years, counted from March."""
    quarter_days = (clock // dates.DAY + 719_468) * 4 + 3  # since 1 March of the year 0
    centuries, in_century = quarter_days // 146_097, quarter_days % 146_097 // 4 * 4 + 3
    years, day_of_year = centuries * 100 + in_century // 1461, in_century % 1461 // 4
    return (years - 1970) * 12 + (day_of_year * 5 + 2) // 153 + 2


def _features_of(column: Column, given: Value) -> list[Value]:
    if column.kind == "date":
        missing = given.equals(_NO_DATE)
        clock = given.graph.apply("Where", missing, 0, given)
        parts = dates.parts_from(_months)
        return [parts[part](clock).masked(missing) for part in column.parts]
    dtype = _input_of(column).dtype
    if not column.levels and dtype is np.float64:
        return [given]
    # No tree splits a text column without levels, but it must still become a number.
    keys = list(map(spell, column.levels)) or [""] if dtype is object else column.levels
    encoded = given.graph.apply(
        "LabelEncoder",
        given,
        domain=ML_DOMAIN,
        keys_tensor=np.array(keys, dtype),
        values_tensor=np.arange(len(keys), dtype=np.float64),
        default_tensor=np.array([np.nan]),
    )
    return [encoded]


def add_features(graph: Graph, schema: Schema, rank_tables: dict[int, list[np.ndarray]]) -> Value:
    """Declare the inputs. Returns rows x features, followed by a column for each rank table."""
    if _takes_matrix(schema):
        matrix = graph.input(
            MATRIX, np.float64, (schema.n_columns,), described_inputs(schema)[MATRIX]
        )
        if schema.is_numeric:
            return matrix
        given = [graph.apply("Gather", matrix, index, axis=1) for index in range(schema.n_columns)]
    else:
        described = zip(input_names(schema), map(_input_of, schema.columns), strict=True)
        given = [graph.input(name, dtype, (), text) for name, (dtype, text) in described]
    features = [f for pair in zip(schema.columns, given, strict=True) for f in _features_of(*pair)]
    blocks = [graph.apply("Unsqueeze", feature, [1]) for feature in features]
    for feature, tables in rank_tables.items():
        # Rank 0 stands for missing, and a missing level reads the row of zeros at the end.
        by_level = np.pad(np.column_stack(tables), ((0, 1), (0, 0)))
        levels = graph.apply(
            "Where", graph.apply("IsNaN", features[feature]), -1.0, features[feature]
        )
        ranks = graph.apply("Gather", by_level, levels.astype(np.int64)).astype(np.int32)
        blocks.append(ranks.masked(ranks.equals(np.int32(0))))
    return graph.apply("Concat", *blocks, axis=1)


def _as_input(column: Column, values: Values) -> np.ndarray:
    dtype = _input_of(column).dtype
    if column.kind == "date":
        clock, is_present = np.full(len(values), _NO_DATE), ~np.isnan(column.encode(values)[0])
        if is_present.any():
            clock[is_present] = dates.wall_clock(values[is_present], column.zone).view(np.int64)
        return clock
    (feature,) = column.encode(values)
    if not column.levels and dtype is np.float64:
        return feature.astype(np.float64)
    choices: list[Any] = [*column.levels, np.nan]
    if dtype is object:
        spellings, unseen = list(map(spell, column.levels)), ""
        while unseen in spellings:
            unseen += "?"
        choices = [*spellings, unseen]
    return np.array(choices, dtype)[np.nan_to_num(feature, nan=-1).astype(np.int64)]


def onnx_inputs(model: Any, X: Any) -> dict[str, np.ndarray]:
    """Rows as the inputs of the model's ONNX export, to check it or to feed it from Python.

    Parameters
    ----------
    model : fitted estimator
    X : array or DataFrame, in memory

    Returns
    -------
    dict of str to ndarray

    Examples
    --------
    >>> import pandas as pd
    >>> from daskforest import DecisionTreeRegressor
    >>> X = pd.DataFrame({"rooms": [2, 3], "town": ["Ely", None]})
    >>> onnx_inputs(DecisionTreeRegressor().fit(X, [1, 2]), X)
    {'rooms': array([2., 3.]), 'town': array(['Ely', ''], dtype=object)}
    """
    schema, block = forest_of(model, one_output=False).schema, block_of(X)
    found = zip(schema.columns, iter_values(block, schema.positions(block)), strict=True)
    arrays = [_as_input(column, values) for column, values in found]
    if _takes_matrix(schema):
        return {MATRIX: np.column_stack(arrays)}
    return dict(zip(input_names(schema), arrays, strict=True))
