"""What the threads of one process share while they grow trees from one table."""

import threading

import numpy as np

from daskforest.tree.blocks import blocks_pay
from daskforest.tree.building import Grower, Shortcut
from daskforest.tree.layout import STEP
from daskforest.tree.nodes import Tree
from daskforest.tree.rarities import SparseCodes, find_rare_codes, index_of
from daskforest.tree.recipe import Recipe, Rows
from daskforest.tree.transposing import bytes_per_row, copy_by_row


class Nursery:
    def __init__(self, table: Rows, sparse: SparseCodes | None) -> None:
        self._table, self._sparse, self._lock = table, sparse, threading.Lock()
        self._shortcuts: list[Shortcut] = []  # one, once it has been chosen
        self._idle: list[Grower] = []

    def grow(self, recipe: Recipe, number: int, room: int) -> Tree:
        """`room` is the bytes that a second form of the table may take."""
        with self._lock:
            if not self._shortcuts:
                self._shortcuts.append(_shortcut(recipe, self._table.codes, self._sparse, room))
            grower = self._idle.pop() if self._idle else None
        if grower is None or grower.recipe is not recipe:
            grower = Grower(recipe, self._table, *self._shortcuts)
        tree = grower.tree(number)
        self._idle.append(grower)
        return tree


def _shortcut(recipe: Recipe, codes: np.ndarray, sparse: SparseCodes | None, room: int) -> Shortcut:
    if not recipe.n_levels.any() and (sparse := sparse or find_rare_codes(codes, room)):
        return index_of(sparse)
    n_features, n_rows = codes.shape
    is_useful = blocks_pay(recipe.rules, n_features, codes.nbytes, True) and n_rows >= STEP
    fits = n_rows * bytes_per_row(codes) <= room
    return copy_by_row(codes) if is_useful and fits else None
