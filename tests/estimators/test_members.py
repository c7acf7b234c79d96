"""decision_path, estimators_, estimators_samples_ and tree_."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import tree
from sklearn.exceptions import NotFittedError

from daskforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    load,
    merge,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3)).astype(np.float32)
real = X[:, 0] * X[:, 1] + rng.normal(size=200)
labels = np.array(["low", "mid", "top"])[np.digitize(real, [0.3, 1.8])]
groups = rng.integers(0, 40, 200)
BAGS = {
    "bootstrap": ({}, None),
    "fewer": ({"max_samples": 50}, None),
    "subsample": ({"bootstrap": "subsample"}, None),
    "rotation": ({"bootstrap": "rotation"}, None),
    "all": ({"bootstrap": False}, None),
    "balanced": ({"bootstrap": "balanced"}, None),
    "groups": ({}, groups),
}


def fit(bag, X=X):
    options, groups = BAGS[bag]
    return RandomForestClassifier(4, random_state=0, **options).fit(X, labels, groups=groups)


def walk(nodes, row):
    path = [0]
    while nodes.children_left[node := path[-1]] != -1:
        value = row[nodes.feature[node]]
        left = nodes.missing_go_to_left[node] if np.isnan(value) else value <= nodes.threshold[node]
        path.append((nodes.children_left if left else nodes.children_right)[node])
    return path


def test_paths_are_those_of_a_walk_down_each_tree():
    holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    model = RandomForestRegressor(3, random_state=0).fit(holed, real)
    paths, firsts = model.decision_path(holed)
    for number, member in enumerate(model):
        own = member.decision_path(holed)
        assert (paths[:, firsts[number] : firsts[number + 1]] != own).nnz == 0
        walks = [walk(member.tree_, row) for row in holed]
        assert own.tolil().rows.tolist() == walks
        assert [path[-1] for path in walks] == model.apply(holed)[:, number].tolist()
    assert model.decision_path(holed[:0])[0].shape == (0, firsts[-1])


def test_a_lone_leaf_has_a_path():
    stump = DecisionTreeClassifier().fit(X, np.zeros(200))
    assert stump.decision_path(X[:2]).toarray().tolist() == [[1], [1]]
    assert (stump.get_depth(), stump.get_n_leaves()) == (0, 1)


def test_paths_of_dask_data_are_lazy():
    model = fit("bootstrap")
    for lazy in da.from_array(X, chunks=70), dd.from_pandas(pd.DataFrame(X), npartitions=3):
        paths = model.decision_path(lazy)[0]
        assert paths.numblocks == (3, 1)
        assert (paths.compute() != model.decision_path(X)[0]).nnz == 0


def test_nodes_are_scikit_learns_in_another_order():
    weights = rng.uniform(1, 2, 200)
    ours = DecisionTreeRegressor(min_samples_leaf=10, max_bins=None).fit(X, real, weights).tree_
    theirs = tree.DecisionTreeRegressor(min_samples_leaf=10).fit(X, real, weights).tree_
    order = np.argsort(theirs.children_left == -1, kind="stable")
    for name in "feature", "threshold", "n_node_samples", "weighted_n_node_samples", "value":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name)[order], atol=1e-6)
    with pytest.raises(AttributeError, match="impurity is not supported"):
        _ = ours.impurity


@pytest.mark.parametrize("bag", BAGS)
def test_samples_are_the_rows_that_each_leaf_counted(bag):
    model = fit(bag)
    for member, drawn in zip(model.estimators_, model.estimators_samples_, strict=True):
        passed = np.asarray(member.decision_path(X[drawn]).sum(axis=0)).ravel()
        np.testing.assert_allclose(passed, member.tree_.weighted_n_node_samples)
        assert (member.predict(X[drawn]) == labels[drawn]).all()


def test_balanced_bags_draw_as_many_from_each_class_as_the_rarest_has():
    rarest = (labels == "top").sum()
    for drawn in fit("balanced").estimators_samples_:
        assert np.unique(labels[drawn], return_counts=True)[1].tolist() == [rarest] * 3


@pytest.mark.parametrize("bag", ["bootstrap", "balanced", "groups"])
def test_samples_are_the_same_for_dask_data_and_after_pickling(bag):
    model = fit(bag)
    expected = [drawn.tolist() for drawn in model.estimators_samples_]
    for other in fit(bag, da.from_array(X, chunks=70)), pickle.loads(pickle.dumps(model)):
        assert [drawn.tolist() for drawn in other.estimators_samples_] == expected


def test_samples_that_cannot_be_known_are_refused(tmp_path):
    fit("groups").save(tmp_path / "model")
    with pytest.raises(AttributeError, match="before saving"):
        _ = load(tmp_path / "model").estimators_samples_
    with pytest.raises(AttributeError, match="merged"):
        _ = merge([fit("all"), fit("fewer")]).estimators_samples_


def test_estimators_is_a_read_only_sequence():
    model = fit("bootstrap")
    assert (len(model), len(model.estimators_), len(model.estimators_[1:3])) == (4, 4, 2)
    np.testing.assert_array_equal(model.estimators_[-1].apply(X), model.apply(X)[:, 3])
    assert len(pickle.loads(pickle.dumps(model.estimators_))) == 4
    with pytest.raises(TypeError, match="merge"):
        model.estimators_ += model.estimators_
    with pytest.raises(NotFittedError):
        _ = RandomForestClassifier().estimators_
