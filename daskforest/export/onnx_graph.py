"""Writing an ONNX graph as expressions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskforest.extras import import_extra

ML_DOMAIN = "ai.onnx.ml"
_OPSETS, _IR_VERSION = {"": 21, ML_DOMAIN: 5}, 10  # ONNX 1.16, the first with TreeEnsemble
_ROWS = "rows"


class Graph:
    """Builds the model in place: a copy of a large forest's node would double its memory."""

    def __init__(self, taken_names: list[str]) -> None:
        self.onnx = import_extra("onnx", "onnx")
        opsets = [self.onnx.helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        self.model = self.onnx.ModelProto(ir_version=_IR_VERSION, opset_import=opsets)
        self.model.graph.name = "forest"
        self._names = set(taken_names)

    def _new_name(self, wanted: str) -> str:
        while wanted in self._names:
            wanted += "_"
        self._names.add(wanted)
        return wanted

    def _describe(self, name: str, dtype: Any, shape: tuple[int, ...], text: str = "") -> Any:
        kind = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, kind, [_ROWS, *shape], text)

    def input(self, name: str, dtype: Any, shape: tuple[int, ...], text: str) -> "Value":
        self.model.graph.input.append(self._describe(name, dtype, shape, text))
        return Value(self, name)

    def output(self, name: str, value: "Value", dtype: Any, shape: tuple[int, ...]) -> None:
        name = self._new_name(name)
        self.model.graph.node.add(op_type="Identity", input=[value.name], output=[name])
        self.model.graph.output.append(self._describe(name, dtype, shape))

    def constant(self, array: Any) -> "Value":
        name = self._new_name(f"constant_{len(self._names)}")
        self.model.graph.initializer.append(
            self.onnx.numpy_helper.from_array(np.asarray(array), name)
        )
        return Value(self, name)

    def apply(self, operator: str, *operands: Any, domain: str = "", **attributes: Any) -> "Value":
        """Add a node. Operands that are not values become constants, and arrays tensors."""
        inputs = [(v if isinstance(v, Value) else self.constant(v)).name for v in operands]
        name = self._new_name(f"{operator}_{len(self._names)}")
        node = self.model.graph.node.add(
            op_type=operator, domain=domain, input=inputs, output=[name]
        )
        for key, value in attributes.items():
            is_tensor = isinstance(value, np.ndarray)
            value = self.onnx.numpy_helper.from_array(value) if is_tensor else value
            node.attribute.append(self.onnx.helper.make_attribute(key, value))
        return Value(self, name)

    def add_integers(self, key: str, parts: list[np.ndarray]) -> None:
        """Give the last node a list too long for `make_attribute`, which inspects each item."""
        attribute = self.model.graph.node[-1].attribute.add(name=key, type="INTS")
        for part in parts:
            attribute.ints.extend(part.astype(np.int64).tolist())


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. `//` and `%` are for integers, and round down as Python's do."""

    graph: Graph
    name: str

    def __add__(self, other: Any) -> "Value":
        return self.graph.apply("Add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.graph.apply("Sub", self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.graph.apply("Mul", self, other)

    def __mod__(self, other: int) -> "Value":
        return self.graph.apply("Mod", self, other)

    def __floordiv__(self, other: int) -> "Value":
        return self.graph.apply("Div", self - self % other, other)

    def __truediv__(self, other: float) -> "Value":
        return self.graph.apply("Div", self.astype(np.float64), float(other))

    def astype(self, dtype: Any) -> "Value":
        kind = self.graph.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.apply("Cast", self, to=kind)

    def masked(self, where: "Value") -> "Value":
        """As doubles, with NaN in some places."""
        return self.graph.apply("Where", where, np.nan, self.astype(np.float64))

    def equals(self, other: Any) -> "Value":
        return self.graph.apply("Equal", self, other)
