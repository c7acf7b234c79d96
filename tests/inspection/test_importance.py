import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.inspection
from sklearn.metrics import brier_score_loss, get_scorer

from daskforest import RandomForestClassifier, RandomForestRegressor, load, merge
from daskforest.cluster.sampling import shuffled
from daskforest.inspection import importance, oob_curve, permutation_importance, permuting
from daskforest.tree.keys import subkey
from tests.support import make_frame, make_numbers

X, QUANTITY, LABELS = make_frame(500)
TEST, TEST_QUANTITY, TEST_LABELS = make_frame(301, seed=5)


@pytest.fixture(scope="module")
def classifier():
    return RandomForestClassifier(20, random_state=0).fit(X, LABELS)


@pytest.fixture(scope="module")
def regressor():
    return RandomForestRegressor(20, random_state=0).fit(X, QUANTITY)


def with_shuffled(frame, columns, repeat):
    donors = frame.iloc[shuffled(np.arange(len(frame)), len(frame), subkey(0, repeat + 2))]
    return frame.assign(**{name: donors[name].to_numpy() for name in columns})


@pytest.mark.parametrize(
    "scoring",
    [
        *("neg_brier_score", "neg_log_loss", "accuracy", "balanced_accuracy"),
        *("r2", "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error"),
    ],
)
def test_equals_predicting_on_shuffled_columns(classifier, regressor, scoring, monkeypatch):
    monkeypatch.setattr(permuting, "_BLOCK_CELLS", 2000)
    is_real = scoring == "r2" or scoring.endswith("error")
    model, y = (regressor, TEST_QUANTITY) if is_real else (classifier, TEST_LABELS)
    weights = np.arange(len(y)) % 3
    sets = {"c": ["c"], "levels": ["few", "many"], "overlapping": ["a", "c"]}
    found = permutation_importance(
        model, TEST, y, features=sets, scoring=scoring, n_repeats=2, sample_weight=weights
    )

    def score(frame):
        return get_scorer(scoring)(model, frame, y, sample_weight=weights)

    expected = [
        [score(TEST) - score(with_shuffled(TEST, s, r)) for r in (0, 1)] for s in sets.values()
    ]
    np.testing.assert_allclose(found.importances, expected, atol=1e-9)
    assert found.names == list(sets)


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "neg_brier_score"])
def test_agrees_with_scikit_learn_on_plain_numbers(scoring):
    numbers, quantity, _ = make_numbers(1200, 4, missing=0)
    model = RandomForestClassifier(15, random_state=0).fit(numbers[:600], quantity[:600] > 0)
    asked, options = (
        (model, numbers[600:], quantity[600:] > 0),
        {"scoring": scoring, "n_repeats": 10},
    )
    expected = sklearn.inspection.permutation_importance(*asked, random_state=0, **options)
    found = permutation_importance(*asked, **options)
    np.testing.assert_allclose(found["importances_mean"], expected.importances_mean, atol=0.02)


def test_out_of_bag_votes_come_from_the_trees_that_left_the_row_out(classifier, monkeypatch):
    monkeypatch.setattr(permuting, "_BLOCK_CELLS", 2000)

    def loss(frame):
        votes = np.zeros((len(X), 3))
        for tree, drawn in zip(classifier.estimators_, classifier.estimators_samples_, strict=True):
            votes += tree.predict_proba(frame) * ~np.isin(np.arange(len(X)), drawn)[:, None]
        seen = votes.any(axis=1)
        return brier_score_loss(LABELS[seen], votes[seen] / votes[seen].sum(1, keepdims=True))

    found = permutation_importance(classifier, X, LABELS, features=["c"], oob=True, n_repeats=1)
    assert found.importances[0, 0] == pytest.approx(loss(with_shuffled(X, ["c"], 0)) - loss(X))


def test_the_standard_error_is_that_of_a_mean_over_rows(regressor):
    options = {"features": ["c"], "scoring": "neg_mean_absolute_error", "n_repeats": 1}
    found = permutation_importance(regressor, TEST, TEST_QUANTITY, **options)
    before, after = (
        abs(regressor.predict(rows) - TEST_QUANTITY) for rows in (TEST, with_shuffled(TEST, "c", 0))
    )
    assert found.standard_error[0] == pytest.approx(np.std(after - before) / len(TEST) ** 0.5)


