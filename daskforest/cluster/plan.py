"""The plan of a fit: whether each worker can hold the binned table, and if not, what a task can."""

import logging
import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from dask.utils import format_bytes

from daskforest.cluster.budget import Budget
from daskforest.tree.crown import MIN_SUBTREE_ROWS, unsupported_by_crown
from daskforest.tree.excerpts import excerpt_bytes
from daskforest.tree.layout import SLOTS
from daskforest.tree.nodes import SPLIT
from daskforest.tree.rarities import INDEX_BYTES, most_rare_codes
from daskforest.tree.recipe import Recipe, Rows
from daskforest.tree.transposing import bytes_per_row

_SUMS_SHARE = 1 / 16  # of a task's room, for one part's sums: a combining task holds several
_LEAST_SUMS_BYTES = 2**20
_SAMPLE_COPIES = 3  # a subtree's rows exist where they were cut out, as received, and joined
_ROOM_BEFORE_COPY = 2  # in trees' needs: a copy of the table only adds speed, so it comes last
_MOST_PARTS_PER_TASK = 16
_LISTING_BYTES = 28  # for each row, in a grower's `Lists`
_LEAST_AHEAD = 3  # one tree growing, one about to, and one finished

logger = logging.getLogger("daskforest")


class Plan(NamedTuple):
    whole: bool  # each worker holds the table
    trees_ahead: int = 0  # then, the trees per thread that may be on the cluster at once
    subtree_rows: int = 0  # otherwise, the most rows that one task grows from
    expects_cuts: bool = False  # whether a tree's sample is larger than that
    sums_bytes: int = 0  # the most that one pass asks of a part
    # More than one only if no part is spilled, since a task's inputs are all read back.
    parts_per_task: int = 1
    shortcut_bytes: int = 0  # the room for a second form of a whole table: see `tree.nursery`
    is_sparse: bool = False  # a whole table holds only the codes of values that are not zero


def expected_sample_rows(recipe: Recipe) -> int:
    """The distinct rows in a bag, with a little to spare."""
    bagging = recipe.bagging
    if bagging.method == "bootstrap":
        n_units = sum(size * -math.expm1(-bagging.n_draws / size) for size in bagging.strata)
    else:
        n_units = bagging.n_draws
    share = (n_units + 3 * math.sqrt(n_units)) / bagging.n_units
    return math.ceil(recipe.n_rows * min(share, 1))


def row_bytes(no_rows: Rows) -> int:
    return sum(a.itemsize * math.prod(a.shape[:-1]) for a in no_rows if a is not None)


