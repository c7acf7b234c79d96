"""What a reader of the exported file meets, without our helpers, and what is refused."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import treelite
from sklearn.exceptions import NotFittedError

from daskforest import DecisionTreeRegressor, RandomForestClassifier
from daskforest.export import to_onnx, to_treelite
from tests.support import make_frame

X, _, labels = make_frame()


@pytest.fixture(scope="module")
def model():
    return RandomForestClassifier(6, random_state=0).fit(X, labels)


def test_onnx_takes_strings_and_gives_labels(model, tmp_path):
    to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rows = X.assign(few=X.few.fillna("never seen"), a=X.a[::-1].to_numpy())
    given = {name: column.to_numpy() for name, column in rows.items()}
    label, probabilities = session.run(["label", "probabilities"], given)
    assert label.tolist() == model.predict(rows).tolist()
    np.testing.assert_array_equal(probabilities, model.predict_proba(rows))
    assert session.get_modelmeta().custom_metadata_map == {"classes": '["high", "low", "middle"]'}
    assert session.run(None, {name: column[:0] for name, column in given.items()})[1].shape == (
        0,
        3,
    )


def test_treelite_carries_its_codes(model, tmp_path):
    to_treelite(model, tmp_path / "model.treelite")
    loaded = treelite.Model.deserialize(tmp_path / "model.treelite")
    about = json.loads(loaded.get_header_accessor().get_field("attributes"))
    coded = X.assign(**{name: X[name].map(codes) for name, codes in about["codes"].items()})
    coded["few"] = coded.few.fillna(99)  # an unseen code goes as a missing one does
    found = treelite.gtil.predict(loaded, coded[about["features"]].to_numpy(float))
    np.testing.assert_allclose(found[:, 0], model.predict_proba(X), atol=1e-12)


def test_treelite_takes_whole_number_categories_as_they_are():
    codes = np.array([[10.0], [20], [30]]).repeat(50, axis=0)
    tree = DecisionTreeRegressor(categorical_features=[0]).fit(codes, codes[:, 0] == 20)
    found = treelite.gtil.predict(to_treelite(tree), np.array([[10.0], [20], [30], [1]]))
    assert found.ravel().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("export", "error", "text"),
    [(to_onnx, ValueError, "2 GiB"), (to_treelite, MemoryError, "has room for")],
)
def test_a_forest_too_large_is_refused_before_any_tree_is_read(
    model, export, error, text, tmp_path
):
    class Unreadable:
        n_trees, n_nodes = 10**4, 10**12

    huge = RandomForestClassifier()._adopt(replace(model.forest_, groups=(Unreadable(),)))
    with pytest.raises(error, match=text):
        export(huge, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_the_size_of_an_onnx_model_is_not_underestimated(monkeypatch):
    mixed = RandomForestClassifier(20, min_samples_leaf=3, random_state=0).fit(X, labels)
    size = to_onnx(mixed).ByteSize()
    monkeypatch.setattr("daskforest.export.onnx_model.MAX_BYTES", size - 1000)
    with pytest.raises(ValueError, match="2 GiB"):
        to_onnx(mixed)
    monkeypatch.setattr("daskforest.export.onnx_model.MAX_BYTES", size * 1.1)
    to_onnx(mixed)


@pytest.mark.parametrize(("export", "extra"), [(to_onnx, "onnx"), (to_treelite, "treelite")])
def test_mistakes_are_named(model, export, extra, monkeypatch):
    with pytest.raises(NotFittedError):
        export(RandomForestClassifier())
    with pytest.raises(TypeError, match="not DataFrame"):
        export(pd.DataFrame())
    for name in "onnx", "treelite.model_builder":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"pip install 'daskforest\[{extra}\]'"):
        export(model)
