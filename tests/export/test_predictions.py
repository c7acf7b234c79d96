"""Each route through a tree, in both runtimes."""

import numpy as np
import pandas as pd
import pytest

from daskforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    merge,
)
from daskforest.table.dates import PARTS
from daskforest.tree.nodes import KIND_MASK, LEVEL_SET, NUMBER, RANKED
from tests.support import make_frame, make_numbers


def with_strangers(frame):
    """Other rows, with missing values and unseen levels in every column."""
    rng = np.random.default_rng(5)
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    for name in "few", "many":
        frame.loc[rng.random(len(frame)) < 0.1, name] = "unseen"
    return frame


@pytest.mark.parametrize("leaf", [1, 7])
@pytest.mark.parametrize("task", ["regression", "binary", "multiclass", "targets", "labels"])
def test_frames(task, leaf, assert_same_elsewhere):
    X, quantity, labels = make_frame(1500)
    y = {
        "regression": quantity,
        "binary": quantity > 2,
        "multiclass": labels,
        "targets": np.column_stack([quantity, np.maximum(quantity, 0)]),
        "labels": np.column_stack([labels, np.where(X.a > 0, "yes", "no")]),
    }[task]
    kind = RandomForestRegressor if task in ("regression", "targets") else RandomForestClassifier
    model = kind(4, min_samples_leaf=leaf, random_state=0).fit(X, y)
    kinds = {k for tree in model.forest_.trees() for k in tree.splits["rule"] & KIND_MASK}
    assert kinds == {NUMBER, LEVEL_SET, RANKED}
    assert_same_elsewhere(model, pd.concat([X, with_strangers(make_frame(1000, 3)[0])]))


def test_values_on_and_beside_thresholds(assert_same_elsewhere):
    X, y, _ = make_numbers(300, 3)
    X[:4, 0] = 1.7e308, -1.7e308, 5e-324, 0
    model = RandomForestRegressor(2, random_state=0).fit(X, y)
    rows = []
    for member in model:
        reaching = np.asarray(member.decision_path(X).argmax(axis=0)).ravel()
        splits = np.arange(member.tree_.n_splits)
        cuts = member.tree_.threshold[splits]
        for values in cuts, np.nextafter(cuts, -1.7e308), np.nextafter(cuts, 1.7e308):
            rows.append(X[reaching[splits]])
            rows[-1][splits, member.tree_.feature[splits]] = values
    assert_same_elsewhere(model, np.concatenate(rows))


@pytest.mark.parametrize("codes", [[0, 3, 17, 900], [-2, 0.5, 0, 2**40]])
def test_codes_in_an_array(codes, assert_same_elsewhere):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.choice(codes, 400), rng.random(400)])
    y = np.cos(X[:, 0]) + X[:, 1]
    model = RandomForestRegressor(3, categorical_features=[0], random_state=0).fit(X, y)
    X[::3, 0] = rng.choice([np.nan, 1, 1000, -0.0], len(X[::3]))
    assert_same_elsewhere(model, X)


def test_every_kind_of_column(assert_same_elsewhere):
    rng, n = np.random.default_rng(0), 600

    def dates(start, days):
        return pd.Timestamp(start) + pd.to_timedelta(rng.integers(days * 86_400_000, size=n), "ms")

    X = pd.DataFrame(
        {
            "centuries": dates("1780-01-01", 100_000),
            "weeks": dates("1969-11-20", 100),
            "days": dates("2021-03-08", 14).tz_localize("UTC").tz_convert("America/New_York"),
            "seconds": dates("2021-01-01", 2),
            "wait": pd.to_timedelta(rng.integers(10**6, size=n), "ms"),
            "flag": pd.array(rng.random(n) < 0.5),
            "grade": pd.Categorical(rng.choice(list("abc"), n), list("cab"), ordered=True),
            "stars": pd.Categorical(rng.choice([5, 1, 3], n), [5, 1, 3], ordered=True),
            "huge": pd.Categorical(2**60 + rng.integers(3, size=n)),
            "label": rng.choice(["", "?", "é\n"], n),
            "identifier": [f"row {i}" for i in range(n)],
            "nothing": [None] * n,
        }
    ).mask(rng.random((n, 12)) < 0.05)
    model = RandomForestClassifier(4, random_state=0).fit(X, rng.integers(3, size=n))
    assert {part for column in model.schema_.columns for part in column.parts} == set(PARTS)
    assert_same_elsewhere(
        model, X.apply(lambda column: column.sample(frac=1, random_state=rng).array)
    )


def test_merged_forests_with_other_levels_and_classes(assert_same_elsewhere):
    X, _, labels = make_frame(2000)
    part = X.many.str.len().eq(2) | X.few.eq("f1") & (labels != "low")
    halves = (
        RandomForestClassifier(2).fit(X[rows], labels[rows]) for rows in (part, X.many > "m4")
    )
    assert_same_elsewhere(merge(halves), with_strangers(X))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (DecisionTreeClassifier(), ["only"] * 4),
        (DecisionTreeClassifier(min_samples_split=9), list("abcc")),
        (DecisionTreeRegressor(), [0.0] * 4),
        (DecisionTreeRegressor(), np.zeros((4, 2))),
        (RandomForestRegressor(20, random_state=0), [3, 3, 3, 4]),
    ],
)
def test_trees_of_one_leaf(model, y, assert_same_elsewhere):
    X = np.arange(4.0)[:, None]
    assert_same_elsewhere(model.fit(X, y), X)


def test_a_split_of_missing_from_all_levels(assert_same_elsewhere):
    X = pd.DataFrame({"word": ["a", "b", None] * 100})
    model = DecisionTreeClassifier().fit(X, X.word.isna())
    assert_same_elsewhere(model, pd.DataFrame({"word": ["a", "b", None, "c"]}))


def test_nested_splits_of_one_category_lead_to_different_classes(assert_same_elsewhere):
    codes = np.random.default_rng(0).integers(5, size=2000)
    X = pd.DataFrame({"level": np.array(list("abcde"))[codes]})
    model = RandomForestClassifier(5, random_state=0).fit(X, codes)
    assert_same_elsewhere(model, pd.DataFrame({"level": [*"abcde", "unseen", None]}))
