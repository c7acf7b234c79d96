import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import mean_squared_error

from daskforest import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor, tune
from tests.support import assert_same_forest, make_frame, make_numbers

X, QUANTITY, LABELS = make_frame(400)


@pytest.mark.parametrize("n_trees", [3, 30])
def test_the_winner_is_an_ordinary_fit(n_trees):
    model = RandomForestRegressor(n_trees, oob_score=True, quantiles=True, random_state=1)
    best = tune(model, X, QUANTITY, np.arange(400) % 3, np.arange(400) // 2)
    again = clone(best).fit(X, QUANTITY, np.arange(400) % 3, np.arange(400) // 2)
    assert_same_forest(best, again)
    assert best.oob_score_ == again.oob_score_
    np.testing.assert_array_equal(best.predict_interval(X), again.predict_interval(X))
    assert best.trials_.iloc[0, :2].tolist() == [best.max_features, best.min_samples_leaf]
    assert not hasattr(model, "forest_")


def test_noise_gets_large_leaves_and_a_clean_signal_small_ones():
    rng = np.random.default_rng(0)
    rows = rng.random((2000, 6))
    signal, model = np.sin(9 * rows[:, 0]) * rows[:, 1], RandomForestRegressor(40, random_state=0)
    clean, noisy = (tune(model, rows, signal + s * rng.normal(size=2000)) for s in (0, 3))
    assert clean.min_samples_leaf <= 2
    assert clean.max_features >= 4
    assert noisy.min_samples_leaf >= 32


def test_a_trial_foretells_the_loss_of_the_whole_forest():
    (rows, y, _), (later, later_y, _) = make_numbers(500), make_numbers(500, seed=1)
    one = {"max_features": [2], "min_samples_leaf": [1]}
    losses = []
    for seed in range(20):
        model = RandomForestRegressor(40, random_state=seed)
        best = tune(model, rows, y, validation=(later, later_y), **one)
        ((_, _, n_trees, foretold),) = best.trials_.to_numpy()
        few = clone(best).set_params(n_estimators=int(n_trees)).fit(rows, y)
        losses.append(
            [foretold, *(mean_squared_error(later_y, m.predict(later)) for m in (best, few))]
        )
    foretold, whole, own = np.mean(losses, axis=0)
    assert abs(foretold - whole) < 0.3 * abs(own - whole)


def test_later_rows_choose_a_smoother_forest_than_rows_among_the_training_rows():
    rng = np.random.default_rng(0)
    rows = np.c_[np.arange(1500) // 5 % 200, rng.random(1500)]
    y = rng.normal(size=300)[np.arange(1500) // 5] + rows[:, 1]  # five rows share each day's luck
    asked = RandomForestRegressor(30, random_state=0), rows[:1000], y[:1000]
    assert tune(*asked).min_samples_leaf <= 4
    assert tune(*asked, validation=(rows[1000:], y[1000:])).min_samples_leaf >= 16


def test_a_cluster_chooses_the_same(client):
    model = RandomForestClassifier(20, random_state=0)
    options = {"max_features": ["sqrt", 1.0], "min_samples_leaf": [1, 20]}
    found = tune(model, dd.from_pandas(X, 3), LABELS, **options)
    with dask.config.set(scheduler="threads"):
        expected = tune(model, X, LABELS, **options)
    assert_same_forest(found, expected)
    pd.testing.assert_frame_equal(found.trials_, expected.trials_)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (DecisionTreeRegressor(), {}, "random forest"),
        (RandomForestRegressor(bootstrap=False), {}, "validation="),
        (RandomForestRegressor(), {"validation": X}, "validation must be"),
        (RandomForestRegressor(), {"validation": (X[["a"]], QUANTITY)}, "no column 'b'"),
        (RandomForestRegressor(), {"max_features": "sqrt"}, "list of candidates"),
        (RandomForestRegressor(), {"min_samples_leaf": [0]}, "min_samples_leaf"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tune(model, X, QUANTITY, **options)
