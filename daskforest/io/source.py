"""A user's files as one table, read piece by piece on the workers."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import chain, groupby
from typing import Any, NamedTuple

import dask
import pandas as pd
import pyarrow as pa

from daskforest.cluster.runner import Runner
from daskforest.cluster.tasks import fold, spawn
from daskforest.io.csv_layout import CsvLayout
from daskforest.io.csv_pieces import CsvChunk, CsvPiece, plan_csv
from daskforest.io.files import DataFile, find_files
from daskforest.io.filters import RowFilter
from daskforest.io.options import ReadOptions
from daskforest.io.parquet import ParquetChunk, ParquetPiece, common_type, plan_parquet
from daskforest.io.text_formats import (
    Evidence,
    Reading,
    add_evidence,
    gather_evidence,
    without_marked_numbers,
)
from daskforest.io.text_typing import TEXTS, Typist
from daskforest.table.names import find_columns

Piece = CsvPiece | ParquetPiece
Chunk = CsvChunk | ParquetChunk


@dataclasses.dataclass(frozen=True)
class PieceReader:
    """Turns a piece into a typed and filtered frame."""

    names: list[str]
    stored_types: dict[str, pa.DataType]  # of the columns that are in the files
    readings: dict[str, Reading]  # of text columns and folder keys
    row_filter: RowFilter | None
    missing: tuple[str, ...]

    def __call__(self, piece: Piece | None) -> pd.DataFrame:
        """The piece's rows; with None, a frame of no rows."""
        return self.with_copies(piece, [], as_spelt=False)[0]

    def with_copies(
        self, piece: Piece | Chunk | None, copied: Sequence[str], as_spelt: bool
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        """The rows, and some of their columns as Arrow arrays, which may be the files' own text."""
        stored = pa.schema(self.stored_types)
        table = piece.read(stored.names) if piece else stored.empty_table()
        spelt = {name: _as_type(table[name], kind) for name, kind in self.stored_types.items()}
        typed = dict(spelt)
        for name, reading in self.readings.items():
            if name in spelt:
                typed[name] = reading.convert(spelt[name])
            else:
                key = reading.convert(pa.chunked_array([[piece.file.keys[name] if piece else ""]]))
                typed[name] = spelt[name] = pa.repeat(key[0], len(table))
        copies = {name: (spelt if as_spelt else typed)[name] for name in copied}
        rows = _to_pandas(
            {name: without_marked_numbers(typed[name], self.missing) for name in typed}
        )
        if self.row_filter:
            passes = self.row_filter.matches(rows).fillna(False).to_numpy(bool)
            rows, copies = (
                rows[passes],
                {name: values.filter(passes) for name, values in copies.items()},
            )
        return rows[self.names], copies


def _as_type(values: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    # Unsafe only in that a large integer may round, where another file has floats.
    return values if values.type == kind else values.cast(kind, safe=False)


def _dtype_for(kind: pa.DataType) -> Any:
    # NumPy's integers and booleans would change type in the pieces that have a gap.
    tests = (
        pa.types.is_floating,
        pa.types.is_timestamp,
        pa.types.is_duration,
        pa.types.is_dictionary,
    )
    return None if any(test(kind) for test in tests) else pd.ArrowDtype(kind)


def _to_pandas(columns: Mapping[str, Any]) -> pd.DataFrame:
    return pa.table(dict(columns)).to_pandas(types_mapper=_dtype_for, use_threads=False)


class Selection(NamedTuple):
    """Some columns of a source, typed and ready to read."""

    by_file: Sequence[Sequence[Piece]]
    read: PieceReader
    markers_kept: dict[str, list[str]]  # texts such as NA that were kept as levels, by column

    @property
    def pieces(self) -> list[Piece]:
        return list(chain.from_iterable(self.by_file))

    @property
    def meta(self) -> pd.DataFrame:
        return self.read(None)

    @property
    def text_formats(self) -> dict[str, str]:
        readings = self.read.readings
        return {name: readings[name].text_format for name in self.read.names if name in readings}

    def only(self, name: str) -> "Selection":
        """The same rows of one column, typed as it is here."""
        read = self.read
        needed = {name, *(read.row_filter.names if read.row_filter else ())}
        stored, readings = (
            {n: how for n, how in by_name.items() if n in needed}
            for by_name in (read.stored_types, read.readings)
        )
        return self._replace(
            read=PieceReader([name], stored, readings, read.row_filter, read.missing)
        )

    def count_steps(self) -> int:
        return sum(piece.count_steps(list(self.read.stored_types)) for piece in self.pieces)

    def steps(self) -> Iterator[Piece | Chunk]:
        """The pieces in order. Long ones can be read only from their start, so they come as chunks."""
        names = list(self.read.stored_types)
        for pieces in self.by_file:
            for is_long, run in groupby(pieces, lambda piece: piece.count_steps(names) > 1):
                yield from _chunks_of(run, names) if is_long else run  # noqa: B031

    def to_frame(self) -> Any:
        """A lazy frame with a partition for each piece."""
        import dask.dataframe as dd  # Slow to import, and scoring has no use for it.

        meta = dd.utils.clear_known_categories(self.meta)
        with dask.config.set({"dataframe.convert-string": False}):
            pieces: list[Piece | None] = [*self.pieces] or [None]
            return dd.from_map(self.read, pieces, meta=meta, label="read", enforce_metadata=False)


class Source:
    """The Parquet or CSV files at some locations.

    `expected` has the types or formats in which a model wants its columns, and `imposed` names
    those that it wants converted even from the text of a Parquet file.
    """

    def __init__(
        self,
        runner: Runner,
        locations: Sequence[str],
        options: ReadOptions,
        expected: Mapping[str, str] | None = None,
        imposed: Collection[str] = (),
    ) -> None:
        self._options, self._expected, self._imposed = options, dict(expected or {}), imposed
        self._runner = runner
        self._filter = RowFilter(options.filters) if options.filters else None
        self.files = find_files(locations)
        self._keys = self._read_keys()
        files = self._files_passing_filter()
        plans = runner.compute(
            "Open files", spawn("open-file", _plan, ((options, file) for file in files))
        )
        self._schemas = [(file, schema) for file, (schema, _) in zip(files, plans, strict=True)]
        self._by_file = [pieces for _, pieces in plans]
        self.pieces: list[Piece] = list(chain.from_iterable(self._by_file))
        if len(set(map(type, self.pieces))) > 1:
            raise ValueError(
                "The data mixes Parquet and CSV files. Choose with a glob such as '*.csv'."
            )
        self._stored = dict.fromkeys(name for _, schema in self._schemas for name in schema.names)
        self.names = list(dict.fromkeys([*self._stored, *self._keys]))
        find_columns(list(options.types), self.names, "--type: the data")

    @property
    def csv_layout(self) -> CsvLayout | None:
        """That of the first file, if the files are CSV."""
        return (
            self.pieces[0].layout if self.pieces and isinstance(self.pieces[0], CsvPiece) else None
        )

    def _key_texts(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array([[file.keys[name] for file in self.files]])

    def _read_keys(self) -> dict[str, Reading]:
        first = self.files[0]
        for file in self.files:
            if file.keys.keys() != first.keys.keys():
                raise ValueError(
                    f"{first.name} and {file.name} are in folders with different keys."
                )
        # month=01 is a number, though 01 in a file is a code.
        evidence = {
            name: gather_evidence(self._key_texts(name), self._options.missing)._replace(
                has_code=False
            )
            for name in first.keys
        }
        typist = Typist(evidence, self._options, self._expected, carried=first.keys)
        return {name: typist.reading(name) for name in first.keys}

    def _files_passing_filter(self) -> list[DataFile]:
        if not (self._filter and self._keys):
            return self.files
        keys = {
            name: reading.convert(self._key_texts(name)) for name, reading in self._keys.items()
        }
        may_pass = self._filter.matches(_to_pandas(keys)).fillna(True)
        # One file stays in any case, to give the columns.
        return [
            file for file, keep in zip(self.files, may_pass, strict=True) if keep
        ] or self.files[:1]

    def select(self, names: Sequence[str], carried: Collection[str] = ()) -> Selection:
        """Type the named columns. Those `carried` to the output stay text where in doubt."""
        names = list(dict.fromkeys(names))
        find_columns(names, self.names, "The data")
        filtered = self._filter.names if self._filter else []
        try:
            find_columns(filtered, self.names, "--filter: the data")
        except ValueError as error:
            raise ValueError(f"{error} Text to compare with needs quotes.") from None
        needed = list(dict.fromkeys([*names, *filtered]))
        stored_types = self._stored_types([name for name in needed if name in self._stored])
        texts = [name for name, kind in stored_types.items() if self._is_converted(name, kind)]
        evidence = self._survey(texts)
        has_semicolons = self.csv_layout is not None and self.csv_layout.delimiter == ";"
        typist = Typist(evidence, self._options, self._expected, carried, has_semicolons)
        readings = {name: typist.reading(name) for name in texts}
        for name, kind in stored_types.items():
            if self._options.missing and _is_text(kind) and not getattr(kind, "ordered", False):
                readings.setdefault(name, Reading("verbatim", pa.string(), self._options.missing))
        readings |= {name: self._keys[name] for name in needed if name not in stored_types}
        markers = {
            name: sorted(found.markers)
            for name, found in evidence.items()
            if found.markers and pa.types.is_string(readings[name].arrow_type)
        }
        reader = PieceReader(names, stored_types, readings, self._filter, self._options.missing)
        reader(None)  # Refuses a filter that does not suit its columns.
        return Selection(self._by_file, reader, markers)

    def _stored_types(self, names: list[str]) -> dict[str, pa.DataType]:
        types: dict[str, set[pa.DataType]] = {name: set() for name in names}
        for file, schema in self._schemas:
            for name, position in zip(
                names, find_columns(names, schema.names, file.name), strict=True
            ):
                types[name].add(schema.field(position).type)
        return {name: common_type(name, kinds) for name, kinds in types.items()}

    def _is_converted(self, name: str, kind: pa.DataType) -> bool:
        is_text = _is_text(kind)
        if name in self._options.types and not is_text:
            raise ValueError(f"--type is for text, but the files store {name!r} as {kind}.")
        is_asked = name in self._options.types or name in self._imposed
        return is_text and (is_asked or self.csv_layout is not None)

    def _survey(self, texts: list[str]) -> dict[str, Evidence]:
        wanted = {**self._expected, **self._options.types}
        names = [name for name in texts if wanted.get(name) not in TEXTS]
        if not (names and self.pieces):
            return _add_surveys(names, [])
        calls = ((names, self._options.missing, piece) for piece in self.pieces)
        steps = spawn("find-types", _survey_piece, calls)
        total = fold("find-types-combine", partial(_add_surveys, names), steps)
        return self._runner.compute("Find types", total, steps)[0]


def _chunks_of(run: Iterable[Any], names: list[str]) -> Iterator[Chunk]:
    return reduce(lambda first, second: first.followed_by(second), run).chunks(names)


def _is_text(kind: pa.DataType) -> bool:
    values = kind.value_type if pa.types.is_dictionary(kind) else kind
    return values in (pa.string(), pa.large_string())


def _plan(options: ReadOptions, file: DataFile) -> tuple[pa.Schema, Sequence[Piece]]:
    return plan_parquet(file) if file.is_parquet() else plan_csv(file, options)


def _survey_piece(names: list[str], missing: Sequence[str], piece: Piece) -> dict[str, Evidence]:
    surveys = [
        {name: gather_evidence(table[name].cast(pa.string()), missing) for name in names}
        for table in (chunk.read(names) for chunk in piece.chunks(names))
    ]
    return _add_surveys(names, surveys)


def _add_surveys(names: list[str], surveys: list[dict[str, Evidence]]) -> dict[str, Evidence]:
    return {name: add_evidence([survey[name] for survey in surveys]) for name in names}
