from pathlib import Path

import numpy as np
import onnxruntime
import treelite

import daskforest
from daskforest.export import onnx_inputs, treelite_inputs

onnxruntime.disable_telemetry_events()

TRAIN = "train orders.csv --target late --drop id --model orders.dforest --trees 5"


def test_both_formats_predict_as_the_model(run, orders):
    run(TRAIN)
    model = daskforest.load("orders.dforest")
    expected = model.predict_proba(orders)

    inputs = run("export orders.dforest --output orders.onnx --json").data["inputs"]
    session = onnxruntime.InferenceSession("orders.onnx")
    assert list(inputs) == [given.name for given in session.get_inputs()]
    found = session.run(["probabilities"], onnx_inputs(model, orders))[0]
    np.testing.assert_allclose(found, expected, atol=1e-9)

    assert "day (weekday)" in run("export orders.dforest --output forest --format treelite").out
    found = treelite.gtil.predict(
        treelite.Model.deserialize("forest"), treelite_inputs(model, orders)
    )
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-9)


def test_nothing_is_replaced_by_accident(run, orders):
    run(TRAIN)
    Path("old.onnx").write_text("old")
    assert "--overwrite" in run("export orders.dforest --output old.onnx", status=1).err
    assert Path("old.onnx").read_text() == "old"
    run("export orders.dforest --output old.onnx --overwrite")
    assert Path("old.onnx").stat().st_size > 1000

    assert "--format" in run("export orders.dforest --output orders.bin", status=1).err
    itself = "export orders.dforest --output ./orders.dforest --format onnx --overwrite"
    assert "one of the inputs" in run(itself, status=1).err
