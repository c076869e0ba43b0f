"""Ops that fold axes. `axis` is one axis or a list; null and [] mean all of them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from anyshape_kernels import dims
from anyshape_kernels import primitives as p
from anyshape_kernels.dims import all_of, ne, require, show
from anyshape_kernels.dtypes import ALL, FLOATS, INDICES, NUMBERS, DType
from anyshape_kernels.errors import Invalid
from anyshape_kernels.ops import shapes
from anyshape_kernels.ops.attributes import Axes, Number
from anyshape_kernels.ops.operands import to_float, to_float_attr
from anyshape_kernels.ops.registry import op
from anyshape_kernels.ops.shapes import reduced_axes
from anyshape_kernels.ops.unary import clamp
from anyshape_kernels.primitives.reductions import Combine
from anyshape_kernels.value import Value

IndexDType = Literal["int32", "int64"]


def _dropped(x: Value, axes: Sequence[int], keepdim: bool) -> Value:
    return x if keepdim else p.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _fold(x: Value, combine: Combine, axis: Axes, keepdim: bool) -> Value:
    axes = reduced_axes(x, axis)
    if x.dtype == "bool":
        combine = "maximum" if combine in ("add", "maximum") else "minimum"
    return _dropped(p.reduce(x, combine, axes), axes, keepdim)


def _total_dtype(dtype: DType, attrs: Mapping[str, Any]) -> DType:
    return attrs["dtype"] or (dtype if dtype in FLOATS else "int64")


@op(ALL, converts=_total_dtype, example={"axis": 1})
def sum_(x: Value, *, axis: Axes = None, dtype: DType | None = None, keepdim: bool = False) -> Value:
    """The sum, which is int64 for bool and integers. `dtype` casts `x` first."""
    return _fold(x, "add", axis, keepdim)


@op((*INDICES, *FLOATS), converts=_total_dtype, example={"axis": 1})
def prod(x: Value, *, axis: Axes = None, keepdim: bool = False, dtype: DType | None = None) -> Value:
    """The product, which is int64 for integers. `dtype` casts `x` first."""
    return _fold(x, "mul", axis, keepdim)


def average(x: Value, axes: Sequence[int]) -> Value:
    return p.total(x, axes) / shapes.count_along(x, axes)


@op(FLOATS, converts=to_float_attr, example={"axis": 1})
def mean(x: Value, *, axis: Axes = None, keepdim: bool = False, dtype: DType | None = None) -> Value:
    """The mean, which is NaN over nothing. `dtype` casts `x` first."""
    axes = reduced_axes(x, axis)
    return _dropped(average(x, axes), axes, keepdim)


def _filled_axes(x: Value, axis: Axes) -> tuple[int, ...]:
    axes = reduced_axes(x, axis)
    require(
        all_of(*[ne(x.shape[each], 0) for each in axes]),
        lambda: f"there is no element to pick along the axes {list(axes)} of {show(x.shape)}",
    )
    return axes


@op(NUMBERS, example={"axis": 1})
def max_(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """The largest element, or NaN if there is one. An empty axis is an error."""
    return _fold(x, "maximum", list(_filled_axes(x, axis)), keepdim)


@op(NUMBERS, example={"axis": 1})
def min_(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """The smallest element, or NaN if there is one. An empty axis is an error."""
    return _fold(x, "minimum", list(_filled_axes(x, axis)), keepdim)


@op(ALL, grad=False, example={"x": [[1, 0], [1, 1]], "axis": 1})
def all_(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """Whether every element is non-zero."""
    return _fold(p.cast(x, "bool"), "minimum", axis, keepdim)


@op(ALL, grad=False, example={"x": [[1, 0], [0, 0]], "axis": 1})
def any_(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """Whether some element is non-zero."""
    return _fold(p.cast(x, "bool"), "maximum", axis, keepdim)


def _position_of(x: Value, combine: Combine, axis: int | None, keepdim: bool, dtype: IndexDType) -> Value:
    axes = _filled_axes(x, axis)
    if dtype == "int32":
        count = shapes.count_along(x, axes)
        require(count <= 2**31, lambda: f"int32 cannot hold positions among {count} elements")
    position = p.first_extreme(x, combine, axes) if axes else p.constant(0, "int64")
    return p.cast(_dropped(position, axes, keepdim), dtype)


@op(NUMBERS, grad=False, example={"axis": 1})
def argmax(x: Value, *, axis: int | None = None, keepdim: bool = False, dtype: IndexDType = "int64") -> Value:
    """The index of the first NaN, or else of the first largest element. With no axis it counts through all of `x`."""
    return _position_of(x, "maximum", axis, keepdim, dtype)


@op(NUMBERS, grad=False, example={"axis": 1})
def argmin(x: Value, *, axis: int | None = None, keepdim: bool = False, dtype: IndexDType = "int64") -> Value:
    """The index of the first NaN, or else of the first smallest element. With no axis it counts through all of `x`."""
    return _position_of(x, "minimum", axis, keepdim, dtype)


@op(NUMBERS, converts=to_float, example={"axis": 1})
def logsumexp(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """`log(sum(exp(x)))`, without overflow."""
    axes, largest = reduced_axes(x, axis), float(np.finfo(x.dtype).max)
    # Any shift gives the same result, so it has no gradient. An infinite one would give NaN.
    shift = p.stop_gradient(clamp(p.reduce(x, "maximum", axes), -largest, largest))
    return _dropped(p.apply("log", p.total(p.apply("exp", x - shift), axes)) + shift, axes, keepdim)


def _spread_gradient(grad: Value, out: Value, x: Value, axes: tuple[int, ...]) -> list[Value]:
    # The deviations add up to zero, so the part that passes through the mean is only rounding noise.
    return [(grad * 2) * (x - average(x, axes))]


@p.closed_form(_spread_gradient)
def _spread(x: Value, *, axes: tuple[int, ...]) -> Value:
    deviations = x - average(x, axes)
    return p.total(deviations * deviations, axes)


@op(FLOATS, example={"axis": 1})
def var(
    x: Value, *, axis: Axes = None, unbiased: bool | None = None, keepdim: bool = False, correction: Number = 1
) -> Value:
    """The squared deviations from the mean, summed and divided by their count less `correction`.

    `unbiased` is another way to give a correction of 1 or 0.
    """
    if unbiased is not None:
        if correction != 1:
            raise Invalid(f"give unbiased or correction, not both: they are {unbiased} and {correction}")
        correction = int(unbiased)
    axes = reduced_axes(x, axis)
    count = p.constant(shapes.count_along(x, axes), x.dtype)
    freedom = p.where(count > max(correction, 0), count - correction, 0)
    return _dropped(_spread(x, axes=axes) / freedom, axes, keepdim)


@op(NUMBERS, converts=_total_dtype, example={"axis": 1})
def cumsum(x: Value, *, axis: int | None = None, dtype: DType | None = None) -> Value:
    """The running sum along an axis, or through all of `x` flattened. int64 for integers; `dtype` casts `x` first."""
    if axis is None:
        x, axis = p.reshape(x, [dims.product(x.shape)]), 0
    terms = p.cast(x, "int64") if x.dtype == "bool" else x
    for each in reduced_axes(x, axis):
        terms = p.scan(terms, each)
    return p.cast(terms, x.dtype)
