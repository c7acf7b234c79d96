"""How a block stores its columns, and what their values mean whatever the storage.

A *block* is one partition: a DataFrame, a 2-D NumPy array or a SciPy sparse matrix. *Values* are
one column of it, as a 1-D NumPy or pandas array.
"""

import datetime
import decimal
import enum
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskforest.table.sparse import as_csr, dense_rows

Block = Any
Values = Any

# What Dask puts in the metadata of a categorical whose categories it has not read.
_UNKNOWN_CATEGORIES = "__UNKNOWN_CATEGORIES__"
_CACHE_LINE = 64
_TRANSPOSED_BYTES = 12 * 2**20
_TILE_BYTES = 2**17


class Meaning(enum.Enum):
    """What a value stands for. Each member's value completes "the column holds ..."."""

    NUMBER = "numbers"
    BOOLEAN = "booleans"
    TEXT = "text"
    DATE = "dates without a time zone"
    ZONED_DATE = "dates with a time zone"
    DURATION = "durations"

    __hash__ = object.__hash__  # Enum's own is Python code, and this runs for every column.


_NUMPY_MEANINGS = {
    **dict.fromkeys("iuf", Meaning.NUMBER),
    **dict.fromkeys("UST", Meaning.TEXT),
    "b": Meaning.BOOLEAN,
    "M": Meaning.DATE,
    "m": Meaning.DURATION,
}
# The first match wins: a bool and a timedelta64 are also integers.
_OBJECT_MEANINGS: tuple[tuple[Any, Meaning], ...] = (
    ((bool, np.bool_), Meaning.BOOLEAN),
    ((datetime.timedelta, np.timedelta64, datetime.time), Meaning.DURATION),
    ((numbers.Real, decimal.Decimal), Meaning.NUMBER),
    ((datetime.date, np.datetime64, pd.Period), Meaning.DATE),
)


