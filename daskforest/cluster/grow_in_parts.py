"""Growing trees from a table that stays in parts, because no worker can hold it.

    measure-nodes -> sum-nodes -> (again, until every open node fits a task)
    draw-rows -> collect-rows -> grow-subtree, in waves that the workers can hold

Where a tree's whole sample fits, its root is the only subtree and nothing is summed.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import daskforest
from daskforest.cluster.grow import TreeReceiver
from daskforest.cluster.plan import Plan
from daskforest.cluster.prepare import BinnedTable, checked_rows
from daskforest.cluster.progress import progress_bar
from daskforest.cluster.tasks import Tasks, fold, literals, spawn
from daskforest.table.binning import Binned
from daskforest.table.fingerprint import Fingerprint
from daskforest.tree.building import Root, grow_subtree, prior_only
from daskforest.tree.crown import Crown
from daskforest.tree.pruning import Grown
from daskforest.tree.recipe import Recipe, Rows, join_rows
from daskforest.tree.sliced_sums import Cut, SliceOfTree, join_extents, join_sums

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
    rows, answers = checked_rows(part, expected, version), {}
    for tree, is_prior, cuts, nodes in requests:
        own = SliceOfTree(prior_only(recipe) if is_prior else recipe, tree, rows, first_row, cuts)
        answers.update({(tree, node): answer for node, answer in method(own, nodes).items()})
    return answers


def _join_by_node(join: Callable[[list[Any]], Any], answers: Sequence[dict[Address, Any]]) -> Any:
    addresses = dict.fromkeys(address for answer in answers for address in answer)
    return {at: join([answer[at] for answer in answers if at in answer]) for at in addresses}


def _share(samples: Samples, addresses: list[Address]) -> Samples:
    return {address: samples[address] for address in addresses}


def _join_sample(pieces: list[tuple[Rows, np.ndarray]]) -> tuple[Rows, np.ndarray]:
    rows, counts = zip(*pieces, strict=True)
    return join_rows(*rows), np.concatenate(counts)


def _collect(*shares: Samples) -> Samples:
    return _join_by_node(_join_sample, shares)


def _grow(recipe: Recipe, is_prior: bool, samples: Samples, at: Address, root: Root) -> Grown:
    return grow_subtree(prior_only(recipe) if is_prior else recipe, at[0], *samples[at], root)


class _Growth:
    def __init__(self, table: BinnedTable, recipe: Recipe, plan: Plan) -> None:
        self.table, self.plan, self.runner = table, plan, table.runner
        self.recipe = self.runner.keep("Send bins", literals("recipe", recipe))
        self.crowns: dict[int, Crown] = {}

    def split_crowns(self) -> None:
        crowns = self.crowns.values()
        while any(crown.to_measure or crown.to_sum for crown in crowns):
            if wanted := {
                crown.tree: dict(crown.to_measure) for crown in crowns if crown.to_measure
            }:
                found = self._reduce("measure-nodes", SliceOfTree.measure, join_extents, wanted)
                for tree, extents in found.items():
                    self.crowns[tree].take_extents(extents)
            if to_sum := {crown.tree: dict(crown.to_sum) for crown in crowns if crown.to_sum}:
                for tree, sums in self._reduce(
                    "sum-nodes", SliceOfTree.sum, join_sums, to_sum
                ).items():
                    self.crowns[tree].take_sums(sums)

    def waves(self) -> Iterator[list[list[Address]]]:
        """The subtrees as one share per thread, tree after tree, each share as large as fits."""
        runner = self.runner
        workers = runner.workers().values() if runner.client else [{"nthreads": runner.n_threads}]
        n_threads = sum(worker["nthreads"] for worker in workers)
        waiting = [
            ((crown.tree, node), n_rows)
            for crown in self.crowns.values()
            for node, (_, n_rows) in sorted(crown.subtrees.items(), key=lambda item: -item[1][1])
        ]
        while waiting:
            shares: list[list[Address]] = [[] for _ in range(n_threads)]
            loads, left_over, last_tree = np.zeros(n_threads, np.int64), [], np.inf
            for address, n_rows in waiting:
                lightest = int(loads.argmin())
                if address[0] <= last_tree and loads[lightest] + n_rows <= self.plan.subtree_rows:
                    shares[lightest].append(address)
                    loads[lightest] += n_rows
                else:  # every further tree in a wave costs each part another bag
                    left_over.append((address, n_rows))
                    last_tree = min(last_tree, address[0])
            waiting = left_over
            yield [share for share in shares if share]

    def grow_wave(self, shares: list[list[Address]]) -> None:
        wanted: dict[int, list[int]] = {}
        jobs = [(index, address) for index, share in enumerate(shares) for address in share]
        for _, (tree, node) in jobs:
            wanted.setdefault(tree, []).append(node)
        drawn = self._ask("draw-rows", SliceOfTree.extract, wanted)
        pieces = spawn("share-rows", _share, ((r, s) for s in shares for r in drawn.refs), drawn)
        refs, n_parts = pieces.refs, len(drawn.keys)
        calls = (tuple(refs[first : first + n_parts]) for first in range(0, len(refs), n_parts))
        collecting = spawn("collect-rows", _collect, calls, pieces)
        samples = self.runner.keep("Collect rows", collecting, spread=True)
        growing = (
            (
                *self.recipe.refs,
                crown.is_prior,
                samples.refs[index],
                at,
                crown.subtrees.pop(at[1])[0],
            )
            for index, at in jobs
            for crown in [self.crowns[at[0]]]
        )
        name = "grow-subtree" if self.plan.expects_cuts else "grow-tree"
        grown = self.runner.compute("Grow", spawn(name, _grow, growing, self.recipe, samples))
        self.runner.drop(samples)
        for (_, (tree, node)), subtree in zip(jobs, grown, strict=True):
            self.crowns[tree].grown[node] = subtree

    def _ask(self, name: str, method: Callable[..., Any], wanted: dict[int, Any]) -> Tasks:
        crowns, table = self.crowns, self.table
        requests = [_Request(t, crowns[t].is_prior, crowns[t].cuts, wanted[t]) for t in wanted]
        shared = literals("nodes", requests)
        parts = zip(table.tasks.refs, table.first_rows, table.shares, strict=False)
        calls = (
            (method, *self.recipe.refs, *shared.refs, *p, daskforest.__version__) for p in parts
        )
        return spawn(name, _answer, calls, self.recipe, shared, table.tasks)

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
        for first in range(0, len(trees), plan.trees_per_pass):
            for tree in trees[first : first + plan.trees_per_pass]:
                crowns[tree] = Crown(recipe, tree, no_rows, plan.subtree_rows, plan.expects_cuts)
            growth.split_crowns()
            hand_over_finished()
            for shares in growth.waves():
                growth.grow_wave(shares)
                hand_over_finished()
    table.runner.drop(growth.recipe)
