"""The functions of `transposed.NUMPY`, in a namespace that records ONNX nodes instead of computing."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from drem_tf.serving.interface import free_name


def _operator(op: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: self.nodes.add(op, *((other, self) if reflected else (self, other)))


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph that `nodes` is recording."""

    nodes: "Nodes"
    name: str

    __array_ufunc__ = None  # NumPy then leaves `array * value` to the operators below.
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __lt__, __gt__, __ge__ = _operator("Less"), _operator("Greater"), _operator("GreaterOrEqual")
    __or__ = _operator("Or")

    def __neg__(self) -> "Value":
        return self.nodes.add("Neg", self)


class Nodes:
    """The nodes and constants of a graph, under names that are not among those `taken`."""

    def __init__(self, taken: Container[str]) -> None:
        self._taken = taken
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, op: str, *inputs: Any, name: str = "", **attributes: Any) -> Value:
        """The output of a new node. An input is a `Value`, an array or a number."""
        name = name or free_name(f"{op}{len(self.nodes)}", self._taken)
        self.nodes.append(helper.make_node(op, [self._name(x) for x in inputs], [name], **attributes))
        return Value(self, name)

    def isnan(self, x: Value) -> Value:
        return self.add("IsNaN", x)

    def where(self, condition: Any, x: Any, y: Any) -> Value:
        return self.add("Where", condition, x, y)

    def clip(self, x: Value, low: float, high: float) -> Value:
        return self.add("Clip", x, low, high)

    def minimum(self, x: Value, y: Any) -> Value:
        return self.add("Min", x, y)

    def maximum(self, x: Value, y: Any) -> Value:
        return self.add("Max", x, y)

    def log(self, x: Value) -> Value:
        return self.add("Log", x)

    def exp(self, x: Value) -> Value:
        return self.add("Exp", x)

    def floats(self, x: Value) -> Value:
        return self.add("Cast", x, to=onnx.TensorProto.FLOAT)

    def matmul(self, x: Value, w: np.ndarray) -> Value:
        return self.add("MatMul", w.T, x)

    def concatenate(self, values: Sequence[Value], _: int) -> Value:
        return self.add("Concat", *values, axis=0) if len(values) > 1 else values[0]

    def _name(self, x: Any) -> str:
        if isinstance(x, Value):
            return x.name
        array = x if isinstance(x, np.ndarray) else np.array(x, np.float32)
        name = free_name(f"constant{len(self.constants)}", self._taken)
        self.constants.append(numpy_helper.from_array(array, name))
        return name
