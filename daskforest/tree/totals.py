"""A node's rows as integer *amounts*, and their totals.

Integer sums do not depend on the order of the rows or on how they are sliced, which is what makes a
forest repeatable on any cluster. Weights and real targets are scaled anew in each node, by powers of
two, to fill the 51 bits that a sum may take. So an outlier costs precision only until a split sets
it apart. The stages are separate because a node that spans partitions combines after each:

    measure (maxima) -> choose_scales -> tally (sums) -> settle
"""

import numpy as np

from daskforest.tree.arithmetic import (
    SUM_BITS,
    exponent_above,
    log2,
    power_of_two,
    to_float,
    to_integer,
)
from daskforest.tree.compiler import inline, routine
from daskforest.tree.layout import (
    COUNT_SHIFT,
    LABEL_SHIFT,
    LOGS,
    ROW_COUNT_SHIFT,
    SLOTS,
    STEP,
    Work,
)
from daskforest.tree.pointers import Pointer, Record, advance, bit_length, signed
from daskforest.tree.simd import (
    Vector,
    convert,
    first_lanes,
    gather,
    integer_sum,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    store,
    where,
)


@inline
def packs_rows(settings: Record) -> bool:
    """Whether weight lanes count rows too. Rows matter only to `min_samples_leaf`."""
    return (settings.min_leaf_rows > 1) & (settings.weighted == 0)


@inline
def counts_rows_apart(settings: Record) -> bool:
    """Whether rows need a lane of their own, which then comes last."""
    return (settings["min_leaf_rows"] > 1) & (settings["weighted"] != 0)  # Python calls this too


@inline
def weight_mask(settings: Record) -> int:
    return (1 << ROW_COUNT_SHIFT) - 1 if packs_rows(settings) else -1


@inline
def weight_amounts(work: Work, settings: Record) -> Pointer:
    return advance(work.amounts, settings.n_targets * settings.capacity)


@inline
def _last_step(n_rows: int) -> int:
    """Where the last vector of rows starts. Only that one needs a mask."""
    return (n_rows - 1) & -STEP


@inline
def _extremes(values: Pointer, n_rows: int) -> tuple[float, float]:
    last = _last_step(n_rows)
    low = high = where(first_lanes(n_rows - last, STEP), load(values, last, STEP), values[0])
    for i in range(0, last, STEP):
        low, high = minimum(low, load(values, i, STEP)), maximum(high, load(values, i, STEP))
    return smallest(low), largest(high)


@inline
def _unpack(work: Work, weights: Pointer, one_row: int, i: int, entries: Vector) -> Vector:
    """Write the rows, labels and weights of STEP entries, and return their counts."""
    upper = convert(entries >> COUNT_SHIFT, np.int32)
    store(work.rows, i, convert(entries, np.uint32))
    store(work.labels, i, convert(upper >> (LABEL_SHIFT - COUNT_SHIFT), np.uint16))
    store(weights, i, ((entries >> COUNT_SHIFT) & 0xFFFF) + one_row)
    return upper & 0xFFFF


@inline
def measure(work: Work, settings: Record, node: Record) -> None:
    """Unpack the node's entries, and find its greatest weight and the range of each target."""
    n_rows = node.stop - node.start
    entries, weights = advance(work.entries, node.start), weight_amounts(work, settings)
    one_row, last = signed(packs_rows(settings)) << ROW_COUNT_SHIFT, _last_step(n_rows)
    # The padding repeats the first row with no weight, so later loops need no tail.
    inside = first_lanes(n_rows - last, STEP)
    most = _unpack(
        work, weights, one_row, last, where(inside, load(entries, last, STEP), entries[0])
    )
    store(weights, last, where(inside, load(weights, last, STEP), 0))
    for i in range(0, last, STEP):
        most = maximum(most, _unpack(work, weights, one_row, i, load(entries, i, STEP)))
    node.n_rows, node.max_weight = n_rows, largest(most)
    for column in range(settings.n_targets + settings.weighted):
        low, high = _extremes(advance(work.reals, column * settings.capacity + node.start), n_rows)
        if column < settings.n_targets:
            work.target_ranges[2 * column], work.target_ranges[2 * column + 1] = low, high
        else:
            node.max_weight = high


@inline
def target_origin(work: Work, settings: Record, target: int) -> float:
    """What is subtracted from a target. Squared error ignores a shift; logarithms do not."""
    return 0.0 if settings.score == LOGS else work.target_ranges[2 * target]


@inline
def choose_scales(work: Work, settings: Record, node: Record) -> None:
    headroom = power_of_two(SUM_BITS - bit_length(node.n_rows) - exponent_above(node.max_weight))
    node.weight_scale = headroom if settings.weighted else 1.0
    node.target_unit = node.target_boost = 1.0
    if settings.n_targets:
        widest = 0.0
        for target in range(settings.n_targets):
            reach = work.target_ranges[2 * target + 1] - target_origin(work, settings, target)
            widest = max(widest, reach)
        node.target_unit = power_of_two(-exponent_above(widest))
        node.target_boost = 1.0 if settings.weighted else headroom


