import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.inspection
from packaging.version import Version

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.inspection import partial_dependence
from tests.support import make_frame, make_numbers

X, QUANTITY, LABELS = make_frame(300)


@pytest.fixture(scope="module")
def model():
    return RandomForestClassifier(8, random_state=0).fit(X, LABELS)


@pytest.mark.parametrize("features", [[0], [1], [2, 1]])
@pytest.mark.parametrize("task", ["quantity", "two quantities", "two classes", "three classes"])
def test_equals_the_brute_method(task, features):
    numbers, quantity, classes = make_numbers(200, 4, missing=0)
    numbers[::7, 3] = np.nan
    y = {
        "quantity": quantity,
        "two quantities": np.c_[quantity, classes],
        "two classes": classes > 0,
    }
    kind = RandomForestClassifier if "classes" in task else RandomForestRegressor
    fitted = kind(6, random_state=0).fit(numbers, y.get(task, classes))
    options = {"grid_resolution": 6 if len(features) > 1 else 20, "kind": "both"}
    options["sample_weight"] = np.arange(200) % 4
    found = partial_dependence(fitted, numbers, features, **options)
    if Version(sklearn.__version__) < Version("1.10"):  # it had another definition of percentiles
        options["custom_values"] = dict(zip(features, found["grid_values"], strict=True))
    expected = sklearn.inspection.partial_dependence(
        fitted, numbers, features, method="brute", **options
    )
    for name in ("grid_values", "average", "individual"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-12)


def test_categories_speak_in_levels_and_keep_the_most_frequent(model):
    found = partial_dependence(model, X, ["few", "many"], grid_resolution=6).to_frame()
    assert list(found.columns) == ["proba_high", "proba_low", "proba_middle"]
    counts = X.many.value_counts()
    assert sorted(counts[found.index.unique("many")]) == sorted(counts[:6])
    assert len(found) == 5 * 6
    for (few, many), shares in found.iterrows():
        expected = model.predict_proba(X.assign(few=few, many=many)).mean(axis=0)
        np.testing.assert_allclose(shares, expected)


def test_a_date_varies_whole_or_by_one_part():
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=140, tz="Asia/Tokyo")})
    fitted = RandomForestRegressor(5, random_state=0).fit(
        frame, 10.0 * (frame.day.dt.day_of_week > 4)
    )
    by_weekday = partial_dependence(fitted, frame, "day (weekday)")
    np.testing.assert_allclose(by_weekday.average, [[0, 0, 0, 0, 0, 10, 10]])
    assert by_weekday.grid_values[0][-1] == "Sun"
    assert partial_dependence(fitted, frame, "day (weeks since 1970)").to_frame().index[
        0
    ] == pd.Timestamp("2024-01-07")
    whole = partial_dependence(fitted, frame, "day", grid_resolution=20).to_frame().prediction
    np.testing.assert_allclose(whole, 10 * (whole.index.day_of_week > 4))


def test_own_values_may_include_a_gap(model):
    found = partial_dependence(model, X, "few", custom_values={"few": ["f3", None]})
    expected = [model.predict_proba(X.assign(few=value)).mean(axis=0) for value in ("f3", None)]
    np.testing.assert_allclose(found.average.T, expected)


def test_partitions_and_column_order_change_nothing(model, client):
    lazy = dd.from_pandas(X[X.columns[::-1]].assign(extra=1), 4)
    lazy, rows = lazy.map_partitions(lambda part: part[part.index >= 100]), X[100:]
    options = {"kind": "both", "max_samples": 150}
    found, expected = (partial_dependence(model, data, "c", **options) for data in (lazy, rows))
    np.testing.assert_allclose(found.average, expected.average)
    np.testing.assert_array_equal(found.individual, expected.individual)
    assert found.individual.shape == (3, 150, 100)


@pytest.mark.parametrize("wrap", [scipy.sparse.csr_array, lambda x: da.from_array(x, (30, 2))])
def test_other_arrays(wrap):
    numbers, quantity, _ = make_numbers(100, missing=0)
    fitted = RandomForestRegressor(3, random_state=0).fit(numbers, quantity)
    found, expected = (partial_dependence(fitted, x, 2).average for x in (wrap(numbers), numbers))
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        ("fwe", {}, "did you mean 'few'"),
        (["a", "a"], {}, "two different"),
        ("a", {"kind": "ice"}, "kind"),
        ("a", {"percentiles": (5, 95)}, "percentiles"),
        ("a", {"grid_resolution": 10**9}, "limit"),
        ("few", {"custom_values": {"few": ["f9"]}}, "no value 'f9'"),
        ("a", {"custom_values": {"b": [1]}}, "not among"),
    ],
)
def test_bad_options_are_named(model, features, options, message):
    with pytest.raises(ValueError, match=message):
        partial_dependence(model, X, features, **options)


def test_curves_that_would_not_fit_are_refused(model):
    with dask.config.set({"daskforest.client-memory": "100kB"}), pytest.raises(MemoryError):
        partial_dependence(model, X, "a", kind="individual")
