"""Growing a tree, from Python: draw the bag, run the grower, and hand back a `Tree`."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskforest.tree.draft import SIZES, Draft, Edges
from daskforest.tree.grower import grow_nodes
from daskforest.tree.keys import Purpose, tree_key
from daskforest.tree.layout import NODE, PENDING
from daskforest.tree.nodes import FEATURE_SHIFT, SPLIT, SPLIT_WORDS, Tree, n_set_words
from daskforest.tree.pointers import Record
from daskforest.tree.pruning import Grown, tidy
from daskforest.tree.recipe import Recipe, Rows
from daskforest.tree.workspace import frozen, make_sources, make_work

_FIRST_ROOM = 1 << 20  # leaves; a draft that fills up is doubled


class Root(NamedTuple):
    """Where growth starts. With its rows, this is all that a subtree needs to grow the same again."""

    key: int
    depth: int = 0
    tree_weight: float = 0.0  # of the whole tree's sample; 0 if this is its root


def root_of(recipe: Recipe, tree: int) -> Root:
    return Root(tree_key(recipe.bagging.seed, tree, Purpose.ROOT))


def bag_counts(recipe: Recipe, tree: int, rows: Rows, first_row: int = 0) -> np.ndarray:
    """How often the tree uses each row. A row of weight 0 may be drawn, but is never used."""
    if rows.units is None:
        counts = recipe.bagging.counts(tree, first_row, first_row + rows.n_rows)
    else:
        counts = recipe.bagging.counts_of(tree, rows.units)
    if rows.weights is not None:
        counts *= rows.weights > 0
    return counts


def grow_tree(recipe: Recipe, tree: int, table: Rows) -> Tree:
    """Grow tree number `tree` from the whole table."""
    counts = bag_counts(recipe, tree, table)
    if not counts.any():
        recipe = prior_only(recipe)
        counts = bag_counts(recipe, tree, table)
    return grow_from_sample(recipe, tree, table, counts)


def prior_only(recipe: Recipe) -> Recipe:
    """For a bag with no weight in it: one leaf that holds the mean of all rows."""
    rules, bagging = replace(recipe.rules, max_depth=0), replace(recipe.bagging, method="all")
    return replace(recipe, rules=rules, bagging=bagging)


def grow_from_sample(recipe: Recipe, tree: int, rows: Rows, counts: np.ndarray) -> Tree:
    """Grow a tree from rows that include all of its draws."""
    if recipe.rules.balance_each_bag:
        drawn = np.bincount(rows.targets, counts, recipe.n_classes)
        factors = (drawn.sum() / np.count_nonzero(drawn) / np.maximum(drawn, 1))[rows.targets]
        rows = rows._replace(weights=factors if rows.weights is None else factors * rows.weights)
    return finish(recipe, grow_subtree(recipe, tree, rows, counts, root_of(recipe, tree)))


def grow_subtree(recipe: Recipe, tree: int, rows: Rows, counts: np.ndarray, root: Root) -> Grown:
    """Grow everything below `root`, from the rows whose count is not 0."""
    work, settings, n_drawn = make_work(recipe, tree, rows, counts)
    settings["root_weight"] = root.tree_weight
    sources, edges = make_sources(recipe, rows.codes), Edges(*map(frozen, recipe.edges))
    node, used, room = np.zeros(1, NODE)[0], np.zeros(1, SIZES)[0], np.zeros(1, SIZES)[0]
    rules = recipe.rules
    most_leaves = min(n_drawn // rules.min_samples_leaf, 2 * (rules.max_leaf_nodes or n_drawn))
    room["splits"] = room["leaves"] = min(most_leaves + 1, _FIRST_ROOM)
    room["values"] = room["leaves"] // max(recipe.n_classes, 1) + 1
    room["words"], room["stack"] = 1024, 128
    draft = make_draft(recipe, room)
    draft.stack[0] = (0, n_drawn, root.depth, root.key, -1, 0, 0, -math.inf, math.inf)
    used["stack"] = 1
    while not grow_nodes(work, settings, node, sources, edges, draft, used, room):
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


def finish(recipe: Recipe, grown: Grown, in_order: bool = True) -> Tree:
    """Prune, restore preorder where growth did not keep it, and total the gains by feature."""
    if recipe.rules.max_leaf_nodes or recipe.rules.ccp_alpha or not in_order:
        grown = tidy(grown, recipe.n_levels, recipe.rules.ccp_alpha)
    features = grown.tree.splits["rule"] >> FEATURE_SHIFT
    gains = np.bincount(features, grown.gains).astype(np.float64)
    used = np.flatnonzero(gains).astype(np.int32)
    return grown.tree._replace(used_features=used, feature_gains=gains[used])
