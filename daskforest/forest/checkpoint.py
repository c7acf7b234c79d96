"""A checkpoint: a folder with a file for each finished tree, and one that says whose they are.

Only the client writes it, so workers need not share its storage.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any

import fsspec

import daskforest
from daskforest.forest.archive import (
    Location,
    ModelFileError,
    StoredGroup,
    absolute_url,
    open_archive,
    stored_groups,
    write_archive,
)
from daskforest.forest.group import Group
from daskforest.forest.model import Forest
from daskforest.forest.model_file import shape_of, training_to_json
from daskforest.tree.nodes import Tree

_FIT, _TREE = "daskforest checkpoint", "daskforest checkpoint tree"


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


class Checkpoint:
    def __init__(self, folder: Location) -> None:
        self.url = absolute_url(folder).rstrip("/")
        self._filesystem, self._path = fsspec.url_to_fs(self.url)
        self._filesystem.invalidate_cache()
        self._filesystem.makedirs(self._path, exist_ok=True)
        self._identity: dict[str, Any] = {}
        if self._filesystem.exists(f"{self._path}/fit.zip"):
            with open_archive(f"{self.url}/fit.zip") as archive:
                self._identity = dict(archive.manifest(_FIT)["identity"])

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
        if not self._identity:
            write_archive(f"{self.url}/fit.zip", _FIT, {"identity": identity}, ())
        elif differing := [name for name in identity if identity[name] != self._identity.get(name)]:
            raise ValueError(
                f"The checkpoint in {self.url} is from a fit with other {differing[0]}. Use another "
                "folder, or delete this one to start again."
            )
        self._identity, self._shape = identity, shape_of(outline)

    def finished(self, numbers: range) -> Iterator[tuple[int, Tree, StoredGroup]]:
        """The trees that are there and whole. A torn file is passed over, and so is grown again."""
        present = {os.path.basename(name) for name in self._filesystem.ls(self._path, detail=False)}
        for number in numbers:
            url = self._url_of(number)
            if os.path.basename(url) not in present:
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