def test_noise_with_many_levels_scores_about_zero_and_a_rare_event_does_not():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"risk": rng.random(6000), "id": rng.integers(900, size=6000).astype(str)})
    y = rng.random(6000) < 0.25 * (frame.risk > 0.9)
    model = RandomForestClassifier(30, min_samples_leaf=20, random_state=0).fit(frame, y)
    found = permutation_importance(model, frame, y, oob=True).to_frame()
    assert found.importance["risk"] > 5 * found["standard error"]["risk"]
    assert abs(found.importance["id"]) < 0.1 * found.importance["risk"]


@pytest.mark.parametrize("pool", [10_000, 40])
def test_a_column_that_is_constant_in_each_partition_is_not_hidden(pool, monkeypatch):
    monkeypatch.setattr(importance, "_POOL_CELLS", 0)
    monkeypatch.setattr(importance, "_LEAST_POOL", pool)
    frame = pd.DataFrame({"step": np.arange(400) // 100, "other": np.arange(400) % 7})
    model = RandomForestRegressor(5, random_state=0).fit(frame, frame.step)
    lazy = dd.from_pandas(frame, 4)
    found = permutation_importance(model, lazy, lazy.step)
    assert found.importances_mean.tolist() == [pytest.approx(2, abs=0.3), 0]
    expected = permutation_importance(model, frame, frame.step)
    np.testing.assert_allclose(found.importances, expected.importances)


def test_a_loaded_model_on_a_cluster_gives_the_same(classifier, client, tmp_path):
    classifier.save(tmp_path / "model")
    options = {"oob": True, "max_samples": 200}
    found = permutation_importance(
        load(tmp_path / "model"), dd.from_pandas(X, 3), LABELS, **options
    )
    expected = permutation_importance(classifier, X, LABELS, **options)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    assert found.n_rows == 200


def test_only_the_training_data_has_out_of_bag_rows(regressor):
    others = {
        "301 rows": (TEST, TEST_QUANTITY),
        "X differs": (X[::-1], QUANTITY[::-1]),
        "y differs": (X, QUANTITY + 1),
    }
    for message, data in others.items():
        with pytest.raises(ValueError, match=message):
            permutation_importance(regressor, *data, oob=True)
    with pytest.raises(ValueError, match="merged"):
        oob_curve(merge([regressor, RandomForestRegressor(1).fit(X, QUANTITY)]), X, QUANTITY)


def test_groups_of_rows_are_needed_again():
    groups = np.arange(len(X)) // 5
    model = RandomForestRegressor(20, oob_score=True, random_state=0).fit(
        X, QUANTITY, groups=groups
    )
    with pytest.raises(ValueError, match="same groups"):
        permutation_importance(model, X, QUANTITY, oob=True)
    found = permutation_importance(model, X, QUANTITY, oob=True, groups=groups)
    assert found.to_frame().index[0] == "c"
    error = np.sqrt(np.nanmean((model.oob_prediction_ - QUANTITY) ** 2))
    assert oob_curve(model, X, QUANTITY, groups=groups).errors[-1] == pytest.approx(error)


@pytest.mark.parametrize("bootstrap", [True, "balanced"])
def test_the_error_curve_passes_through_the_scores_of_smaller_forests(bootstrap):
    options = {"oob_score": True, "random_state": 0, "bootstrap": bootstrap}
    small, large = (RandomForestClassifier(n, **options).fit(X, LABELS) for n in (7, 20))
    errors = oob_curve(large, dd.from_pandas(X, 3), LABELS).to_frame()["error rate"]
    assert errors[[7, 20]].tolist() == pytest.approx([1 - small.oob_score_, 1 - large.oob_score_])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["mny"]}, "did you mean 'many'"),
        ({"features": [["a", "b"]]}, "as a dict"),
        ({"features": {"none": []}}, "at least one column"),
        ({"scoring": "accuracy"}, "must be one of r2"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"max_samples": 1.5}, "max_samples"),
        ({"groups": QUANTITY}, "features="),
        ({"sample_weight": np.zeros(len(X))}, "weight above 0"),
    ],
)
def test_bad_options_are_named(regressor, options, message):
    with pytest.raises(ValueError, match=message):
        permutation_importance(regressor, X, QUANTITY, **options)
