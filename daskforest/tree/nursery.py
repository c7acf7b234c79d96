"""What the threads of one process share while they grow trees from one table."""

import threading

import numpy as np

from daskforest.tree.building import Grower
from daskforest.tree.nodes import Tree
from daskforest.tree.recipe import Recipe, Rows
from daskforest.tree.transposing import copy_by_row


class Nursery:
    def __init__(self, table: Rows) -> None:
        self._table, self._lock = table, threading.Lock()
        self._by_row: np.ndarray | None = None
        self._idle: list[Grower] = []

    def grow(self, recipe: Recipe, number: int, by_row: bool) -> Tree:
        """`by_row` asks for a second copy of the codes, which makes deep trees faster."""
        with self._lock:
            if by_row and self._by_row is None:
                self._by_row = copy_by_row(self._table.codes)
            grower = self._idle.pop() if self._idle else None
        if grower is None or grower.recipe is not recipe:
            grower = Grower(recipe, self._table, self._by_row)
        tree = grower.tree(number)
        self._idle.append(grower)
        return tree
