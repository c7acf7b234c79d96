"""What workers run while trees are grown from a table in parts. See `grow_in_parts`."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from daskforest.cluster.prepare import checked
from daskforest.table.binning import Binned
from daskforest.table.fingerprint import Fingerprint
from daskforest.tree.building import Grower, Root, prior_only
from daskforest.tree.pruning import Grown
from daskforest.tree.recipe import Recipe, Rows, join_rows
from daskforest.tree.sliced_sums import Cut, SliceOfTree
from daskforest.tree.workspace import Workspace

Address = tuple[int, int]  # a tree, and a node of its crown
Place = tuple[int, int, Fingerprint]  # a part's index, first row and share of the fingerprint
Samples = dict[Address, tuple[Rows, np.ndarray]]


class Request(NamedTuple):
    """What a pass asks of every part about one tree."""

    tree: int
    is_prior: bool
    cuts: dict[int, Cut]
    nodes: Any


class Bench(threading.local):
    """The recipe, with a workspace for each thread that lasts from task to task."""

    def __init__(self, recipe: Recipe, no_rows: Rows) -> None:
        self.no_rows = no_rows
        self.spaces = Workspace(recipe, no_rows), Workspace(prior_only(recipe), no_rows)

    def __reduce__(self) -> tuple[type, tuple]:
        return Bench, (self.spaces[0].recipe, self.no_rows)

    def __sizeof__(self) -> int:
        return self.spaces[0].recipe.__sizeof__()


def _answers(
    method: Callable[[SliceOfTree, Any], dict[int, Any]],
    bench: Bench,
    requests: list[Request],
    places: list[Place],
    version: str,
    *parts: Binned,
) -> Iterator[tuple[int, dict[Address, Any]]]:
    for part, (index, first_row, expected) in zip(parts, places, strict=True):
        rows, answers = checked(part, expected, version).rows, {}
        for tree, is_prior, cuts, nodes in requests:
            own = SliceOfTree(bench.spaces[is_prior], tree, rows, first_row, cuts)
            answers.update({(tree, node): found for node, found in method(own, nodes).items()})
        yield index, answers


def draw_rows(*question: Any) -> dict[int, Samples]:
    """By part, the rows of the nodes in a question: the arguments of `_answers` after the method."""
    return dict(_answers(SliceOfTree.extract, *question))


def answer_by_node(
    method: Callable[..., Any], join: Callable[[list[Any]], Any], *question: Any
) -> dict[Address, Any]:
    answers = (found for _, found in _answers(method, *question))
    return reduce(lambda total, found: join_by_node(join, [total, found]), answers)


def join_by_node(join: Callable[[list[Any]], Any], answers: Sequence[dict[Address, Any]]) -> Any:
    addresses = dict.fromkeys(address for found in answers for address in found)
    return {at: join([found[at] for found in answers if at in found]) for at in addresses}


def share_rows(addresses: list[Address], *drawn: dict[int, Samples]) -> dict[int, Samples]:
    return {part: {at: own[at] for at in addresses} for some in drawn for part, own in some.items()}


def join_pieces(addresses: list[Address], *pieces: dict[int, Samples]) -> Samples:
    by_part, joined = {part: samples for piece in pieces for part, samples in piece.items()}, {}
    for at in addresses:
        rows, counts = zip(*(by_part[part][at] for part in sorted(by_part)), strict=True)
        joined[at] = join_rows(*rows), np.concatenate(counts)
    return joined


def grow_subtrees(
    bench: Bench, jobs: list[tuple[Address, Root, bool]], samples: Samples
) -> list[Grown]:
    return [
        Grower(bench.spaces[is_prior].recipe, samples[at][0]).subtree(at[0], samples[at][1], root)
        for at, root, is_prior in jobs
    ]
