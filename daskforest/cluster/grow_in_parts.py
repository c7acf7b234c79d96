"""Growing trees from a table that stays in parts, because no worker can hold it.

    measure-nodes -> sum-nodes -> (again, until every open node fits a task)
    draw-rows -> share-rows -> grow-subtree, in waves that the workers can hold

Where a tree's whole sample fits, its root is the only subtree and nothing is summed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from typing import Any, NamedTuple

import numpy as np

import daskforest
from daskforest.cluster.grow import TreeReceiver
from daskforest.cluster.plan import Plan, histogram_bytes
from daskforest.cluster.prepare import BinnedTable, checked
from daskforest.cluster.progress import progress_bar
from daskforest.cluster.tasks import Tasks, fold, literals, spawn
from daskforest.table.binning import Binned
from daskforest.table.fingerprint import Fingerprint
from daskforest.tree.building import Grower, Root, prior_only
from daskforest.tree.crown import Crown
from daskforest.tree.pruning import Grown
from daskforest.tree.recipe import Recipe, Rows, join_rows
from daskforest.tree.sliced_sums import Cut, SliceOfTree, join_extents, join_sums
from daskforest.tree.workspace import Workspace

_TREES_PER_PASS = 32  # or one for each thread of the cluster, if that is more

Address = tuple[int, int]  # a tree, and a node of its crown
Samples = dict[Address, tuple[Rows, np.ndarray]]


class _Request(NamedTuple):
    """What a pass asks of every part about one tree."""

    tree: int
    is_prior: bool
    cuts: dict[int, Cut]
    nodes: Any


def _answer(
    method: Callable[[SliceOfTree, Any], dict[int, Any]],
    recipe: Recipe,
    requests: list[_Request],
    part: Binned,
    first_row: int,
    expected: Fingerprint,
    version: str,
) -> dict[Address, Any]:
    rows, answers = checked(part, expected, version).rows, {}
    spaces = Workspace(recipe, rows), Workspace(prior_only(recipe), rows)
    for tree, is_prior, cuts, nodes in requests:
        own = SliceOfTree(spaces[is_prior], tree, rows, first_row, cuts)
        answers.update({(tree, node): answer for node, answer in method(own, nodes).items()})
    return answers


def _join_by_node(join: Callable[[list[Any]], Any], answers: Sequence[dict[Address, Any]]) -> Any:
    addresses = dict.fromkeys(address for answer in answers for address in answer)
    return {at: join([answer[at] for answer in answers if at in answer]) for at in addresses}


def _share(addresses: list[Address], parts: list[int], *drawn: Samples) -> dict[int, Samples]:
    pairs = zip(parts, drawn, strict=True)
    return {part: {at: samples[at] for at in addresses} for part, samples in pairs}


def _share_out(drawn: Tasks, shares: list[list[Address]]) -> Tasks:
    """For each share in turn, a task on each worker. One for each part would swamp the scheduler."""
    parts_at: dict[tuple[str, ...], list[int]] = {}
    for part, key in enumerate(drawn.keys):
        parts_at.setdefault(tuple(drawn.homes.get(key, ())[:1]), []).append(part)
    refs = drawn.refs
    calls = ((s, parts, *(refs[p] for p in parts)) for s in shares for parts in parts_at.values())
    pieces = spawn("share-rows", _share, calls, drawn)
    homes = dict(zip(pieces.keys, cycle(map(list, parts_at))))
    return replace(pieces, homes=pieces.homes | homes)


def _grow(
    recipe: Recipe, jobs: list[tuple[Address, Root, bool]], *pieces: dict[int, Samples]
) -> list[Grown]:
    by_part = {part: samples for piece in pieces for part, samples in piece.items()}

    def grow(at: Address, root: Root, is_prior: bool) -> Grown:
        rows, counts = zip(*(by_part[part][at] for part in sorted(by_part)), strict=True)
        own = prior_only(recipe) if is_prior else recipe
        return Grower(own, join_rows(*rows)).subtree(at[0], np.concatenate(counts), root)

    return [grow(*job) for job in jobs]


class _Growth:
    def __init__(self, table: BinnedTable, recipe: Recipe, plan: Plan) -> None:
        self.table, self.plan, self.runner = table, plan, table.runner
        self.recipe = self.runner.keep("Send bins", literals("recipe", recipe))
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
        pieces = _share_out(self._ask("draw-rows", SliceOfTree.extract, wanted), shares)
        refs, calls = iter(pieces.refs), []
        for share in shares:
            jobs = [((t, n), crowns[t].subtrees.pop(n)[0], crowns[t].is_prior) for t, n in share]
            calls.append((*self.recipe.refs, jobs, *islice(refs, len(pieces.keys) // len(shares))))

        def take(index: int, subtrees: list[Grown]) -> None:
            for (tree, node), subtree in zip(shares[index], subtrees, strict=True):
                crowns[tree].grown[node] = subtree

        name = "grow-subtree" if self.plan.expects_cuts else "grow-tree"
        self.runner.stream(spawn(name, _grow, calls, self.recipe, pieces), take, spread=True)

    def _ask(self, name: str, method: Callable[..., Any], wanted: dict[int, Any]) -> Tasks:
        crowns, table = self.crowns, self.table
        requests = [_Request(t, crowns[t].is_prior, crowns[t].cuts, wanted[t]) for t in wanted]
        shared = literals("nodes", requests)
        parts = zip(table.tasks.refs, table.first_rows, table.shares, strict=True)
        calls = (
            (method, *self.recipe.refs, *shared.refs, *p, daskforest.__version__) for p in parts
        )
        asking = spawn(name, _answer, calls, self.recipe, shared, table.tasks)
        return self.runner.beside(asking, table.tasks)

    def _reduce(
        self,
        name: str,
        method: Callable[..., Any],
        join: Callable[..., Any],
        wanted: dict[int, Any],
    ) -> dict[int, dict[int, Any]]:
        steps = self._ask(name, method, wanted)
        total = fold(f"{name}-combine", partial(_join_by_node, join), steps)
        by_tree: dict[int, dict[int, Any]] = {}
        for (tree, node), answer in self.runner.compute("Split top nodes", total, steps)[0].items():
            by_tree.setdefault(tree, {})[node] = answer
        return by_tree


def grow_in_parts(
    table: BinnedTable,
    recipe: Recipe,
    trees: Sequence[int],
    receive: TreeReceiver,
    plan: Plan,
    no_rows: Rows,
) -> None:
    growth = _Growth(table, recipe, plan)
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
