"""A fit from start to end: survey the data, plan, bin, grow, and gather the forest."""

import hashlib
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from dask.utils import format_bytes
from sklearn.exceptions import DataConversionWarning

from daskforest.cluster.budget import budget_of, client_budget
from daskforest.cluster.collect import Collector
from daskforest.cluster.grow import compile_grower, grow_whole
from daskforest.cluster.grow_in_parts import grow_in_parts
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.plan import Plan, make_plan
from daskforest.cluster.prepare import BinnedTable, census_of, learn_schema
from daskforest.cluster.scoring import forest_room
from daskforest.estimators.parameters import Parameters, bagging_of, class_weights_of, rules_of
from daskforest.forest.checkpoint import Checkpoint
from daskforest.forest.model import Forest, Training
from daskforest.table.binning import Binner
from daskforest.table.census import Census, Questions
from daskforest.table.targets import Classes, merge_labels
from daskforest.table.units import class_counts, number_rows
from daskforest.tree.layout import MAX_ROWS
from daskforest.tree.recipe import Recipe, Rows


def _check_sparse_size(X: Any) -> None:
    """A dense table stores the zeros too, and a matrix in memory is binned in this process."""
    if not scipy.sparse.issparse(X):
        return
    n_rows, n_columns = X.shape
    size = n_rows * n_columns * np.dtype(np.uint16).itemsize
    if size > client_budget():
        raise MemoryError(
            f"X is sparse, but binning its {n_rows:,} rows and {n_columns:,} columns takes "
            f"{format_bytes(size)}, zeros included, and this process has room for "
            f"{format_bytes(client_budget())}. Select fewer columns, give one-hot encoded columns "
            "as the categories they came from, or raise daskforest.client-memory."
        )


class Fit:
    """One table, surveyed and binned once, from which any number of forests can be grown.

    Later forests may differ from the first in the parameters that do not change the binned table,
    such as `max_features` and the leaf size. The first should be the one that needs most memory.
    """

    def __init__(self, partitions: Partitions, parameters: Parameters, classify: bool) -> None:
        self.partitions, self.runner, y = partitions, partitions.runner, partitions.data.y
        self.n_outputs = (
            1 if y.ndim == 1 else len(y.columns) if hasattr(y, "columns") else y.shape[1]
        )
        if y.ndim == 2 and self.n_outputs == 1:
            message = (
                "A column-vector y was passed when a 1d array was expected. It is read as one."
            )
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        map_bands = partitions.cut_for_columns()
        marked = parameters["categorical_features"]
        self.schema = learn_schema(partitions, None if isinstance(marked, str) else marked)
        partitions.keep_sparse(self.schema)
        if not self.schema.is_numeric:  # then the census too visits every cell
            _check_sparse_size(partitions.data.X)
        questions = Questions(
            self.schema, classify, parameters["max_bins"] is None, partitions.is_lazy, map_bands
        )
        census = census_of(partitions, questions)
        self.n_rows = sum(facts.n_rows for facts in census.parts)
        self.n_weighted_rows = sum(facts.n_weighted_rows for facts in census.parts)
        self._check_census(census, parameters)

        by_output = zip(*(facts.outputs for facts in census.parts), strict=True)
        self.classes: Classes = tuple(
            merge_labels([c.labels for c in found]) for found in by_output
        )
        counts = [
            class_counts(census, self.classes, i, True).sum(0) for i in range(len(self.classes))
        ]
        factors = class_weights_of(parameters["class_weight"], self.classes, counts)
        if any(not (factor * count).any() for factor, count in zip(factors, counts, strict=False)):
            raise ValueError("class_weight gives every row a weight of zero.")
        by_class = parameters["bootstrap"] == "balanced" and len(self.classes) == 1
        self.numbering = number_rows(census, self.classes, by_class)
        edges = census.sketches.as_edges()
        self._binner = Binner(questions, edges, self.classes, factors, self.numbering, census.parts)
        self._table: tuple[BinnedTable, Plan, Rows] | None = None

    def _check_census(self, census: Census, parameters: Parameters) -> None:
        if not self.n_rows:
            raise ValueError("X has no rows: found 0 sample(s) while a minimum of 1 is required.")
        if self.n_rows > MAX_ROWS:
            raise ValueError(f"X has {self.n_rows:,} rows, and the limit is {MAX_ROWS:,}.")
        if not self.n_weighted_rows:
            raise ValueError("sample_weight is all zero: at least one weight must be non-zero.")
        lows, highs = zip(*(facts.target_range for facts in census.parts), strict=True)
        if parameters["criterion"] == "poisson" and (min(lows) < 0 or max(highs) <= 0):
            raise ValueError("criterion='poisson' needs y that is never negative and not all zero.")

    def recipe(self, parameters: Parameters, seed: int) -> Recipe:
        width = sum(map(len, self.classes)) or self.n_outputs
        n_classes = width if len(self.classes) == 1 else 0
        return Recipe(
            rules_of(parameters, self.schema, self.classes, self.n_outputs, self.n_weighted_rows),
            bagging_of(parameters, seed, self.numbering.strata),
            self._binner.edges,
            self.schema.n_levels,
            self.n_weighted_rows,
            n_classes,
            width - n_classes,
            self.n_outputs,
        )

    def outline(self, recipe: Recipe) -> Forest:
        """The forest without its trees. The first call plans the fit and bins the table."""
        fingerprint = self._binned(recipe)[0].fingerprint
        rules = hashlib.sha256(repr(recipe.rules).encode()).hexdigest()[:16]
        training = Training(recipe.bagging, self.n_rows, fingerprint, rules)
        return Forest(self.schema, self.classes, recipe.width, (), training)

    def grow(self, recipe: Recipe, numbers: range, checkpoint: Checkpoint | None = None) -> Forest:
        """A forest of the trees with these numbers."""
        outline, room = self.outline(recipe), client_budget()
        if checkpoint is not None:
            checkpoint.begin(outline)
            room = min(room, forest_room(self.runner))
        collector = Collector(numbers, room, checkpoint)
        table, plan, no_rows = self._binned(recipe)
        if collector.missing and plan.whole:
            grow_whole(table, recipe, collector.missing, collector.receive, plan)
        elif collector.missing:
            grow_in_parts(table, recipe, collector.missing, collector.receive, plan, no_rows)
        return replace(outline, groups=collector.groups())

    def _binned(self, recipe: Recipe) -> tuple[BinnedTable, Plan, Rows]:
        if self._table is None:
            binner, data = self._binner, self.partitions.data
            weighted = data.sample_weight is not None or bool(binner.class_weights)
            no_rows = Rows(
                binner.empty_codes(0),
                np.zeros((recipe.n_targets, 0)) if recipe.n_targets else np.zeros(0, np.uint16),
                np.zeros(0) if weighted else None,
                None if self.numbering.is_by_position else np.zeros(0, np.int32),
            )
            on_cluster = self.runner.client is not None
            n_stored, budget = sum(facts.n_stored for facts in binner.parts), budget_of(self.runner)
            plan = make_plan(recipe, self.n_rows, n_stored, no_rows, budget, on_cluster)
            if not plan.is_sparse:
                _check_sparse_size(data.X)
            compile_grower(binner.code_type, binner.edges.values.dtype.name, plan.is_sparse)
            self._table = BinnedTable(self.partitions, binner, plan), plan, no_rows
        return self._table
