import numpy as np
import onnx
import onnxruntime
import pytest
import treelite

from daskforest.export import onnx_inputs, to_onnx, to_treelite, treelite_inputs

onnxruntime.disable_telemetry_events()


def in_onnx_runtime(model, X):
    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    names = [output.name for output in session.get_outputs() if "label" not in output.name]
    return np.column_stack(session.run(names, onnx_inputs(model, X)))


def in_treelite(model, X):
    exported = treelite.Model.deserialize_bytes(to_treelite(model).serialize_bytes())
    result = treelite.gtil.predict(exported, treelite_inputs(model, X), nthread=1)
    widths = np.broadcast_to(getattr(model, "n_classes_", 1), model.n_outputs_)
    return np.hstack([result[:, output, :width] for output, width in enumerate(widths)])


@pytest.fixture(params=[in_onnx_runtime, in_treelite])
def assert_same_elsewhere(request):
    """Asserts that another runtime gives the model's own probabilities or predictions."""

    def check(model, X):
        own = getattr(model, "predict_proba", model.predict)(X)
        own = np.column_stack(own if isinstance(own, list) else [own])
        np.testing.assert_allclose(request.param(model, X), own, rtol=0, atol=1e-9)

    return check
