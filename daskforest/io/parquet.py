"""Parquet files, cut into pieces of whole row groups."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from daskforest.io.files import DataFile

_PIECE_ROWS = 2**17
_PIECE_CELLS = 2**22
_LONG_ROWS, _LONG_CELLS = 2**22, 2**26  # above the row groups that common writers make
_BUFFER_BYTES = 2**18  # for each column
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class ParquetChunk(NamedTuple):
    """Rows in memory."""

    file: DataFile
    table: pa.Table

    def read(self, names: Sequence[str]) -> pa.Table:
        return self.table.select(names)


class ParquetPiece(NamedTuple):
    """What one task reads: some row groups of one file."""

    file: DataFile
    row_groups: range
    n_rows: int

    def count_steps(self, names: Sequence[str]) -> int:
        """The reads that it takes in bounded memory: one, or about one for each chunk."""
        is_long = self.n_rows > _LONG_ROWS or self.n_rows * len(names) > _LONG_CELLS
        return -(-self.n_rows // _enough_rows(len(names))) if is_long else 1

    def followed_by(self, piece: "ParquetPiece") -> "ParquetPiece":
        row_groups = range(self.row_groups.start, piece.row_groups.stop)
        return ParquetPiece(self.file, row_groups, self.n_rows + piece.n_rows)

    def chunks(self, names: Sequence[str]) -> Iterator[ParquetChunk]:
        with self.file.open() as stream:
            reader = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            size = _enough_rows(len(names))
            for group in self.row_groups:
                for batch in reader.iter_batches(size, [group], list(names), use_threads=False):
                    yield ParquetChunk(self.file, pa.Table.from_batches([batch]))

    def read(self, names: Sequence[str]) -> pa.Table:
        with self.file.open() as stream:
            reader = pq.ParquetFile(stream)
            return reader.read_row_groups(self.row_groups, list(names), use_threads=False)


def _enough_rows(n_columns: int) -> int:
    return max(min(_PIECE_ROWS, _PIECE_CELLS // max(1, n_columns)), 1)


def plan_parquet(file: DataFile) -> tuple[pa.Schema, list[ParquetPiece]]:
    """A file's columns and pieces, from its footer."""
    with file.open() as stream:
        reader = pq.ParquetFile(stream)
        footer, fields = reader.metadata, reader.schema_arrow
    enough = _enough_rows(len(fields))
    pieces, start, n_rows = [], 0, 0
    for group in range(footer.num_row_groups):
        n_rows += footer.row_group(group).num_rows
        if n_rows >= enough or group + 1 == footer.num_row_groups:
            pieces.append(ParquetPiece(file, range(start, group + 1), n_rows))
            start, n_rows = group + 1, 0
    return pa.schema(field for field in fields if not _PANDAS_INDEX.fullmatch(field.name)), pieces


def common_type(name: str, types: set[pa.DataType]) -> pa.DataType:
    """One type for a column that files store differently, such as float for int and float."""
    types = types - {pa.null()} or types
    # Arrow can neither filter string views nor write them as CSV.
    types = {pa.large_string() if kind == pa.string_view() else kind for kind in types}
    if not all(map(pa.types.is_dictionary, types)):
        types = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types}
    schemas = [pa.schema({name: kind}) for kind in types]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        listed = " and ".join(sorted(map(str, types)))
        raise ValueError(f"The files disagree on column {name!r}: it is {listed}.") from None