def meaning_of_dtype(dtype: Any) -> Meaning | None:
    """The meaning that a dtype declares, or None if only the values can tell."""
    if isinstance(dtype, pd.CategoricalDtype):
        categories = dtype.categories
        if categories is None or len(categories) == 0 or categories[0] == _UNKNOWN_CATEGORIES:
            return None
        return meaning_of_dtype(categories.dtype)
    if isinstance(dtype, pd.StringDtype | pd.IntervalDtype):
        return Meaning.TEXT
    if isinstance(dtype, pd.ArrowDtype):
        return _meaning_of_arrow_type(dtype.pyarrow_dtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Meaning.ZONED_DATE
    if isinstance(dtype, pd.PeriodDtype):
        return Meaning.DATE
    if dtype.kind in "cV":
        raise _unsupported(dtype, is_complex=dtype.kind == "c")
    return _NUMPY_MEANINGS.get(dtype.kind)


def _meaning_of_arrow_type(kind: pa.DataType) -> Meaning | None:
    if pa.types.is_dictionary(kind):
        return _meaning_of_arrow_type(kind.value_type)
    if pa.types.is_null(kind):
        return None
    if pa.types.is_nested(kind):
        raise _unsupported(kind, is_complex=False)
    if pa.types.is_boolean(kind):
        return Meaning.BOOLEAN
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return Meaning.NUMBER
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Meaning.ZONED_DATE if getattr(kind, "tz", None) else Meaning.DATE
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return Meaning.DURATION
    return Meaning.TEXT


def meanings_of(values: Values) -> set[Meaning]:
    """The meanings in a column: its dtype's, or else those of the objects it holds."""
    declared = meaning_of_dtype(values.dtype)
    if declared is not None:
        return {declared}
    objects = np.asarray(values, dtype=object)
    present = objects[~pd.isna(objects)]
    found = {_meaning_of_type(kind) for kind in set(map(type, present))}
    if Meaning.DATE in found:
        found.remove(Meaning.DATE)
        found |= {
            Meaning.ZONED_DATE if getattr(value, "tzinfo", None) else Meaning.DATE
            for value in set(present)
            if _meaning_of_type(type(value)) is Meaning.DATE
        }
    return found


def _meaning_of_type(kind: type) -> Meaning:
    if issubclass(kind, complex | np.complexfloating | list | dict | set | np.ndarray):
        raise _unsupported(kind.__name__, issubclass(kind, complex | np.complexfloating))
    matches = (meaning for types, meaning in _OBJECT_MEANINGS if issubclass(kind, types))
    return next(matches, Meaning.TEXT)


def _unsupported(kind: object, is_complex: bool) -> Exception:
    # scikit-learn's checks look for these phrases.
    if is_complex:
        return ValueError("Complex data not supported")
    return TypeError(f"each cell of the argument must be a string, a date or a number, not {kind}")


def is_categorical(dtype: Any) -> bool:
    """Whether the dtype is a pandas categorical or an Arrow dictionary."""
    if isinstance(dtype, pd.ArrowDtype):
        return pa.types.is_dictionary(dtype.pyarrow_dtype)
    return isinstance(dtype, pd.CategoricalDtype)


def as_categorical(values: Values) -> pd.Categorical:
    """Values for which `is_categorical` holds, as a pandas categorical."""
    if isinstance(values, pd.Categorical):
        return values
    return values.__arrow_array__().to_pandas().array


def is_plain_numeric(dtype: Any) -> bool:
    """Whether the dtype is one of NumPy's booleans, integers or floats."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def is_sparse_frame(block: Block) -> bool:
    """Whether it is a frame whose columns are all sparse numbers that leave out zeros."""
    if not isinstance(block, pd.DataFrame):
        return False
    return all(
        isinstance(values, pd.arrays.SparseArray)
        and is_plain_numeric(values.sp_values.dtype)
        and values.fill_value is not pd.NA
        and values.fill_value == 0
        for values in iter_values(block, range(block.shape[1]))
    )


def float_type(dtype: np.dtype) -> type[np.floating]:
    """float32 where it holds every value of a plain numeric dtype, else float64."""
    return np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64


def as_numbers(values: Values) -> np.ndarray:
    """Numbers or booleans as floats. Those with more than 53 bits round to the nearest."""
    dtype = values.dtype
    if is_plain_numeric(dtype):
        return values.astype(float_type(dtype), copy=False)
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(dtype.pyarrow_dtype):
        # Arrow's direct cast can miss the nearest float, and so the side of a threshold.
        return values.__arrow_array__().cast(pa.string()).cast(pa.float64()).to_numpy()
    if isinstance(values, np.ndarray):
        return np.where(pd.isna(values), np.nan, values).astype(np.float64)
    if isinstance(dtype, pd.SparseDtype):
        return as_numbers(np.asarray(values))
    return values.to_numpy(dtype=np.float64, na_value=np.nan)


def iter_values(block: Block, positions: Sequence[int]) -> Iterator[Values]:
    """The block's columns at the given positions."""
    if isinstance(block, pd.DataFrame):
        # The public ways build a Series per column, which is most of the cost of a small batch.
        return map(block._get_column_array, positions)
    if not isinstance(block, np.ndarray):
        columns = as_csr(block.T)
        return (dense_rows(columns, slice(at, at + 1))[0] for at in positions)
    if block.dtype.hasobject or len(positions) < block.shape[1]:
        return (block[:, position] for position in positions)
    return (values for band in iter_bands(block, 1) for values in band)


def iter_bands(block: Block, size: int) -> Iterator[np.ndarray]:
    """Every column of an array or a sparse matrix, as columns x rows, at most `size` at a time."""
    if isinstance(block, np.ndarray):
        wide = [block.T] if block.flags.f_contiguous else _transposed(block, size)
        return (band[left : left + size] for band in wide for left in range(0, len(band), size))
    columns = as_csr(block.T)
    return (
        dense_rows(columns, slice(left, left + size)) for left in range(0, block.shape[1], size)
    )


def _transposed(block: np.ndarray, least_width: int) -> Iterator[np.ndarray]:
    """Bands of a row-major array's columns, copied in tiles that fit the cache."""
    n_rows, n_columns = block.shape
    affordable = _TRANSPOSED_BYTES // max(1, n_rows * block.itemsize)
    width = max(1, min(affordable, 4 * _CACHE_LINE // block.itemsize), min(least_width, n_columns))
    height = max(_TILE_BYTES // max(_CACHE_LINE, width * block.itemsize), 1)
    for left in range(0, n_columns, width):
        source = block[:, left : left + width]
        band = np.empty(source.shape[::-1], block.dtype)
        for top in range(0, n_rows, height):
            band[:, top : top + height] = source[top : top + height].T
        yield band
