"""The map primitive: a scalar function at every element, and the table of those functions' derivatives."""

import math
from collections.abc import Callable, Sequence

from anyshape_kernels import primitives as p
from anyshape_kernels.dtypes import FLOATS, HALVES, INTEGERS, ITEMSIZE, DType, widened
from anyshape_kernels.ir import FIRST, Factors, Node, Primitive
from anyshape_kernels.tensor import Spec
from anyshape_kernels.value import Scalar, Value, emit

COMPARISONS = frozenset({"eq", "ne", "lt", "le"})


def _share(grad: Value, tied: Value, lost: Value) -> Value:
    return where(lost, 0, where(tied, grad * 0.5, grad))


def _sign_bit(x: Value) -> Value:
    return apply("copysign", 1, x)


def _pow_by_base(grad: Value, out: Value, x: Value, y: Value) -> Value:
    # x**0 is constant, though the formula gives 0 * inf at a zero base.
    return where(y.equals(0), 0, grad * (y * apply("pow_", x, y - 1)))


def _pow_by_exponent(grad: Value, out: Value, x: Value, y: Value) -> Value:
    # Where the power vanishes it does so faster than the logarithm grows.
    return where(out.equals(0) & (x >= 0) | x.equals(0) & y.equals(0), 0, grad * (out * apply("log", x)))


# For each function of floats, and each of its operands: (output gradient, output, *operands) -> operand gradient.
# None is a slope of zero.
DERIVATIVES: dict[str, tuple[Callable[..., Value] | None, ...]] = {
    "add": (lambda g, out, x, y: g, lambda g, out, x, y: g),
    "sub": (lambda g, out, x, y: g, lambda g, out, x, y: -g),
    "mul": (lambda g, out, x, y: g * y, lambda g, out, x, y: g * x),
    # Both share g / y, and neither forms 1 / y^2, which overflows long before the gradient does.
    "div": (lambda g, out, x, y: g / y, lambda g, out, x, y: -(g / y) * out),
    "neg": (lambda g, out, x: -g,),
    "abs_": (lambda g, out, x: g * where(x > 0, 1, where(x < 0, -1, x)),),
    "maximum": (
        lambda g, out, x, y: _share(g, x.equals(y), x < y),
        lambda g, out, x, y: _share(g, x.equals(y), y < x),
    ),
    "minimum": (
        lambda g, out, x, y: _share(g, x.equals(y), y < x),
        lambda g, out, x, y: _share(g, x.equals(y), x < y),
    ),
    "pow_": (_pow_by_base, _pow_by_exponent),
    "fmod": (lambda g, out, x, y: g, lambda g, out, x, y: -g * apply("rint", (x - out) / y)),
    "copysign": (lambda g, out, x, y: g * _sign_bit(x) * _sign_bit(y), None),
    "floor": (None,),
    "ceil": (None,),
    "rint": (None,),
    "trunc": (None,),
    "sqrt": (lambda g, out, x: g / (out + out),),
    "rsqrt": (lambda g, out, x: g * -0.5 * out * out * out,),
    "exp": (lambda g, out, x: g * out,),
    # Not out + 1, which cancels to nothing far below zero.
    "expm1": (lambda g, out, x: g * apply("exp", x),),
    "log": (lambda g, out, x: g / x,),
    "log1p": (lambda g, out, x: g / (x + 1),),
    "log2": (lambda g, out, x: g / (x * math.log(2)),),
    "sin": (lambda g, out, x: g * apply("cos", x),),
    "cos": (lambda g, out, x: -g * apply("sin", x),),
    "tanh": (lambda g, out, x: g * (1 - out * out),),
    "erf": (lambda g, out, x: g * (apply("exp", -(x * x)) * (2 / math.sqrt(math.pi))),),
    "select": (None, lambda g, out, c, x, y: where(c, g, 0), lambda g, out, c, x, y: where(c, 0, g)),
    "cast": (lambda g, out, x: cast(g, x.dtype),),
}


def _map_gradient(node: Node, needed: Sequence[bool], grad: Value) -> list[Value | None]:
    rules = zip(DERIVATIVES[node.params["fn"]], needed)
    return [rule(grad, *node.outputs, *node.inputs) if rule and wanted else None for rule, wanted in rules]


LINEAR = {"add": ((0, 1),), "sub": ((0, 1),), "neg": FIRST, "mul": ((0,), (1,)), "div": FIRST, "select": ((1, 2),)}


def _linear_operands(node: Node) -> Sequence[Sequence[int]]:
    fn, source, target = node.params["fn"], node.inputs[0].dtype, node.params["dtype"]
    if fn == "cast":
        # The terms of an integer sum may have wrapped, and then only a dtype that is no wider gives the same sum.
        wraps_alike = source in INTEGERS and target in INTEGERS and ITEMSIZE[target] <= ITEMSIZE[source]
        return FIRST if wraps_alike or (source in FLOATS and target in FLOATS) else ()
    numbers = [p.number_in(x) for x in node.inputs]
    # Terms that become infinite or 0 * inf would add up to NaN.
    if (fn == "mul" and (math.inf in numbers or -math.inf in numbers)) or (fn == "div" and numbers[1] == 0):
        return ()
    return LINEAR.get(fn, ())


MAP = Primitive(
    "map",
    lambda x, *_, fn, dtype: Spec(dtype, x.shape),
    _map_gradient,
    lambda node: Factors.aligned(node, linear=_linear_operands(node)),
)


def _aligned(operands: Sequence[Value | Scalar], dtype: DType) -> list[Value]:
    """Gives operands one shape: numbers become constants, and missing axes and literal 1s stretch.

    This serves the inside of an op, where other sizes are known to agree. Callers' shapes need `ops.shapes`.
    """
    shape, *others = [operand.shape for operand in operands if isinstance(operand, Value)]
    for other in others:
        if other != shape:
            padding = len(other) - len(shape)
            shape = tuple(b if a == 1 else a for a, b in zip((1,) * padding + shape, (1,) * -padding + other))
    return [p.broadcast(x, shape) if isinstance(x, Value) else p.constant(x, dtype, shape) for x in operands]


def _dtype_of(operands: Sequence[Value | Scalar]) -> DType:
    return next(operand.dtype for operand in operands if isinstance(operand, Value))


def apply(fn: str, *operands: Value | Scalar) -> Value:
    """The scalar function `fn` of operands of one dtype."""
    dtype = _dtype_of(operands)
    return emit(MAP, *_aligned(operands, dtype), fn=fn, dtype="bool" if fn in COMPARISONS else dtype)


def where(condition: Value, x: Value | Scalar, y: Value | Scalar) -> Value:
    dtype = _dtype_of((x, y))
    return emit(MAP, *_aligned((condition, x, y), dtype), fn="select", dtype=dtype)


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype in HALVES and dtype == "float32" and isinstance(number := p.number_in(x), float):
        return p.constant(number, dtype, x.shape)
    return emit(MAP, x, fn="cast", dtype=dtype)


def widen(x: Value) -> Value:
    return cast(x, widened(x.dtype))
