"""Models saved by releases must open whole for ever. Never rewrite the files in released/.

`python -m tests.forest.test_released_models` writes those of a new format version.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.forest.archive import FORMAT_VERSION
from daskforest.inspection import permutation_importance

RELEASED = Path(__file__).parent / "released"
ROW = np.arange(240)
X = pd.DataFrame(
    {
        "number": np.where(ROW % 11, ROW * 37 % 101 / 8, np.nan),
        "flag": ROW % 5 < 2,
        "text": np.array(["red", "green", "blue"])[ROW * 7 % 17 % 3],
        "size": pd.Categorical.from_codes(ROW % 4, ["S", "M", "L", "XL"], ordered=True),
        "when": pd.date_range("2020-01-01", periods=240, freq="31h", tz="Europe/Paris"),
    }
)
QUANTITY = ROW * 37 % 101 / 25 + 3 * (X.text == "green") + ROW % 4 + ROW // 100
LABEL = np.array(["low", "middle", "high"])[np.digitize(QUANTITY, [4, 7])]


def fit_each_kind():
    small = {"random_state": 0, "min_samples_leaf": 8}
    classifier = daskforest.RandomForestClassifier(3, oob_score=True, **small).fit(X, LABEL)
    other = daskforest.RandomForestClassifier(2, **small).fit(X[:99], LABEL[:99])
    two_labels = np.column_stack([ROW % 2, ROW // 100])
    return {
        "forest-classifier": classifier,
        "forest-regressor": daskforest.RandomForestRegressor(8, quantiles=True, **small).fit(
            X, QUANTITY
        ),
        "tree-classifier": daskforest.DecisionTreeClassifier(**small).fit(X, LABEL),
        "tree-regressor": daskforest.DecisionTreeRegressor(**small).fit(X, QUANTITY),
        "several-outputs": daskforest.RandomForestClassifier(2, **small).fit(X, two_labels),
        "merged": daskforest.merge([classifier, other]),
    }


def answers_of(model):
    rows = X[::12]
    answers = {"predict": model.predict(rows), "importances": model.feature_importances_}
    answers["apply"] = model.apply(rows)
    if hasattr(model, "predict_proba") and model.n_outputs_ == 1:
        answers["predict_proba"] = model.predict_proba(rows)
    if getattr(model, "quantiles", False):
        answers["interval"] = model.predict_interval(rows)
    if hasattr(model, "oob_score_"):
        answers["oob_score"] = model.oob_score_
        answers["bag"] = model.estimators_samples_[1]
    return {name: np.asarray(answer).tolist() for name, answer in answers.items()}


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/*.dforest")), ids=lambda p: p.stem)
def test_a_released_model_gives_the_answers_that_it_gave(path):
    expected, found = (
        json.loads(path.with_suffix(".json").read_text()),
        answers_of(daskforest.load(path)),
    )
    for name, answer in expected.items():
        if name == "predict":
            assert found[name] == answer
        else:
            np.testing.assert_allclose(found[name], answer, rtol=1e-12)


def test_a_released_model_recognises_its_training_rows():
    model = daskforest.load(RELEASED / "1" / "forest-classifier.dforest")
    assert permutation_importance(model, X, LABEL, oob=True).importances_mean.max() > 0


def test_the_current_format_has_its_models():
    assert len(list((RELEASED / str(FORMAT_VERSION)).glob("*.dforest"))) >= 4


if __name__ == "__main__":
    folder = RELEASED / str(FORMAT_VERSION)
    folder.mkdir(parents=True)
    for kind, fitted in fit_each_kind().items():
        fitted.save(folder / f"{kind}.dforest")
        (folder / f"{kind}.json").write_text(json.dumps(answers_of(fitted)) + "\n")
