"""Elementwise ops of two operands, which broadcast and promote."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from anyshape_kernels import primitives as p
from anyshape_kernels.dtypes import ALL, FLOATS, NUMBERS, DType
from anyshape_kernels.ops.attributes import Number
from anyshape_kernels.ops.operands import Operand, to_float
from anyshape_kernels.ops.registry import op
from anyshape_kernels.ops.shapes import broadcast_together
from anyshape_kernels.value import Value, Weak


def _map(fn: str, x: Value, y: Value) -> Value:
    return p.apply(fn, *broadcast_together(x, y))


def scaled(x: Value, factor: Number) -> Value:
    """`x` times an attribute, which its dtype must hold."""
    return x if factor == 1 else multiply(x, Weak.of(factor).typed(x.dtype))


@op(ALL, promotes=True)
def add(x: Operand, y: Operand, *, alpha: Number = 1) -> Value:
    """`x + alpha * y`. For bool it is `or`."""
    return _map("or_" if x.dtype == "bool" else "add", x, scaled(y, alpha))


@op(NUMBERS, promotes=True)
def subtract(x: Operand, y: Operand, *, alpha: Number = 1) -> Value:
    """`x - alpha * y`."""
    return _map("sub", x, scaled(y, alpha))


@op(ALL, promotes=True)
def multiply(x: Operand, y: Operand) -> Value:
    """`x * y`. For bool it is `and`."""
    return _map("and_" if x.dtype == "bool" else "mul", x, y)


def _truncated(fn: str, x: Value, y: Value) -> Value:
    """The quotient ("quot") or remainder ("rem") of integers."""
    if not isinstance(divisor := p.number_in(y), int) or divisor == 0:
        y = p.check(y, y.differs(0), "integer division by zero: y holds {value}")
    return _map(fn, x, y)


def _overshoots(rest: Value, y: Value) -> Value:
    """Where the quotient that left `rest`, being truncated, is one above the floored quotient."""
    return rest.differs(0) & ((rest < 0) ^ (y < 0))


@op(NUMBERS, promotes=True, grad=False)
def floor_divide(x: Operand, y: Operand) -> Value:
    """`x // y` as in Python. An integer zero divisor is an error."""
    x, y = broadcast_together(x, y)
    if x.dtype not in FLOATS:
        return _truncated("quot", x, y) - p.cast(_overshoots(_truncated("rem", x, y), y), x.dtype)
    # The floor of x / y is one too high where that quotient was rounded up to a whole number.
    rest, ratio = p.apply("fmod", x, y), x / y
    quotient = p.apply("rint", (x - rest) / y) - p.cast(_overshoots(rest, y), x.dtype)
    return p.stop_gradient(p.where(y.equals(0), ratio, p.apply("copysign", quotient, ratio)))


def _quotient_dtype(dtype: DType, attrs: Mapping[str, Any]) -> DType:
    return dtype if attrs["rounding_mode"] else to_float(dtype, attrs)


@op(NUMBERS, promotes=True, converts=_quotient_dtype)
def divide(x: Operand, y: Operand, *, rounding_mode: Literal["trunc", "floor"] | None = None) -> Value:
    """`x / y`, which is float32 for integers. With `rounding_mode` the quotient is whole and keeps the dtype."""
    if rounding_mode is None:
        return _map("div", x, y)
    if rounding_mode == "floor":
        return floor_divide(x, y)
    return p.apply("trunc", _map("div", x, y)) if x.dtype in FLOATS else _truncated("quot", x, y)


# Derived, the gradient would follow the sign of a zero remainder.
@p.closed_form(lambda grad, out, x, y: [grad, -grad * floor_divide(x, y)])
def _remainder(x: Value, y: Value) -> Value:
    rest = p.apply("fmod", x, y) if x.dtype in FLOATS else _truncated("rem", x, y)
    rest = p.where(_overshoots(rest, y), rest + y, rest)
    return p.apply("copysign", rest, y) if x.dtype in FLOATS else rest


@op(NUMBERS, promotes=True)
def remainder(x: Operand, y: Operand) -> Value:
    """`x % y` as in Python, with the sign of `y`. An integer zero divisor is an error."""
    return _remainder(*broadcast_together(x, y))


def _half_power_gradient(grad: Value, out: Value, x: Value) -> list[Value]:
    return [grad / (out + out)]


@p.closed_form(_half_power_gradient)
def _half_power(x: Value) -> Value:
    """Unlike the square root, C's pow gives inf for -inf, and 0 for -0."""
    return abs(p.where(x.equals(float("-inf")), x, p.apply("sqrt", x)))


