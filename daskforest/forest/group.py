"""A group: consecutive trees with their arrays laid end to end, so one kernel call serves them all.

It is also the unit in which a forest is stored, checked and sent to workers.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from daskforest.tree.nodes import FEATURE_SHIFT, Tree, join_trees
from daskforest.tree.pointers import frozen
from daskforest.tree.signposts import LEAVES, SPLITS, Routes, write_signposts

GROUP_BYTES = 16 * 2**20  # a group is closed once it is this large
_LONE_TREE_BYTES = GROUP_BYTES // 4  # such a tree is a group of its own, which saves copying it


class GroupSource(Protocol):
    """A group in memory, or one in storage."""

    @property
    def n_trees(self) -> int: ...
    @property
    def n_nodes(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def read(self) -> "Group": ...


def tree_bytes(tree: Tree) -> int:
    return sum(array.nbytes for array in tree)


@dataclass(frozen=True, eq=False)
class Group:
    arrays: Tree  # indices inside them are relative to each tree's own start
    starts: np.ndarray  # int64, (trees + 1) x the fields of a Tree

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> "Group":
        sizes = [[0] * len(Tree._fields), *([len(array) for array in tree] for tree in trees)]
        if len(trees) == 1:
            return cls(trees[0], np.array(sizes))
        return cls(join_trees(trees), np.cumsum(sizes, axis=0))

    def __reduce__(self) -> tuple[type, tuple]:
        return Group, (self.arrays, self.starts)  # without the cached views

    def __sizeof__(self) -> int:
        return self.nbytes

    def __iter__(self) -> Iterator[Tree]:
        return map(self.tree, range(self.n_trees))

    def read(self) -> "Group":
        return self

    def for_routing(self) -> "Group":
        """With only what `routes` reads. It has no whole trees."""
        unread = [name for name in Tree._fields if name not in Routes._fields]
        emptied = {name: getattr(self.arrays, name)[:0] for name in unread}
        return Group(self.arrays._replace(**emptied), self.starts)

    def tree(self, index: int) -> Tree:
        bounds = zip(self.arrays, *self.starts[index : index + 2].tolist(), strict=True)
        return Tree(*(array[start:stop] for array, start, stop in bounds))

    @property
    def n_trees(self) -> int:
        return len(self.starts) - 1

    @property
    def n_nodes(self) -> int:
        return int(self.starts[-1, SPLITS] + self.starts[-1, LEAVES])

    @cached_property
    def nbytes(self) -> int:
        return tree_bytes(self.arrays)

    def prepare_routes(self) -> None:
        """Unless another thread has begun to: threads that start together then share out the groups."""
        if self._claim.acquire(blocking=False):
            _ = self.routes

    @cached_property
    def _claim(self) -> threading.Lock:
        return threading.Lock()

    @cached_property
    def routes(self) -> Routes:
        arrays = self.arrays
        words, level_sets = arrays.splits.view(np.int32), arrays.level_sets.view(np.int64)
        words, slots, starts = map(frozen, (words, arrays.leaf_slots, self.starts))
        feature_bits = (int(arrays.splits["rule"].max(initial=0)) >> FEATURE_SHIFT).bit_length()
        signposts = np.empty(2 * (len(arrays.splits) + self.n_trees), np.int64)
        write_signposts(words, slots, starts, feature_bits, signposts)
        level_sets, values = frozen(level_sets), frozen(arrays.values)
        return Routes(words, level_sets, slots, values, starts, signposts, feature_bits)


class Grouper:
    """Takes trees in any order, and gives them back in tree order as full groups."""

    def __init__(self, first_tree: int) -> None:
        self.groups: list[GroupSource] = []
        self._next = first_tree
        self._early: dict[int, Tree] = {}
        self._open: list[Tree] = []
        self._open_bytes = 0

    def add(self, number: int, tree: Tree) -> None:
        self._early[number] = tree
        while self._next in self._early:
            tree = self._early.pop(self._next)
            if (size := tree_bytes(tree)) >= _LONE_TREE_BYTES:
                self.close()
            self._open.append(tree)
            self._next, self._open_bytes = self._next + 1, self._open_bytes + size
            if self._open_bytes >= GROUP_BYTES or size >= _LONE_TREE_BYTES:
                self.close()

    def close(self) -> list[GroupSource]:
        if self._open:
            self.groups.append(Group.of(self._open))
            self._open, self._open_bytes = [], 0
        return self.groups
