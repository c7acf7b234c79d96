import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from daskforest import RandomForestClassifier, RandomForestRegressor
from tests.support import make_numbers

X, QUANTITY, LABELS = make_numbers(40)


def spoilt(values, value):
    values = values.astype(object if value is None or isinstance(value, str) else float)
    values.flat[-1] = value
    return values


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("estimator", [RandomForestClassifier, RandomForestRegressor])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": spoilt(LABELS, np.nan)}, "y contains NaN"),
        ({"y": spoilt(LABELS, None)}, "y contains NaN"),
        ({"y": spoilt(LABELS, np.inf)}, "y contains infinity"),
        ({"y": spoilt(LABELS, "text")}, "mixes labels|y must hold numbers"),
        ({"y": LABELS[:-1]}, "y has 39 rows, but X has 40"),
        ({"X": spoilt(X, -np.inf)}, "infinity, in column 5"),
        ({"X": X[:, 0]}, "Expected a 2D array"),
        ({"X": X[:0], "y": LABELS[:0]}, "no rows"),
        ({"sample_weight": spoilt(LABELS, -1)}, "negative weight"),
        ({"sample_weight": spoilt(LABELS, np.nan)}, "sample_weight contains NaN"),
        ({"sample_weight": np.zeros(40)}, "all zero"),
        ({"sample_weight": np.ones(41)}, "sample_weight has 41 rows"),
        ({"groups": spoilt(LABELS, np.nan)}, "groups contains NaN"),
    ],
)
def test_bad_data_is_named_and_leaves_the_estimator_unfitted(estimator, change, message, lazy):
    data, model = {"X": X, "y": LABELS} | change, estimator(2)
    if lazy:
        data = {name: da.from_array(values, 15) for name, values in data.items()}
    with pytest.raises(ValueError, match=message):
        model.fit(**data)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_estimators": 0}, "'n_estimators'"),
        ({"criterion": "squared_error"}, "'criterion'"),
        ({"max_bins": 1}, "'max_bins'"),
        ({"max_features": 1.5}, "'max_features'"),
        ({"min_impurity": np.nan}, "'min_impurity'"),
        ({"bootstrap": "yes"}, "'bootstrap'"),
        ({"n_jobs": 0}, "'n_jobs'"),
        ({"bootstrap": False, "oob_score": True}, "oob_score needs"),
        ({"bootstrap": "rotation", "max_samples": 5}, "max_samples cannot"),
        ({"bootstrap": "subsample", "max_samples": 41}, "at most 40"),
        ({"class_weight": {"typo": 2}}, "class_weight names 'typo'"),
        ({"class_weight": {0: -1}}, "not negative"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "weight of zero"),
    ],
)
def test_a_bad_parameter_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(**parameters).fit(X, LABELS)


def test_a_classifier_refuses_a_continuous_target():
    with pytest.raises(ValueError, match="continuous"):
        RandomForestClassifier().fit(X, QUANTITY)


def test_predict_refuses_other_columns_and_infinity():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = RandomForestRegressor(2).fit(frame, QUANTITY)
    with pytest.raises(ValueError, match="'c'"):
        model.predict(frame.drop(columns="c"))
    with pytest.raises(ValueError, match="5 features"):
        model.predict(X[:, :5])
    with pytest.raises(ValueError, match="infinity, in column 'f'"):
        model.predict(spoilt(X, np.inf))
