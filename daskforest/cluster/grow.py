"""Growing trees from a table that each worker holds: one task per tree."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

import daskforest
from daskforest.cluster.plan import Plan
from daskforest.cluster.prepare import BinnedTable, checked
from daskforest.cluster.progress import progress_bar
from daskforest.cluster.tasks import literals, spawn
from daskforest.table.binning import Binned
from daskforest.table.fingerprint import Fingerprint
from daskforest.tree.building import Grower
from daskforest.tree.nodes import Tree
from daskforest.tree.rarities import SparseCodes, index_of
from daskforest.tree.recipe import Recipe, Rows, Rules
from daskforest.tree.sampling import Bagging
from daskforest.tree.thresholds import Edges

TreeReceiver = Callable[[int, Tree], None]

# Rows times features per split. Below this, a graph would cost a tenth as much as the tree.
_SMALL_TREE = 200_000
_ROWS_PER_RUN = 20_000  # a thread takes several tiny trees at once


@cache
def compile_grower(code_type: type, edge_type: str, is_sparse: bool) -> None:
    """Compile in the caller's process, where the notice is seen. Workers nearby load the result."""
    rows = Rows(np.ones((1, 1), code_type), np.zeros(1, np.uint16), None, None)
    edges = Edges(np.zeros(1, edge_type), np.arange(2), np.ones(1, np.uint8))
    bagging = Bagging("bootstrap", 0, (1,), 1)
    recipe = Recipe(Rules("gini", 1, 1), bagging, edges, np.zeros(1, np.int32), 1, 1, 0)
    index = index_of(SparseCodes.of(rows.codes, rows.codes[0])) if is_sparse else None
    Grower(recipe, rows, index).tree(0)


def _grow(
    recipe: Recipe, tree: int, table: Binned, room: int, expected: Fingerprint, version: str
) -> Tree:
    return checked(table, expected, version).nursery.grow(recipe, tree, room)


def grow_whole(
    table: BinnedTable, recipe: Recipe, trees: Sequence[int], receive: TreeReceiver, plan: Plan
) -> None:
    runner, checks = table.runner, (plan.shortcut_bytes, table.fingerprint, daskforest.__version__)
    if runner.client is None and recipe.n_rows * recipe.rules.max_features < _SMALL_TREE:
        binned = table.tasks.graph[table.tasks.keys[0]]()
        size = max(min(_ROWS_PER_RUN // recipe.n_rows, len(trees) // (4 * runner.n_threads)), 1)
        runs = [trees[first : first + size] for first in range(0, len(trees), size)]

        def grow_run(run: Sequence[int]) -> list[tuple[int, Tree]]:
            return [(tree, _grow(recipe, tree, binned, *checks)) for tree in run]

        for number, tree in chain.from_iterable(runner.call("Grow trees", grow_run, runs)):
            receive(number, tree)
        return
    shared = runner.keep("Send bins", literals("recipe", recipe))
    calls = ((*shared.refs, tree, *table.tasks.refs, *checks) for tree in trees)
    tasks = spawn("grow-tree", _grow, calls, shared, table.tasks)
    with progress_bar("Grow trees", len(trees), runner.verbose) as bar:
        pace: dict[str, Any] = {"spread": True, "ahead": plan.trees_ahead}
        runner.stream(tasks, lambda i, tree: receive(trees[i], tree), bar.update, **pace)
    runner.drop(shared)
