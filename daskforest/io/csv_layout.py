"""The layout of a CSV file: its encoding, its delimiter, and which line is the header."""

import codecs
import csv
import io
import itertools
import math
import statistics
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import charset_normalizer
import pyarrow as pa

from daskforest.io.files import DataFile
from daskforest.io.options import ReadOptions

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Given more, the library misreads Windows files.
_SAMPLE_BYTES = 2**16
_HEAD_BYTES = 2**22
_HEAD_LINES = 100
_DIALECT_CHARACTERS = 2**16
_NAMED_SHARE = 0.8  # A row that names fewer of the columns is a title.


class CsvText(NamedTuple):
    """A file as bytes in which quotes, delimiters and line ends are ASCII."""

    file: DataFile
    encoding: str

    @property
    def _is_recoded(self) -> bool:
        return self.encoding not in ("utf-8", "cp1252")

    @property
    def can_seek(self) -> bool:
        return self.file.compression is None and not self._is_recoded

    @property
    def stream_encoding(self) -> str:
        return "utf-8" if self._is_recoded else self.encoding

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.file.open() as stream:
                if self._is_recoded:
                    yield io.BufferedReader(
                        pa.transcoding_input_stream(
                            pa.PythonFile(stream, "r"), self.encoding, "utf8"
                        )
                    )
                else:
                    yield stream
        except UnicodeError as error:
            raise ValueError(
                f"{self.file.name} is not {self.encoding} text throughout. Give its --encoding."
            ) from error


class CsvLayout(NamedTuple):
    """Where a file's rows start and how they divide. A column without a name has the name ""."""

    text: CsvText
    delimiter: str
    names: list[str]
    header_line: int
    first_row_offset: int


def read_layout(file: DataFile, options: ReadOptions) -> CsvLayout:
    """Work out a layout from the top of a file."""
    text = CsvText(file, codecs.lookup(options.encoding or _detect_encoding(file)).name)
    with text.open() as stream:
        head = stream.read(_HEAD_BYTES)
        raw_lines = head.splitlines(keepends=True)[: -1 if len(head) == _HEAD_BYTES else None]
        skipped = (options.header_line or 1) - 1
        lines = [
            line.decode(text.stream_encoding).removeprefix("\ufeff")
            for line in raw_lines[skipped : skipped + _HEAD_LINES]
        ]
    if not any(map(str.strip, lines)):
        raise ValueError(f"{file.name} is empty, or has no header line.")
    delimiter = options.delimiter or _detect_delimiter(lines)
    reader = csv.reader(lines, delimiter=delimiter)
    try:
        rows = {reader.line_num: [cell.strip() for cell in row] for row in reader}  # noqa: B035
    except csv.Error as error:
        raise ValueError(
            f"{file.name}, line {reader.line_num}: {error}. Is a quote unclosed?"
        ) from None
    filled = {end: row for end, row in rows.items() if any(row)} or rows
    width = max(statistics.multimode(map(len, filled.values())))
    end = min(rows) if options.header_line else _find_header(filled, width)
    names = [unicodedata.normalize("NFC", name) for name in rows[end]]
    while len(names) > width and not names[-1]:
        names.pop()
    if any(
        any(row[len(names) :]) for line, row in filled.items() if line > end and len(row) == width
    ):
        raise ValueError(
            f"The rows of {file.name} have more fields than its header on line {skipped + end}. "
            "Quote the fields that hold a delimiter, or give --delimiter or --header-line."
        )
    names += [""] * (width - len(names))
    end += skipped
    return CsvLayout(text, delimiter, names, end, sum(map(len, raw_lines[:end])))


def _detect_encoding(file: DataFile) -> str:
    with file.open() as stream:
        blocks = iter(lambda: stream.read(_SAMPLE_BYTES), b"")
        sample = next(itertools.filterfalse(bytes.isascii, blocks), b"")  # ASCII tells nothing.
        while not sample[-1:].isascii() and (more := stream.read(2)):  # End on a whole character.
            sample += more
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not matches:
        raise ValueError(f"{file.name} is not UTF-8, UTF-16 or Windows text. Give its --encoding.")
    # The library's own ranking takes some valid UTF-8, such as −1, for Windows text.
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


def _detect_delimiter(lines: list[str]) -> str:
    import clevercsv  # Slow to import, and Parquet has no use for it.

    sample = "".join(lines)[:_DIALECT_CHARACTERS].replace("\0", "")  # It refuses NUL.
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=",;\t|")
    return (dialect and dialect.delimiter) or ","


def _find_header(rows: dict[int, list[str]], width: int) -> int:
    """The first row that names the columns in use. That of a row index is often left blank."""
    full = [row for row in rows.values() if len(row) == width]
    n_used = sum(map(any, zip(*full, strict=True)))
    for end, row in rows.items():
        has_words = end == min(rows) or any(map(str.isalpha, "".join(row)))
        if has_words and 1 + sum(map(bool, row[1:])) >= _NAMED_SHARE * n_used:
            return end
    return min(rows)
