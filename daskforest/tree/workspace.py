"""The memory that a tree is grown in: its sample as entries, and scratch.

Buffers are sized for the worst case, since pages that no tree touches cost nothing. Fresh pages cost a
lot, so trees take turns in one workspace.
"""

import numpy as np

from daskforest.tree.compiler import kernel
from daskforest.tree.histogram import MOST_COPIED_CELLS, N_COPIES
from daskforest.tree.keys import Purpose, tree_key
from daskforest.tree.layout import (
    COUNT_SHIFT,
    LABEL_SHIFT,
    N_BUFFERS,
    N_SLOT_FIELDS,
    ROW_MASK,
    SLOTS,
    STEP,
    Work,
    odd_lines,
)
from daskforest.tree.levels import CELLS_PER_ROW, shuffle_levels
from daskforest.tree.pointers import Record, advance, frozen, pointer, signed
from daskforest.tree.recipe import Recipe, Rows
from daskforest.tree.search import COMPARE_UP_TO, MIN_WINDOW

_COPIES_ROOM = N_COPIES * MOST_COPIED_CELLS
_FRESH_SLOTS = np.pad(np.arange(N_BUFFERS), (0, (N_SLOT_FIELDS - 1) * N_BUFFERS))
_NO_LABELS, _NO_REALS = frozen(np.zeros(0, np.uint16)), frozen(np.zeros(0))


@kernel
def _lay_out_rows(
    counts: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    entries: np.ndarray,
    reals: np.ndarray,
) -> None:
    count_of, label_of, packed, n_packed = pointer(counts), pointer(labels), pointer(entries), 0
    for row in range(len(counts)):
        count, label = signed(count_of[row]), signed(label_of[row]) if len(labels) else 0
        packed[n_packed] = (label << LABEL_SHIFT) | (count << COUNT_SHIFT) | row
        n_packed += count > 0
    for column in range(len(reals)):
        line, first = advance(pointer(reals), column * reals.shape[1]), column * len(counts)
        for i in range(n_packed):
            row = packed[i] & ROW_MASK
            is_target = first < len(targets)
            line[i] = (
                pointer(targets)[first + row]
                if is_target
                else pointer(weights)[row] * count_of[row]
            )


class Workspace:
    """`work` and `settings` are those of the rows last loaded."""

    work: Work

    def __init__(self, recipe: Recipe, no_rows: Rows) -> None:
        self.recipe, self._code_type = recipe, no_rows.codes.dtype
        self.settings = recipe.settings(
            no_rows.weights is not None or recipe.rules.balance_each_bag
        )
        self._most_rows = self._most_node_rows = -1
        self._counts = np.zeros(0, np.uint16)

    def draw(self, tree: int, rows: Rows, first_row: int = 0) -> np.ndarray:
        """How often the tree uses each row. A row of weight 0 may be drawn, but is never used."""
        if len(self._counts) < rows.n_rows:
            self._counts = np.empty(rows.n_rows, np.uint16)
        counts = self.recipe.bagging.row_counts(
            tree, first_row, rows.n_rows, rows.units, self._counts
        )
        if rows.weights is not None:
            counts *= rows.weights > 0
        return counts

    def load(self, tree: int, rows: Rows, counts: np.ndarray, n_node_rows: int = 0) -> int:
        """Lay out the rows whose count is not 0, and return their number.

        `n_node_rows` is the size of the whole node, where these rows are only a slice of it.
        """
        recipe, n_drawn = self.recipe, int(np.count_nonzero(counts))
        if n_drawn > self._most_rows or n_node_rows > self._most_node_rows:
            self._most_rows = n_drawn + n_drawn // 8  # bags vary in size
            self._most_node_rows = max(n_node_rows, self._most_rows)
            self.settings["capacity"] = odd_lines(self._most_rows)
            self.work = _allocate(recipe, self.settings, self._code_type, self._most_node_rows)
        work = self.work
        labels, targets = _NO_LABELS, _NO_REALS
        if recipe.n_targets:
            targets = frozen(rows.targets).ravel()
        else:
            labels = frozen(rows.targets)
        weights = _NO_REALS if rows.weights is None else frozen(rows.weights)
        _lay_out_rows(frozen(counts), labels, targets, weights, work.entries, work.reals)
        work.is_constant[:], work.slots[:] = 0, _FRESH_SLOTS
        if len(work.order) < len(work.n_levels):
            work.order[:] = recipe.features_of(tree)
        if len(work.level_shuffles):
            key = tree_key(recipe.bagging.seed, tree, Purpose.LEVELS)
            shuffle_levels(work.level_offsets, key, work.level_shuffles)
        return n_drawn


def _allocate(recipe: Recipe, settings: Record, code_type: np.dtype, n_node_rows: int) -> Work:
    n_targets, n_features, capacity = (
        recipe.n_targets,
        len(recipe.n_levels),
        int(settings["capacity"]),
    )
    n_lanes, most_levels = recipe.width + 2, int(recipe.n_levels.max())
    settings["level_capacity"] = most_levels + 1
    if recipe.rules.max_bins is None:
        n_cells = 2 * n_node_rows + (MIN_WINDOW + 2) * n_lanes
    else:
        n_cells = (max(recipe.rules.max_bins, COMPARE_UP_TO + 1) + 1) * n_lanes
    n_level_cells = min(most_levels * n_lanes, max(CELLS_PER_ROW * n_node_rows, n_cells)) + n_lanes
    return Work(
        entries=np.empty(capacity, np.int64),
        reals=np.empty((n_targets + settings["weighted"], capacity)),
        n_levels=frozen(recipe.n_levels),
        monotonic=np.array(recipe.rules.monotonic or np.zeros(n_features), np.int8),
        rows=np.empty(capacity, np.uint32),
        labels=np.empty(capacity, np.uint16),
        amounts=np.empty((n_targets + 2, capacity), np.int64),
        codes=np.empty((N_BUFFERS + SLOTS, capacity), code_type),
        sorting=np.empty(
            2 * max(most_levels + 1, 0 if recipe.rules.max_bins else capacity), np.int64
        ),
        target_ranges=np.zeros(2 * n_targets),
        class_sums=np.zeros(recipe.n_classes * SLOTS, np.int64),
        class_lanes=np.empty(recipe.n_classes + 1, np.uint16),
        totals=np.zeros(n_targets + 1, np.int64),
        sums=np.empty(n_lanes),
        running=np.empty(n_lanes * SLOTS, np.int64),
        histogram=np.empty(max(n_cells * SLOTS, _COPIES_ROOM), np.int64),
        slots=_FRESH_SLOTS.copy(),
        order=np.arange(recipe.rules.features_per_tree, dtype=np.int32),
        swaps=np.empty(2 * n_features + STEP, np.int64),
        candidates=np.zeros(n_features + 2 * STEP, np.int32),
        is_constant=np.zeros(n_features, np.int8),
        constants=np.empty(n_features + 1, np.int32),
        level_sums=np.empty(max(n_level_cells * SLOTS, _COPIES_ROOM), np.int64),
        level_ranks=np.empty((N_BUFFERS, most_levels + 1), code_type),
        level_shuffles=np.zeros(recipe.level_offsets[-1], code_type),
        level_offsets=frozen(recipe.level_offsets),
    )
