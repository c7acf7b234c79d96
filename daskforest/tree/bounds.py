"""How much a feature could gain at most, from the few rows in which it has a rare code.

One side of any cut holds only such rows. Say that they weigh w of the node's W, and that their lanes
sum to S, where the node's means are M. With SQUARES the cut gains |S - wM|² / w × W / (W - w). Most
features of a sparse table cannot reach the best gain so far, and need no histogram.
"""

from daskforest.tree.compiler import inline
from daskforest.tree.layout import Work
from daskforest.tree.pointers import Pointer, Record, advance
from daskforest.tree.totals import weight_amounts, weight_mask

_SLACK = 1 - 1e-9  # far more than rounding moves a score


@inline
def _most_by_class(
    work: Work, settings: Record, node: Record, base: float, places: Pointer, n_places: int
) -> tuple[float, int]:
    """|S - wM|² / w is an average over the classes of S + w(|M|² - 2M), so at most the largest."""
    sums, mask, weight, most = work.running, weight_mask(settings), 0, 0.0
    for i in range(n_places):
        sums[work.labels[places[i]]] = 0
    for i in range(n_places):
        amount = work.amounts[places[i]] & mask
        sums[work.labels[places[i]]] += amount
        weight += amount
    per_weight = 1 / node.weight
    for i in range(n_places):
        lane = work.labels[places[i]]
        slope = (base - 2 * work.sums[lane]) * per_weight
        most = max(most, sums[lane] + max(slope * sums[lane], slope * weight))
    return most, weight


@inline
def _most_by_target(
    work: Work, settings: Record, node: Record, places: Pointer, n_places: int
) -> tuple[float, int]:
    """No more than if each row above the mean were set apart alone, or each row below it."""
    weights, mask, weight, most = weight_amounts(work, settings), weight_mask(settings), 0, 0.0
    for target in range(settings.n_targets):
        amounts = advance(work.amounts, target * settings.capacity)
        mean = work.sums[target] / node.weight
        weight, above, below = 0, 0.0, 0.0
        for i in range(n_places):
            own = weights[places[i]] & mask
            gap = amounts[places[i]] - own * mean
            square = gap * abs(gap) / own
            weight, above, below = weight + own, above + max(square, 0.0), below - min(square, 0.0)
        most += max(above, below)
    return most, weight


@inline
def is_hopeless(
    work: Work, settings: Record, node: Record, base: float, places: Pointer, n_places: int
) -> bool:
    """Whether setting any of these rows apart scores below the best cut. `base` is the node's score."""
    if settings.n_classes:
        most, weight = _most_by_class(work, settings, node, base, places, n_places)
    else:
        most, weight = _most_by_target(work, settings, node, places, n_places)
    lead = node.score * _SLACK - base
    return (2 * weight <= node.weight) & (most * node.weight < lead * (node.weight - weight))
