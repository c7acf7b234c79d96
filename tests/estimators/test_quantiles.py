import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from daskforest import RandomForestRegressor, load, merge
from tests.support import forbid_computing, make_frame

X, Y, _ = make_frame(400)


def widening_noise(n_rows, seed):
    rng = np.random.default_rng(seed)
    rows = rng.random((n_rows, 4))
    return rows, 3 * rows[:, 1] + (0.1 + rows[:, 0]) * rng.normal(size=n_rows)


@pytest.fixture(scope="module")
def model():
    return RandomForestRegressor(20, quantiles=True, random_state=0).fit(X, Y)


@pytest.mark.parametrize(
    "shape",
    [{}, {"min_samples_leaf": 7}, {"max_depth": 1}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.1}],
)
def test_equals_meinshausens_weights(shape):
    y, weights = Y.round(), np.random.default_rng(0).random(len(Y)) * (np.arange(len(Y)) % 9 > 0)
    fitted = RandomForestRegressor(7, quantiles=True, random_state=0, **shape).fit(X, y, weights)
    rows, levels = make_frame(40, seed=3)[0], [0.9, 0, 0.131, 0.503, 1]
    masses = np.zeros((len(rows), len(X)))
    by_tree = fitted.apply(rows).T, fitted.apply(X).T, fitted.estimators_samples_
    for asked, known, drawn in zip(*by_tree, strict=True):
        mates = (asked[:, None] == known) * np.bincount(drawn, minlength=len(X)) * weights
        masses += mates / mates.sum(axis=1, keepdims=True)
    expected = [
        np.quantile(y[mass > 0], levels, weights=mass[mass > 0], method="inverted_cdf")
        for mass in masses
    ]
    np.testing.assert_array_equal(fitted.predict_quantiles(rows, levels), expected)


def test_nothing_crosses(model):
    assert (np.diff(model.predict_quantiles(X, np.linspace(0, 1, 101))) >= 0).all()
    lower, upper = np.transpose([model.predict_interval(X, c) for c in (0.01, 0.5, 0.9, 0.999)])
    assert (np.diff(np.hstack([lower[:, ::-1], upper])) >= 0).all()


@pytest.mark.parametrize("shape", [{}, {"min_samples_leaf": 20}, {"bootstrap": "rotation"}])
def test_intervals_cover_and_follow_the_noise(shape):
    fitted = RandomForestRegressor(quantiles=True, random_state=0, **shape)
    fitted.fit(*widening_noise(4000, 0))
    rows, y = widening_noise(6000, 1)
    for coverage in (0.5, 0.9):
        lower, upper = fitted.predict_interval(rows, coverage).T
        assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(coverage, abs=0.025)
    assert (upper - lower)[rows[:, 0] > 0.8].mean() > 1.7 * (upper - lower)[rows[:, 0] < 0.2].mean()


def test_few_trees_widen_beyond_their_targets():
    fitted = RandomForestRegressor(5, quantiles=True, random_state=0).fit(*widening_noise(2000, 0))
    rows, y = widening_noise(2000, 1)
    lower, upper = fitted.predict_interval(rows, 0.95).T
    assert np.mean((lower <= y) & (y <= upper)) >= 0.95


def test_dask_data_and_a_saved_model_give_the_same(model, client, tmp_path):
    lazy = dd.from_pandas(X, 3)
    RandomForestRegressor(**model.get_params()).fit(lazy, Y).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    with dask.config.set(scheduler=forbid_computing):
        found = dd.concat(
            [loaded.predict_interval(lazy), loaded.predict_quantiles(lazy, 0.5)], axis=1
        )
    expected = np.c_[model.predict_interval(X), model.predict_quantiles(X, 0.5)]
    names = ["lower", "upper", "quantile_0.5"]
    pd.testing.assert_frame_equal(found.compute(), pd.DataFrame(expected, columns=names))


def test_warm_start_calibrates_again(model):
    grown = RandomForestRegressor(5, quantiles=True, random_state=0, warm_start=True).fit(X, Y)
    grown.set_params(n_estimators=20).fit(X, Y)
    np.testing.assert_array_equal(grown.predict_interval(X), model.predict_interval(X))


def test_a_merged_forest_has_quantiles_but_no_calibration(model):
    merged = merge([model, RandomForestRegressor(20, quantiles=True).fit(X, Y + 100)])
    below, above = merged.predict_quantiles(X, [0.49, 0.51]).T
    assert below.max() < 50 < above.min()
    with pytest.raises(ValueError, match="merged"):
        merged.predict_interval(X)


def test_refusals(model):
    for levels in ([], [90], [0.5, 0.5], "median", [np.nan]):
        with pytest.raises(ValueError, match="quantiles"):
            model.predict_quantiles(X, levels)
    for coverage in (0, 1, 90, None):
        with pytest.raises(ValueError, match="coverage"):
            model.predict_interval(X, coverage)
    with pytest.raises(ValueError, match="quantiles=True"):
        RandomForestRegressor(2).fit(X, Y).set_params(quantiles=True).predict_quantiles(X, 0.5)
