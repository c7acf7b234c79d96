"""Random samples of a table's rows that do not depend on where its partitions end."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from daskforest.cluster.partitions import Partitions
from daskforest.table.binning import SourceChangedError
from daskforest.table.part import Part
from daskforest.tree.compiler import kernel
from daskforest.tree.sampling import shuffled_position


@kernel
def _shuffle(positions: np.ndarray, n_rows: int, key: int, places: np.ndarray) -> None:
    for i in range(len(positions)):
        places[i] = shuffled_position(positions[i], n_rows, key)


def shuffled(positions: np.ndarray, n_rows: int, key: int) -> np.ndarray:
    """Where a keyed permutation of range(n_rows) sends some positions."""
    places = np.empty_like(positions)
    _shuffle(positions, n_rows, key, places)
    return places


class Sample(NamedTuple):
    """The rows that a keyed shuffle of the table puts first."""

    first_rows: np.ndarray  # of each part, then the total
    most_rows: int
    key: int = 0

    @property
    def n_all_rows(self) -> int:
        return int(self.first_rows[-1])

    @property
    def n_rows(self) -> int:
        return min(self.most_rows, self.n_all_rows)

    def rows(self, part: Part, index: int) -> np.ndarray:
        """Its rows of part number `index`, as rising positions in that part."""
        start, stop = self.first_rows[index : index + 2]
        if stop - start != part.n_rows:
            raise SourceChangedError
        if self.most_rows >= self.n_all_rows:
            return np.arange(part.n_rows)
        places = shuffled(np.arange(start, stop), self.n_all_rows, self.key)
        return np.flatnonzero(places < self.most_rows)


def join_lists(lists: list[list]) -> list:
    return list(chain.from_iterable(lists))


def _count(part: Part) -> list[int]:
    return [part.n_rows]


def first_rows_of(partitions: Partitions) -> np.ndarray:
    """Each part's first position, then the total. A table without rows is refused."""
    first_rows = np.cumsum([0, *partitions.reduce("count-rows", _count, join_lists)])
    if not first_rows[-1]:
        raise ValueError("X has no rows.")
    return first_rows