@routine
def _scale_weights(work: Work, settings: Record, node: Record) -> None:
    n_rows, scale, amounts = (
        node.stop - node.start,
        node.weight_scale,
        weight_amounts(work, settings),
    )
    weights = advance(work.reals, settings.n_targets * settings.capacity + node.start)
    for i in range(0, n_rows, STEP):
        # A row with any weight keeps some, so that no side of a cut is weightless.
        scaled = to_integer(maximum(load(weights, i, STEP) * scale, 1.0))
        inside = first_lanes(n_rows - i, STEP)
        store(amounts, i, where(inside, scaled, 0))
        if counts_rows_apart(settings):
            store(amounts, settings.capacity + i, where(inside, splat(1, STEP), 0))


@inline
def _tally_classes(work: Work, settings: Record, n_rows: int) -> None:
    sums, amounts = work.class_sums, weight_amounts(work, settings)
    if settings.n_classes == 2:
        both = second = splat(0, SLOTS)
        for i in range(0, n_rows, SLOTS):
            step = load(amounts, i, SLOTS)
            both, second = both + step, second + where(load(work.labels, i, SLOTS) == 0, 0, step)
        store(sums, 0, both - second)
        store(sums, SLOTS, second)
        return
    # Neighbouring rows add to different cells, so a common class does not wait for its own store.
    for label in range(settings.n_classes):
        store(sums, label * SLOTS, splat(0, SLOTS))
    for i in range(0, n_rows, SLOTS):
        for slot in range(SLOTS):
            sums[work.labels[i + slot] * SLOTS + slot] += amounts[i + slot]


@inline
def _tally_targets(work: Work, settings: Record, node: Record) -> None:
    n_rows, weights = node.stop - node.start, weight_amounts(work, settings)
    unit, boost, mask = node.target_unit, node.target_boost, weight_mask(settings)
    own_loss = splat(0, STEP)
    for target in range(settings.n_targets):
        values = advance(work.reals, target * settings.capacity + node.start)
        amounts = advance(work.amounts, target * settings.capacity)
        origin = target_origin(work, settings, target)
        total = total_weight = splat(0, STEP)
        for i in range(0, n_rows, STEP):
            # The padding has no weight, but may hold any bits.
            share = minimum(maximum((load(values, i, STEP) - origin) * unit, 0.0), 1.0)
            weight = load(weights, i, STEP)
            scaled = to_float(weight & mask) * boost * share
            amount = to_integer(scaled)
            store(amounts, i, amount)
            total, total_weight = total + amount, total_weight + weight
            if settings.min_impurity > 0:
                factor = log2(share) * -1.0 if settings.score == LOGS else share
                own_loss += to_integer(scaled * factor)
        work.totals[target] = integer_sum(total)
        work.totals[settings.n_targets] = integer_sum(total_weight)
    node.own_loss = integer_sum(own_loss)


@inline
def tally(work: Work, settings: Record, node: Record) -> None:
    """Write each row's amounts, and add them up in `class_sums` or `totals`."""
    if settings.weighted:
        _scale_weights(work, settings, node)
    if settings.n_classes:
        _tally_classes(work, settings, node.stop - node.start)
    else:
        _tally_targets(work, settings, node)


@inline
def settle(work: Work, settings: Record, node: Record) -> None:
    """Lay out the node's lanes. Absent classes get none, which shortens every scan below."""
    mask, n_targets = weight_mask(settings), settings.n_targets
    n_sums = weight = last_label = 0
    for label in range(settings.n_classes):
        total = integer_sum(load(work.class_sums, label * SLOTS, SLOTS)) & mask
        work.class_lanes[label], work.sums[n_sums] = n_sums, total
        n_sums += total > 0
        weight += total
        last_label = label if total else last_label
    work.class_lanes[settings.n_classes], node.label = n_sums, last_label
    pure = n_sums <= 1
    if n_targets:
        n_sums, weight = n_targets, work.totals[n_targets] & mask
        for target in range(n_targets):
            work.sums[target] = work.totals[target]
            pure &= work.target_ranges[2 * target] == work.target_ranges[2 * target + 1]
    node.n_sums, node.weight, node.pure = n_sums, weight, pure
    node.n_lanes = n_sums + (n_targets > 0) + counts_rows_apart(settings)


@inline
def assign_lanes(work: Work, settings: Record, node: Record) -> None:
    """Replace the rows' labels by their lanes."""
    if node.n_sums < settings.n_classes:
        for i in range(0, node.n_rows, STEP):
            store(work.labels, i, gather(work.class_lanes, work.labels, i, STEP))


@routine
def summarise(work: Work, settings: Record, node: Record) -> None:
    """All four stages, for a node whose rows are all here."""
    measure(work, settings, node)
    choose_scales(work, settings, node)
    tally(work, settings, node)
    settle(work, settings, node)
