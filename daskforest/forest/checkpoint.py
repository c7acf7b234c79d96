"""A checkpoint: a folder with a file for each finished tree, and one that says whose they are.

Only the client writes it, so workers need not share its storage.
"""

import hashlib
import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import fsspec

import daskforest
from daskforest.forest.archive import (
    ModelFileError,
    StoredGroup,
    open_archive,
    stored_groups,
    write_archive,
)
from daskforest.forest.group import Group
from daskforest.forest.locations import Location, absolute_url
from daskforest.forest.model import Forest
from daskforest.forest.model_file import shape_of, training_to_json
from daskforest.tree.nodes import Tree

_FIT, _TREE = "daskforest checkpoint", "daskforest checkpoint tree"
_FIT_FILE = "fit.zip"
_FINISHED = re.compile(r"(fit|tree-\d+)\.zip")
_UNFINISHED = re.compile(_FINISHED.pattern + r"\.\w+\.partial")


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


class Checkpoint:
    def __init__(self, folder: Location) -> None:
        self.url = absolute_url(folder).rstrip("/")
        self._filesystem, self._path = fsspec.url_to_fs(self.url)
        self._filesystem.invalidate_cache()
        exists = self._filesystem.exists(self._path)
        if exists and not self._filesystem.isdir(self._path):
            raise NotADirectoryError(f"A checkpoint is a folder, but {self.url} is a file.")
        listed = self._filesystem.ls(self._path, detail=False) if exists else []
        self._names = set(map(posixpath.basename, listed))
        self._identity = self._read_identity()

    def _read_identity(self) -> dict[str, Any]:
        """Every file says whose it is, so any one that is whole will do."""
        for name in sorted(filter(_FINISHED.fullmatch, self._names)):
            with suppress(ModelFileError), open_archive(f"{self.url}/{name}") as archive:
                return dict(archive.manifest(_FIT if name == _FIT_FILE else _TREE)["identity"])
        return {}

    @property
    def seed(self) -> int | None:
        """The seed of the fit that began this checkpoint, if one has."""
        return self._identity.get("seed")

    def begin(self, outline: Forest) -> None:
        """Claim the folder for a forest that has no trees yet, or check that it is that forest's."""
        assert outline.training is not None
        training = training_to_json(outline.training)
        data = [training[name] for name in ("n_rows", "fingerprint")]
        identity = {
            "data or weights": _digest([*data, outline.schema.to_dict(), repr(outline.origin[2])]),
            "seed": outline.training.bagging.seed,
            "parameters": _digest([training["rules"], training["bagging"] | {"seed": 0}]),
            "daskforest version": daskforest.__version__,
        }
        differing = [name for name in identity if identity[name] != self._identity.get(name)]
        if self._identity and differing:
            raise ValueError(
                f"The checkpoint in {self.url} is from a fit that differs in its {differing[0]}. "
                "Use another folder, or delete this one to start again."
            )
        self._identity, self._shape = identity, shape_of(outline)
        self._filesystem.makedirs(self._path, exist_ok=True)
        write_archive(f"{self.url}/{_FIT_FILE}", _FIT, {"identity": identity}, ())
        for name in filter(_UNFINISHED.fullmatch, self._names):  # left by a client that was killed
            self._filesystem.rm_file(f"{self._path}/{name}")

    def finished(self, numbers: range) -> Iterator[tuple[int, Tree, StoredGroup]]:
        """The trees that are there and whole. A torn file is passed over, and so is grown again."""
        for number in numbers:
            url = self._url_of(number)
            if posixpath.basename(url) not in self._names:
                continue
            try:
                with open_archive(url) as archive:
                    manifest = archive.manifest(_TREE)
                    (stored,) = stored_groups(url, manifest, self._shape)
                    (tree,) = stored.read(archive)
                    is_ours = (manifest["identity"], manifest["tree"]) == (self._identity, number)
            except ModelFileError:
                continue
            if is_ours:
                yield number, tree, stored

    def store(self, number: int, tree: Tree) -> StoredGroup:
        url, contents = self._url_of(number), {"identity": self._identity, "tree": number}
        return stored_groups(
            url, write_archive(url, _TREE, contents, [Group.of([tree])]), self._shape
        )[0]

    def _url_of(self, number: int) -> str:
        return f"{self.url}/tree-{number:06}.zip"
