"""What users pass as X, y, weights or groups, as pandas, NumPy, SciPy or Dask objects."""

import sys
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse


def is_dask_frame(values: Any) -> bool:
    # Looked up, not imported: dask.dataframe is slow to import, and only its users need it.
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(
        values, frames.DataFrame | frames.Series | frames.Index
    )


def is_dask_array(values: Any) -> bool:
    arrays = sys.modules.get("dask.array")
    return arrays is not None and isinstance(values, arrays.Array)


def is_lazy(values: Any) -> bool:
    return is_dask_frame(values) or is_dask_array(values)


def as_rows(values: Any) -> Any:
    """Anything that holds one value or record per row."""
    if isinstance(values, np.ma.MaskedArray):
        return (
            np.where(np.ma.getmaskarray(values), np.nan, values)
            if values.mask.any()
            else values.data
        )
    if isinstance(values, np.ndarray):
        return np.asarray(values)
    if values is None or isinstance(values, pd.DataFrame | pd.Series):
        return values
    if is_dask_frame(values):
        return values.to_series() if isinstance(values._meta, pd.Index) else values
    if is_dask_array(values):
        return values if values.ndim < 2 or values.numblocks[1] == 1 else values.rechunk({1: -1})
    if scipy.sparse.issparse(values):
        return values.tocsr()
    labelled: Any = getattr(sys.modules.get("xarray"), "DataArray", ())
    if isinstance(values, labelled):
        return as_rows(values.data)  # NumPy would compute a chunked one whole
    if isinstance(values, getattr(sys.modules.get("polars"), "LazyFrame", ())):
        raise TypeError("A Polars LazyFrame is not supported. Call .collect() on it first.")
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if hasattr(values, "__arrow_c_stream__") and hasattr(values, "to_pandas"):  # Arrow, Polars
        return values.to_pandas()
    array = np.asarray(values)
    # NumPy turns a list's numbers into text if there is text beside them.
    return np.array(values, dtype=object) if array.dtype.kind == "U" and array.ndim > 1 else array


def as_table(X: Any) -> Any:
    X = as_rows(X)
    if X is None or X.ndim != 2:
        raise ValueError(
            f"Expected a 2D array or a table for X, got {'None' if X is None else f'{X.ndim}D data'}. "
            "Reshape your data with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    return X


def as_column(values: Any, name: str) -> Any:
    values = as_rows(values)
    if scipy.sparse.issparse(values):
        raise ValueError(f"sparse multilabel-indicator for {name} is not supported: make it dense.")
    if values is not None and values.ndim == 0:
        raise ValueError(f"{name} must hold a value for each row, but it is a single value.")
    return values


def meta_of(X: Any) -> Any:
    """A block with X's columns and no rows."""
    if is_dask_frame(X):
        return X._meta
    if is_dask_array(X):
        if np.isnan(X.shape[1]):
            raise ValueError("X's number of columns is unknown. Call X.compute_chunk_sizes().")
        return np.empty((0, X.shape[1]), X.dtype)
    return X.iloc[:0] if isinstance(X, pd.DataFrame) else X[:0]
