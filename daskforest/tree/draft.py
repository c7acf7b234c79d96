"""The tree under construction, and how a node is written into it."""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, routine
from daskforest.tree.keys import derive
from daskforest.tree.layout import BEST, Work
from daskforest.tree.levels import slot_ranks
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    LEFT_WORD,
    LEVEL_SET,
    NUMBER,
    RULE_WORD,
    n_set_words,
    split_words,
    threshold_of,
)
from daskforest.tree.pointers import Record, retype, signed
from daskforest.tree.totals import target_origin

# How much of each of a draft's arrays is in use, or how much room there is.
_COUNTED = ("splits", "leaves", "values", "words", "stack", "heap", "constants")
SIZES = np.dtype([(name, "i8") for name in _COUNTED])


class Draft(NamedTuple):
    splits: np.ndarray  # as words
    gains: np.ndarray
    level_sets: np.ndarray
    leaf_rows: np.ndarray
    leaf_weights: np.ndarray
    leaf_slots: np.ndarray
    values: np.ndarray
    heap: np.ndarray  # splits that wait their turn in best-first growth
    stack: np.ndarray  # of PENDING
    waiting: np.ndarray  # of PENDING, three per split in best-first growth: itself, left, right


@inline
def _link(draft: Draft, node: Record, reference: int) -> None:
    if node.link >= 0:
        split_words(draft.splits, node.link >> 1)[LEFT_WORD + (node.link & 1)] = reference


@routine
def write_leaf(work: Work, settings: Record, node: Record, draft: Draft, used: Record) -> None:
    leaf = used.leaves
    used.leaves += 1
    _link(draft, node, ~leaf)
    draft.leaf_rows[leaf], draft.leaf_weights[leaf] = node.n_rows, node.weight / node.weight_scale
    if settings.n_classes:
        if node.pure and not settings.monotonic:
            draft.leaf_slots[leaf] = ~node.label
            return
        draft.leaf_slots[leaf] = used.values
    width = settings.n_classes + settings.n_targets
    first = used.values * width
    used.values += 1
    for label in range(settings.n_classes):
        index = work.class_lanes[label]
        total = work.sums[index] if work.class_lanes[label + 1] > index else 0.0
        draft.values[first + label] = total / node.weight
    for target in range(settings.n_targets):
        mean = work.sums[target] / node.weight / node.target_boost / node.target_unit
        draft.values[first + target] = target_origin(work, settings, target) + mean
    if settings.monotonic:
        bounded = min(max(draft.values[first + width - 1], node.lower), node.upper)
        draft.values[first] = 1.0 - bounded  # with one target, the next line overwrites this
        draft.values[first + width - 1] = bounded


@routine
def _write_level_set(work: Work, settings: Record, node: Record, draft: Draft, used: Record) -> int:
    """Levels that the node has not seen go the way of missing values."""
    first, n_levels = used.words, work.n_levels[node.feature]
    used.words += n_set_words(n_levels)
    for word in range(first, used.words):
        draft.level_sets[word] = 0
    for level in range(n_levels):
        rank = slot_ranks(work, settings, BEST)[level + 1]
        goes_left = rank <= node.cut if rank else node.missing_left != 0
        draft.level_sets[first + (level >> 6)] |= signed(goes_left) << (level & 63)
    return first


@inline
def write_split(
    work: Work,
    settings: Record,
    node: Record,
    draft: Draft,
    used: Record,
    kind: int,
    beside: tuple[int, int],
) -> int:
    """Append the node's cut, given the codes on either side of it. Returns the split's number."""
    index, feature = used.splits, node.feature
    used.splits += 1
    _link(draft, node, index)
    below, above = beside
    split = split_words(draft.splits, index)
    if kind == NUMBER:
        retype(split, np.int64)[0] = (above << 32) | below  # see `place_thresholds`
    elif kind == LEVEL_SET:
        threshold_of(split)[0] = _write_level_set(work, settings, node, draft, used)
    else:
        threshold_of(split)[0] = (below + above) >> 1 if above else work.n_levels[feature]
    split[RULE_WORD] = (feature << FEATURE_SHIFT) | kind | node.missing_left
    return index


@inline
def copy_pending(target: Record, source: Record) -> None:
    target.start, target.stop, target.depth = source.start, source.stop, source.depth
    target.key, target.link, target.source = source.key, source.link, source.source
    target.n_constant, target.lower, target.upper = source.n_constant, source.lower, source.upper


@inline
def write_child(
    work: Work, node: Record, split: int, n_left: int, side: int, child: Record
) -> None:
    copy_pending(child, node)
    child.depth, child.key, child.link = node.depth + 1, derive(node.key, side), 2 * split + side
    if side:
        child.start = node.start + n_left
    else:
        child.stop = node.start + n_left
    direction = work.monotonic[node.feature] * (2 * side - 1)
    if direction > 0:
        child.lower = node.middle
    elif direction < 0:
        child.upper = node.middle
