"""The forests on data in memory."""

import datetime
import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score

from daskforest import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor
from daskforest.tree.pruning import leaf_values
from tests.support import assert_same_forest, make_numbers
from tests.tree.reference import walk

X, QUANTITY, LABELS = make_numbers()


def values_by_tree(model, X):
    """Trees x rows x values, by a traversal that shares no code with the model's."""
    values = np.empty((model.n_estimators, len(X), model.forest_.width))
    for found, tree in zip(values, model.forest_.trees(), strict=True):
        for reference, rows, _, left in walk(tree, X):
            if left is None:
                found[rows] = leaf_values(tree)[~reference]
    return values


def bags_of(model):
    bagging = model.forest_.training.bagging
    return np.array([bagging.counts(t, 0, bagging.n_units) for t in range(model.n_estimators)])


@pytest.mark.parametrize("layout", ["C", "F", "strided", "float32"])
def test_predictions_are_the_mean_of_the_leaves(layout):
    model = RandomForestClassifier(7, min_samples_leaf=2, random_state=0).fit(X, LABELS)
    new = make_numbers(seed=1)[0].astype(np.float32 if layout == "float32" else float)
    given = np.repeat(new, 2, axis=1)[:, ::2] if layout == "strided" else new
    given = np.asfortranarray(new) if layout == "F" else given
    expected = values_by_tree(model, new.astype(float)).mean(axis=0)
    np.testing.assert_allclose(model.predict_proba(given), expected)
    np.testing.assert_array_equal(model.predict(given), model.predict_proba(given).argmax(axis=1))
    np.testing.assert_array_equal(model.predict_proba(given[5:6]), model.predict_proba(given)[5:6])


def test_apply_gives_the_leaves_that_predict_reads():
    model = RandomForestRegressor(4, random_state=0).fit(X, QUANTITY)
    leaves = zip(model.forest_.trees(), model.apply(X).T, strict=True)
    values = [tree.values[nodes - len(tree.splits), 0] for tree, nodes in leaves]
    np.testing.assert_allclose(np.mean(values, axis=0), model.predict(X))


def test_forests_are_as_accurate_as_scikit_learns():
    X, quantity, labels = make_numbers(4000)
    for name, y in (("RandomForestClassifier", labels), ("RandomForestRegressor", quantity)):
        ours, theirs = (
            estimator(30, random_state=0).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])
            for estimator in (globals()[name], getattr(sklearn.ensemble, name))
        )
        assert ours > theirs - 0.02


def test_a_decision_tree_is_a_forest_of_one():
    forest = RandomForestClassifier(1, bootstrap=False, max_features=2, random_state=3)
    tree = DecisionTreeClassifier(max_features=2, random_state=3)
    assert_same_forest(forest.fit(X, LABELS), tree.fit(X, LABELS))


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-5, 7, 2**60 + 1]),
        np.array(["a", "b", "ccc"]),
        np.array([1.0, 2.0, 1e9]),
        np.array(["2020", "2021", "2022"], "M8[ns]"),
        pd.array(["a", "b", "c"], "string[pyarrow]"),
        pd.array([1, 2, 3], "Int8"),
        pd.Categorical(["a", "b", "c"], ["z", "c", "b", "a"]),
        np.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_may_be_of_any_type(classes):
    model = RandomForestClassifier(5, random_state=0).fit(X, classes[LABELS])
    plain = RandomForestClassifier(5, random_state=0).fit(X, LABELS)
    assert list(model.classes_) == list(classes)
    assert list(model.predict(X)) == list(classes[plain.predict(X)])
    assert model.score(X, classes[LABELS]) == plain.score(X, LABELS)


def test_one_class_and_one_row_are_enough():
    assert RandomForestClassifier(2).fit(X[:1], [True]).predict_proba(X[:2]).tolist() == [[1], [1]]


def test_scores_match_scikit_learns_metrics():
    weights, (new, quantity, labels) = np.arange(600) % 4, make_numbers(seed=1)
    classifier = RandomForestClassifier(5).fit(X, LABELS)
    labels[:9] = 7  # a class that training never saw
    expected = accuracy_score(labels, classifier.predict(new), sample_weight=weights)
    assert classifier.score(new, labels, weights) == pytest.approx(expected)
    regressor = RandomForestRegressor(5).fit(X, QUANTITY + 1e9)
    expected = r2_score(quantity + 1e9, regressor.predict(new), sample_weight=weights)
    assert regressor.score(new, quantity + 1e9, weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("bootstrap", "max_samples", "n_draws"),
    [
        (True, None, 600),
        (True, 50, 50),
        (True, 1.5, 900),
        ("subsample", None, 379),
        ("subsample", 0.5, 300),
        ("rotation", None, 480),
        (False, None, 600),
    ],
)
def test_each_tree_is_grown_from_its_bag(bootstrap, max_samples, n_draws):
    model = RandomForestRegressor(3, bootstrap=bootstrap, max_samples=max_samples)
    model.fit(X, QUANTITY)
    for tree, counts, nodes in zip(
        model.forest_.trees(), bags_of(model), model.apply(X).T, strict=True
    ):
        assert counts.sum() == n_draws
        assert np.bincount(nodes - len(tree.splits), counts).tolist() == tree.leaf_weights.tolist()


