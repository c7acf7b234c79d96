"""The schema: how a user's columns become the numeric features that trees split.

A *column* is what the user gives; a *feature* is what a tree sees. A date is one column and
several features. A level of a category is encoded as its index, and whatever is missing or was
not seen in training as NaN.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from daskforest.table.columns import Column
from daskforest.table.names import find_columns, marked_positions, plain_names
from daskforest.table.storage import (
    Block,
    float_type,
    is_plain_numeric,
    is_sparse_frame,
    iter_bands,
    iter_values,
)
from daskforest.table.survey import Reduce, infer_columns
from daskforest.table.zeros import Band, is_mostly_zeros, sparse_bands

_BAND_CELLS = 2**17


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on.

    Attributes
    ----------
    columns : tuple of Column
    is_named : bool
        Whether they came from a frame, and so are matched by name.
    text_formats : tuple of (str, str)
        How each column was spelt in a text file, if the model was trained from one.
    """

    columns: tuple[Column, ...]
    is_named: bool
    text_formats: tuple[tuple[str, str], ...] = ()

    def __reduce__(self) -> tuple[Any, tuple]:
        # Leaves the cached properties behind. A wide table's numbers travel faster as just their names.
        columns = [column.name if column.kind == "number" else column for column in self.columns]
        return _unpickle, (columns, self.is_named, self.text_formats)

    @cached_property
    def names(self) -> tuple[str | int, ...] | None:
        """The columns' names, or None if they came from an array."""
        return tuple(column.name for column in self.columns) if self.is_named else None

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @property
    def n_features(self) -> int:
        return len(self.feature_columns)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in column.feature_names)

    @cached_property
    def feature_columns(self) -> np.ndarray:
        """The column that each feature comes from."""
        widths = [len(column.parts) or 1 for column in self.columns]
        return np.repeat(np.arange(self.n_columns, dtype=np.int32), widths)

    @cached_property
    def n_levels(self) -> np.ndarray:
        """Each feature's number of levels, or 0 if it is split as a number."""
        counts = np.array([column.n_levels for column in self.columns], np.int32)
        return counts[self.feature_columns]

    @property
    def is_numeric(self) -> bool:
        """Whether the features are the columns as they stand."""
        return not self._recoded

    @cached_property
    def _recoded(self) -> list[int]:
        """The columns whose numbers are not features as they stand."""
        return [
            at for at, column in enumerate(self.columns) if column.kind not in ("number", "boolean")
        ]

    def positions(self, block: Block) -> Sequence[int]:
        """Where each of the schema's columns is in a block."""
        if self.names is not None and isinstance(block, pd.DataFrame):
            labels = tuple(block.columns.tolist())
            if labels != self.names:
                return find_columns(self.names, plain_names(labels), "X")
        elif block.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {block.shape[1]} features, but daskforest is expecting "
                f"{self.n_columns} features as input."
            )
        return range(self.n_columns)

    def check(self, meta: Block) -> None:
        """Refuse missing columns, and those whose dtype shows that their meaning has changed."""
        positions = self.positions(meta)
        if self.is_numeric and _plain_float_type(meta):
            return
        for column, values in zip(self.columns, iter_values(meta, positions), strict=True):
            column.check(values)

    def encode(self, block: Block) -> np.ndarray:
        """The features as a 2-D float array, which is the block's own memory where possible.

        The result is dense, so give a sparse matrix a slice of rows at a time.
        """
        positions = self.positions(block)
        if self.is_numeric and (dtype := _plain_float_type(block)):
            if isinstance(block, pd.DataFrame):
                wanted = block if isinstance(positions, range) else block.take(positions, axis=1)
                block = wanted.to_numpy(dtype)
            elif not isinstance(block, np.ndarray):
                block = block.toarray()
            return np.asarray(block, dtype, order=None if block.flags.forc else "C")
        if (
            isinstance(block, np.ndarray)
            and self.n_features == self.n_columns
            and (dtype := _plain_float_type(block))
        ):
            features = np.array(block, dtype, order="C")
            for position in self._recoded:
                (features[:, position],) = self.columns[position].encode(block[:, position])
            return features
        features = np.empty((self.n_features, block.shape[0]))
        for index, feature in enumerate(self._encode_at(block, positions)):
            features[index] = feature
        return features.T

    def as_stored(self, block: Block) -> Block:
        """A frame of pandas' sparse columns as a sparse matrix, and any other block as it is."""
        if not (self.is_numeric and is_sparse_frame(block)):
            return block
        columns = list(iter_values(block, self.positions(block)))
        values = np.concatenate([column.sp_values for column in columns])
        rows = [column.sp_index.to_int_index().indices for column in columns]
        stored = values, np.concatenate(rows), np.cumsum([0, *map(len, rows)])
        return scipy.sparse.csc_array(stored, (len(block), len(columns))).tocsr()

    def encode_bands(self, block: Block) -> Iterator[tuple[int, Band]]:
        """The same in bands of features x rows, each with its first feature's number, never all at once.

        A call for each feature would be most of the cost of a short, wide block.
        """
        block = self.as_stored(block)
        size, first = max(_BAND_CELLS // max(block.shape[0], 1), 1), 0
        if self.is_numeric and not isinstance(block, pd.DataFrame) and _plain_float_type(block):
            self.positions(block)
            stored = sparse_bands(block) if is_mostly_zeros(block) else iter_bands(block, size)
            bands = (band.astype(float_type(band.dtype), copy=False) for band in stored)
        else:
            features = self._encode_at(block, self.positions(block))
            batches = iter(lambda: list(islice(features, size)), [])
            bands = (np.stack(batch) if size > 1 else batch[0][None] for batch in batches)
        for band in bands:
            yield first, band
            first += band.shape[0]

    def _encode_at(self, block: Block, positions: Sequence[int]) -> Iterator[np.ndarray]:
        for column, values in zip(self.columns, iter_values(block, positions), strict=True):
            if column.kind == "number" and is_plain_numeric(values.dtype):
                yield values.astype(float_type(values.dtype), copy=False)
            else:
                yield from column.encode(values)

    def with_text_formats(self, formats: Mapping[str, str]) -> "Schema":
        """A copy that remembers how columns were spelt in a text file."""
        return dataclasses.replace(self, text_formats=tuple(sorted(formats.items())))

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        return {
            "columns": [column.to_dict() for column in self.columns],
            "is_named": self.is_named,
            "text_formats": dict(self.text_formats),
        }

    @classmethod
    def from_dict(cls, data: Any) -> "Schema":
        """The inverse of `to_dict`. Anything else raises ValueError."""
        try:
            columns = tuple(map(Column.from_dict, data["columns"]))
            schema = cls(columns, data["is_named"]).with_text_formats(data["text_formats"])
        except (AttributeError, ImportError, LookupError, OSError, TypeError, ValueError) as error:
            raise ValueError(f"The schema is malformed: {error}") from error
        if not (
            len({column.name for column in columns}) == len(columns) > 0
            and isinstance(schema.is_named, bool)
            and all(isinstance(text, str) for pair in schema.text_formats for text in pair)
        ):
            raise ValueError("The schema is malformed: its columns or formats are not valid.")
        return schema


def _unpickle(
    columns: list[Any], is_named: bool, text_formats: tuple[tuple[str, str], ...]
) -> Schema:
    whole = (column if isinstance(column, Column) else Column(column) for column in columns)
    return Schema(tuple(whole), is_named, text_formats)


def _plain_float_type(block: Block) -> type[np.floating] | None:
    """The float type that holds a block of plain numbers; None for any other block."""
    if not isinstance(block, pd.DataFrame):
        return float_type(block.dtype) if is_plain_numeric(block.dtype) else None
    dtypes = set(block.dtypes.to_numpy())
    if not all(map(is_plain_numeric, dtypes)):
        return None
    return np.float64 if np.float64 in map(float_type, dtypes) else np.float32


def infer_schema(meta: Block, categorical_features: Any, reduce: Reduce) -> Schema:
    """Decide how a table is read.

    Parameters
    ----------
    meta : DataFrame, array or sparse matrix
        A block with the table's dtypes. Its rows are not used.
    categorical_features : list of names, positions or booleans, or None
        Columns whose numbers are codes.
    reduce : callable
        ``reduce(per_block, combine)`` folds ``per_block`` of every partition with ``combine``,
        which takes a list. It is not called for a table of numbers, and is called a second time
        only for a column with too many values to count at once.
    """
    n_columns = meta.shape[1]
    if n_columns == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={meta.shape}) while a minimum of 1 is required."
        )
    names = plain_names(meta.columns) if isinstance(meta, pd.DataFrame) else None
    if names is not None:
        find_columns(names, names, "X")
    marked = marked_positions(categorical_features, names, n_columns)
    return Schema(infer_columns(meta, names or range(n_columns), marked, reduce), names is not None)
