import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import shap

from daskforest import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from daskforest.inspection import shap_values
from tests.inspection.references import as_shap_model, goes_left, shapley_by_definition
from tests.support import forbid_computing, make_frame, make_numbers

X, QUANTITY, LABELS = make_frame(300)


@pytest.fixture(scope="module")
def classifier():
    return RandomForestClassifier(5, random_state=0).fit(X, LABELS)


@pytest.mark.parametrize("classify", [False, True])
def test_agrees_with_the_shap_package(classify):
    numbers, quantity, classes = make_numbers(400, 9)
    model = (RandomForestClassifier if classify else RandomForestRegressor)(5, random_state=0)
    model.fit(numbers, classes if classify else quantity, 1 + np.arange(400) % 3)
    rows = make_numbers(45, 9, seed=1)[0]
    found, expected = shap_values(model, rows), shap.TreeExplainer(as_shap_model(model))(rows)
    np.testing.assert_allclose(found.values, expected.values, atol=1e-9)
    np.testing.assert_allclose(found.base_values, expected.base_values)


def test_equals_the_definition_with_levels_gaps_and_a_date():
    days = pd.date_range("2024-01-01", periods=len(X))
    frame = X[["c", "few", "many"]].assign(day=days)
    model = RandomForestRegressor(2, max_depth=5, max_features=2, random_state=0)
    model.fit(frame, QUANTITY + 3 * (days.day_of_week > 4) + days.month)
    rows = pd.concat([frame[:2], frame[2:3].assign(c=np.nan, many="new")])
    for index, found in enumerate(shap_values(model, rows).values):
        expected = shapley_by_definition(model, rows[index : index + 1], goes_left)
        np.testing.assert_allclose(found, expected[:, 0], atol=1e-10)


def test_adds_up_in_a_deep_tree_far_from_zero():
    rows, y = np.eye(80), 1e9 + 1.1 ** np.arange(80)
    model = DecisionTreeRegressor().fit(rows, y)
    found = shap_values(model, rows)
    assert model.get_depth() > 40
    np.testing.assert_allclose(found.values.sum(1) + found.base_values, y, rtol=0, atol=1e-5)


def test_a_lone_leaf_and_no_rows():
    model = RandomForestClassifier(2).fit([[1, 2], [3, 4]], ["a", "a"])
    assert shap_values(model, [[1, 2]]).values.tolist() == [[[0], [0]]]
    assert shap_values(model, np.empty((0, 2))).values.shape == (0, 2, 1)


def test_a_dask_frame_stays_lazy_and_keeps_its_index(classifier, client):
    frame = X.set_index(X.index * 3)
    with dask.config.set(scheduler=forbid_computing):
        found = shap_values(classifier, dd.from_pandas(frame, 3))
        values, base, table = found.values, found.base_values, found.to_frame()
        assert "not computed" in repr(found)
    np.testing.assert_allclose(
        (values.sum(1) + base).compute(), classifier.predict_proba(X), atol=1e-12
    )
    expected = shap_values(classifier, frame)
    pd.testing.assert_frame_equal(table.compute(), expected.to_frame())
    pd.testing.assert_series_equal(found.mean_sizes(), expected.mean_sizes())
    assert list(table.columns[:2]) == ["a_high", "a_low"]


def test_a_dask_array():
    numbers, quantity, _ = make_numbers(100)
    model = RandomForestRegressor(3, random_state=0).fit(numbers, quantity)
    found, expected = shap_values(model, da.from_array(numbers, 30)), shap_values(model, numbers)
    np.testing.assert_array_equal(found.values.compute(), expected.values)
    np.testing.assert_array_equal(found.to_frame().compute(), expected.values)
    np.testing.assert_array_equal(found.compute().base_values, expected.base_values)


@pytest.mark.usefixtures("figures")
def test_feeds_the_plots_of_shap(classifier):
    explanation = shap_values(classifier, dd.from_pandas(X[X.columns[::-1]], 2)).to_explanation()
    low = explanation[:, :, "low"]
    assert list(low.data[0, 4:]) == list(X.iloc[0, 4:])
    for plot, shown in [("beeswarm", low), ("bar", low), ("waterfall", low[0])]:
        ax = getattr(shap.plots, plot)(shown, show=False)
        assert any("few" in tick.get_text() for tick in ax.get_yticklabels())
        ax.figure.clear()
