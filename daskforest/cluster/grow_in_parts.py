"""Growing trees from a table that stays in parts, because no worker can hold it.

    measure-nodes -> sum-nodes -> (again, until every open node fits a task)
    draw-rows -> share-rows -> join-rows -> grow-subtree, in waves that the workers can hold

Where a tree's whole sample fits, its root is the only subtree and nothing is summed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

import daskforest
from daskforest.cluster.grow import TreeReceiver
from daskforest.cluster.part_tasks import (
    Address,
    Bench,
    Request,
    answer_by_node,
    draw_rows,
    grow_subtrees,
    join_by_node,
    join_pieces,
    share_rows,
)
from daskforest.cluster.plan import Plan, histogram_bytes
from daskforest.cluster.prepare import BinnedTable
from daskforest.cluster.progress import progress_bar
from daskforest.cluster.tasks import Tasks, fold, literals, spawn
from daskforest.tree.crown import Crown
from daskforest.tree.pruning import Grown
from daskforest.tree.recipe import Recipe, Rows
from daskforest.tree.sliced_sums import SliceOfTree, join_extents, join_sums

_TREES_PER_PASS = 32  # or one for each thread of the cluster, if that is more
_TASKS_PER_SLOT = 2


def _by_home(homes: Sequence[Sequence[str]]) -> dict[tuple[str, ...], list[int]]:
    indices: dict[tuple[str, ...], list[int]] = {}
    for index, workers in enumerate(homes):
        indices.setdefault(tuple(workers[:1]), []).append(index)
    return indices


def _share_out(drawn: Tasks, shares: list[list[Address]]) -> Tasks:
    """For each share in turn, a task on each worker. One for each part would swamp the scheduler."""
    refs, held = drawn.refs, _by_home([drawn.homes.get(key, ()) for key in drawn.keys])
    calls = ((share, *(refs[i] for i in indices)) for share in shares for indices in held.values())
    return spawn("share-rows", share_rows, calls, drawn).at(cycle(held))


class _Growth:
    def __init__(self, table: BinnedTable, recipe: Recipe, plan: Plan, no_rows: Rows) -> None:
        self.table, self.plan, self.runner = table, plan, table.runner
        self.recipe = self.runner.keep("Send bins", literals("recipe", Bench(recipe, no_rows)))
        self.crowns: dict[int, Crown] = {}

    def split_crowns(self) -> None:
        crowns = self.crowns
        while any(crown.to_measure or crown.to_sum for crown in crowns.values()):
            if wanted := {tree: dict(c.to_measure) for tree, c in crowns.items() if c.to_measure}:
                found = self._reduce("measure-nodes", SliceOfTree.measure, join_extents, wanted)
                for tree, extents in found.items():
                    crowns[tree].take_extents(extents)
            while to_sum := self._next_to_sum():
                summed = self._reduce("sum-nodes", SliceOfTree.sum, join_sums, to_sum)
                for tree, sums in summed.items():
                    crowns[tree].take_sums(sums)

    def _next_to_sum(self) -> dict[int, dict[int, Any]]:
        """As many of the waiting nodes as one pass has room for."""
        chosen: dict[int, dict[int, Any]] = {}
        room = self.plan.sums_bytes
        for tree, crown in self.crowns.items():
            for node, (features, extent) in crown.to_sum.items():
                room -= histogram_bytes(crown.recipe, features).sum()
                if chosen and room < 0:
                    return chosen
                chosen.setdefault(tree, {})[node] = features, extent
        return chosen

    def next_wave(self) -> list[list[Address]]:
        """One share of subtrees per thread, from the earliest trees, as even and full as they fit."""
        waiting = [
            ((tree, node), n_rows)
            for tree, crown in self.crowns.items()
            for node, (_, n_rows) in sorted(crown.subtrees.items(), key=lambda item: -item[1][1])
        ]
        shares: list[list[Address]] = [[] for _ in range(self.runner.count_slots())]
        loads, last_tree = np.zeros(len(shares), np.int64), np.inf
        for address, n_rows in waiting:
            lightest = int(loads.argmin())
            if address[0] > last_tree:
                break
            if loads[lightest] + n_rows <= self.plan.subtree_rows:
                shares[lightest].append(address)
                loads[lightest] += n_rows
            else:  # every further tree in a wave costs each part another bag
                last_tree = address[0]
        return [share for share in shares if share]

    def grow_wave(self, shares: list[list[Address]]) -> None:
        crowns, wanted = self.crowns, dict[int, list[int]]()
        for tree, node in chain(*shares):
            wanted.setdefault(tree, []).append(node)
        pieces = _share_out(self._ask("draw-rows", draw_rows, wanted), shares)
        refs, n_pieces = iter(pieces.refs), len(pieces.keys) // len(shares)
        # Joining in a task of its own lets the pieces go before growth begins.
        joining = spawn(
            "join-rows", join_pieces, ((s, *islice(refs, n_pieces)) for s in shares), pieces
        )
        joined, calls = self.runner.keep("Draw rows", joining, spread=True), []
        for share, samples in zip(shares, joined.refs, strict=True):
            jobs = [((t, n), crowns[t].subtrees.pop(n)[0], crowns[t].is_prior) for t, n in share]
            calls.append((*self.recipe.refs, jobs, samples))

        def take(index: int, subtrees: list[Grown]) -> None:
            for (tree, node), subtree in zip(shares[index], subtrees, strict=True):
                crowns[tree].grown[node] = subtree

        name = "grow-subtree" if self.plan.expects_cuts else "grow-tree"
        growing = spawn(name, grow_subtrees, calls, self.recipe, joined)
        self.runner.stream(growing.at(self.runner.holders(joined)), take)
        self.runner.drop(joined)

    def _ask(self, name: str, answer: Callable[..., Any], wanted: dict[int, Any]) -> Tasks:
        crowns, table = self.crowns, self.table
        requests = [Request(t, crowns[t].is_prior, crowns[t].cuts, wanted[t]) for t in wanted]
        shared = literals("nodes", requests)
        refs, calls, homes = table.tasks.refs, [], []
        held = _by_home(self.runner.holders(table.tasks))
        # A task for each part would cost about as much as the part's own work.
        size = len(refs) // (_TASKS_PER_SLOT * self.runner.count_slots())
        size = max(min(size, self.plan.parts_per_task), 1)
        for home, indices in held.items():
            for some in np.array_split(indices, -(-len(indices) // size)):
                places = [(i, table.first_rows[i], table.shares[i]) for i in some.tolist()]
                about = *self.recipe.refs, *shared.refs, places, daskforest.__version__
                calls.append((*about, *(refs[i] for i in some)))
                homes.append(home)
        return spawn(name, answer, calls, self.recipe, shared, table.tasks).at(homes)

    def _reduce(
        self,
        name: str,
        method: Callable[..., Any],
        join: Callable[..., Any],
        wanted: dict[int, Any],
    ) -> dict[int, dict[int, Any]]:
        steps = self._ask(name, partial(answer_by_node, method, join), wanted)
        total = fold(f"{name}-combine", partial(join_by_node, join), steps)
        by_tree: dict[int, dict[int, Any]] = {}
        for (tree, node), found in self.runner.compute("Split top nodes", total, steps)[0].items():
            by_tree.setdefault(tree, {})[node] = found
        return by_tree


def grow_in_parts(
    table: BinnedTable,
    recipe: Recipe,
    trees: Sequence[int],
    receive: TreeReceiver,
    plan: Plan,
    no_rows: Rows,
) -> None:
    growth = _Growth(table, recipe, plan, no_rows)
    crowns = growth.crowns

    def hand_over_finished() -> None:
        for tree in [tree for tree, crown in crowns.items() if not crown.subtrees]:
            receive(tree, crowns.pop(tree).assemble())
            bar.update()

    with progress_bar("Grow trees", len(trees), table.runner.verbose) as bar:
        waiting = iter(trees)
        while batch := list(islice(waiting, max(_TREES_PER_PASS, table.runner.count_slots()))):
            for tree in batch:
                crowns[tree] = Crown(recipe, tree, no_rows, plan.subtree_rows, plan.expects_cuts)
            growth.split_crowns()
            hand_over_finished()
            while crowns:
                growth.grow_wave(growth.next_wave())
                hand_over_finished()
    table.runner.drop(growth.recipe)
