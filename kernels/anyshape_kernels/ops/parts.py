"""Ops that join tensors, take parts of one, or surround it."""

from typing import Literal

from anyshape_kernels import dims
from anyshape_kernels import primitives as p
from anyshape_kernels.dims import Dim, any_of, eq, ne, require, show
from anyshape_kernels.dtypes import ALL
from anyshape_kernels.errors import Invalid, InvalidShape
from anyshape_kernels.ops import shapes
from anyshape_kernels.ops.attributes import INT64_MAX, MAX_PARTS, Number, Sections, Widths
from anyshape_kernels.ops.indexing import take
from anyshape_kernels.ops.operands import filling
from anyshape_kernels.ops.registry import op
from anyshape_kernels.tensor import Shape
from anyshape_kernels.value import Value

PadMode = Literal["constant", "reflect", "replicate", "circular"]


def _common_shape(xs: list[Value], ignored: int | None) -> Shape:
    """The shape that all of `xs` have, with a 1 for the `ignored` axis."""

    def compared(x: Value) -> Shape:
        return x.shape if ignored is None or ignored >= x.rank else shapes.replaced(x.shape, ignored, 1)

    def agreed(shape: Shape, x: Value) -> Shape:
        rule = "one shape" if ignored is None else f"one shape apart from axis {ignored}"
        return shapes.agreed(
            shape, compared(x), lambda: f"the items of x need {rule}, but have {show(xs[0].shape)} and {show(x.shape)}"
        )

    shape = compared(xs[0])
    for x in xs[1:]:
        shape = agreed(shape, x)
    return shape


@op(ALL, widens=False)
def concat(x: list[Value], *, axis: int = 0) -> Value:
    """Joins tensors along an axis that they have."""
    axis = shapes.axis_in(axis, x[0].rank)
    shape = _common_shape(x, axis)
    return p.concat([p.broadcast(item, shapes.replaced(shape, axis, item.shape[axis])) for item in x], axis)


@op(ALL, widens=False)
def stack(x: list[Value], *, axis: int = 0) -> Value:
    """Joins tensors of one shape along a new axis."""
    shape = _common_shape(x, None)
    axis = shapes.axis_in(axis, len(shape) + 1)
    return p.concat([p.reshape(p.broadcast(item, shape), [*shape[:axis], 1, *shape[axis:]]) for item in x], axis)


