"""scikit-learn's own checks, and its meta-estimators around ours."""

import inspect

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from distributed import Client
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from daskforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

ESTIMATORS = [
    RandomForestClassifier(5),
    RandomForestRegressor(5),
    DecisionTreeClassifier(),
    DecisionTreeRegressor(),
]
# scikit-learn's forests declare these too: a bootstrap of repeated rows is another bootstrap.
FORESTS_FAIL = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}

X, y = make_classification(
    300, 8, n_informative=3, n_redundant=0, class_sep=2, shuffle=False, random_state=0
)
order = np.random.default_rng(0).permutation(len(y))
X, y = X[order], y[order]


def forest(**parameters):
    return RandomForestClassifier(10, random_state=0, **parameters)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 50
    assert failed.keys() == (FORESTS_FAIL if hasattr(estimator, "n_estimators") else set()), failed


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_every_parameter_of_scikit_learn_has_its_default(estimator):
    name = type(estimator).__name__
    theirs = inspect.signature(getattr(ensemble if "Forest" in name else tree, name)).parameters
    ours = type(estimator)().get_params()
    assert {name: ours[name] for name in theirs} == {n: p.default for n, p in theirs.items()}


def test_cross_validation_of_a_pipeline_equals_fits_by_hand():
    folds = KFold(3)
    by_hand = [forest().fit(X[a], y[a]).score(X[b], y[b]) for a, b in folds.split(X)]
    pipeline = clone(make_pipeline(SimpleImputer(), forest()))
    assert cross_val_score(pipeline, X, y, cv=folds).tolist() == by_hand


def test_calibration_is_that_of_a_frame_with_text():
    frame = pd.DataFrame({"x": X[:, 7], "word": np.where(y == 1, "yes", "no")})
    calibrated = CalibratedClassifierCV(forest(), cv=3).fit(frame, y)
    assert np.abs(calibrated.predict_proba(frame)[:, 1] - y).mean() < 0.05


@pytest.mark.parametrize(
    "selector",
    [SelectFromModel(forest().set_params(n_estimators=100)), RFE(forest(), n_features_to_select=2)],
    ids=type,
)
def test_selectors_keep_the_columns_that_matter(selector):
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    selector.fit(frame, (frame.c > frame.c.median()) & (frame.g > 0))
    assert selector.get_feature_names_out().tolist() == ["c", "g"]


@pytest.mark.parametrize("forest_wants_groups", [False, True])
def test_metadata_routing(forest_wants_groups):
    weights, groups = np.linspace(0.1, 3, len(y)), np.arange(len(y)) // 5
    with sklearn.config_context(enable_metadata_routing=True):
        model = forest().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        if forest_wants_groups:
            model.set_fit_request(groups=True)
        params = {"sample_weight": weights, "groups": groups}
        routed = cross_validate(model, X, y, cv=GroupKFold(2), params=params, return_estimator=True)
    train, test = next(GroupKFold(2).split(X, y, groups))
    given = groups[train] if forest_wants_groups else None
    by_hand = forest().fit(X[train], y[train], weights[train], given)
    np.testing.assert_array_equal(routed["estimator"][0].predict_proba(X), by_hand.predict_proba(X))
    assert routed["test_score"][0] == by_hand.score(X[test], y[test], weights[test])


def test_grid_search_on_a_cluster_of_one_thread():
    search = GridSearchCV(forest(), {"max_depth": [1, 4]}, cv=2, n_jobs=-1, error_score="raise")
    expected = clone(search).set_params(n_jobs=1).fit(X, y)
    with (
        Client(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0"),
        joblib.parallel_config(backend="dask"),
    ):
        search.fit(X, y)
    scores = [found.cv_results_["mean_test_score"] for found in (search, expected)]
    np.testing.assert_array_equal(*scores)
    np.testing.assert_array_equal(search.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (RandomForestRegressor(criterion="absolute_error"), "absolute_error"),
        (DecisionTreeRegressor(splitter="random"), "splitter"),
        (RandomForestRegressor(bootstrap="balanced"), "bootstrap"),
        (RandomForestRegressor(monotonic_cst=[1] * 8), "monotonic_cst"),
        (RandomForestClassifier(bootstrap="balanced"), "balanced"),
        (RandomForestClassifier(class_weight="balanced_subsample"), "balanced_subsample"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(estimator, name):
    with pytest.raises(ValueError, match=name):
        estimator.fit(X, np.column_stack([y, y]))


def test_verbose_writes_progress_and_the_default_is_silent(capsys):
    forest().fit(X, y)
    assert "Grow trees" not in capsys.readouterr().err
    forest(verbose=1).fit(X, y)
    assert "Grow trees: 10/10" in capsys.readouterr().err