@pytest.mark.parametrize("bootstrap", [True, "subsample", "rotation"])
def test_out_of_bag_rows_are_predicted_by_the_trees_that_left_them_out(bootstrap):
    model = RandomForestRegressor(3, bootstrap=bootstrap, oob_score=True, random_state=0)
    left_out = bags_of(model.fit(X, QUANTITY)) == 0
    scored = left_out.any(axis=0)
    sums = (values_by_tree(model, X)[..., 0] * left_out).sum(axis=0)
    expected = sums[scored] / left_out.sum(axis=0)[scored]
    assert 0 < scored.sum() < len(X)
    assert np.isnan(model.oob_prediction_[~scored]).all()
    np.testing.assert_allclose(model.oob_prediction_[scored], expected)
    assert model.oob_score_ == pytest.approx(r2_score(QUANTITY[scored], expected))
    model.set_params(oob_score=mean_absolute_error).fit(X, QUANTITY)
    assert model.oob_score_ == pytest.approx(mean_absolute_error(QUANTITY[scored], expected))


def test_a_refit_leaves_no_old_out_of_bag_results():
    model = RandomForestClassifier(9, oob_score=True).fit(X, LABELS)
    assert model.oob_decision_function_.shape == (600, 3)
    assert not hasattr(model.set_params(oob_score=False).fit(X, LABELS), "oob_score_")


def test_groups_are_drawn_whole_so_near_copies_do_not_leak():
    rng = np.random.default_rng(0)
    subjects = rng.permutation(np.repeat(np.arange(300), 10))
    X = rng.normal(size=(300, 5))[subjects] + rng.normal(0, 0.001, (3000, 5))
    y, model = rng.integers(2, size=300)[subjects], RandomForestClassifier(30, oob_score=True)
    assert model.set_params(random_state=0).fit(X, y).oob_score_ > 0.95
    assert model.fit(X, y, groups=subjects.astype(str)).oob_score_ == pytest.approx(0.5, abs=0.1)
    model.set_params(max_samples=7).fit(X, y, groups=subjects)
    assert {tree.leaf_weights.sum() for tree in model.forest_.trees()} == {70}


def test_weights_scale_the_loss_and_not_the_draws():
    y = np.arange(600) < 6
    model = RandomForestClassifier(40, class_weight="balanced", oob_score=True, random_state=0)
    assert not np.isnan(model.fit(X, y).oob_decision_function_[y]).any()
    weights = np.where(y, 50, 600 / 2 / 594)
    assert_same_forest(RandomForestClassifier(40, random_state=0).fit(X, y, weights), model)
    model.set_params(class_weight={True: 50, False: weights[-1]})
    assert_same_forest(
        RandomForestClassifier(40, random_state=0).fit(X, y, weights), model.fit(X, y)
    )


def test_a_row_of_weight_zero_has_no_influence():
    weights = np.arange(600) % 3
    changed_X, changed_y = X.copy(), QUANTITY.copy()
    changed_X[weights == 0], changed_y[weights == 0] = make_numbers(200, seed=1)[0], 1e12
    model = RandomForestRegressor(9, min_samples_leaf=0.01, oob_score=True, random_state=0)
    one = sklearn.clone(model).fit(X, QUANTITY, weights)
    assert_same_forest(one, model.fit(changed_X, changed_y, weights))
    assert one.oob_score_ == model.oob_score_
    kept, model = weights > 0, model.set_params(bootstrap=False, oob_score=False)
    dropped = sklearn.clone(model).fit(X[kept], QUANTITY[kept], weights[kept])
    assert_same_forest(dropped, model.fit(X, QUANTITY, weights))


def test_a_bag_with_no_weight_in_it_predicts_the_mean():
    weights = np.arange(600) == 5
    model = RandomForestRegressor(12, random_state=0).fit(X, QUANTITY, weights)
    np.testing.assert_allclose(model.predict(X), QUANTITY[5])


def test_a_seed_gives_one_forest_for_any_threads_and_other_seeds_another():
    one, two = (RandomForestClassifier(6, n_jobs=n, random_state=1).fit(X, LABELS) for n in (1, 3))
    assert_same_forest(one, two)
    other = RandomForestClassifier(6, random_state=2).fit(X, LABELS)
    assert (other.predict_proba(X) != one.predict_proba(X)).any()


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    model = RandomForestRegressor(3).fit(frame, QUANTITY)
    reordered = frame.assign(extra="text")[["b", "extra", "a"]]
    np.testing.assert_array_equal(model.predict(reordered), model.predict(frame))
    assert model.predict(frame[:0]).shape == (0,)


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_a_model_survives_pickling(module):
    model = RandomForestClassifier(5, oob_score=True).fit(X, LABELS)
    expected, copy = model.predict_proba(X), module.loads(module.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(X), expected)
    np.testing.assert_array_equal(copy.oob_decision_function_, model.oob_decision_function_)
