"""The records, types and boundary rules that the grower's stages share.

A *code* is a feature value as stored in the binned table: 0 for missing, else the value's rank from
1 (or a category's index plus 1). A *bin* is a range of codes within one node; bin 0 is for missing.
A *lane* is one summed quantity: a class's weight, or a target's weighted sum, the weight, the rows.
A *slot* is one of the features that are searched side by side.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline

SLOTS = 4  # four float64 scores fill a 256-bit register
STEP = 8  # rows per vector; every per-row buffer is padded to allow a whole last step

MAX_ROWS = 2**31 - 1  # rows and draws are counted in 31 bits
MAX_CLASSES = 2**16 - 1
MAX_CELLS = 2**26  # bins times lanes in one histogram, whose cells are numbered in 32 bits

# An *entry* is one distinct row of a tree's sample, in one word so that it moves in one store:
#   | label: 16 bits | times drawn: 16 bits | row: 32 bits |
COUNT_SHIFT, LABEL_SHIFT, ROW_MASK = 32, 48, 2**32 - 1

# Without sample weights, a weight lane counts rows in its upper half: one add updates both.
ROW_COUNT_SHIFT = 32

# Scores. Gini is squared error on one-hot labels, and Poisson deviance has the form of entropy.
SQUARES, LOGS, MAJORITY = 0, 1, 2

SETTINGS = np.dtype(
    [
        ("score", "i8"),
        ("n_classes", "i8"),  # 0 when the targets are real columns
        ("n_targets", "i8"),  # 0 when the target is a label
        ("weighted", "i8"),
        ("needs_positive_sums", "i8"),
        ("monotonic", "i8"),
        ("max_features", "i8"),
        ("max_bins", "i8"),  # 0 tries every distinct value
        ("full_bins_from", "i8"),  # nodes of this many rows get max_bins whatever their size
        ("max_depth", "i8"),
        ("max_leaves", "i8"),  # 0 grows depth first
        ("min_split_rows", "i8"),
        ("min_leaf_rows", "i8"),
        ("min_leaf_fraction", "f8"),
        ("min_impurity", "f8"),
        ("min_decrease", "f8"),
        ("loss_scale", "f8"),  # from summed scores to the criterion's customary unit
        ("root_weight", "f8"),  # 0 until the root is measured
        ("n_features", "i8"),  # that this tree may use
        ("n_table_features", "i8"),
        ("level_capacity", "i8"),  # distance between the rows of level_ranks
        ("capacity", "i8"),  # distance between the rows of a two-dimensional per-row buffer
    ]
)

# A node that waits to be grown. It owns entries[start:stop].
PENDING = np.dtype(
    [
        ("start", "i8"),
        ("stop", "i8"),
        ("depth", "i8"),
        ("key", "i8"),
        ("link", "i8"),  # 2 * the parent split + the side, or -1 for the root
        ("n_constant", "i8"),  # features that its ancestors found constant
        ("source", "i8"),  # the block or the excerpt that its codes are read from
        ("lower", "f8"),  # bounds on its value, under monotonic constraints
        ("upper", "f8"),
    ]
)

# The node being grown, and the best cut found in it so far.
NODE = np.dtype(
    [
        *PENDING.descr,
        ("n_rows", "i8"),
        ("max_weight", "f8"),
        ("weight_scale", "f8"),  # an amount of weight is weight * weight_scale
        ("target_unit", "f8"),  # brings the targets below 1
        ("target_boost", "f8"),  # an amount of target is amount of weight * target * unit * boost
        ("own_loss", "i8"),  # the part of the impurity that no cut changes
        ("n_sums", "i8"),  # the classes present, or the targets
        ("n_lanes", "i8"),
        ("weight", "f8"),  # as an amount
        ("pure", "i8"),
        ("label", "i8"),  # of a pure node
        ("score", "f8"),
        ("tiebreak", "f8"),
        ("feature", "i8"),  # -1 while there is no cut
        ("cut", "i8"),  # the highest code that goes left
        ("missing_left", "i8"),
        ("middle", "f8"),  # halfway between the children's values
    ]
)


@inline
def odd_lines(n_rows: int) -> int:
    """Room for a line of a buffer. An odd number of cache lines keeps lines out of each other's sets."""
    return ((n_rows + 2 * STEP) // 32 + 1 | 1) * 32


class Work(NamedTuple):
    """Scratch for finding one node's split. Compiled code sees each array as a pointer."""

    entries: np.ndarray
    reals: np.ndarray  # (targets, then the weight if any) x capacity, in the order of entries
    n_levels: np.ndarray  # per feature; 0 for a number
    monotonic: np.ndarray  # per feature: -1, 0 or 1
    # Per row of the node
    rows: np.ndarray
    labels: np.ndarray  # replaced by their lanes once the node is to be searched
    amounts: np.ndarray  # (targets, weight, and 1 if rows are counted apart) x capacity
    codes: np.ndarray  # (N_BUFFERS of codes, then SLOTS of ranks) x capacity
    sorting: np.ndarray
    # Per class or lane
    target_ranges: np.ndarray  # lowest and highest of each target
    class_sums: np.ndarray  # classes x SLOTS partial sums
    class_lanes: np.ndarray
    totals: np.ndarray
    sums: np.ndarray  # the first n_sums totals, as floats
    running: np.ndarray
    histogram: np.ndarray  # lanes x bins x SLOTS
    # Per slot
    slots: np.ndarray  # indexed by a field such as SLOT_LOW, plus the slot
    # Per feature
    order: np.ndarray
    swaps: np.ndarray  # what undoes a shuffle, or room to sort features by their turns
    candidates: np.ndarray
    is_constant: np.ndarray
    constants: np.ndarray  # a stack of the features flagged in is_constant
    # Per category level
    level_sums: np.ndarray
    level_ranks: np.ndarray  # per buffer, by code: its place in the node's order by target
    level_shuffles: np.ndarray  # by code: its place in the tree's order, feature after feature
    level_offsets: np.ndarray  # where each feature starts in level_shuffles


# What is known of each slot. One more, BEST, holds on to the codes of the best feature so far.
BEST, N_BUFFERS, N_SLOT_FIELDS = SLOTS, SLOTS + 1, 9
(
    SLOT_BUFFER,  # the row of `codes` that holds its codes
    SLOT_FEATURE,
    SLOT_KIND,
    SLOT_LOW,  # the lowest code that is not missing
    SLOT_HIGH,
    SLOT_MISSING,  # whether any is
    SLOT_BINNED,  # the row of `codes` to bin, as max(code + bias, 0) >> shift
    SLOT_BIAS,
    SLOT_SHIFT,
) = range(0, N_SLOT_FIELDS * N_BUFFERS, N_BUFFERS)
