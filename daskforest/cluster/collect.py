"""Collecting trees as they finish: in the client's memory if they fit, and in any checkpoint."""

import logging

from dask.utils import format_bytes

from daskforest.forest.archive import StoredGroup
from daskforest.forest.checkpoint import Checkpoint
from daskforest.forest.group import Grouper, GroupSource, tree_bytes
from daskforest.tree.nodes import Tree


class Collector:
    """Judges from the trees so far whether all of `numbers` will take at most `room` bytes."""

    def __init__(self, numbers: range, room: int, checkpoint: Checkpoint | None) -> None:
        self._numbers, self._room, self._checkpoint = numbers, room, checkpoint
        self._grouper: Grouper | None = Grouper(numbers.start)
        self._stored: dict[int, StoredGroup] = {}
        self._n_trees = self._n_bytes = 0
        for number, tree, stored in checkpoint.finished(numbers) if checkpoint else ():
            self._stored[number] = stored
            self._hold(number, tree)

    @property
    def missing(self) -> list[int]:
        """The trees that the checkpoint did not have."""
        return [number for number in self._numbers if number not in self._stored]

    def receive(self, number: int, tree: Tree) -> None:
        if self._checkpoint is not None:
            self._stored[number] = self._checkpoint.store(number, tree)
        self._hold(number, tree)

    def groups(self) -> tuple[GroupSource, ...]:
        if self._grouper is None:
            assert self._checkpoint is not None
            logging.getLogger("daskforest").warning(
                "The forest takes %s, so its trees stay in %s. Keep that folder, where the workers "
                "can read it too, or save the model and load it.",
                format_bytes(self._n_bytes),
                self._checkpoint.url,
            )
            return tuple(self._stored[number] for number in self._numbers)
        return tuple(self._grouper.close())

    def _hold(self, number: int, tree: Tree) -> None:
        self._n_trees, self._n_bytes = self._n_trees + 1, self._n_bytes + tree_bytes(tree)
        expected = self._n_bytes * len(self._numbers) // self._n_trees
        if expected > self._room and self._checkpoint is None:
            raise MemoryError(
                f"The forest will take about {format_bytes(expected)}, but this process has room for "
                f"{format_bytes(self._room)}. Pass checkpoint= to keep the trees in storage, make them "
                "smaller with min_samples_leaf, max_leaf_nodes or max_samples, lower n_estimators, or "
                "raise daskforest.client-memory."
            )
        if expected > self._room:
            self._grouper = None
        if self._grouper is not None:
            self._grouper.add(number, tree)