def tree_bytes_at_most(recipe: Recipe, n_rows: int) -> int:
    rules = recipe.rules
    limits = n_rows // rules.min_samples_leaf, 2 * (rules.max_leaf_nodes or n_rows)
    n_leaves = min(*limits, 2 ** min(rules.max_depth or 62, 62))
    per_leaf, targets = SPLIT.itemsize + 24, 16 * n_rows * rules.keep_targets
    if recipe.n_classes and n_leaves == n_rows and rules.min_samples_split == 2:
        # Every leaf is pure. On random labels, about one row in n_classes shares its neighbour's.
        return per_leaf * (n_leaves - n_leaves // recipe.n_classes)
    return (per_leaf + 8 * recipe.width) * n_leaves + targets


def growing_bytes(recipe: Recipe, no_rows: Rows, n_rows: int) -> int:
    """What growing takes beside the table: the buffers of a `Workspace`, and two copies of the tree."""
    weighted = no_rows.weights is not None or recipe.rules.balance_each_bag
    per_row = 22 + 16 * recipe.n_targets + 16 * weighted + SLOTS * no_rows.codes.itemsize
    if recipe.rules.max_bins is None:
        per_row += 16 + 16 * SLOTS + SLOTS * no_rows.codes.itemsize
    return n_rows * per_row + 2 * tree_bytes_at_most(recipe, n_rows)


def histogram_bytes(recipe: Recipe, features: np.ndarray) -> np.ndarray:
    """The size of each of these features' sums in one node."""
    n_levels = recipe.n_levels[features].astype(np.int64)
    return 8 * (recipe.width + 2) * (np.where(n_levels, n_levels, recipe.rules.max_bins or 0) + 1)


def _trees_ahead(recipe: Recipe, budget: Budget, shared: int, growing: int) -> int:
    spare = (budget.worker - shared) // budget.threads - growing
    tree = tree_bytes_at_most(recipe, expected_sample_rows(recipe))
    return max(spare // (tree + 1), _LEAST_AHEAD)


def make_plan(
    recipe: Recipe,
    n_table_rows: int,
    n_stored: int,
    no_rows: Rows,
    budget: Budget,
    on_cluster: bool,
) -> Plan:
    """Choose and log a plan, or raise MemoryError with what the fit would need.

    At most `n_stored` of the table's values are not zero.
    """
    table, n_sample = n_table_rows * row_bytes(no_rows), expected_sample_rows(recipe)
    # The bin edges are held by the tasks that bin and by those that grow.
    bins = 0 if budget.is_set else 2 * recipe.__sizeof__()
    growing = growing_bytes(recipe, no_rows, n_sample) + 2 * n_table_rows
    n_features = len(recipe.n_levels)
    if n_stored <= most_rare_codes(n_table_rows * n_features) and not recipe.n_levels.any():
        index = table - n_table_rows * n_features * no_rows.codes.itemsize + INDEX_BYTES * n_stored
        listing = growing + _LISTING_BYTES * n_table_rows + excerpt_bytes(n_stored, n_features)
        if budget.fits(index + bins, listing):
            logger.info("The table is mostly zeros: each worker holds an index of the rest.")
            return Plan(True, _trees_ahead(recipe, budget, index + bins, listing), is_sparse=True)
    sizes = f"The binned table takes {format_bytes(table)} and a tree {format_bytes(growing)} more"
    joinable = budget.is_set or not on_cluster or 2 * table + bins <= budget.process
    if joinable and budget.fits(table + bins, growing):
        logger.info("%s: each worker holds the table.", sizes)
        copy = n_table_rows * bytes_per_row(no_rows.codes)
        copy = max(min(copy, budget.shared_room(_ROOM_BEFORE_COPY * growing) - table - bins), 0)
        n_ahead = _trees_ahead(recipe, budget, table + copy + bins, growing)
        return Plan(True, n_ahead, shortcut_bytes=copy)
    if not (on_cluster or budget.is_set) and table > budget.process:
        raise MemoryError(
            f"{sizes}, but this process has room for {format_bytes(budget.process)}. Fit under a "
            "dask.distributed Client, whose workers share the table and can spill it to disk."
        )

    room = min(budget.room_beside(table + bins * budget.n_workers), budget.private_room(bins))
    plan = _plan_in_parts(recipe, no_rows, n_sample, room, budget)
    if table // budget.n_workers + room * budget.threads <= budget.worker and not budget.is_set:
        plan = plan._replace(parts_per_task=_MOST_PARTS_PER_TASK)
    action = "each tree's task receives just its sample"
    if plan.expects_cuts:
        action = (
            f"nodes of over {plan.subtree_rows:,} rows are split from histograms summed over "
            "partitions"
        )
    logger.info("%s, but a task has room for %s: %s.", sizes, format_bytes(room), action)
    return plan


def _plan_in_parts(recipe: Recipe, no_rows: Rows, n_sample: int, room: int, budget: Budget) -> Plan:
    def needs(n_rows: int) -> int:
        sample = n_rows * (row_bytes(no_rows) + 2)
        return max(_SAMPLE_COPIES * sample, sample + growing_bytes(recipe, no_rows, n_rows))

    n_rows = bisect_right(range(1, recipe.n_rows + 1), room, key=needs)
    sums_bytes = max(int(room * _SUMS_SHARE), _LEAST_SUMS_BYTES)
    if n_rows >= n_sample:
        return Plan(False, 0, n_rows, False, sums_bytes)
    if options := " and ".join(unsupported_by_crown(recipe)):
        reason = f"With {options}, a tree must fit in one task. It"
        raise _refusal(reason, needs(n_sample), room, ", or lower max_samples")
    if n_rows < MIN_SUBTREE_ROWS:
        raise _refusal("A task", needs(min(MIN_SUBTREE_ROWS, n_sample)), room)
    sizes = np.sort(histogram_bytes(recipe, np.arange(len(recipe.n_levels))))
    widest = int(sizes[-recipe.rules.max_features :].sum() / _SUMS_SHARE)
    if not budget.is_set and widest > room:
        remedy = ", or lower max_features or max_bins"
        raise _refusal("Summing one node's histograms", widest, room, remedy)
    return Plan(False, 0, n_rows, True, sums_bytes)


def _refusal(what: str, needed: int, room: int, remedy: str = "") -> MemoryError:
    return MemoryError(
        f"{what} needs {format_bytes(needed)}, but has room for {format_bytes(max(room, 0))}. "
        f"Raise daskforest.task-memory, give workers more memory or fewer threads{remedy}."
    )
