"""Growing a tree, from Python: draw the bag, run the grower, and hand back a `Tree`."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskforest.tree.blocks import make_sources
from daskforest.tree.draft import SIZES, Draft
from daskforest.tree.excerpts import make_excerpts
from daskforest.tree.grower import grow_nodes
from daskforest.tree.keys import Purpose, tree_key
from daskforest.tree.layout import NODE, PENDING
from daskforest.tree.listing import make_lists
from daskforest.tree.nodes import (
    RANKS_PER_WORD,
    SPLIT,
    SPLIT_WORDS,
    Tree,
    n_set_words,
)
from daskforest.tree.pointers import Record, frozen
from daskforest.tree.pruning import Grown, tidy
from daskforest.tree.rarities import Rarities, no_rarities
from daskforest.tree.recipe import Recipe, Rows
from daskforest.tree.thresholds import Edges, place_thresholds, write_rank_tables
from daskforest.tree.workspace import Workspace

# A second form of the table, from which it is faster to grow: by row, or as an index.
Shortcut = np.ndarray | Rarities | None

_NOTHING = np.zeros(0)
_FIRST_ROOM = 1 << 20  # leaves; a draft that fills up is doubled


class Root(NamedTuple):
    """Where growth starts. With its rows, this is all that a subtree needs to grow the same again."""

    key: int
    depth: int = 0
    tree_weight: float = 0.0  # of the whole tree's sample; 0 if this is its root
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def pending(self, n_rows: int) -> tuple:
        return 0, n_rows, self.depth, self.key, -1, 0, 0, *self.bounds


def root_of(recipe: Recipe, tree: int) -> Root:
    return Root(tree_key(recipe.bagging.seed, tree, Purpose.ROOT))


def prior_only(recipe: Recipe) -> Recipe:
    """For a bag with no weight in it: one leaf that holds the mean of all rows."""
    rules, bagging = (
        replace(recipe.rules, max_depth=0, balance_each_bag=False),
        replace(recipe.bagging, method="all"),
    )
    return replace(recipe, rules=rules, bagging=bagging)


def _balanced(rows: Rows, counts: np.ndarray, n_classes: int) -> Rows:
    """Weight the rows so that each class in the bag has the same share of the draws."""
    drawn = np.bincount(rows.targets, counts, n_classes)
    factors = (drawn.sum() / np.count_nonzero(drawn) / np.maximum(drawn, 1))[rows.targets]
    return rows._replace(weights=factors if rows.weights is None else factors * rows.weights)


class Grower:
    """Grows trees from one table, one after another."""

    def __init__(self, recipe: Recipe, rows: Rows, shortcut: Shortcut = None) -> None:
        self.recipe, self._rows, self._workspace = recipe, rows, Workspace(recipe, rows)
        by_row = shortcut if isinstance(shortcut, np.ndarray) else None
        rarities = shortcut if isinstance(shortcut, Rarities) else no_rarities(rows.codes.dtype)
        self._reading = (
            make_sources(recipe.rules, rows.codes, by_row, rarities is shortcut),
            rarities,
            make_excerpts(rarities),
            make_lists(rarities, recipe.width + 2) if rarities is shortcut else None,
        )
        self._node, self._used, self._room = (
            np.zeros(1, NODE)[0],
            np.zeros(1, SIZES),
            np.zeros(1, SIZES)[0],
        )
        rules, room = recipe.rules, self._room
        n_leaves = min(
            rows.n_rows // rules.min_samples_leaf, 2 * (rules.max_leaf_nodes or rows.n_rows)
        )
        room["splits"] = room["leaves"] = min(n_leaves + 1, _FIRST_ROOM)
        room["values"] = room["leaves"] // max(recipe.n_classes, 1) + 1
        room["words"], room["stack"] = 1024, 128
        self._draft = make_draft(recipe, room)

    def tree(self, number: int) -> Tree:
        recipe, counts = self.recipe, self._workspace.draw(number, self._rows)
        if not np.count_nonzero(counts):
            return Grower(prior_only(recipe), self._rows).tree(number)
        grown = self.subtree(number, counts, root_of(recipe, number))
        return finish(recipe, grown, self._workspace.work.level_shuffles)

    def subtree(self, tree: int, counts: np.ndarray, root: Root) -> Grown:
        """Everything below `root`, from the rows whose count is not 0."""
        recipe, rows, room = self.recipe, self._rows, self._room
        if recipe.rules.balance_each_bag:
            rows = _balanced(rows, counts, recipe.n_classes)
        n_drawn = self._workspace.load(tree, rows, counts)
        work, settings = self._workspace.work, self._workspace.settings
        settings["root_weight"], self._used[0] = root.tree_weight, 0
        self._draft.stack[0], used = root.pending(n_drawn), self._used[0]
        used["stack"] = 1
        while not grow_nodes(work, settings, self._node, *self._reading, self._draft, used, room):
            for name in SIZES.names or ():
                room[name] = max(room[name], 2 * used[name])
            self._draft = make_draft(recipe, room, self._draft)

        row_targets = row_weights = _NOTHING
        if recipe.rules.keep_targets:
            row_targets = work.reals[0, :n_drawn].copy()
            drawn = (work.entries[:n_drawn] >> 32).astype(np.float64)
            row_weights = drawn if rows.weights is None else work.reals[-1, :n_drawn].copy()
        return trim(recipe, self._draft, used, row_targets, row_weights)


def make_draft(recipe: Recipe, room: Record, old: Draft | None = None) -> Draft:
    n_splits, n_leaves = room["splits"], room["leaves"]
    n_waiting = n_splits if recipe.rules.max_leaf_nodes else 0
    draft = Draft(
        splits=np.empty(n_splits * SPLIT_WORDS, np.int32),
        gains=np.empty(n_splits),
        level_sets=np.empty(room["words"] + n_set_words(recipe.n_levels.max()), np.int64),
        leaf_rows=np.empty(n_leaves, np.int32),
        leaf_weights=np.empty(n_leaves),
        leaf_slots=np.empty(n_leaves if recipe.n_classes else 0, np.int32),
        values=np.empty(room["values"] * recipe.width),
        heap=np.empty(n_waiting, np.int64),
        stack=np.empty(room["stack"] + 2, PENDING),
        waiting=np.empty(3 * n_waiting, PENDING),
    )
    for new, kept in zip(draft, old or (), strict=False):
        new[: len(kept)] = kept
    return draft


def trim(
    recipe: Recipe, draft: Draft, used: Record, row_targets: np.ndarray, row_weights: np.ndarray
) -> Grown:
    """Copy out the part of a draft that is in use."""
    n_splits, n_leaves, n_values, n_words, *_ = used.item()
    tree = Tree(
        splits=draft.splits[: n_splits * SPLIT_WORDS].copy().view(SPLIT),
        level_sets=draft.level_sets[:n_words].copy().view(np.uint64),
        leaf_rows=draft.leaf_rows[:n_leaves].copy(),
        leaf_weights=draft.leaf_weights[:n_leaves].copy(),
        leaf_slots=draft.leaf_slots[:n_leaves].copy(),
        values=draft.values[: n_values * recipe.width].reshape(-1, recipe.width).copy(),
        used_features=_NOTHING,
        feature_gains=_NOTHING,
        row_targets=row_targets,
        row_weights=row_weights,
    )
    return Grown(tree, draft.gains[:n_splits].copy())


def finish(recipe: Recipe, grown: Grown, shuffles: np.ndarray) -> Tree:
    """Prune, restore preorder where growth did not keep it, and add what is kept per feature."""
    if recipe.rules.max_leaf_nodes or recipe.rules.ccp_alpha:
        grown = tidy(grown, recipe.n_levels, recipe.rules.ccp_alpha)
    words, gains = grown.tree.splits.view(np.int32), np.zeros(len(recipe.n_levels))
    place_thresholds(words, Edges(*map(frozen, recipe.edges)), frozen(grown.gains), gains)
    used, level_sets = gains.nonzero()[0], grown.tree.level_sets
    if recipe.level_offsets[-1]:
        offsets, first_words = frozen(recipe.level_offsets), np.zeros(len(gains), np.int64)
        tables = np.zeros(len(shuffles) // RANKS_PER_WORD + len(gains), np.uint64)
        n_words = write_rank_tables(words, len(level_sets), offsets, shuffles, first_words, tables)
        level_sets = np.concatenate([level_sets, tables[:n_words]])
    return grown.tree._replace(
        level_sets=level_sets, used_features=used.astype(np.int32), feature_gains=gains[used]
    )