# Exponents that need no general power, and give the same at zeros, infinities and NaN.
_WHOLE_POWERS: dict[Any, Callable[[Value], Value]] = {1: lambda x: x, 2: lambda x: x * x, 3: lambda x: x * x * x}
_FLOAT_POWERS = _WHOLE_POWERS | {0.5: _half_power, -0.5: lambda x: 1 / _half_power(x), -1: lambda x: 1 / x}


@op(NUMBERS, promotes=True)
def pow_(x: Operand, y: Operand) -> Value:
    """`x ** y`. For integers it is exact, and a negative exponent truncates toward 0."""
    x, y = broadcast_together(x, y)
    shortcut = (_FLOAT_POWERS if x.dtype in FLOATS else _WHOLE_POWERS).get(p.number_in(y))
    return shortcut(x) if shortcut else p.apply("pow_", x, y)


@op(NUMBERS, promotes=True)
def maximum(x: Operand, y: Operand) -> Value:
    """The larger of `x` and `y`, or NaN if either is."""
    return _map("maximum", x, y)


@op(NUMBERS, promotes=True)
def minimum(x: Operand, y: Operand) -> Value:
    """The smaller of `x` and `y`, or NaN if either is."""
    return _map("minimum", x, y)


@op(ALL, promotes=True, grad=False)
def equal(x: Operand, y: Operand) -> Value:
    """`x == y`."""
    return _map("eq", x, y)


@op(ALL, promotes=True, grad=False)
def not_equal(x: Operand, y: Operand) -> Value:
    """`x != y`."""
    return _map("ne", x, y)


@op(ALL, promotes=True, grad=False)
def less_than(x: Operand, y: Operand) -> Value:
    """`x < y`."""
    return _map("lt", x, y)


@op(ALL, promotes=True, grad=False)
def less_equal(x: Operand, y: Operand) -> Value:
    """`x <= y`."""
    return _map("le", x, y)


@op(ALL, promotes=True, grad=False)
def greater_than(x: Operand, y: Operand) -> Value:
    """`x > y`."""
    return p.apply("lt", *broadcast_together(x, y)[::-1])


@op(ALL, promotes=True, grad=False)
def greater_equal(x: Operand, y: Operand) -> Value:
    """`x >= y`."""
    return p.apply("le", *broadcast_together(x, y)[::-1])


@op(ALL, promotes=True, grad=False)
def logical_and(x: Value, y: Value) -> Value:
    """Whether `x` and `y` are both non-zero."""
    return _map("and_", p.cast(x, "bool"), p.cast(y, "bool"))


@op(ALL, promotes=True, grad=False)
def logical_or(x: Value, y: Value) -> Value:
    """Whether `x` or `y` is non-zero."""
    return _map("or_", p.cast(x, "bool"), p.cast(y, "bool"))


@op(ALL, promotes=True, grad=False)
def logical_xor(x: Value, y: Value) -> Value:
    """Whether exactly one of `x` and `y` is non-zero."""
    return _map("xor", p.cast(x, "bool"), p.cast(y, "bool"))


@op(ALL, promotes=True, widens=False, example={"condition": [True, False, True]})
def where(condition: Annotated[Value, ("bool",)], x: Operand, y: Operand) -> Value:
    """`x` where `condition` holds and `y` elsewhere. All three broadcast."""
    return p.where(*broadcast_together(condition, x, y))
