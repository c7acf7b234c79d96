import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.inspection import evaluate
from daskforest.inspection.evaluation import evaluate_out_of_bag

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1200, 3))
SIGNAL = X[:, 0] + RANDOM.normal(size=len(X))
WEIGHTS = RANDOM.integers(0, 4, len(X)) / 2
TRAIN, TEST = slice(600), slice(600, None)


def classifier(y, **parameters):
    model = RandomForestClassifier(10, min_samples_leaf=5, random_state=0, **parameters)
    return model.fit(X[TRAIN], y[TRAIN])


def reference(y, probabilities, labels, weights, ranked):
    predicted, weighted = labels[probabilities.argmax(axis=1)], {"sample_weight": weights}
    against_rest = [(y == labels[index], probabilities[:, index]) for index in ranked]
    return {
        "accuracy": metrics.accuracy_score(y, predicted, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, **weighted),
        "log_loss": metrics.log_loss(y, probabilities, **weighted),
        "auc": np.mean([metrics.roc_auc_score(*pair, **weighted) for pair in against_rest]),
        "average_precision": np.mean(
            [metrics.average_precision_score(*pair, **weighted) for pair in against_rest]
        ),
    }


@pytest.mark.parametrize(("cuts", "ranked"), [([2.0], [1]), ([-1, 1], [0, 1, 2])])
def test_class_metrics_agree_with_scikit_learn(cuts, ranked):
    labels = np.array(["a", "b", "c"])[: len(cuts) + 1]
    y = labels[np.digitize(SIGNAL, cuts)]
    model, data = classifier(y), (X[TEST], y[TEST], WEIGHTS[TEST])
    expected = reference(y[TEST], model.predict_proba(X[TEST]), labels, WEIGHTS[TEST], ranked)
    guess = DummyClassifier().fit(*data).predict_proba(X[TEST])
    for given in (
        data,
        [da.from_array(values, ((0, 7, 593), *values.shape[1:])) for values in data],
    ):
        result = evaluate(model, *given)
        assert result.metrics == pytest.approx(expected, abs=1e-4)
        assert result.baseline == pytest.approx(
            reference(y[TEST], guess, labels, WEIGHTS[TEST], ranked)
        )
        confusion = metrics.confusion_matrix(
            y[TEST], model.predict(X[TEST]), sample_weight=WEIGHTS[TEST]
        )
        np.testing.assert_allclose(result.confusion, confusion)
        np.testing.assert_allclose(result.by_class.recall, confusion.diagonal() / confusion.sum(1))


@pytest.mark.parametrize("positive", [False, True])
def test_thresholds(positive):
    y = SIGNAL > 1
    model = classifier(y)
    probabilities = model.predict_proba(X[TEST])[:, int(positive)]
    table = evaluate(model, X[TEST], y[TEST], positive=positive).thresholds
    for threshold, row in table.iterrows():
        flagged, actual = probabilities >= threshold, y[TEST] == positive
        assert row.flagged == pytest.approx(flagged.mean())
        assert row.recall == pytest.approx(flagged[actual].mean())
        assert row.f1 == pytest.approx(metrics.f1_score(actual, flagged))


def test_regression_metrics_agree_with_scikit_learn_far_from_zero():
    table = pd.DataFrame(X).add_prefix("x").assign(y=SIGNAL + 1e9, w=WEIGHTS)
    features = ["x0", "x1", "x2"]
    model = RandomForestRegressor(5, random_state=0).fit(table[features][TRAIN], table.y[TRAIN])
    lazy, test = dd.from_pandas(table[TEST], npartitions=3), table[TEST]
    result = evaluate(model, lazy, lazy.y, lazy.w)
    guess = np.full(len(test), np.average(test.y, weights=test.w))
    for found, predicted in ((result.metrics, model.predict(test)), (result.baseline, guess)):
        expected = {
            "rmse": metrics.root_mean_squared_error(test.y, predicted, sample_weight=test.w),
            "mae": metrics.mean_absolute_error(test.y, predicted, sample_weight=test.w),
            "r2": metrics.r2_score(test.y, predicted, sample_weight=test.w),
            "bias": np.average(predicted - test.y, weights=test.w),
        }
        assert found == pytest.approx(expected, abs=1e-5)


def test_out_of_bag_skips_rows_that_every_tree_drew():
    model = RandomForestRegressor(2, oob_score=True, random_state=0).fit(X, SIGNAL)
    result, scored = evaluate_out_of_bag(model, SIGNAL), ~np.isnan(model.oob_prediction_)
    assert result.n_rows == scored.sum() < len(X)
    assert result.metrics["r2"] == pytest.approx(model.oob_score_)
    assert result.baseline["rmse"] == pytest.approx(SIGNAL[scored].std())


def test_unknown_and_absent_labels_display_safely():
    y = np.where(SIGNAL > 0, "<script>\x1b[2J", "safe")
    result = evaluate(classifier(y), [[-9, 0, 0]] * 4, ["safe"] * 3 + ["new"])
    assert (result.metrics["accuracy"], result.unknown_share) == (0.75, 0.25)
    assert (
        json.loads(json.dumps(result.to_dict(), allow_nan=False))["by_class"][0]["recall"] is None
    )
    assert "<script>" not in result._repr_html_()
    assert "&lt;script&gt;" in result._repr_html_()
    assert "\x1b" not in str(result)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.full(len(X), "1")}, "No label in y"),
        ({"sample_weight": np.zeros(len(X))}, "no row"),
        ({"positive": 7}, "7 is not one of"),
    ],
)
def test_bad_input(changes, message):
    y = (SIGNAL > 0).astype(int)
    with pytest.raises(ValueError, match=message):
        evaluate(classifier(y), X, **({"y": y} | changes))
