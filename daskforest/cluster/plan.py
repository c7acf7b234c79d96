"""The plan of a fit: whether each worker can hold the binned table, and if not, what a task can."""

import logging
import math
from typing import NamedTuple

from dask.utils import format_bytes

from daskforest.cluster.budget import Budget
from daskforest.tree.crown import MIN_SUBTREE_ROWS, unsupported_by_crown
from daskforest.tree.layout import SLOTS
from daskforest.tree.nodes import SPLIT
from daskforest.tree.recipe import Recipe, Rows

_MOST_TREES_PER_PASS = 32
_SUMS_SHARE = 1 / 16  # of a task's room, for one part's sums: a combining task holds several
_SAMPLE_COPIES = 3  # a subtree's rows exist where they were cut out, as received, and joined

logger = logging.getLogger("daskforest")


class Plan(NamedTuple):
    whole: bool  # each worker holds the table
    subtree_rows: int = 0  # otherwise, the most rows that one task grows from
    trees_per_pass: int = 0
    expects_cuts: bool = False  # whether a tree's sample is larger than that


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


def growing_bytes(recipe: Recipe, no_rows: Rows, n_rows: int) -> int:
    """What growing takes beside the table: the buffers of `make_work`, and two copies of the tree."""
    rules, weighted = recipe.rules, no_rows.weights is not None
    per_row = 22 + 16 * recipe.n_targets + 16 * weighted + SLOTS * no_rows.codes.itemsize
    if rules.max_bins is None:
        per_row += 16 + 16 * SLOTS + SLOTS * no_rows.codes.itemsize
    limits = n_rows // rules.min_samples_leaf, 2 * (rules.max_leaf_nodes or n_rows)
    n_leaves = min(*limits, 2 ** min(rules.max_depth or 62, 62))
    pure_leaves = recipe.n_classes and n_leaves == n_rows and rules.min_samples_split == 2
    per_leaf = SPLIT.itemsize + 24 + (0 if pure_leaves else 8 * recipe.width)
    return n_rows * per_row + 2 * per_leaf * (n_leaves // 2 if pure_leaves else n_leaves)


def make_plan(
    recipe: Recipe, n_table_rows: int, no_rows: Rows, budget: Budget, on_cluster: bool
) -> Plan:
    """Choose and log a plan, or raise MemoryError with what the fit would need."""
    table, n_sample = n_table_rows * row_bytes(no_rows), expected_sample_rows(recipe)
    bins = 0 if budget.is_set else recipe.__sizeof__()
    growing = growing_bytes(recipe, no_rows, n_sample) + 2 * n_table_rows
    sizes = f"The binned table takes {format_bytes(table)} and a tree {format_bytes(growing)} more"
    joinable = budget.is_set or not on_cluster or 2 * table + bins <= budget.process
    if joinable and budget.fits(table + bins, growing):
        logger.info("%s: each worker holds the table.", sizes)
        return Plan(whole=True)
    if not (on_cluster or budget.is_set) and table > budget.process:
        raise MemoryError(
            f"{sizes}, but this process has room for {format_bytes(budget.process)}. Fit under a "
            "dask.distributed Client, whose workers share the table and can spill it to disk."
        )

    # The parts stay on the workers. What exceeds half their memory is spilled.
    resident = 0 if budget.is_set else min(table // budget.n_workers, budget.process // 2)
    room = budget.private_room(resident + bins)

    def needs(n_rows: int) -> int:
        sample = n_rows * (row_bytes(no_rows) + 2)
        return max(_SAMPLE_COPIES * sample, sample + growing_bytes(recipe, no_rows, n_rows))

    n_rows = min(room * n_sample // needs(n_sample), recipe.n_rows)
    while n_rows > 0 and needs(n_rows) > room:  # limits on leaves make this less than linear
        n_rows = n_rows * 9 // 10
    expects_cuts, options = n_rows < n_sample, unsupported_by_crown(recipe)
    if expects_cuts and (options or n_rows < MIN_SUBTREE_ROWS):
        least = needs(n_sample if options else min(MIN_SUBTREE_ROWS, n_sample))
        reason = (
            f"With {' and '.join(options)}, a tree must fit in one task. It"
            if options
            else "A task"
        )
        raise MemoryError(
            f"{reason} needs {format_bytes(least)}, but has room for {format_bytes(max(room, 0))}. "
            "Raise daskforest.task-memory, give workers more memory or fewer threads"
            f"{', or lower max_samples' if options else ''}."
        )
    if expects_cuts:
        action = f"nodes of over {n_rows:,} rows are split from histograms summed over partitions"
    else:
        action = "each tree's task receives just its sample"
    logger.info("%s, but a task has room for %s: %s.", sizes, format_bytes(room), action)
    n_cells = max(recipe.rules.max_bins or 0, int(recipe.n_levels.max())) * (recipe.width + 2)
    sums = 8 * n_cells * recipe.rules.max_features * (n_sample // n_rows) + 1
    trees_per_pass = max(int(room * _SUMS_SHARE), 2**20) // sums
    return Plan(False, n_rows, max(1, min(trees_per_pass, _MOST_TREES_PER_PASS)), expects_cuts)
