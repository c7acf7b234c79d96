"""From a file, folder, glob or URL to a list of files that any worker can open."""

import io
import lzma
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import fsspec
import pyarrow as pa

PARQUET_ENDINGS = (".parquet", ".parq", ".pq")
_PARQUET_MAGIC = b"PAR1"
_TABLE_ENDING = re.compile(r"\.(parquet|parq|pq|csv|tsv)(\.(gz|gzip|bz2|xz|zip|zst))?$", re.I)
_OTHER_FORMATS = re.compile(
    r"\.(xlsx?|xlsm|ods|jsonl?|feather|arrow|orc|avro|pkl|tar)(\.\w+)?$", re.I
)
_COMPRESSIONS = {
    "gz": "gzip",
    "gzip": "gzip",
    "bz2": "bz2",
    "xz": "xz",
    "zip": "zip",
    "zst": "zstd",
}
_SMALL_DOWNLOAD_BYTES = 2**25
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_UNREADABLE = (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


class DataFile(NamedTuple):
    """One file, and the `key=value` pairs in the names of its folders."""

    filesystem: Any
    path: str
    keys: dict[str, str]

    @property
    def _local_part(self) -> str:
        # The query of a signed URL is a secret, and not part of the file's name.
        return self.path.partition("?")[0] if "://" in self.path else self.path

    @property
    def name(self) -> str:
        """What messages call it."""
        folders = [f"{key}={value}" for key, value in self.keys.items()]
        return posixpath.join(*folders, posixpath.basename(self._local_part))

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(self._local_part.rpartition(".")[2].lower())

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            raise ValueError(f"Cannot read {self.name}: {error}") from error

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Its decompressed bytes. An error in reading them names the file."""
        with self.naming_errors(), self._open_raw() as raw, self._decompressed(raw) as stream:
            yield stream

    def _open_raw(self) -> IO[bytes]:
        # Not every web server can send part of a file, and a small file does not need it to.
        is_web = self.path.startswith(("http://", "https://"))
        if is_web and (self.filesystem.size(self.path) or 0) <= _SMALL_DOWNLOAD_BYTES:
            return io.BytesIO(self.filesystem.cat_file(self.path))
        return self.filesystem.open(self.path, "rb")

    def _decompressed(self, raw: IO[bytes]) -> IO[bytes]:
        if self.compression is None:
            return raw
        is_parquet = raw.read(4) == _PARQUET_MAGIC  # x.parquet.gz is often compressed only inside.
        raw.seek(0)
        if is_parquet:
            return raw
        if self.compression == "zstd":
            return io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))
        if self.compression == "zip":
            archive = zipfile.ZipFile(raw)
            members = [
                name for name in archive.namelist() if not _is_hidden(name) and name[-1] != "/"
            ]
            if len(members) != 1:
                raise OSError(f"it holds {len(members)} files, not one; unpack it")
            return archive.open(members[0])
        return fsspec.compression.compr[self.compression](raw, mode="rb")

    def is_parquet(self) -> bool:
        """Whether it is Parquet; anything else is read as CSV."""
        if _OTHER_FORMATS.search(self._local_part) and not _TABLE_ENDING.search(self._local_part):
            raise ValueError(f"{self.name} is neither Parquet nor CSV. Save it as one of those.")
        if self._local_part.lower().endswith(PARQUET_ENDINGS):
            return True
        with self.open() as stream:
            return stream.read(4) == _PARQUET_MAGIC


def find_files(locations: Sequence[str]) -> list[DataFile]:
    """The files of each location in turn, with part-2 before part-10."""
    return [file for location in locations for file in _find(location)]


def _find(location: str) -> list[DataFile]:
    filesystem, root = fsspec.core.url_to_fs(location)
    if filesystem.isfile(root):
        paths, root = [root], posixpath.dirname(root)
    elif filesystem.isdir(root):
        paths = _tables_in(filesystem, root)
    else:
        paths = _matching(filesystem, root)
        root = posixpath.dirname(re.split(r"[*?\[]", root)[0])
    if not paths:
        raise FileNotFoundError(f"Found no Parquet or CSV file at {location.partition('?')[0]}")
    paths.sort(key=_natural_order)
    return [DataFile(filesystem, path, _hive_keys(path, root)) for path in paths]


def _matching(filesystem: Any, pattern: str) -> list[str]:
    """Each file once, though `**` matches both a folder and what it holds."""
    paths: list[str] = []
    spelt_out = set(pattern.split("/"))
    for match, details in filesystem.glob(pattern, detail=True).items():
        if not any(map(_is_hidden, set(match.split("/")) - spelt_out)):
            paths += _tables_in(filesystem, match) if details["type"] == "directory" else [match]
    return list(dict.fromkeys(paths))


def _tables_in(filesystem: Any, folder: str) -> list[str]:
    visible = [path for path in filesystem.find(folder) if not _is_hidden(path[len(folder) :])]
    # Hive writes files without an ending.
    bare = [path for path in visible if "." not in posixpath.basename(path)]
    return [path for path in visible if _TABLE_ENDING.search(path)] or bare


def _is_hidden(path: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in path.split("/"))


def _natural_order(path: str) -> list[str | int]:
    return [int(run) if at % 2 else run for at, run in enumerate(re.split(r"([0-9]+)", path))]


def _hive_keys(path: str, root: str) -> dict[str, str]:
    """The keys below the root, and those in which the root itself ends."""
    folders = path.split("/")[:-1]
    start = min(len(root.rstrip("/").split("/")), len(folders))
    while start and "=" in folders[start - 1]:
        start -= 1
    pairs = (folder.split("=", 1) for folder in folders[start:] if "=" in folder)
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}
