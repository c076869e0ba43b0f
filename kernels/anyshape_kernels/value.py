"""What op functions compute with: traced values, and data whose dtype is still open."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anyshape_kernels.dims import Dim
from anyshape_kernels.dtypes import DType
from anyshape_kernels.errors import Invalid
from anyshape_kernels.ir import Node, Primitive, current_trace
from anyshape_kernels.tensor import Shape, Spec
from anyshape_kernels.untyped import Kind, to_array
from anyshape_kernels.wording import brief

# What a constant may hold.
Scalar = bool | float | Dim


def _operator(fn: str, *, swapped: bool = False) -> Callable[[Value, Value | Scalar], Value]:
    if swapped:
        return lambda self, other: primitives.apply(fn, other, self)
    return lambda self, other: primitives.apply(fn, self, other)


class Value:
    """One output of a node. Operators emit nodes, apart from `==`, which is identity so that values can be keys."""

    __slots__ = ("dtype", "node", "shape")

    def __init__(self, node: Node, dtype: DType, shape: Shape):
        self.node, self.dtype, self.shape = node, dtype, shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> Value:
        return primitives.apply("neg", self)

    def __abs__(self) -> Value:
        return primitives.apply("abs_", self)

    def __invert__(self) -> Value:
        return primitives.apply("not_", self)

    def __repr__(self) -> str:
        return f"Value({self.dtype}{list(self.shape)} from {self.node.primitive.name})"


@dataclass(frozen=True, slots=True)
class Weak:
    """Data with no dtype. The op that receives it picks one, and calls `typed`."""

    kind: Kind
    shape: Shape
    typed: Callable[[DType], Value]
    number: bool | int | float | None = None

    @staticmethod
    def of(number: bool | int | float) -> Weak:
        return Weak(kind_of(number), (), lambda dtype: primitives.constant(element(number, dtype), dtype), number)


def element(number: bool | int | float, dtype: DType) -> bool | int | float:
    """`number` as `dtype` holds it: a float dtype rounds it once, and any other must hold it exactly."""
    try:
        return to_array([number], dtype).item()
    except Invalid:
        raise Invalid(f"the number {brief(number)} does not fit {dtype}") from None


def kind_of(number: Scalar) -> Kind:
    return "bool" if isinstance(number, bool) else "float" if isinstance(number, float) else "int"


def emit_all(primitive: Primitive, inputs: tuple[Value, ...], params: dict[str, Any]) -> tuple[Value, ...]:
    """Adds a node to the current trace, unless an equal one is there, and gives its outputs."""
    trace = current_trace.get()
    # As keys, floats would confuse 0.0 with -0.0, and NaN would not find itself.
    key = (primitive, inputs, *[param.hex() if type(param) is float else param for param in params.values()])
    node = trace.nodes.get(key)
    if node is None:
        spec = primitive.spec(*inputs, **params)
        node = trace.nodes[key] = Node(primitive, inputs, params, trace.origin, len(trace.nodes))
        if isinstance(spec, Spec):
            node.outputs = (Value(node, spec.dtype, spec.shape),)
        else:
            node.outputs = tuple(Value(node, each.dtype, each.shape) for each in spec)
    return node.outputs


def emit(primitive: Primitive, *inputs: Value, **params: Any) -> Value:
    return emit_all(primitive, inputs, params)[0]


# Last, because primitives are written with values, and the operators of a value emit primitives.
from anyshape_kernels import primitives  # noqa: E402
