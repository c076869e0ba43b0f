"""Elementwise arithmetic on one tensor."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from anyshape_kernels import primitives as p
from anyshape_kernels.dtypes import ALL, FLOATS, NUMBERS, DType
from anyshape_kernels.errors import Invalid
from anyshape_kernels.ops.attributes import INT64_MAX, Number
from anyshape_kernels.ops.binary import floor_divide, scaled
from anyshape_kernels.ops.operands import beside, to_float
from anyshape_kernels.ops.registry import op
from anyshape_kernels.value import Value, Weak, kind_of


@op(NUMBERS)
def abs_(x: Value) -> Value:
    """`|x|`."""
    return abs(x)


@op(NUMBERS)
def neg(x: Value) -> Value:
    """`-x`."""
    return -x


@op(NUMBERS)
def square(x: Value) -> Value:
    """`x * x`."""
    return x * x


@op(NUMBERS, grad=False)
def sign(x: Value) -> Value:
    """-1, 0 or 1 by the sign of `x`. NaN stays."""
    return p.where(x > 0, 1, x if x.dtype == "uint8" else p.where(x < 0, -1, x))


@op(NUMBERS, grad=False)
def floor(x: Value) -> Value:
    """Rounds down to a whole number."""
    return p.apply("floor", x) if x.dtype in FLOATS else x


@op(NUMBERS, grad=False)
def ceil(x: Value) -> Value:
    """Rounds up to a whole number."""
    return p.apply("ceil", x) if x.dtype in FLOATS else x


def _round_integers(x: Value, unit: int) -> Value:
    """The nearest multiple of an even `unit`, half to even."""
    if unit > INT64_MAX:
        return p.zeros_like(x)
    wide = p.cast(x, "int64")
    units = floor_divide(wide, p.constant(unit, "int64"))
    up = wide - units * unit + (units & 1) > unit // 2
    return p.cast((units + p.cast(up, "int64")) * unit, x.dtype)


@op(NUMBERS, grad=False, example={"x": [0.5, 1.5, 2.25]})
def round_(x: Value, *, decimals: int = 0) -> Value:
    """Rounds half to even, keeping `decimals` digits after the point. A negative count rounds to tens, and so on."""
    if x.dtype not in FLOATS:
        return x if decimals >= 0 else _round_integers(x, 10 ** min(-decimals, 20))
    if decimals == 0:
        return p.apply("rint", x)
    limits = np.finfo(x.dtype)
    power = 10.0 ** abs(decimals) if abs(decimals) < math.log10(limits.max) else math.inf
    shifted = x * power if decimals > 0 else x / power
    whole = p.apply("rint", shifted)
    rounded = whole / power if decimals > 0 else p.where(whole.equals(0), whole, whole * power)
    # A value with no digits that far down stays as it is, where shifting it back could change it or overflow.
    return p.where(abs(shifted) < 2.0**limits.nmant, rounded, x)


@op(NUMBERS, converts=to_float)
def exp(x: Value) -> Value:
    """`e ** x`."""
    return p.apply("exp", x)


@op(NUMBERS, converts=to_float)
def expm1(x: Value) -> Value:
    """`exp(x) - 1`, accurate near 0."""
    return p.apply("expm1", x)


@op(NUMBERS, converts=to_float)
def log(x: Value) -> Value:
    """The natural logarithm."""
    return p.apply("log", x)


@op(NUMBERS, converts=to_float)
def log1p(x: Value) -> Value:
    """`log(1 + x)`, accurate near 0."""
    return p.apply("log1p", x)


@op(NUMBERS, converts=to_float)
def log2(x: Value) -> Value:
    """The logarithm to base 2."""
    return p.apply("log2", x)


@op(NUMBERS, converts=to_float)
def sqrt(x: Value) -> Value:
    """The square root."""
    return p.apply("sqrt", x)


@op(NUMBERS, converts=to_float)
def rsqrt(x: Value) -> Value:
    """`1 / sqrt(x)`."""
    return p.apply("rsqrt", x)


@op(NUMBERS, converts=to_float)
def reciprocal(x: Value) -> Value:
    """`1 / x`."""
    return 1 / x


@op(NUMBERS, converts=to_float)
def sin(x: Value) -> Value:
    """The sine of `x` radians."""
    return p.apply("sin", x)


@op(NUMBERS, converts=to_float)
def cos(x: Value) -> Value:
    """The cosine of `x` radians."""
    return p.apply("cos", x)


@op(NUMBERS, converts=to_float)
def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    return p.apply("tanh", x)


@op(NUMBERS, converts=to_float)
def erf(x: Value) -> Value:
    """The error function."""
    return p.apply("erf", x)


@op(NUMBERS, grad=False)
def isnan(x: Value) -> Value:
    """Whether `x` is NaN."""
    return x.differs(x)


@op(NUMBERS, grad=False)
def isinf(x: Value) -> Value:
    """Whether `x` is infinite, of either sign."""
    # For integers a constant would lose the layout of x, and the checks behind it. Kernels fold the comparison.
    return abs(x).equals(math.inf) if x.dtype in FLOATS else x.differs(x)


@op(NUMBERS, grad=False)
def isfinite(x: Value) -> Value:
    """Whether `x` is neither infinite nor NaN."""
    return abs(x) < math.inf if x.dtype in FLOATS else x.equals(x)


@op(ALL, grad=False)
def logical_not(x: Value) -> Value:
    """Whether `x` is zero."""
    return ~p.cast(x, "bool")


@op(ALL, widens=False, example={"dtype": "float16"})
def cast(x: Value, *, dtype: DType) -> Value:
    """`x` as `dtype`. Floats become integers by truncating and saturating, with 0 for NaN; integers wrap."""
    return p.cast(x, dtype)


def clamp(x: Value, low: Value | float | None, high: Value | float | None) -> Value:
    """NaN stays, and the slope at a bound is 1."""
    if low is not None:
        x = p.where(x < low, low, x)
    return x if high is None else p.where(x > high, high, x)


def _beside_bounds(dtype: DType, attrs: Mapping[str, Any]) -> DType:
    return beside(dtype, [kind_of(bound) for bound in attrs.values() if bound is not None])


@op(NUMBERS, converts=_beside_bounds, example={"min": 2, "max": 5})
def clip(x: Value, *, min: Number | None = None, max: Number | None = None) -> Value:
    """Limits `x` to the range from `min` to `max`. A float bound makes integers float32."""
    if min is not None and max is not None and min > max:
        raise Invalid(f"min {min} is above max {max}", field="min")
    if min != min or max != max:
        return x + math.nan
    return clamp(x, *(None if bound is None else Weak.of(bound).typed(x.dtype) for bound in (min, max)))


def _beside_fractions(dtype: DType, attrs: Mapping[str, Any]) -> DType:
    return dtype if attrs["scale"] % 1 == 0 == attrs["bias"] % 1 else to_float(dtype, attrs)


@op(NUMBERS, converts=_beside_fractions, example={"scale": 2, "bias": 1})
def scale(x: Value, *, scale: Number = 1.0, bias: Number = 0.0, bias_after_scale: bool = True) -> Value:
    """`scale * x + bias`, or `scale * (x + bias)`. Integers stay integers unless one of the two has a fraction."""
    if bias == 0:
        return scaled(x, scale)
    offset = Weak.of(bias).typed(x.dtype)
    return scaled(x, scale) + offset if bias_after_scale else scaled(x + offset, scale)
