"""The one grower: take a waiting node, and make it a leaf or a split with two waiting children."""

from daskforest.tree.blocks import Sources, codes_of, move_closer
from daskforest.tree.compiler import inline, kernel, routine
from daskforest.tree.criteria import gain, is_worth_it, may_split
from daskforest.tree.draft import Draft, copy_pending, write_child, write_leaf, write_split
from daskforest.tree.excerpts import Excerpts, excerpt_of, make_excerpt
from daskforest.tree.histogram import slot_codes
from daskforest.tree.layout import BEST, SLOT_KIND, SLOT_MISSING, Work
from daskforest.tree.listing import Lists
from daskforest.tree.partition import codes_beside_cut, partition
from daskforest.tree.pointers import Record, pointers
from daskforest.tree.rarities import Rarities
from daskforest.tree.search import find_split
from daskforest.tree.totals import summarise


@inline
def _comes_first(draft: Draft, one: int, other: int) -> bool:
    return draft.gains[one] > draft.gains[other] or (
        draft.gains[one] == draft.gains[other] and one < other
    )


@routine
def _push_heap(draft: Draft, used: Record, split: int) -> None:
    place = used.heap
    used.heap += 1
    while place and _comes_first(draft, split, draft.heap[(place - 1) >> 1]):
        draft.heap[place] = draft.heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    draft.heap[place] = split


@routine
def _take_best_split(settings: Record, draft: Draft, used: Record) -> None:
    """Best-first growth: release the best split's children or, past the limit, make it a leaf."""
    heap, best = draft.heap, draft.heap[0]
    n_leaves = used.leaves + used.heap
    used.heap -= 1
    moved, place = heap[used.heap], 0
    while 2 * place + 1 < used.heap:
        child = 2 * place + 1
        child += child + 1 < used.heap and _comes_first(draft, heap[child + 1], heap[child])
        if _comes_first(draft, moved, heap[child]):
            break
        heap[place], place = heap[child], child
    heap[place] = moved
    if n_leaves < settings.max_leaves:
        copy_pending(draft.stack[0], draft.waiting[3 * best + 1])
        copy_pending(draft.stack[1], draft.waiting[3 * best + 2])
        used.stack = 2
    else:
        copy_pending(draft.stack[0], draft.waiting[3 * best])
        draft.stack[0].depth, used.stack = settings.max_depth, 1


@inline
def _cut(
    work: Work,
    settings: Record,
    node: Record,
    sources: Sources,
    rarities: Rarities,
    excerpts: Excerpts,
    lists: Lists | None,
    draft: Draft,
    used: Record,
) -> bool:
    """Split the node if a cut is worth it, and queue its children."""
    if lists is not None:
        make_excerpt(work, settings, node, rarities, excerpts)
        block, excerpt = 0, excerpt_of(rarities, excerpts, node.source)
    else:
        move_closer(work, settings, node, sources)
        block, excerpt = node.source, excerpt_of(rarities, excerpts, 0)
    codes, stride = codes_of(sources, block), sources.strides[block]
    find_split(work, settings, node, codes, stride, excerpt, lists)
    if node.feature < 0:
        return False
    decrease = gain(work, settings, node)
    if not is_worth_it(settings, decrease):
        return False
    best_codes = slot_codes(work, settings, BEST)
    beside = codes_beside_cut(best_codes, node.n_rows, node.cut)
    n_left = partition(work, settings, node, best_codes)
    if not work.slots[SLOT_MISSING + BEST]:
        node.missing_left = 2 * n_left >= node.n_rows
    split = write_split(work, settings, node, draft, used, work.slots[SLOT_KIND + BEST], beside)
    draft.gains[split] = decrease
    if settings.max_leaves:
        copy_pending(draft.waiting[3 * split], node)
        queue, place = draft.waiting, 3 * split + 1
        _push_heap(draft, used, split)
    else:
        queue, place = draft.stack, used.stack
        used.stack += 2
    write_child(work, node, split, n_left, 1, queue[place])
    write_child(work, node, split, n_left, 0, queue[place + 1])
    return True


@inline
def has_room(used: Record, room: Record) -> bool:
    return (
        (used.splits < room.splits)
        & (used.leaves < room.leaves)
        & (used.values < room.values)
        & (used.words < room.words)
        & (used.stack < room.stack)
    )


@kernel
def grow_nodes(
    work_arrays: Work,
    settings: Record,
    node: Record,
    source_arrays: Sources,
    rarity_arrays: Rarities,
    excerpt_arrays: Excerpts,
    list_arrays: Lists | None,
    draft_arrays: Draft,
    used: Record,
    room: Record,
) -> bool:
    """Grow until no node waits. Returns False if the draft needs more room; then call again."""
    work, sources, draft = pointers(work_arrays), pointers(source_arrays), pointers(draft_arrays)
    rarities, excerpts = pointers(rarity_arrays), pointers(excerpt_arrays)
    lists = pointers(list_arrays)
    while used.stack or used.heap:
        if not has_room(used, room):
            return False
        if not used.stack:
            _take_best_split(settings, draft, used)
        used.stack -= 1
        pending = draft.stack[used.stack]
        copy_pending(node, pending)
        if settings.max_leaves:
            node.n_constant = 0  # the stack of constant features serves depth-first growth only
        for index in range(node.n_constant, used.constants):
            work.is_constant[work.constants[index]] = 0
        summarise(work, settings, node)
        if settings.root_weight == 0:
            settings.root_weight = node.weight / node.weight_scale
        was_cut = may_split(work, settings, node) and _cut(
            work, settings, node, sources, rarities, excerpts, lists, draft, used
        )
        used.constants = node.n_constant
        if not was_cut:
            write_leaf(work, settings, node, draft, used)
    return True
