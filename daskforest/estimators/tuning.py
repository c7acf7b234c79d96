"""Choosing `max_features` and the leaf size, from a few trees of each candidate.

The search climbs one parameter at a time. Its best candidates then get more trees, and the winner
the rest. All draw the same bags, so that luck cancels between them and no tree is grown twice.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from daskforest.cluster.inputs import is_lazy
from daskforest.cluster.partitions import Partitions
from daskforest.cluster.runner import Runner
from daskforest.cluster.sampling import Sample, first_rows_of
from daskforest.cluster.scoring import require_whole
from daskforest.estimators.fitting import Fit
from daskforest.estimators.forests import RandomForest
from daskforest.estimators.parameters import Parameters, feature_count
from daskforest.forest.model import Forest
from daskforest.forest.trials import error_moments, projected_loss
from daskforest.table.part import Part, take_rows
from daskforest.table.targets import Classes
from daskforest.table.units import Numbering

Model = TypeVar("Model", bound=RandomForest)

_LEAF_SIZES, _FIRST_LEAF_SIZE = (1, 2, 4, 8, 16, 32, 64, 128), 4
# Shares of n_estimators, for a first trial and for a finalist. A regressor can afford more: its
# default of every feature at each split is dearer than nearly any candidate.
_CLASSIFIER_SHARES, _REGRESSOR_SHARES, _N_FINALISTS = (0.15, 0.5), (0.25, 1.0), 3
_LEAST_TREES = 8  # a row counts only if two trees leave it out
_CLOSE = 1.05  # times the best loss; a candidate beyond it is no finalist
_MOST_ROWS = 100_000  # that judge a trial
_MOST_KEPT_CELLS = 2**24  # a larger sample of them is read again for each trial


class _Choice(NamedTuple):
    max_features: int
    min_samples_leaf: int


def _sampled(
    sample: Sample, numbering: Numbering | None, classes: Classes, part: Part, index: int
) -> Part:
    """The part's rows of the sample, as `error_moments` takes them."""
    rows, weights = sample.rows(part, index), part.weights()
    return Part(
        take_rows(part.X, rows),
        take_rows(part.y, rows),
        None if weights is None else weights[rows],
        None if numbering is None else numbering.units_among(part, index, classes, rows),
    )


def _moments(
    part: Part, index: int, forest: Forest, cut: Callable[[Part, int], Part] | None
) -> np.ndarray:
    return error_moments(forest, part if cut is None else cut(part, index))


class _Trials:
    """The forests tried so far, and the loss that each promises once it has all its trees."""

    def __init__(
        self, fit: Fit, parameters: Parameters, seed: int, validation: Partitions | None
    ) -> None:
        self._fit, self._parameters, self._seed = fit, parameters, seed
        self._judges = fit.partitions if validation is None else validation
        numbering = fit.numbering if validation is None else None
        fit.schema.check(self._judges.meta)
        first_rows = fit.numbering.first_rows if validation is None else first_rows_of(validation)
        sample = Sample(first_rows, _MOST_ROWS)
        cut = partial(_sampled, sample, numbering, fit.classes)
        is_kept = sample.n_rows * fit.schema.n_features <= _MOST_KEPT_CELLS
        self._cut = None if is_kept else cut
        if is_kept:
            self._judges = self._judges.kept("draw-sample", cut)
        self.first_share, self.final_share = (
            _CLASSIFIER_SHARES if fit.classes else _REGRESSOR_SHARES
        )
        self.forests: dict[_Choice, Forest] = {}
        self.losses: dict[_Choice, float] = {}
        self.sizes: dict[_Choice, int] = {}

    def recipe(self, choice: _Choice) -> Any:
        return self._fit.recipe({**self._parameters, **choice._asdict()}, self._seed)

    def grow(self, choice: _Choice, n_trees: int) -> Forest:
        """The candidate's first `n_trees` trees."""
        earlier = self.forests.get(choice)
        if earlier is None or earlier.n_trees > n_trees:
            return self._fit.grow(self.recipe(choice), range(n_trees))
        more = self._fit.grow(self.recipe(choice), range(earlier.n_trees, n_trees))
        return replace(more, groups=earlier.groups + more.groups)

    def loss(self, choice: _Choice, share: float) -> float:
        n_wanted = self._parameters["n_estimators"]
        n_trees = max(math.ceil(share * n_wanted), _LEAST_TREES)
        if self.sizes.get(choice, 0) < n_trees:
            forest = self.forests[choice] = self.grow(choice, n_trees)
            if self._judges.is_lazy:
                forest = require_whole(forest, self._fit.runner).for_routing()
            shared = forest, self._cut
            moments = self._judges.reduce("judge-trial", _moments, sum, *shared, indexed=True)
            if not moments[0]:
                raise ValueError("No row with a weight above 0 is left to judge the trials.")
            self.losses[choice], self.sizes[choice] = projected_loss(moments, n_wanted), n_trees
            for beaten in self.ranking()[_N_FINALISTS:]:
                self.forests.pop(beaten, None)
        return self.losses[choice]

    def ranking(self) -> list[_Choice]:
        """Losses compare only at equal numbers of trees, so those that got furthest come first."""
        return sorted(self.losses, key=lambda choice: (-self.sizes[choice], self.losses[choice]))

    def to_frame(self, loss_name: str) -> pd.DataFrame:
        rows = [(*choice, self.sizes[choice], self.losses[choice]) for choice in self.ranking()]
        return pd.DataFrame(rows, columns=[*_Choice._fields, "trees", loss_name])


