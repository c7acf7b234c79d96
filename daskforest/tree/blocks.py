"""Blocks: a subtree's codes, copied together so that they fit a cache.

Deep in a tree a node's rows are far apart, so each code costs a cache miss. One copy pays that once for
the whole subtree. It is cheapest from a second table, laid out by row, if there is room for one.
"""

from typing import NamedTuple

import numpy as np

from daskforest.tree.compiler import inline, routine
from daskforest.tree.draws import mark_constant
from daskforest.tree.histogram import gather_codes
from daskforest.tree.layout import ROW_MASK, STEP, Work, odd_lines
from daskforest.tree.pointers import Pointer, Record, advance, frozen, signed
from daskforest.tree.recipe import Rules
from daskforest.tree.transposing import bytes_per_row, padded_width, transpose

_BLOCK_BYTES = (16 * 2**20, 512 * 2**10)  # a share of the last cache level, and of L2
_LEAST_ROWS, _LEAST_LEVELS = 64, 4
_MOST_BLOCKS = len(_BLOCK_BYTES)
_LEAST_THINNING = 4  # a block is worth making if its source has this many times its rows
# A copy reads every feature. It pays if a split reads at least one in so many.
_SHARE_BY_FEATURE, _SHARE_BY_ROW = 10, 40


class Sources(NamedTuple):
    """Where codes are read from: the table, then ever smaller blocks."""

    table: np.ndarray  # features x rows
    by_row: np.ndarray  # rows x width
    width: int  # 0 if there is no table by row
    origins: np.ndarray  # where each row of the first block, then of the second, starts in `by_row`
    blocks: np.ndarray
    starts: np.ndarray  # per source: where its block begins
    room: np.ndarray  # per source: the rows that its block can take
    strides: np.ndarray  # per source: the distance between its features


def blocks_pay(rules: Rules, n_features: int, table_bytes: int, by_row: bool) -> bool:
    is_deep = not rules.max_leaf_nodes and (
        rules.max_depth is None or rules.max_depth > 2 * _LEAST_LEVELS
    )
    n_copied, share = (
        (n_features, _SHARE_BY_ROW) if by_row else (rules.features_per_tree, _SHARE_BY_FEATURE)
    )
    reads_enough = n_copied <= share * rules.max_features
    return is_deep and reads_enough and table_bytes > 2 * _BLOCK_BYTES[-1]


def make_sources(
    rules: Rules, codes: np.ndarray, by_row: np.ndarray | None, is_indexed: bool
) -> Sources:
    """An indexed table gets no blocks, since its codes are not read."""
    width, n_rows = padded_width(len(codes)), codes.shape[1]
    room = [n_rows, 0, 0]
    if not is_indexed and blocks_pay(rules, len(codes), codes.nbytes, by_row is not None):
        fitting = (size // bytes_per_row(codes) for size in _BLOCK_BYTES)
        room[1:] = (min(size, n_rows // _LEAST_THINNING) for size in fitting)
    first, second = (size and odd_lines(size) * width for size in room[1:])
    return Sources(
        table=frozen(codes),
        by_row=np.empty((0, 0), codes.dtype) if by_row is None else by_row,
        width=0 if by_row is None else width,
        origins=np.empty(room[1] + room[2] + 2 * STEP, np.int64),
        blocks=np.empty(first + second, codes.dtype),
        starts=np.array([0, 0, first]),
        room=np.array(room),
        strides=np.array([n_rows, 0, 0]),
    )


@inline
def codes_of(sources: Sources, source: int) -> Pointer:
    return advance(sources.blocks, sources.starts[source]) if source else sources.table


@routine
def _fill_block(work: Work, settings: Record, node: Record, sources: Sources, new: int) -> None:
    old, n_rows, block = node.source, node.n_rows, codes_of(sources, new)
    n_padded = (n_rows + STEP - 1) & -STEP
    stride = sources.strides[new] = odd_lines(n_rows)
    if sources.width:
        origins = advance(sources.origins, (new - 1) * (sources.room[1] + STEP))
        for i in range(n_padded):
            row = signed(work.rows[i])
            origins[i] = sources.origins[row] if old else row * sources.width
        transpose(sources.by_row, origins, n_rows, sources.width, block, stride)
    for index in range(0 if sources.width else settings.n_features):
        feature = work.order[index]
        if not work.is_constant[feature]:
            column = advance(codes_of(sources, old), feature * sources.strides[old])
            if not gather_codes(
                work, column, work.rows, n_rows, advance(block, feature * stride), 0
            ):
                mark_constant(work, node, feature)
    entries = advance(work.entries, node.start)
    for i in range(n_rows):
        work.rows[i], entries[i] = i, (entries[i] & ~ROW_MASK) | i
    for i in range(n_rows, n_padded):
        work.rows[i] = 0
    node.source = new


@inline
def move_closer(work: Work, settings: Record, node: Record, sources: Sources) -> None:
    """Give the node the smallest block that it fits, if that is worth a copy."""
    # Growth is depth first, so every node that used a block is finished before it is overwritten.
    new, is_thin = node.source, node.n_rows <= sources.strides[node.source] // _LEAST_THINNING
    if is_thin & (node.n_rows >= _LEAST_ROWS) & (node.depth + _LEAST_LEVELS <= settings.max_depth):
        while new < _MOST_BLOCKS and node.n_rows <= sources.room[new + 1]:
            new += 1
    if new != node.source:
        _fill_block(work, settings, node, sources, new)
