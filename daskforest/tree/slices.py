"""The grower's stages, one call at a time, for a node whose rows are spread over several slices.

Each kernel only lends Python a function that `grow_nodes` uses, so both give the same tree.
"""

import numpy as np

from daskforest.tree.compiler import kernel
from daskforest.tree.criteria import gain, is_worth_it, may_split
from daskforest.tree.draft import Draft, write_child, write_leaf, write_split
from daskforest.tree.draws import draw_features, undo_draws
from daskforest.tree.histogram import (
    bin_as_is,
    bin_evenly,
    bin_limit,
    bins_of,
    fill_histogram,
    gather_codes,
    last_code_of_bin,
    slot_codes,
)
from daskforest.tree.layout import ROW_MASK, STEP, Work
from daskforest.tree.levels import may_order_by_target, order_by_target
from daskforest.tree.partition import codes_beside_cut, partition
from daskforest.tree.pointers import Record, advance, pointer, pointers
from daskforest.tree.scan import scan_histogram
from daskforest.tree.search import forget_cut
from daskforest.tree.simd import load, store
from daskforest.tree.totals import choose_scales, measure, settle, tally


@kernel
def measure_slice(arrays: Work, settings: Record, node: Record) -> None:
    measure(pointers(arrays), settings, node)


@kernel
def tally_slice(arrays: Work, settings: Record, node: Record) -> None:
    """Needs the whole node's `n_rows`, `max_weight` and `target_ranges`."""
    work = pointers(arrays)
    choose_scales(work, settings, node)
    tally(work, settings, node)


@kernel
def read_slice(arrays: Work, settings: Record, node: Record, column: np.ndarray, slot: int) -> None:
    work = pointers(arrays)
    codes = slot_codes(work, settings, slot)
    gather_codes(work, pointer(column), work.rows, node.stop - node.start, codes, slot)


@kernel
def cut_slice(
    arrays: Work, settings: Record, node: Record, column: np.ndarray, order: np.ndarray
) -> tuple[int, tuple[int, int]]:
    """Partition by a column, or by its codes' places in an `order` that is not empty.

    Returns how many rows go left, and the codes beside the cut.
    """
    work, n_rows = pointers(arrays), node.stop - node.start
    codes, entries = work.codes, advance(work.entries, node.start)
    for i in range(n_rows):
        codes[i] = pointer(column)[entries[i] & ROW_MASK]
    for i in range(n_rows if len(order) else 0):
        codes[i] = pointer(order)[codes[i]]
    for i in range(n_rows, n_rows + STEP):
        codes[i] = codes[0]
    return partition(work, settings, node, codes), codes_beside_cut(codes, n_rows, node.cut)


@kernel
def choose_bins(arrays: Work, settings: Record, node: Record, slot: int) -> int:
    """Given the whole node's range in the slot. Returns the number of bins."""
    return bin_evenly(pointers(arrays), node, slot, bin_limit(settings, node))


@kernel
def find_bins(arrays: Work, slot: int, codes: np.ndarray) -> None:
    """Replace int32 codes, a whole number of STEPs, by their bins in the slot."""
    work = pointers(arrays)
    for i in range(0, len(codes), STEP):
        store(pointer(codes), i, bins_of(work, slot, load(pointer(codes), i, STEP)))


@kernel
def sum_slice(
    arrays: Work, settings: Record, node: Record, histogram: np.ndarray, n_bins: int, by_code: bool
) -> None:
    """Sum by slot 0's chosen bins, or by its codes."""
    work = pointers(arrays)
    if by_code:
        bin_as_is(work, 0, 0)
    fill_histogram(work, settings, node, pointer(histogram), n_bins, 0, 1)


@kernel
def draw_for_node(arrays: Work, settings: Record, node: Record, n_wanted: int) -> int:
    work = pointers(arrays)
    n_drawn, n_found = draw_features(work, settings, node, 0, n_wanted)
    undo_draws(work, settings, n_drawn)
    return min(n_found, n_wanted)


@kernel
def open_node(arrays: Work, settings: Record, node: Record) -> bool:
    """From the whole node's totals, say whether it may be cut."""
    work = pointers(arrays)
    choose_scales(work, settings, node)
    settle(work, settings, node)
    forget_cut(node)
    if settings.root_weight == 0:
        settings.root_weight = node.weight / node.weight_scale
    return may_split(work, settings, node)


@kernel
def may_rank_levels(node: Record, n_levels: int) -> bool:
    return may_order_by_target(node, n_levels)


@kernel
def rank_levels(arrays: Work, settings: Record, node: Record, n_levels: int) -> bool:
    return order_by_target(pointers(arrays), settings, node, 0, n_levels)


@kernel
def scan_sums(arrays: Work, settings: Record, node: Record, n_bins: int, width: int) -> None:
    work = pointers(arrays)
    slot, last_bin = scan_histogram(work, settings, node, n_bins, width)
    if slot >= 0:
        node.cut = last_code_of_bin(work, slot, last_bin)


@kernel
def judge_cut(arrays: Work, settings: Record, node: Record) -> tuple[bool, float]:
    decrease = gain(pointers(arrays), settings, node)
    return node.feature >= 0 and is_worth_it(settings, decrease), decrease


@kernel
def describe_child(arrays: Work, node: Record, side: int, child: Record) -> None:
    write_child(pointers(arrays), node, 0, 0, side, child)


@kernel
def draft_node(
    arrays: Work,
    settings: Record,
    node: Record,
    draft: Draft,
    used: Record,
    kind: int,
    beside: tuple[int, int],
) -> None:
    """Write the node: as a split of this kind, or as a leaf if it is negative."""
    work, target = pointers(arrays), pointers(draft)
    if kind < 0:
        write_leaf(work, settings, node, target, used)
    else:
        write_split(work, settings, node, target, used, kind, beside)


@kernel
def copy_nodes(
    codes: np.ndarray, entries: np.ndarray, bounds: np.ndarray, copies: np.ndarray
) -> None:
    """For each (start, stop) of the entries, append the codes of its rows, as features x rows."""
    for feature in range(len(codes)):  # read from memory once, for all the nodes
        column, first = advance(pointer(codes), feature * codes.shape[1]), 0
        for node in range(len(bounds)):
            own, n_rows = (
                advance(pointer(entries), bounds[node, 0]),
                bounds[node, 1] - bounds[node, 0],
            )
            line = advance(pointer(copies), first + feature * n_rows)
            for i in range(n_rows):
                line[i] = column[own[i] & ROW_MASK]
            first += len(codes) * n_rows
