"""Proximity: two rows are near if many trees put them in the same leaf."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse
from dask.utils import format_bytes

from daskforest.cluster.budget import budget_of, client_budget
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.progress import progress_bar
from daskforest.cluster.sampling import Sample, first_rows_of, join_lists
from daskforest.cluster.tasks import spawn
from daskforest.forest.model import Forest, leaves_of
from daskforest.forest.truth import truth_of
from daskforest.inspection import asking
from daskforest.inspection.drawing import GREY, MOST_COLOURS, Result, axes_or_new, legend
from daskforest.inspection.kernels.neighbours import index_leaves, nearest
from daskforest.table.part import Part, take_rows

_MAP_ROWS, _SEARCH_ROWS = 1500, 4096
_INDEX_BYTES = 16  # for each row and tree, while the index is built
_RESULT_BYTES = 48  # for each row and neighbour


@dataclass(frozen=True, repr=False, eq=False)
class Proximity(Result):
    """Each row's nearest rows. Rows are numbered by their position in X.

    Attributes
    ----------
    neighbors : ndarray of shape (n_rows, k)
        Nearest first; -1 where fewer than k rows ever share a leaf with the row.
    proximities : ndarray of shape (n_rows, k)
        The share of trees in which the two meet.
    matrix : CSR array of shape (n_rows, n_rows)
        The same, as a sparse matrix.
    outlier_scores : ndarray
        How far a row is from its neighbours, in median absolute deviations above the median.
    embedding : DataFrame
        Two coordinates for each of at most 1,500 rows.
    index : Index
        X's own labels for the rows.
    """

    neighbors: np.ndarray
    proximities: np.ndarray
    outlier_scores: np.ndarray
    index: pd.Index
    _mapped: pd.Series  # by position: the label or prediction of the rows of the embedding
    _mapped_leaves: np.ndarray
    _classify: bool

    @cached_property
    def matrix(self) -> scipy.sparse.csr_array:
        found, n_rows = self.neighbors >= 0, len(self.neighbors)
        starts = np.append(0, np.cumsum(found.sum(axis=1)))
        entries = self.proximities[found], self.neighbors[found], starts
        return scipy.sparse.csr_array(entries, (n_rows, n_rows)).sorted_indices()

    @cached_property
    def embedding(self) -> pd.DataFrame:
        """Classical scaling of the square roots of the proximities between the sampled rows."""
        n_trees, n_rows = self._mapped_leaves.shape
        shared = np.zeros((n_rows, n_rows))
        for leaves in self._mapped_leaves:
            shared += leaves == leaves[:, None]
        # Without the root, each axis would go to one pair of near-copies.
        shared = np.sqrt(shared / n_trees)
        shared -= shared.mean(axis=0)
        shared -= shared.mean(axis=1, keepdims=True)
        sizes, axes = scipy.linalg.eigh(shared, subset_by_index=(max(n_rows - 2, 0), n_rows - 1))
        places = np.zeros((n_rows, 2))
        places[:, : len(sizes)] = (axes * np.sqrt(np.maximum(sizes, 0)))[:, ::-1]
        return pd.DataFrame(places, self.index[self._mapped.index], ["x", "y"])

    def to_frame(self) -> pd.DataFrame:
        """A row for each pair, in X's labels: "row", "neighbor" and "proximity"."""
        rows, places = np.nonzero(self.neighbors >= 0)
        pairs = {"row": self.index[rows], "neighbor": self.index[self.neighbors[rows, places]]}
        return pd.DataFrame(pairs | {"proximity": self.proximities[rows, places]})

    def plot(self, ax: Any = None) -> Any:
        """The embedding, coloured by y if it was given and else by prediction. Returns the axes."""
        ax, places, shades = axes_or_new(ax, height=4.8), self.embedding.to_numpy(), self._mapped
        style = {"s": 12, "alpha": 0.7, "linewidths": 0}
        if self._classify:
            common = shades.value_counts().index[:MOST_COLOURS].sort_values()
            ax.scatter(*places[~shades.isin(common)].T, color=GREY, **style)
            dots = [ax.scatter(*places[shades == name].T, **style) for name in common]
            legend(ax, dots, common, str(shades.name))
        else:
            ax.figure.colorbar(ax.scatter(*places.T, c=shades, **style), ax=ax, label=shades.name)
        rows = f"{len(places):,} of {len(self.index):,} rows"
        ax.set(xticks=[], yticks=[], title=f"Rows that share leaves lie close ({rows})")
        return ax

    def _display(self) -> tuple[str, pd.DataFrame]:
        (n_rows, k), rows = (
            self.neighbors.shape,
            np.argsort(-self.outlier_scores, kind="stable")[:10],
        )
        table = {
            "outlier score": self.outlier_scores[rows],
            "nearest row": [str(self.index[i]) if i >= 0 else "-" for i in self.neighbors[rows, 0]],
            "proximity": self.proximities[rows, 0],
        }
        title = f"The {k} nearest rows of each of {n_rows:,}. The most outlying"
        return title, pd.DataFrame(table, self.index[rows].to_flat_index().rename("row"))


class _About(NamedTuple):
    """All that is kept of a part's rows apart from their neighbours."""

    labels: pd.Index
    truth: np.ndarray | None
    mapped: pd.Series
    mapped_leaves: np.ndarray


