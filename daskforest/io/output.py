"""Writing a table, piece by piece, to one Parquet or CSV file."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from daskforest.forest.locations import replacing
from daskforest.io.files import PARQUET_ENDINGS

_CSV_ENDINGS = (".csv", ".csv.gz")
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[-+]([0-9.,]*([eE][-+]?[0-9]+)?)\s*$"


class _Probe(Exception):
    """Abandons a trial write."""


def check_writable(location: str) -> None:
    """Raise now what writing would raise later, and leave the place as it was."""
    try:
        with replacing(location) as file:
            file.close()  # Some stores refuse only then.
            raise _Probe
    except _Probe:
        return
    except OSError as error:
        if error.strerror is None:
            raise
        raise OSError(f"Cannot write {location}: {error.strerror}.") from error


def exists(location: str) -> bool:
    filesystem, path = fsspec.url_to_fs(location)
    return filesystem.exists(path)


def check_new_file(location: str, overwrite: bool) -> None:
    check_writable(location)
    if exists(location) and not overwrite:
        raise FileExistsError(f"{location} exists. Give --overwrite to replace it.")


class Output(NamedTuple):
    """A file to write. `encode` runs on the workers, and `writer` takes its results in order."""

    location: str
    escape_formulas: bool = True

    @property
    def is_csv(self) -> bool:
        if not self.location.lower().endswith(PARQUET_ENDINGS + _CSV_ENDINGS):
            raise ValueError(f"{self.location} must end in .parquet, .csv or .csv.gz.")
        return self.location.lower().endswith(_CSV_ENDINGS)

    def encode(self, table: pa.Table, with_header: bool = False) -> pa.Table | bytes:
        if not self.is_csv:
            return table
        if nested := [field.name for field in table.schema if pa.types.is_nested(field.type)]:
            raise ValueError(
                f"Column {nested[0]!r} is nested, which CSV cannot hold. Write Parquet."
            )
        if self.escape_formulas:
            names = _as_inert_text(pa.array(table.column_names)).to_pylist()
            table = pa.table(list(map(_as_inert_text, table.columns)), names)
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=with_header))
        text = sink.getvalue().to_pybytes()
        # Gzip members may follow each other in one file.
        return gzip.compress(text, 3, mtime=0) if self.location.lower().endswith(".gz") else text

    @contextmanager
    def writer(self, empty: pa.Table) -> Iterator[Callable[[Any], Any]]:
        """The file gets its name only once the block is left without an error."""
        with replacing(self.location) as file:
            if self.is_csv:
                file.write(self.encode(empty, with_header=True))
                yield file.write
            else:
                # Looking for repeats among probabilities takes longer than writing them.
                repeating = [
                    field.name for field in empty.schema if not pa.types.is_floating(field.type)
                ]
                with pq.ParquetWriter(file, empty.schema, use_dictionary=repeating) as parquet:
                    yield parquet.write_table


def _as_inert_text(values: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if values.type not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return values
    values = values.cast(pa.string())
    is_formula = pc.and_not(
        pc.match_substring_regex(values, _FORMULA), pc.match_substring_regex(values, _SIGNED_NUMBER)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", values, ""), values)
