"""Activation functions. None of them, nor their gradients, overflows on the way to a finite result."""

import math

from anyshape_kernels import primitives as p
from anyshape_kernels.dims import eq, require, show
from anyshape_kernels.dtypes import FLOATS, NUMBERS
from anyshape_kernels.ops import shapes
from anyshape_kernels.ops.attributes import Number
from anyshape_kernels.ops.binary import scaled
from anyshape_kernels.ops.operands import to_float
from anyshape_kernels.ops.registry import op
from anyshape_kernels.ops.unary import clamp
from anyshape_kernels.value import Value

# Beyond this, in either direction, every gate is exactly 0 or 1 even in float64. Clamping there keeps 0 * inf away.
_SATURATED = 1000.0


def _decay(x: Value) -> Value:
    """The one exponential behind the sigmoid and its relatives. It is at most 1."""
    return p.apply("exp", -abs(x))


def _sigmoid_gradient(grad: Value, out: Value, x: Value) -> list[Value]:
    # Not out * (1 - out), which cancels to nothing far above zero.
    decay = _decay(x)
    return [grad * (decay / ((1 + decay) * (1 + decay)))]


@p.closed_form(_sigmoid_gradient)
def _sigmoid(x: Value) -> Value:
    decay = _decay(x)
    return p.where(x >= 0, 1, decay) / (1 + decay)


@op(NUMBERS, converts=to_float)
def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    return _sigmoid(x)


@op(FLOATS, example={"x": [-1, 0, 2]})
def relu(x: Value) -> Value:
    """`x` where it is positive or NaN, and 0 elsewhere."""
    return p.where(x <= 0, 0, x)


@op(FLOATS, example={"x": [-1, 0, 2]})
def leaky_relu(x: Value, *, negative_slope: Number = 0.01) -> Value:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return p.where(x > 0, x, x * negative_slope)


def _silu_gradient(grad: Value, out: Value, x: Value) -> list[Value]:
    gate = _sigmoid(x)
    return [grad * p.where(gate < 1, gate + out * (1 - gate), gate)]


@p.closed_form(_silu_gradient)
def _silu(x: Value) -> Value:
    return clamp(x, -_SATURATED, None) * _sigmoid(x)


@op(FLOATS)
def silu(x: Value) -> Value:
    """`x * sigmoid(x)`, which is 0 at minus infinity."""
    return _silu(x)


# Halves are widened after the split, so that the gradient's two parts are rounded as they are joined.
@op(FLOATS, widens=False, example={"x": [[1, 2, 3, 4]]})
def swiglu(x: Value, y: Value | None = None) -> Value:
    """`silu(x) * y`, for equal shapes. Without `y`, the two are the halves of the last axis of `x`."""
    if y is None:
        shapes.require_rank(x, "x", 1)
        width = x.shape[-1]
        require(eq(width % 2, 0), lambda: f"without y, the last axis of x must be even, but x is {show(x.shape)}")
        gate, up = p.split(x, x.rank - 1, [width // 2] * 2)
    else:
        shape = shapes.agreed(x.shape, y.shape, lambda: f"x {show(x.shape)} and y {show(y.shape)} must have one shape")
        gate, up = p.broadcast(x, shape), p.broadcast(y, shape)
    return p.cast(_silu(p.widen(gate)) * p.widen(up), x.dtype)


@op(FLOATS)
def gelu(x: Value, *, approximate: bool = False) -> Value:
    """`x` times the normal distribution function of `x`, or times its approximation by tanh."""
    t = clamp(x, -_SATURATED, _SATURATED)
    if approximate:
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel below zero.
        slope = 2 * math.sqrt(2 / math.pi)
        gate = _sigmoid(t * (slope + slope * 0.044715 * (t * t)))
    else:
        gate = 0.5 + 0.5 * p.apply("erf", t * math.sqrt(0.5))
    return clamp(x, -_SATURATED, None) * gate


@p.closed_form(lambda grad, out, x: [grad * _sigmoid(x)])
def _log1p_exp(x: Value) -> Value:
    return relu(x) + p.apply("log1p", _decay(x))


@op(FLOATS)
def softplus(x: Value, *, beta: Number = 1, threshold: Number = 20) -> Value:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above `threshold`."""
    sharpened = scaled(x, beta)
    smooth = _log1p_exp(sharpened)
    return p.where(sharpened > threshold, x, smooth if beta == 1 else smooth / beta)
