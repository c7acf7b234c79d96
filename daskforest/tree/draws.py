"""A node's random order of the features, and which of them are known to be constant in it."""

from daskforest.tree.compiler import inline
from daskforest.tree.keys import FIRST_DRAW, below, derive
from daskforest.tree.layout import Work
from daskforest.tree.pointers import Pointer, Record

_LONG_RUN = 16


@inline
def draw_features(
    work: Work, settings: Record, node: Record, is_skipped: Pointer, n_drawn: int, n_wanted: int
) -> tuple[int, int]:
    """Go on with the node's shuffle of the features until `n_wanted` are in `candidates`.

    Features known to be constant are drawn like the others and then passed over, so the result is
    the same with or without that knowledge. Returns how many are drawn, and how many candidates.
    """
    order, n_features, key = work.order, settings.n_features, node.key
    first, n_found = n_drawn, 0
    while (n_found < n_wanted) & (n_drawn < n_features):
        other = n_drawn + below(derive(key, FIRST_DRAW + n_drawn), n_features - n_drawn)
        feature = order[other]
        order[other], work.swaps[n_drawn] = order[n_drawn], (other << 32) | feature
        n_drawn += 1
        # Where most features are skipped, a branch is well predicted and lets the draws overlap.
        if n_drawn > first + _LONG_RUN + 4 * n_found and is_skipped[feature]:
            continue
        work.candidates[n_found] = feature
        n_found += 1 - is_skipped[feature]
    return n_drawn, n_found


@inline
def undo_draws(work: Work, n_drawn: int) -> None:
    for index in range(n_drawn - 1, -1, -1):
        work.order[work.swaps[index] >> 32] = work.swaps[index] & 0xFFFFFFFF


@inline
def mark_constant(work: Work, node: Record, feature: int) -> None:
    work.constants[node.n_constant] = feature
    node.n_constant += 1 - work.is_constant[feature]
    work.is_constant[feature] = 1
