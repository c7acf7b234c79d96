"""Fitted models in the formats of other runtimes, which need no daskforest to predict."""

from daskforest.export.onnx_features import onnx_inputs
from daskforest.export.onnx_model import to_onnx
from daskforest.export.treelite_model import to_treelite, treelite_inputs

__all__ = ["onnx_inputs", "to_onnx", "to_treelite", "treelite_inputs"]
