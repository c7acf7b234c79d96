"""CSV files, cut between rows into pieces that are read as text."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskforest.io.csv_layout import CsvLayout, read_layout
from daskforest.io.files import DataFile
from daskforest.io.options import ReadOptions

PIECE_BYTES = 2**23
_MAX_ROW_BYTES = 2**26
# A piece of a compressed file is reached by decompressing all that precedes it. Pieces that grow
# to this share of their offset keep the total work linear.
_UNSEEKABLE_SHARE = 8
_TOTAL = r"^\s*(grand )?(totals?|sum|summe|gesamt):?\s*$"


class CsvChunk(NamedTuple):
    """Whole rows in memory, as UTF-8."""

    layout: CsvLayout
    data: bytes
    footer_rows: int | None  # None refuses a last row that looks like a total.

    @property
    def file(self) -> DataFile:
        return self.layout.text.file

    def read(self, names: Sequence[str]) -> pa.Table:
        """The named columns as text, without the rows that are empty."""
        rows = self._parse()
        rows = _without_empty_rows(rows)
        if self.footer_rows is None:
            self._refuse_total(rows)
        rows = rows.slice(0, max(0, len(rows) - (self.footer_rows or 0)))
        return rows.select([self.layout.names.index(name) for name in names]).rename_columns(names)

    def _parse(self) -> pa.Table:
        ragged, data = [], self.data + b"\n"

        def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.replace(self.layout.delimiter, "").strip():
                ragged.append(row)
            return "skip"

        positions = [str(position) for position in range(len(self.layout.names))]
        with self.file.naming_errors():
            rows = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=positions, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.layout.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=skip_if_blank,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
            )
        if ragged:
            raise ValueError(
                f"{self.file.name} has {len(positions)} columns, but this row has "
                f"{ragged[0].actual_columns}: {ragged[0].text[:100]!r}. Correct it, or give "
                "--delimiter or --header-line."
            )
        return rows

    def _refuse_total(self, rows: pa.Table) -> None:
        for column in rows.columns[:2] if len(rows) > 2 else []:
            is_total = pc.match_substring_regex(column, _TOTAL, ignore_case=True)
            if pc.index(is_total, True).as_py() == len(rows) - 1:
                raise ValueError(
                    f"The last row of {self.file.name} looks like a total ({column[-1].as_py()!r}). "
                    "Give --footer-rows 1 to leave it out, or --footer-rows 0 to keep it."
                )


class CsvPiece(NamedTuple):
    """What one task reads: the chunks between some offsets."""

    layout: CsvLayout
    bounds: list[int]
    footer_rows: int | None

    @property
    def file(self) -> DataFile:
        return self.layout.text.file

    def count_steps(self, _names: Sequence[str]) -> int:
        """The reads that it takes in bounded memory: one, or one for each chunk."""
        return len(self.bounds) - 1

    def followed_by(self, piece: "CsvPiece") -> "CsvPiece":
        return piece._replace(bounds=self.bounds + piece.bounds[1:])

    def read(self, names: Sequence[str]) -> pa.Table:
        tables = [chunk.read(names) for chunk in self.chunks(names)]
        # Without columns, only batches keep their numbers of rows.
        batches = [batch for table in tables for batch in table.to_batches()]
        return pa.Table.from_batches(batches, tables[0].schema)

    def chunks(self, _names: Sequence[str]) -> Iterator[CsvChunk]:
        text, last = self.layout.text, len(self.bounds) - 2
        with text.open() as stream:
            _skip(stream, self.bounds[0], text.can_seek)
            for index, (start, stop) in enumerate(pairwise(self.bounds)):
                data = stream.read(stop - start).decode(text.stream_encoding).encode()
                yield CsvChunk(self.layout, data, self.footer_rows if index == last else 0)


def _without_empty_rows(rows: pa.Table) -> pa.Table:
    is_empty = []
    for column in rows.columns:
        is_empty.append(pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)))
        if not pc.any(is_empty[-1]).as_py():
            return rows
    return rows.filter(pc.invert(reduce(pc.and_, is_empty)))


def _skip(stream: IO[bytes], n_bytes: int, can_seek: bool) -> None:
    if can_seek:
        stream.seek(n_bytes)
        return
    for done in range(0, n_bytes, PIECE_BYTES):
        stream.read(min(PIECE_BYTES, n_bytes - done))


def plan_csv(file: DataFile, options: ReadOptions) -> tuple[pa.Schema, list[CsvPiece]]:
    """A file's columns and pieces, from one quick pass over its bytes."""
    layout = read_layout(file, options)
    pieces, bounds = [], [layout.first_row_offset]
    for stop, is_last in _row_ends(layout):
        bounds.append(stop)
        if is_last or layout.text.can_seek or stop - bounds[0] >= bounds[0] // _UNSEEKABLE_SHARE:
            pieces.append(CsvPiece(layout, bounds, options.footer_rows if is_last else 0))
            bounds = [stop]
    return pa.schema((name, pa.string()) for name in layout.names if name), pieces


def _row_ends(layout: CsvLayout) -> Iterator[tuple[int, bool]]:
    """Offsets, about PIECE_BYTES apart, of line ends outside quotes, and last that of the end."""
    # A quote opens a field only at the field's start; elsewhere it is a character, as in 5" disk.
    inside_field = rb"[^%s\r\n]" % re.escape(layout.delimiter.encode())
    closed_quotes = re.compile(rb'(?:[^"]*+(?:(?<=%s)"|"[^"]*+(?:""[^"]*+)*+"))*+' % inside_field)
    offset, pending = layout.first_row_offset, b""
    with layout.text.open() as stream:
        _skip(stream, offset, layout.text.can_seek)
        block, ahead = stream.read(PIECE_BYTES), stream.read(PIECE_BYTES)
        while True:
            pending += block
            # The last block joins the one before, so that no piece holds only part of a footer.
            if is_last := len(ahead) < PIECE_BYTES:
                pending += ahead
            end = len(pending) if is_last else _last_line_end(pending, len(pending))
            while (opening := _open_quote(closed_quotes, pending, end)) >= 0:
                if is_last or len(pending) - opening > _MAX_ROW_BYTES:
                    excerpt = pending[opening : opening + 40].decode(errors="replace")
                    raise ValueError(
                        f"A quote in {layout.text.file.name} is never closed: {excerpt!r}"
                    )
                end = _last_line_end(pending, opening)
            offset, pending = offset + end, pending[end:]
            if len(pending) > _MAX_ROW_BYTES:
                raise ValueError(f"{layout.text.file.name} has a row of more than 64 MB.")
            yield offset, is_last
            if is_last:
                return
            block, ahead = ahead, stream.read(PIECE_BYTES)


def _last_line_end(data: bytes, before: int) -> int:
    return max(data.rfind(b"\n", 0, before), data.rfind(b"\r", 0, before)) + 1


def _open_quote(closed_quotes: re.Pattern[bytes], data: bytes, end: int) -> int:
    """The position of a quote that is still open at `end`, or -1."""
    closed = closed_quotes.match(data, 0, end) if b'"' in data else None
    return data.find(b'"', closed.end(), end) if closed else -1