def _leaves(part: Part, forest: Forest) -> np.ndarray:
    leaves = np.empty((forest.n_trees, part.n_rows), np.int32)
    if part.n_rows:
        encoded = forest.prepare(forest.schema.encode(part.X))
        for first, group in forest.read_groups():
            leaves[first : first + group.n_trees] = leaves_of(group, encoded).T
    return leaves


def _about(part: Part, index: int, forest: Forest, sample: Sample) -> list[_About]:
    rows, (start, stop) = sample.rows(part, index), sample.first_rows[index : index + 2]
    block = take_rows(part.X, rows)
    if part.y is None:
        truth, shades = None, pd.Series(forest.decide(forest.predict(block)), name="prediction")
    else:
        truth = truth_of(forest, part.y)[0]
        shades = pd.Series(np.ravel(take_rows(part.y, rows)), name="truth")
    labels = part.X.index if isinstance(part.X, pd.DataFrame) else pd.RangeIndex(start, stop)
    mapped = shades.set_axis(start + rows), _leaves(Part(block), forest)
    return [_About(labels, truth, *mapped)] if part.n_rows else []


def _search(partitions: Partitions, forest: Forest, n_rows: int, k: int) -> tuple[np.ndarray, ...]:
    runner, neighbours, counts = partitions.runner, *np.empty((2, n_rows, k), np.int64)
    runs = [slice(start, start + _SEARCH_ROWS) for start in range(0, n_rows, _SEARCH_ROWS)]

    def receive(_: int, found: tuple[np.ndarray, ...]) -> None:
        neighbours[found[0]], counts[found[0]] = found[1:]

    if partitions.is_lazy:
        leaves = partitions.tasks("find-leaves", _leaves, forest)
        joined = spawn("index-leaves", index_leaves, [tuple(leaves.refs)], leaves)
        kept = runner.keep("Find leaves", joined, leaves)
        searches = spawn("find-neighbours", nearest, ((*kept.refs, run, k) for run in runs), kept)
        with progress_bar("Find neighbours", len(runs), runner.verbose) as bar:
            runner.stream(searches, receive, bar.update, spread=True)
    else:
        index = index_leaves(*partitions.each("find-leaves", _leaves, forest))
        for found in runner.call("Find neighbours", lambda run: nearest(index, run, k), runs):
            receive(0, found)
    return neighbours, counts


def _outlier_scores(counts: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Breiman's measure over the nearest rows, on a log scale, and standardised in each class."""
    remoteness = pd.Series(-np.log1p((counts.astype(np.float64) ** 2).sum(axis=1)))
    excess = remoteness - remoteness.groupby(classes).transform("median")
    gaps = excess.abs().groupby(classes)
    scale = gaps.transform("median")
    scale = scale.where(scale > 0, gaps.transform("mean"))  # most of the class is identical
    return (excess / scale.where(scale > 0, 1.0)).to_numpy()


def _check_room(partitions: Partitions, n_rows: int, n_trees: int, k: int) -> None:
    here = client_budget()
    there = budget_of(partitions.runner).process if partitions.is_lazy else here
    needs = (_INDEX_BYTES * n_rows * n_trees, there), (_RESULT_BYTES * n_rows * k, here)
    for needed, room in needs:
        if needed > room:
            raise MemoryError(
                f"The proximity of {n_rows:,} rows needs {format_bytes(needed)} in one process, "
                f"which has room for {format_bytes(room)}. Use fewer rows, trees or neighbours."
            )


def proximity(model: Any, X: Any, k: int = 10, *, y: Any = None) -> Proximity:
    """Find each row's `k` nearest rows of X, exactly and without a matrix of all pairs.

    Parameters
    ----------
    model : fitted daskforest estimator with one output
    X : NumPy, pandas or Dask
    k : int, default=10
    y : array-like, optional
        Colours the plot. For a classifier, only neighbours of a row's own class then count in its
        outlier score, which finds rows that may be mislabelled.

    Examples
    --------
    >>> from daskforest import DecisionTreeClassifier
    >>> X = [[0], [9], [1], [8]]
    >>> proximity(DecisionTreeClassifier().fit(X, [0, 1, 0, 1]), X, k=1).neighbors.ravel()
    array([2, 3, 0, 1])
    """
    forest = asking.forest_of(model)
    asking.check_count("k", k)
    with asking.partitions_for(model, X, y, least_rows=2**15) as partitions:
        sample = Sample(first_rows_of(partitions), _MAP_ROWS)
        _check_room(partitions, sample.n_all_rows, forest.n_trees, k)
        parts = partitions.reduce("sample-rows", _about, join_lists, forest, sample, indexed=True)
        neighbours, counts = _search(partitions, forest, sample.n_all_rows, int(k))
    labels, truth, mapped, mapped_leaves = zip(*parts, strict=True)
    classify = bool(forest.classes)
    classes = np.concatenate(truth) if classify and y is not None else np.zeros(len(counts), int)
    return Proximity(
        neighbours,
        counts / forest.n_trees,
        _outlier_scores(counts * (classes[neighbours] == classes[:, None]), classes),
        labels[0].append(list(labels[1:])),
        pd.concat(mapped),
        np.hstack(mapped_leaves),
        classify,
    )
