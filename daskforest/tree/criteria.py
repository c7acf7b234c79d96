"""Scores: what a cut maximises.

With lane sums S and weight W, a node's loss is a term that no cut changes, minus its score:

    SQUARES    sum(S**2) / W            gini, squared_error
    LOGS       sum(S * log2(S / W))     entropy, poisson
    MAJORITY   max(S)                   misclassification

The best cut has the highest sum of its two sides' scores, and the gain is that minus the parent's.
"""

from daskforest.tree.arithmetic import log2
from daskforest.tree.compiler import inline, routine
from daskforest.tree.layout import LOGS, MAJORITY, SLOTS, SQUARES, Work
from daskforest.tree.pointers import Record
from daskforest.tree.simd import Vector, lane, maximum, splat

Terms = tuple[Vector, Vector]  # what a side has gathered from its lanes so far


@inline
def lane_terms(score: int, sums: Vector) -> Terms:
    return sums * (log2(sums) if score == LOGS else sums), sums


@inline
def join_terms(score: int, terms: Terms, more: Terms) -> Terms:
    second = maximum(terms[1], more[1]) if score == MAJORITY else terms[1] + more[1]
    return terms[0] + more[0], second


@inline
def cut_score(
    score: int, left: Terms, left_weight: Vector, right: Terms, right_weight: Vector
) -> tuple[Vector, Vector]:
    """The score of a cut and its tiebreak. With SQUARES, an empty side scores NaN and never wins."""
    if score == LOGS:
        left_score = left[0] - left[1] * log2(left_weight)
        return left_score + (right[0] - right[1] * log2(right_weight)), splat(0.0, SLOTS)
    squares = (left[0] * right_weight + right[0] * left_weight) / (left_weight * right_weight)
    if score == MAJORITY:
        return left[1] + right[1], squares
    return squares, splat(0.0, SLOTS)


@routine
def node_score(work: Work, settings: Record, node: Record) -> float:
    score = settings.score
    terms = splat(0.0, SLOTS), splat(0.0, SLOTS)
    for index in range(node.n_sums):
        terms = join_terms(score, terms, lane_terms(score, splat(work.sums[index], SLOTS)))
    if score == LOGS:
        return lane(terms[0] - terms[1] * log2(splat(node.weight, SLOTS)), 0)
    return lane(terms[1], 0) if score == MAJORITY else lane(terms[0], 0) / node.weight


@inline
def _as_loss(settings: Record, node: Record, scaled: float) -> float:
    """Undo the node's scaling of targets."""
    scale = node.target_unit * node.target_boost
    return settings.loss_scale * (scaled / scale / (scale if settings.score == SQUARES else 1.0))


@inline
def gain(work: Work, settings: Record, node: Record) -> float:
    """How far the node's best cut lowers weight * impurity."""
    scaled = max(node.score - node_score(work, settings, node), 0.0)
    return _as_loss(settings, node, scaled) / node.weight_scale


@routine
def impurity(work: Work, settings: Record, node: Record) -> float:
    """The node's impurity. For real targets this needs `min_impurity`, which turns on `own_loss`."""
    own = 0.0 if settings.score == LOGS else node.weight
    if settings.n_targets and settings.score == LOGS:
        log_boost = lane(log2(splat(node.target_boost, SLOTS)), 0)
        own = -node.own_loss
        for target in range(settings.n_targets):
            own += work.sums[target] * log_boost
    elif settings.n_targets:
        own = node.own_loss * node.target_boost
    return _as_loss(settings, node, own - node_score(work, settings, node)) / node.weight


@inline
def may_split(work: Work, settings: Record, node: Record) -> bool:
    """Whether the rules of depth, size and homogeneity let the node be cut."""
    if node.pure | (node.n_rows < settings.min_split_rows) | (node.depth >= settings.max_depth):
        return False
    return settings.min_impurity == 0 or impurity(work, settings, node) > settings.min_impurity


@inline
def is_worth_it(settings: Record, decrease: float) -> bool:
    # The slack lets a gain that equals the limit pass in spite of rounding.
    return decrease * (1 + 1e-12) >= settings.min_decrease * settings.root_weight