def _climb(trials: _Trials, ladders: dict[str, list[int]], best: _Choice) -> None:
    """Step along each ladder while the loss falls, until no step helps."""
    loss, before = partial(trials.loss, share=trials.first_share), None
    loss(best)
    while best != before:
        before = best
        for name, ladder in ladders.items():
            place = ladder.index(getattr(best, name))
            for steps in (ladder[place + 1 :], ladder[:place][::-1]):
                start = best
                for value in steps:
                    if loss(step := best._replace(**{name: value})) >= loss(best):
                        break
                    best = step
                if best != start:
                    break


def _feature_ladder(n_features: int, classify: bool) -> list[int]:
    root = math.sqrt(n_features)
    # A tree's cost grows with max_features, and a classifier's default is only the root.
    shares = (1 / 9, 1 / 5, 1 / 3, 1 / 2, 3 / 4, 1)
    counts = [root * f for f in (0.5, 1, 2, 3)] if classify else [n_features * f for f in shares]
    return sorted({min(max(round(count), 1), n_features) for count in counts})


def _search(
    trials: _Trials, fit: Fit, features: list[int], leaves: list[int], usual_features: float
) -> _Choice:
    fit.outline(trials.recipe(_Choice(features[-1], leaves[0])))  # plans for the largest trees
    start = _Choice(
        min(features, key=lambda count: abs(count - usual_features)),
        min(leaves, key=lambda size: abs(size - _FIRST_LEAF_SIZE)),
    )
    _climb(trials, {"min_samples_leaf": leaves, "max_features": features}, start)
    best, *others = trials.ranking()[:_N_FINALISTS]
    close = [choice for choice in others if trials.losses[choice] <= _CLOSE * trials.losses[best]]
    for choice in [best, *close] if close else []:
        trials.loss(choice, trials.final_share)
    return trials.ranking()[0]


def _check_candidates(model: RandomForest, name: str, values: Any) -> None:
    if values is None:
        return
    if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
        raise ValueError(f"{name} must be a list of candidates, not {values!r}.")
    for value in values:
        clone(model).set_params(**{name: value})._validate_params()
        if name == "min_samples_leaf" and not isinstance(value, Integral):
            raise ValueError(f"min_samples_leaf must list numbers of rows, not {value!r}.")


def tune(
    model: Model,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    validation: Sequence[Any] | None = None,
    max_features: Sequence[Any] | None = None,
    min_samples_leaf: Sequence[int] | None = None,
) -> Model:
    """Fit a copy of a forest with the best `max_features` and `min_samples_leaf`.

    The table is binned once, and there is no cross-validation: candidates are judged on out-of-bag
    rows, by squared error or, for a classifier, the Brier score.

    Parameters
    ----------
    model : RandomForestClassifier or RandomForestRegressor
        Gives every other parameter. It is not changed.
    X, y, sample_weight, groups
        As for ``fit``.
    validation : (X, y) or (X, y, sample_weight), optional
        Rows to judge by instead, which no tree learns from. Give later rows when rows are ordered
        in time.
    max_features, min_samples_leaf : list, optional
        Candidates in place of the usual ones.

    Returns
    -------
    estimator
        The same as ``fit`` gives with the chosen parameters. Its ``trials_`` is a frame of the
        candidates, best first, with the trees that each was given and its loss projected to
        ``n_estimators`` trees.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from daskforest import RandomForestRegressor, tune
    >>> X, y = make_friedman1(1000, noise=10, random_state=0)
    >>> best = tune(RandomForestRegressor(random_state=0), X, y)
    >>> best.min_samples_leaf > 1, list(best.trials_.columns)
    (True, ['max_features', 'min_samples_leaf', 'trees', 'squared_error'])
    """
    if not isinstance(model, RandomForest):
        raise TypeError(f"tune takes a daskforest random forest, not {type(model).__name__}.")
    if validation is not None and not (
        isinstance(validation, tuple | list) and len(validation) in (2, 3)
    ):
        raise ValueError("validation must be (X, y) or (X, y, sample_weight).")
    winner, classify = clone(model), is_classifier(model)
    parameters, seed = winner._checked_parameters(y, groups), winner._seed(None, None)
    if validation is None and not parameters["bootstrap"]:
        raise ValueError("With bootstrap=False no row is out of bag. Pass validation=(X, y).")
    _check_candidates(model, "max_features", max_features)
    _check_candidates(model, "min_samples_leaf", min_samples_leaf)
    lazy = any(map(is_lazy, (X, y, sample_weight, groups, *(validation or ()))))
    with Runner(parameters["n_jobs"], parameters["verbose"], lazy) as runner:
        runner.check_workers()
        held_out = None if validation is None else Partitions(runner, *validation)
        fit = Fit(Partitions(runner, X, y, sample_weight, groups), parameters, classify)
        n_features = feature_count(parameters["max_features_per_tree"], fit.schema.n_features)
        features, sizes = _feature_ladder(n_features, classify), min_samples_leaf
        if max_features is not None:
            features = sorted({feature_count(value, n_features) for value in max_features})
        leaves = sorted(set(map(int, _LEAF_SIZES if sizes is None else sizes)))
        trials = _Trials(fit, parameters, seed, held_out)
        usual = math.sqrt(n_features) if classify else n_features / 3
        choice = _search(trials, fit, features, leaves, usual)
        forest = trials.grow(choice, parameters["n_estimators"])
        winner.set_params(**choice._asdict())._finish(fit, forest, winner._parameters())
    winner.trials_ = trials.to_frame("brier_score" if classify else "squared_error")  # type: ignore[attr-defined]
    return winner
