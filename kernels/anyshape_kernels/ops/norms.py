"""Ops that normalise along axes."""

from anyshape_kernels import dims
from anyshape_kernels import primitives as p
from anyshape_kernels.dims import Dim, require, show
from anyshape_kernels.dtypes import FLOATS, DType
from anyshape_kernels.ops import shapes
from anyshape_kernels.ops.attributes import Number
from anyshape_kernels.ops.operands import to_float_attr
from anyshape_kernels.ops.reductions import average
from anyshape_kernels.ops.registry import op
from anyshape_kernels.ops.unary import rsqrt
from anyshape_kernels.tensor import Shape
from anyshape_kernels.value import Value


def below_peak(x: Value, axes: tuple[int, ...]) -> Value:
    """`x` less its maximum, so that no exponential overflows. A softmax ignores the shift, which so has no gradient."""
    return x - p.stop_gradient(p.reduce(x, "maximum", axes))


@p.closed_form(lambda grad, out, x, axes: [out * (grad - p.total(grad * out, axes))])
def probabilities(x: Value, *, axes: tuple[int, ...]) -> Value:
    weights = p.apply("exp", below_peak(x, axes))
    return weights * (1 / p.total(weights, axes))  # the total is at least 1, so its reciprocal is safe


def log_normaliser(x: Value, axes: tuple[int, ...]) -> Value:
    return p.apply("log", p.total(p.apply("exp", below_peak(x, axes)), axes))


@op(FLOATS, converts=to_float_attr)
def softmax(x: Value, *, axis: int = -1, dtype: DType | None = None) -> Value:
    """`exp(x)` over its sum along an axis. `dtype` casts `x` first."""
    return probabilities(x, axes=shapes.reduced_axes(x, axis))


@op(FLOATS, converts=to_float_attr)
def log_softmax(x: Value, *, axis: int = -1, dtype: DType | None = None) -> Value:
    """The logarithm of `softmax`, right however far below the maximum an element is."""
    axes = shapes.reduced_axes(x, axis)
    return below_peak(x, axes) - log_normaliser(x, axes)


def _inverse_rms(x: Value, axes: tuple[int, ...], epsilon: Number) -> Value:
    return rsqrt(average(x * x, axes) + epsilon)


def _normalised_gradient(
    grad: Value, out: Value, x: Value, axes: tuple[int, ...], epsilon: Number, centre: bool
) -> list[Value]:
    tangent = grad - out * average(grad * out, axes)
    if centre:
        x, tangent = x - average(x, axes), tangent - average(grad, axes)
    return [tangent * _inverse_rms(x, axes, epsilon)]


@p.closed_form(_normalised_gradient)
def _normalised(x: Value, *, axes: tuple[int, ...], epsilon: Number, centre: bool) -> Value:
    if centre:
        x = x - average(x, axes)
    return x * _inverse_rms(x, axes, epsilon)


def _tail_axes(x: Value, tail: Shape) -> tuple[int, ...]:
    require(
        bool(tail) and dims.same_shape(x.shape[-len(tail) :], tail),
        lambda: f"normalized_shape {show(tail)} must be the last one or more sizes of x {show(x.shape)}",
    )
    return tuple(range(x.rank - len(tail), x.rank))


def _unflattened(vector: Value, name: str, tail: Shape) -> Value:
    return p.reshape(shapes.require_shape(vector, name, (dims.product(tail),)), tail)


@op(FLOATS, example={"normalized_shape": [3], "weight": [1, 1, 2], "bias": [0, 0, 1]})
def layer_norm(
    x: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    *,
    normalized_shape: Dim | list[Dim],
    epsilon: Number = 1e-5,
) -> Value:
    """`(x - mean) / sqrt(variance + epsilon) * weight + bias` over the last axes. `weight` and `bias` are flat."""
    tail = tuple(shapes.listed(normalized_shape))
    out = _normalised(x, axes=_tail_axes(x, tail), epsilon=epsilon, centre=True)
    if weight:
        out = out * _unflattened(weight, "weight", tail)
    return out + _unflattened(bias, "bias", tail) if bias else out


@op(FLOATS, example={"normalized_shape": [3], "weight": [1, 1, 2]})
def rms_norm(x: Value, weight: Value | None = None, *, normalized_shape: list[Dim], eps: Number = 1e-5) -> Value:
    """`x / sqrt(mean(x * x) + eps) * weight` over the last axes. `weight` is flat, or has `normalized_shape`."""
    tail = tuple(normalized_shape)
    out = _normalised(x, axes=_tail_axes(x, tail), epsilon=eps, centre=False)
    if not weight:
        return out
    return out * (_unflattened if weight.rank == 1 else shapes.require_shape)(weight, "weight", tail)
