"""The container of model and checkpoint files: a ZIP of a JSON manifest and groups of trees."""

import contextlib
import hashlib
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import fsspec

import daskforest
from daskforest.forest.group import Group, GroupSource
from daskforest.forest.locations import Location, replacing
from daskforest.forest.packing import Shape, pack, unpack

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"


class ModelFileError(ValueError):
    """A file is not a daskforest model, is damaged, or is from a later release."""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write_archive(
    location: Location,
    kind: str,
    contents: dict[str, Any],
    groups: Iterable[GroupSource],
    extras: dict[str, bytes] | None = None,
) -> dict[str, Any]:
    """Write one group at a time, and return the manifest."""
    manifest: dict[str, Any] = {
        "format": kind,
        "version": FORMAT_VERSION,
        "written_by": daskforest.__version__,
    }
    manifest |= json.loads(json.dumps(contents)) | {"groups": [], "extras": {}}
    with replacing(location) as file, zipfile.ZipFile(file, "w") as archive:

        def write(member: str, data: bytes) -> str:
            archive.writestr(zipfile.ZipInfo(member), data)  # undated: equal models, equal files
            return _digest(data)

        for index, group in enumerate(groups):
            member = f"trees/{index:06}.safetensors"
            data = group.read_bytes() if isinstance(group, StoredGroup) else pack(group.read())
            sizes = {"n_trees": group.n_trees, "n_nodes": group.n_nodes, "nbytes": group.nbytes}
            manifest["groups"].append({"member": member, "sha256": write(member, data), **sizes})
        manifest["extras"] = {
            member: write(member, data) for member, data in (extras or {}).items()
        }
        text = json.dumps(manifest, indent=1).encode()
        archive.comment = write(_MANIFEST, text).encode()
    return manifest


@contextlib.contextmanager
def blaming_file(url: str) -> Iterator[None]:
    """Whatever goes wrong while making sense of a file's contents is the file's fault."""
    try:
        yield
    except ModelFileError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
    ) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelFileError(f"{url} is damaged, or is not a daskforest file: {reason}.") from error


class Archive:
    """An open file. Every member that it returns has passed its checksum."""

    def __init__(self, url: str, archive: zipfile.ZipFile, size: int) -> None:
        self.url, self._archive, self._size = url, archive, size

    def read(self, member: str, digest: str) -> bytes:
        info = self._archive.getinfo(member)
        if info.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{member} is compressed")
        if not 0 <= info.header_offset <= self._size - max(info.file_size, info.compress_size):
            raise ValueError(f"{member} lies outside the file")
        data = self._archive.read(info)
        if _digest(data) != digest:
            raise ValueError(f"the checksum of {member} does not match")
        return data

    def manifest(self, kind: str) -> dict[str, Any]:
        # A later format may keep its checksum elsewhere, so its version is read first.
        with contextlib.suppress(OSError), self._archive.open(_MANIFEST) as file:
            version = json.loads(file.read(self._size)).get("version")
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise ModelFileError(
                    f"{self.url} has format version {version}, and daskforest "
                    f"{daskforest.__version__} reads up to {FORMAT_VERSION}. Upgrade daskforest."
                )
        manifest = json.loads(self.read(_MANIFEST, self._archive.comment.decode()))
        if (manifest["format"], manifest["version"]) != (kind, FORMAT_VERSION):
            raise ValueError(f"it is a {manifest['format']!r} file, not a {kind!r} file")
        return manifest


@contextlib.contextmanager
def open_archive(url: str) -> Iterator[Archive]:
    filesystem, path = fsspec.url_to_fs(url)
    with filesystem.open(path, "rb") as file, blaming_file(url), zipfile.ZipFile(file) as archive:
        yield Archive(url, archive, file.seek(0, os.SEEK_END))


@dataclass(frozen=True, eq=False)
class StoredGroup:
    """A group that stays in its file, and is read and checked each time it is used."""

    url: str
    shape: Shape
    member: str
    sha256: str
    n_trees: int
    n_nodes: int
    nbytes: int  # once read

    def __post_init__(self) -> None:
        if not all(type(n) is int and n > 0 for n in (self.n_trees, self.n_nodes, self.nbytes)):
            raise ValueError("its sizes are not valid")

    def read_bytes(self) -> bytes:
        try:
            with open_archive(self.url) as archive:
                return archive.read(self.member, self.sha256)
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"This forest's trees are in {self.url}, which this process cannot find. The file "
                "must stay in place, on storage that the client and all workers share."
            ) from error

    def read(self, archive: Archive | None = None) -> Group:
        data = self.read_bytes() if archive is None else archive.read(self.member, self.sha256)
        with blaming_file(self.url):
            group = unpack(data, self.shape)
            if (group.n_trees, group.n_nodes) != (self.n_trees, self.n_nodes):
                raise ValueError("its trees are not the ones that its manifest lists")
        return group


def stored_groups(url: str, manifest: dict[str, Any], shape: Shape) -> list[StoredGroup]:
    groups = [StoredGroup(url, shape, **entry) for entry in manifest["groups"]]
    if len({group.member for group in groups}) != len(groups) or not groups:
        raise ValueError("its list of trees is not valid")
    return groups
