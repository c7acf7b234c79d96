"""Estimators that come from other forests: read from a file, or merged."""

import os
from collections.abc import Iterable

from sklearn.base import clone, is_classifier

from daskforest.cluster.budget import client_budget
from daskforest.cluster.runner import Runner
from daskforest.cluster.scoring import forest_room
from daskforest.estimators.base import BaseForest
from daskforest.estimators.forests import (
    RandomForest,
    RandomForestClassifier,
    RandomForestRegressor,
)
from daskforest.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from daskforest.forest.archive import blaming_file
from daskforest.forest.locations import Location
from daskforest.forest.merging import merge_forests, refuse_duplicates
from daskforest.forest.model_file import read_model
from daskforest.forest.values import from_json

_ESTIMATORS: dict[str, type[BaseForest]] = {
    estimator.__name__: estimator
    for estimator in (
        RandomForestClassifier,
        RandomForestRegressor,
        DecisionTreeClassifier,
        DecisionTreeRegressor,
    )
}


def load(path: Location) -> BaseForest:
    """Read a model that `save` wrote. Nothing in the file is executed.

    Trees that would not fit in this process, or in a worker of the current client, stay in the file
    and are read a group at a time.

    Parameters
    ----------
    path : path or fsspec URL

    Returns
    -------
    estimator

    Raises
    ------
    ModelFileError
        A ValueError: the file is damaged, is not a model, or is from a later release.

    Examples
    --------
    >>> import daskforest
    >>> daskforest.DecisionTreeRegressor().fit([[0], [1]], [5, 7]).save("memory://model.dforest")
    >>> daskforest.load("memory://model.dforest").predict([[1]])
    array([7.])
    """
    with Runner(lazy=False) as runner:
        room = min(client_budget(), forest_room(runner))
    forest, description, oob_rows = read_model(path, room)
    with blaming_file(os.fspath(path)):
        parameters = {name: from_json(value) for name, value in description["parameters"].items()}
        model = _ESTIMATORS[description["class"]](**parameters)
        model._validate_params()
        if is_classifier(model) != bool(forest.classes):
            raise ValueError("its classes do not suit its estimator")
        score = description["oob_score"]
        model._adopt(forest, None if score is None else float(score), oob_rows)
        model.metadata_ = dict(description["metadata"])
    return model


def merge(models: Iterable[RandomForest]) -> RandomForest:
    """Join fitted forests on the same columns into one that averages all their trees.

    Their bins, levels and classes may differ. The result has no out-of-bag scores.

    Parameters
    ----------
    models : iterable of RandomForestClassifier, or of RandomForestRegressor

    Returns
    -------
    estimator
        With the first forest's parameters, and the total `n_estimators`.

    Examples
    --------
    >>> from daskforest import RandomForestClassifier, merge
    >>> north = RandomForestClassifier(5).fit([[0], [1]], ["oak", "pine"])
    >>> south = RandomForestClassifier(3).fit([[2], [3]], ["oak", "palm"])
    >>> both = merge([north, south])
    >>> both.n_estimators, both.classes_.tolist()
    (8, ['oak', 'palm', 'pine'])
    """
    models = list(models)
    if not models or not all(isinstance(model, RandomForest) for model in models):
        raise ValueError("merge takes a list of one or more daskforest random forests.")
    if len({bool(getattr(model, "quantiles", False)) for model in models}) > 1:
        raise ValueError("Cannot merge forests fitted with and without quantiles=True.")
    forests = [model._fitted() for model in models]
    refuse_duplicates(forests)
    forest = merge_forests(forests)
    merged = clone(models[0]).set_params(n_estimators=forest.n_trees, oob_score=False)
    return merged._adopt(forest)
