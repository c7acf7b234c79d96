"""Growing a tree, from Python: draw the bag, run the grower, and hand back a `Tree`."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskforest.tree.draft import SIZES, Draft
from daskforest.tree.grower import grow_nodes
from daskforest.tree.keys import Purpose, tree_key
from daskforest.tree.layout import NODE, PENDING
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    RANK_BITS,
    RANKED,
    RANKS_PER_WORD,
    SPLIT,
    SPLIT_WORDS,
    Tree,
    n_rank_words,
    n_set_words,
)
from daskforest.tree.pointers import Record
from daskforest.tree.pruning import Grown, tidy
from daskforest.tree.recipe import Recipe, Rows
from daskforest.tree.thresholds import Edges, place_thresholds
from daskforest.tree.workspace import frozen, make_sources, make_work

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


def bag_counts(recipe: Recipe, tree: int, rows: Rows, first_row: int = 0) -> np.ndarray:
    """How often the tree uses each row. A row of weight 0 may be drawn, but is never used."""
    counts = recipe.bagging.row_counts(tree, first_row, rows.n_rows, rows.units)
    if rows.weights is not None:
        counts *= rows.weights > 0
    return counts


def grow_tree(recipe: Recipe, tree: int, table: Rows) -> Tree:
    """Grow tree number `tree` from the whole table."""
    counts = bag_counts(recipe, tree, table)
    if not counts.any():
        recipe = prior_only(recipe)
        counts = bag_counts(recipe, tree, table)
    return finish(recipe, tree, grow_subtree(recipe, tree, table, counts, root_of(recipe, tree)))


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


def grow_subtree(recipe: Recipe, tree: int, rows: Rows, counts: np.ndarray, root: Root) -> Grown:
    """Grow everything below `root`, from the rows whose count is not 0."""
    if recipe.rules.balance_each_bag:
        rows = _balanced(rows, counts, recipe.n_classes)
    work, settings, n_drawn = make_work(recipe, tree, rows, counts)
    settings["root_weight"] = root.tree_weight
    sources = make_sources(recipe, rows.codes)
    node, used, room = np.zeros(1, NODE)[0], np.zeros(1, SIZES)[0], np.zeros(1, SIZES)[0]
    rules = recipe.rules
    most_leaves = min(n_drawn // rules.min_samples_leaf, 2 * (rules.max_leaf_nodes or n_drawn))
    room["splits"] = room["leaves"] = min(most_leaves + 1, _FIRST_ROOM)
    room["values"] = room["leaves"] // max(recipe.n_classes, 1) + 1
    room["words"], room["stack"] = 1024, 128
    draft = make_draft(recipe, room)
    draft.stack[0] = root.pending(n_drawn)
    used["stack"] = 1
    while not grow_nodes(work, settings, node, sources, draft, used, room):
        for name in SIZES.names or ():
            room[name] = max(room[name], 2 * used[name])
        draft = make_draft(recipe, room, draft)

    row_targets = row_weights = np.zeros(0)
    if rules.keep_targets:
        row_targets = work.reals[0, :n_drawn].copy()
        drawn = (work.entries[:n_drawn] >> 32).astype(np.float64)
        row_weights = drawn if rows.weights is None else work.reals[-1, :n_drawn].copy()
    return trim(recipe, draft, used, row_targets, row_weights)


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
    n_splits, n_leaves = used["splits"], used["leaves"]
    tree = Tree(
        splits=draft.splits[: n_splits * SPLIT_WORDS].copy().view(SPLIT),
        level_sets=draft.level_sets[: used["words"]].copy().view(np.uint64),
        leaf_rows=draft.leaf_rows[:n_leaves].copy(),
        leaf_weights=draft.leaf_weights[:n_leaves].copy(),
        leaf_slots=draft.leaf_slots[:n_leaves].copy(),
        values=draft.values[: used["values"] * recipe.width].reshape(-1, recipe.width).copy(),
        used_features=np.zeros(0, np.int32),
        feature_gains=np.zeros(0),
        row_targets=row_targets,
        row_weights=row_weights,
    )
    return Grown(tree, draft.gains[:n_splits])


def finish(recipe: Recipe, tree: int, grown: Grown) -> Tree:
    """Prune, restore preorder where growth did not keep it, and add what is kept per feature."""
    if recipe.rules.max_leaf_nodes or recipe.rules.ccp_alpha:
        grown = tidy(grown, recipe.n_levels, recipe.rules.ccp_alpha)
    place_thresholds(grown.tree.splits.view(np.int32), Edges(*map(frozen, recipe.edges)))
    features = grown.tree.splits["rule"] >> FEATURE_SHIFT
    gains = np.bincount(features, grown.gains).astype(np.float64)
    used = np.flatnonzero(gains).astype(np.int32)
    finished = grown.tree._replace(used_features=used, feature_gains=gains[used])
    return _with_rank_tables(recipe, tree, finished) if recipe.level_offsets[-1] else finished


def _with_rank_tables(recipe: Recipe, number: int, tree: Tree) -> Tree:
    """Store the tree's order of each category that it cuts by rank."""
    ranked = np.flatnonzero(tree.splits["rule"] & KIND_MASK == RANKED)
    features = tree.splits["rule"][ranked] >> FEATURE_SHIFT
    is_used = np.bincount(features, minlength=len(recipe.n_levels)) > 0
    sizes = n_rank_words(recipe.n_levels) * is_used * RANKS_PER_WORD
    starts = np.cumsum(sizes) - sizes
    levels = np.arange(sizes.sum()) - np.repeat(starts, sizes)
    places = levels + np.repeat(recipe.level_offsets[:-1] + 1, sizes)
    ranks = recipe.level_shuffles(number).take(places, mode="clip")
    ranks[levels >= np.repeat(recipe.n_levels, sizes)] = 0
    first_words = len(tree.level_sets) + starts // RANKS_PER_WORD
    tree.splits["threshold"][ranked] += first_words[features] << RANK_BITS
    return tree._replace(level_sets=np.concatenate([tree.level_sets, ranks.view(np.uint64)]))
