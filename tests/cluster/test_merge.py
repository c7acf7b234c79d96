"""Adding trees to a forest, and joining forests."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from daskforest import RandomForestClassifier, RandomForestRegressor, load, merge
from tests.support import assert_same_forest, make_frame

FRAME, QUANTITY, LABELS = make_frame(900)


def region(seed, classes, level_type="str"):
    """A table with its own values, levels, dates, classes and order of columns."""
    rng = np.random.default_rng(seed)
    X, _, labels = make_frame(900, seed)
    X["a"] = X["a"] * (seed + 1)
    X["many"] = X["many"].where(X["many"] < "m4", X["many"] + str(seed))
    X["few"] = X["few"].mask(X["few"] == f"f{seed}")
    sizes = np.array(["s", "m", "l", "xl"])[seed % 2 :][:3]
    X["size"] = pd.Categorical(sizes[np.searchsorted([-1, 1], X["c"].fillna(0))], sizes, True)
    X["size"] = X["size"].astype(level_type).mask(rng.random(900) < 0.1)
    step = "D" if seed % 2 else "h"
    X["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=900), step)
    X["rare"] = None if seed == 1 else rng.choice(["p", "q"], 900)
    kept = np.isin(labels, classes)
    return X.loc[kept, rng.permutation(X.columns)], labels[kept]


@pytest.mark.parametrize("level_type", ["str", "category"])
def test_merged_trees_answer_as_they_did(level_type, tmp_path):
    classes = ["low", "high"], ["low", "middle"], ["high", "low", "middle"]
    regions = [region(seed, own, level_type) for seed, own in enumerate(classes)]
    models = [RandomForestClassifier(3 + i, random_state=0).fit(*r) for i, r in enumerate(regions)]
    X = pd.concat([region(seed, classes[2])[0] for seed in range(4)], ignore_index=True)
    expected = sum(
        pd.DataFrame(model.predict_proba(X), columns=model.classes_)
        .reindex(columns=classes[2], fill_value=0)
        .to_numpy()
        * model.n_estimators
        for model in models
    )
    merge([merge(models[:2]), models[2]]).save(tmp_path / "merged")
    for merged in merge(models), load(tmp_path / "merged"):
        assert (merged.n_estimators, merged.classes_.tolist()) == (12, classes[2])
        np.testing.assert_allclose(merged.predict_proba(X), expected / 12, atol=1e-12)


def test_merged_regressors_average_and_lose_their_out_of_bag_results():
    model = RandomForestRegressor(4, oob_score=True, random_state=0)
    halves = [clone(model).fit(FRAME[rows], QUANTITY[rows]) for rows in (np.s_[:450], np.s_[450:])]
    merged = merge(halves)
    np.testing.assert_allclose(merged.predict(FRAME), sum(m.predict(FRAME) for m in halves) / 2)
    assert not hasattr(merged, "oob_score_")
    assert not hasattr(merged, "oob_prediction_")


def test_duplicate_trees_are_refused_even_after_renumbering():
    a, b, c = (
        RandomForestClassifier(3, random_state=0).fit(*region(seed, classes))
        for seed, classes in enumerate([["low", "middle"], ["low", "high"], ["high", "middle"]])
    )
    more_of_a = clone(a).set_params(n_estimators=5).fit(*region(0, ["low", "middle"]))
    for models in [a, a], [a, more_of_a], [merge([b, a]), a], [merge([b, a]), merge([c, a])]:
        with pytest.raises(ValueError, match="duplicate trees"):
            merge(models)


def test_small_trees_that_differ_only_in_their_labels_are_not_duplicates():
    model = RandomForestClassifier(2, bootstrap=False, random_state=0)
    models = [clone(model).fit([[0], [1]], ["oak", other]) for other in ("palm", "pine")]
    assert merge(models).predict_proba([[1]]).tolist() == [[0, 0.5, 0.5]]


@pytest.mark.parametrize(
    ("other", "X", "y", "message"),
    [
        (RandomForestRegressor(1), FRAME, QUANTITY, "kinds or numbers of targets"),
        (RandomForestClassifier(1), FRAME.drop(columns="b"), LABELS, "column 'b'"),
        (RandomForestClassifier(1), FRAME.assign(few=QUANTITY), LABELS, "column 'few'"),
    ],
)
def test_forests_that_do_not_match_are_refused(other, X, y, message):
    with pytest.raises(ValueError, match=message):
        merge([RandomForestClassifier(1).fit(FRAME, LABELS), other.fit(X, y)])


@pytest.mark.parametrize("bootstrap", [True, "rotation"])
def test_warm_start_equals_one_larger_fit(bootstrap):
    model = RandomForestClassifier(3, bootstrap=bootstrap, oob_score=True, warm_start=True)
    model.fit(FRAME, LABELS).set_params(n_estimators=7).fit(FRAME, LABELS)
    seed = model.forest_.training.bagging.seed
    larger = clone(model).set_params(random_state=seed).fit(FRAME, LABELS)
    assert_same_forest(model, larger)
    assert model.oob_score_ == larger.oob_score_
    np.testing.assert_array_equal(model.predict_proba(FRAME), larger.predict_proba(FRAME))


def test_warm_start_on_new_rows_keeps_the_old_trees():
    model = RandomForestRegressor(3, warm_start=True, random_state=0)
    before = model.fit(FRAME[:450], QUANTITY[:450]).apply(FRAME)
    model.set_params(n_estimators=5).fit(FRAME[450:], QUANTITY[450:])
    np.testing.assert_array_equal(model.apply(FRAME)[:, :3], before)
    with pytest.raises(ValueError, match="oob_score needs every tree"):
        model.set_params(n_estimators=6, oob_score=True).fit(FRAME, QUANTITY)
