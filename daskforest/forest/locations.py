"""Paths and fsspec URLs, and writing to them without leaving half a file."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

Location = str | os.PathLike[str]


def absolute_url(location: Location) -> str:
    """The same place, whatever the working folder of the process that opens it."""
    filesystem, path = fsspec.url_to_fs(os.fspath(location))
    return path if isinstance(filesystem, LocalFileSystem) else os.fspath(location)


@contextlib.contextmanager
def replacing(location: Location) -> Iterator[IO[bytes]]:
    """Write beside the file and move into place, so that a failure leaves the old one whole."""
    filesystem, path = fsspec.url_to_fs(os.fspath(location))
    is_local = isinstance(filesystem, LocalFileSystem)
    path = os.path.realpath(path) if is_local else path
    if filesystem.isdir(path):
        raise IsADirectoryError(f"{location} is a folder, not a file.")
    if is_local and not os.path.isdir(os.path.dirname(path)):
        raise FileNotFoundError(f"Cannot write {location}: its folder does not exist.")
    unfinished = f"{path}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with filesystem.open(unfinished, "wb") as file:
            if is_local and os.path.exists(path):
                os.chmod(unfinished, os.stat(path).st_mode)  # a private file stays private
            yield file
            if is_local:
                file.flush()
                os.fsync(file.fileno())
        filesystem.mv(unfinished, path)
    except BaseException:
        with contextlib.suppress(OSError):
            filesystem.rm_file(unfinished)
        raise


def identity_of(filesystem: Any, path: str) -> str:
    """Equal for any two spellings of one file."""
    is_local = isinstance(filesystem, LocalFileSystem)
    return os.path.realpath(path) if is_local else filesystem.unstrip_protocol(path)