@op(ALL, widens=False, example={"num_or_sections": [1, -1], "axis": 1})
def split(x: Value, *, num_or_sections: int | Sections, axis: int = 0) -> list[Value]:
    """Cuts an axis into a fixed number of equal parts, or into parts of given sizes, with -1 for what is left."""
    axis = shapes.axis_in(axis, x.rank)
    length = x.shape[axis]
    parts = num_or_sections if isinstance(num_or_sections, int) else len(num_or_sections)
    if not 1 <= parts <= MAX_PARTS:
        raise Invalid(f"num_or_sections must give 1 to {MAX_PARTS} parts, not {parts}", field="num_or_sections")
    if isinstance(num_or_sections, int):
        require(eq(length % parts, 0), lambda: f"an axis of size {length} does not divide into {parts} equal parts")
        return p.split(x, axis, [length // parts] * parts)

    given = [size for size in num_or_sections if size != -1]
    if len(given) < parts - 1:
        raise Invalid("num_or_sections may have only one -1", field="num_or_sections")
    for size in given:
        shapes.as_sizes([size], "a section")
    taken = sum(given)
    fits = taken <= length if len(given) < parts else eq(taken, length)
    require(fits, lambda: f"sections that add up to {taken} do not fit an axis of size {length}")
    return p.split(x, axis, [length - taken if size == -1 else size for size in num_or_sections])


def _clamped(bound: Dim, length: Dim, lowest: int) -> Dim:
    """A bound of a Python slice as a position: from 0 to `length`, or going backwards from -1 to `length` - 1."""
    if isinstance(bound, int) and abs(bound) >= INT64_MAX:
        return lowest if bound < 0 else length + lowest
    return dims.select(bound < 0, dims.maximum(length + bound, lowest), dims.minimum(bound, length + lowest))


@op(ALL, widens=False, example={"axes": [1], "starts": [-1], "ends": [-4], "strides": [-2]})
def strided_slice(x: Value, *, axes: list[int], starts: list[Dim], ends: list[Dim], strides: list[int]) -> Value:
    """`x[start:end:stride]` along each of `axes`, clamped as in Python."""
    for name, values in (("starts", starts), ("ends", ends), ("strides", strides)):
        if len(values) != len(axes):
            raise Invalid(f"{name} needs an item for each of the {len(axes)} axes, but has {len(values)}", field=name)
    if 0 in strides:
        raise Invalid(f"strides cannot hold a 0, but are {strides}", field="strides")
    firsts: list[Dim] = [0] * x.rank
    steps: list[Dim] = [1] * x.rank
    shape = list(x.shape)
    for axis, start, end, stride in zip(shapes.axes_in(axes, x.rank, "axes"), starts, ends, strides):
        first, stop = (_clamped(bound, x.shape[axis], -(stride < 0)) for bound in (start, end))
        span = dims.maximum(stop - first if stride > 0 else first - stop, 0)
        firsts[axis], shape[axis] = first, dims.ceil_div(span, abs(stride))
        # A stride that is never taken may be too large to multiply by.
        steps[axis] = stride if abs(stride) == 1 else dims.select(span > abs(stride), stride, 1)
    return p.slice_(x, tuple(firsts), tuple(shape), tuple(steps))


@op(ALL, widens=False, example={"axes": [1], "starts": [1], "ends": [3]})
def slice_(x: Value, *, axes: list[int], starts: list[Dim], ends: list[Dim]) -> Value:
    """`x[start:end]` along each of `axes`, clamped as in Python."""
    return strided_slice(x, axes=axes, starts=starts, ends=ends, strides=[1] * len(axes))


def _above_diagonal(x: Value) -> Value:
    """How many places right of the main diagonal each element of the last two axes is."""
    shapes.require_rank(x, "x", 2)
    return p.iota(x.shape, x.rank - 1) - p.iota(x.shape, x.rank - 2)


@op(ALL, widens=False)
def tril(x: Value, *, diagonal: Dim = 0) -> Value:
    """Zeroes what is above a diagonal of the last two axes. The main one is 0, and those above it are positive."""
    return p.where(_above_diagonal(x) <= diagonal, x, 0)


@op(ALL, widens=False)
def triu(x: Value, *, diagonal: Dim = 0) -> Value:
    """Zeroes what is below a diagonal of the last two axes. The main one is 0, and those above it are positive."""
    return p.where(_above_diagonal(x) >= diagonal, x, 0)


def _extended(x: Value, axis: int, before: Dim, after: Dim, mode: PadMode) -> Value:
    """Pads one axis with elements of `x`."""
    length, widest = x.shape[axis], dims.maximum(before, after)
    enough = {"reflect": widest < length, "replicate": ne(length, 0), "circular": widest <= length}[mode]
    require(
        any_of(eq(widest, 0), enough),
        lambda: f"axis {axis} of {show(x.shape)} is too short to pad by {before} and {after} in mode {mode}",
    )
    place, last = p.iota((before + length + after,), 0) - before, length - 1
    if mode == "reflect":
        source = p.apply("minimum", abs(place), p.apply("sub", 2 * last, place))
    elif mode == "replicate":
        source = p.apply("minimum", p.apply("maximum", place, 0), last)
    else:
        source = p.where(place < 0, place + length, p.where(place > last, place - length, place))
    return take(x, source, axis)


@op(ALL, widens=False, example={"pad": [0, 0, 1, 2]})
def pad(
    x: Value,
    *,
    pad: Widths,
    mode: PadMode = "constant",
    value: Number | bool = 0,
    data_format: Literal["NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"] | None = None,
    pad_from_left_axis: bool = True,
) -> Value:
    """Surrounds `x` with `value`, or with its own elements. `pad` holds pairs of widths, before and after.

    With a pair for every axis they run from the first axis, unless `pad_from_left_axis` is false. Fewer pairs run
    backwards from the last axis, or from the one before it if `data_format` puts the channels last.
    """
    widths, pairs = shapes.as_sizes(pad, "pad"), len(pad) // 2
    if len(pad) % 2 or pairs > x.rank:
        raise InvalidShape(
            f"pad must hold pairs for at most the {x.rank} axes of x, but is {show(widths)}", field="pad"
        )
    end = x.rank - (pairs < x.rank and data_format is not None and data_format.endswith("C"))
    axes = range(x.rank) if pairs == x.rank and pad_from_left_axis else range(end - 1, -1, -1)
    starts: list[Dim] = [0] * x.rank
    shape = list(x.shape)
    for axis, before, after in zip(axes, widths[::2], widths[1::2]):
        starts[axis], shape[axis] = before, before + shape[axis] + after
        if mode != "constant" and shape[axis] != x.shape[axis]:
            x = _extended(x, axis, before, after, mode)
    return p.pad(x, tuple(starts), tuple(shape), value=filling(value, x.dtype))
