"""The memory that one tree needs: its sample as entries, and scratch, all allocated up front.

Buffers are sized for the worst case. Pages that a tree never touches cost nothing.
"""

import numpy as np

from daskforest.tree.compiler import kernel
from daskforest.tree.grower import MIN_THINNING, Sources
from daskforest.tree.histogram import MOST_COPIED_CELLS, N_COPIES
from daskforest.tree.layout import (
    COUNT_SHIFT,
    LABEL_SHIFT,
    N_BUFFERS,
    N_SLOT_FIELDS,
    ROW_MASK,
    SLOTS,
    STEP,
    Work,
)
from daskforest.tree.levels import CELLS_PER_ROW
from daskforest.tree.pointers import Record, pointer, signed
from daskforest.tree.recipe import Recipe, Rows
from daskforest.tree.search import COMPARE_UP_TO, MIN_WINDOW

# The sizes of the blocks that subtrees are copied to: a share of the last cache level, and of L2.
_BLOCK_BYTES = (16 * 2**20, 512 * 2**10)
# A copy reads every feature once. It pays if the levels below would read as many anyway.
_LEVELS_BELOW_A_BLOCK = 10

_COPIES_ROOM = N_COPIES * MOST_COPIED_CELLS
_FRESH_SLOTS = np.pad(np.arange(N_BUFFERS), (0, (N_SLOT_FIELDS - 1) * N_BUFFERS))
_NO_LABELS = np.zeros(0, np.uint16)


def frozen(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view, so that kernels see one type however the array arrived."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@kernel
def _pack_entries(counts: np.ndarray, labels: np.ndarray, entries: np.ndarray) -> None:
    count_of, label_of, packed, n_packed = pointer(counts), pointer(labels), pointer(entries), 0
    for row in range(len(counts)):
        count, label = signed(count_of[row]), signed(label_of[row]) if len(labels) else 0
        packed[n_packed] = (label << LABEL_SHIFT) | (count << COUNT_SHIFT) | row
        n_packed += count > 0


def make_work(
    recipe: Recipe, tree: int, rows: Rows, counts: np.ndarray, n_node_rows: int = 0
) -> tuple[Work, Record, int]:
    """Lay out the rows whose count is not 0. Returns the scratch, the settings and their number.

    `n_node_rows` is the size of the whole node, where these rows are only a slice of it.
    """
    n_drawn = int(np.count_nonzero(counts))
    # An odd number of cache lines keeps the rows of one buffer out of each other's cache sets.
    capacity = ((n_drawn + 2 * STEP) // 32 + 1 | 1) * 32
    weighted = rows.weights is not None
    settings = recipe.settings(weighted)
    settings["capacity"] = capacity

    n_targets, n_features, code_type = recipe.n_targets, len(recipe.n_levels), rows.codes.dtype
    entries = np.empty(capacity, np.int64)
    _pack_entries(frozen(counts), frozen(_NO_LABELS if n_targets else rows.targets), entries)
    reals = np.empty((n_targets + weighted, capacity))
    amounts = np.empty((n_targets + 2, capacity), np.int64)
    if len(reals):
        drawn = np.bitwise_and(entries[:n_drawn], ROW_MASK, out=amounts[0, :n_drawn])
        for target in range(n_targets):
            rows.targets[target].take(drawn, out=reals[target, :n_drawn], mode="clip")
        if rows.weights is not None:
            np.multiply(rows.weights.take(drawn), counts.take(drawn), out=reals[-1, :n_drawn])

    n_lanes, most_levels = recipe.width + 2, int(recipe.n_levels.max())
    settings["level_capacity"] = most_levels + 1
    n_node_rows = max(n_node_rows, n_drawn)
    if recipe.rules.max_bins is None:
        n_cells = 2 * n_node_rows + (MIN_WINDOW + 2) * n_lanes
    else:
        n_cells = (max(recipe.rules.max_bins, COMPARE_UP_TO) + 1) * n_lanes
    n_level_cells = min(most_levels * n_lanes, max(CELLS_PER_ROW * n_node_rows, n_cells)) + n_lanes
    work = Work(
        entries=entries,
        reals=reals,
        n_levels=frozen(recipe.n_levels),
        monotonic=np.array(recipe.rules.monotonic or np.zeros(n_features), np.int8),
        rows=np.empty(capacity, np.uint32),
        labels=np.empty(capacity, np.uint16),
        amounts=amounts,
        codes=np.empty((N_BUFFERS + SLOTS, capacity), code_type),
        sorting=np.empty(
            2 * max(most_levels + 1, 0 if recipe.rules.max_bins else n_drawn), np.int64
        ),
        target_ranges=np.zeros(2 * n_targets),
        class_sums=np.zeros(recipe.n_classes * SLOTS, np.int64),
        class_lanes=np.empty(recipe.n_classes + 1, np.uint16),
        totals=np.zeros(n_targets + 1, np.int64),
        sums=np.empty(n_lanes),
        running=np.empty(n_lanes * SLOTS, np.int64),
        histogram=np.empty(max(n_cells * SLOTS, _COPIES_ROOM), np.int64),
        slots=_FRESH_SLOTS.copy(),
        order=recipe.features_of(tree),
        swaps=np.empty(n_features, np.int64),
        candidates=np.empty(n_features + 1, np.int32),
        is_constant=np.zeros(n_features, np.int8),
        constants=np.empty(n_features, np.int32),
        level_sums=np.empty(max(n_level_cells * SLOTS, _COPIES_ROOM), np.int64),
        level_ranks=np.empty((N_BUFFERS, most_levels + 1), code_type),
        level_shuffles=recipe.level_shuffles(tree).astype(code_type, copy=False),
        level_offsets=frozen(recipe.level_offsets),
    )
    return work, settings, n_drawn


def make_sources(recipe: Recipe, codes: np.ndarray) -> Sources:
    rules, (n_features, n_rows) = recipe.rules, codes.shape
    pays = rules.features_per_tree <= _LEVELS_BELOW_A_BLOCK * rules.max_features
    room = [n_rows, 0, 0]
    if pays and not rules.max_leaf_nodes and codes.nbytes > 2 * _BLOCK_BYTES[-1]:
        fitting = (size // (n_features * codes.itemsize) for size in _BLOCK_BYTES)
        room[1:] = (min(size, n_rows // MIN_THINNING) for size in fitting)
    first, second = ((size + STEP) * n_features for size in room[1:])
    return Sources(
        table=frozen(codes),
        blocks=np.empty(first + second, codes.dtype),
        starts=np.array([0, 0, first]),
        room=np.array(room),
        strides=np.array([n_rows, 0, 0]),
    )
