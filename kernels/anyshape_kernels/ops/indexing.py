"""Ops that read or write at indices."""

from typing import Literal

from anyshape_kernels import dims
from anyshape_kernels import primitives as p
from anyshape_kernels.dims import Dim, all_of, any_of, eq, ne, require, show
from anyshape_kernels.dtypes import ALL, FLOATS, INDICES, NUMBERS, DType
from anyshape_kernels.errors import InvalidShape
from anyshape_kernels.ops import shapes
from anyshape_kernels.ops.attributes import Number
from anyshape_kernels.ops.binary import floor_divide, scaled
from anyshape_kernels.ops.operands import Index, Operand
from anyshape_kernels.ops.registry import op
from anyshape_kernels.primitives.reductions import Combine
from anyshape_kernels.tensor import Shape
from anyshape_kernels.value import Value

Reduce = Literal["assign", "add", "mul", "multiply", "mean", "amin", "amax"]
_COMBINES: dict[Reduce, Combine] = {
    "add": "add",
    "mean": "add",
    "mul": "mul",
    "multiply": "mul",
    "amin": "minimum",
    "amax": "maximum",
}


def checked(index: Value, length: Dim, noun: str = "index", *, wraps: bool = True) -> Value:
    """`index` as int64 positions on an axis of `length`. The run fails at one that is outside it."""
    require(
        any_of(ne(length, 0), *[eq(size, 0) for size in index.shape]),
        lambda: f"every {noun} is outside an axis of size 0",
    )
    index = p.cast(index, "int64")
    inside = (index >= (-length if wraps else 0)) & (index < length)
    index = p.check(index, inside, noun + " {value} is outside an axis of size {0}", length)
    return p.where(index < 0, index + length, index) if wraps else index


def _along(positions: Value, shape: Shape, axis: int) -> Value:
    """`positions`, flattened, in the place of one axis of `shape`, and the same all along the others."""
    count = dims.product(positions.shape)
    column = p.reshape(positions, shapes.replaced((1,) * len(shape), axis, count))
    return p.broadcast(column, shapes.replaced(shape, axis, count))


def take(x: Value, positions: Value, axis: int) -> Value:
    """The slices of `x` at checked `positions`, whose shape takes the place of the axis."""
    taken = p.gather(x, _along(positions, x.shape, axis), axis)
    return p.reshape(taken, shapes.replaced(x.shape, axis, *positions.shape))


def _vector(index: Value) -> Value:
    if index.rank not in (1, 2):
        shapes.require_rank(index, "index", 1, 1)
    if index.rank == 2:
        require(eq(index.shape[1], 1), lambda: f"index must be a vector or a column, but is {show(index.shape)}")
    return p.reshape(index, index.shape[:1])


@op(ALL, widens=False, example={"index": [2, 0], "axis": 1})
def index_select(x: Value, index: Index, *, axis: int = 0) -> Value:
    """The slices of `x` along `axis` that the vector `index` names."""
    axis = shapes.axis_in(axis, x.rank)
    return take(x, checked(_vector(index), x.shape[axis]), axis)


@op(ALL, widens=False, example={"index": [1, 0, 1]})
def gather(x: Value, index: Index, *, axis: int | None = None) -> Value:
    """As `index_select`, along axis 0 unless another is named. A 0-d `index` drops the axis."""
    axis = shapes.axis_in(axis or 0, x.rank)
    return take(x, checked(_vector(index) if index.rank else index, x.shape[axis]), axis)


@op(ALL, widens=False, example={"index": [[0, 2], [1, 0]]})
def gather_nd(x: Value, index: Index) -> Value:
    """The elements or slices of `x` at the coordinates that lie along the last axis of `index`."""
    shapes.require_rank(index, "index", 1)
    depth = next((depth for depth in range(x.rank + 1) if eq(index.shape[-1], depth)), None)
    if depth is None:
        raise InvalidShape(f"index {show(index.shape)} has more coordinates than x {show(x.shape)} has axes")
    positions = p.constant(0, "int64", index.shape[:-1])
    for axis, column in zip(range(depth), p.split(index, index.rank - 1, [1] * depth)):
        coordinate = checked(p.reshape(column, positions.shape), x.shape[axis])
        positions = positions * x.shape[axis] + coordinate if axis else coordinate
    return take(p.reshape(x, [dims.product(x.shape[:depth]), *x.shape[depth:]]), positions, 0)


def _off_axis(x: Value, indices: Value, axis: int, broadcast: bool) -> tuple[int, Shape, Shape]:
    """The axis counted from the front, and both shapes with a 1 for it."""
    if x.rank != indices.rank:
        raise InvalidShape(f"x {show(x.shape)} and indices {show(indices.shape)} must have one rank", field="indices")
    axis = shapes.axis_in(axis, x.rank)
    whole, part = shapes.replaced(x.shape, axis, 1), shapes.replaced(indices.shape, axis, 1)
    if not broadcast:
        require(
            all_of(*[m <= n for m, n in zip(part, whole)]),
            lambda: f"indices {show(indices.shape)} are larger than x {show(x.shape)} off axis {axis}",
        )
    return axis, whole, part


def _unbroadcastable(x: Value, indices: Value, axis: int) -> str:
    return f"indices {show(indices.shape)} do not broadcast with x {show(x.shape)} off axis {axis}"


def _corner(x: Value, shape: Shape) -> Value:
    return p.slice_(x, (0,) * x.rank, shape)


@op(ALL, widens=False, example={"indices": [[2], [0]], "axis": 1})
def take_along_axis(x: Value, indices: Index, *, axis: int, broadcast: bool = True) -> Value:
    """For each of `indices`, the element of `x` at that place along `axis`, and at its own place off it."""
    axis, whole, part = _off_axis(x, indices, axis, broadcast)
    if broadcast:
        part = shapes.broadcast_shape(whole, part, lambda: _unbroadcastable(x, indices, axis))
    positions = p.broadcast(checked(indices, x.shape[axis]), shapes.replaced(part, axis, indices.shape[axis]))
    fit = p.broadcast if broadcast else _corner
    return p.gather(fit(x, shapes.replaced(part, axis, x.shape[axis])), positions, axis)


def _written(x: Value, positions: Value, values: Value, axis: int, reduce: Reduce, include_self: bool) -> Value:
    if reduce == "assign":
        return p.scatter(x, positions, values, axis)
    base, values, combine = p.widen(x), p.widen(values), _COMBINES[reduce]
    if not include_self:
        # A minimum or maximum is not changed by starting from one of its own values.
        start = p.constant(int(combine == "mul"), base.dtype, values.shape) if combine in ("add", "mul") else values
        base = p.scatter(base, positions, start, axis)
    if reduce != "mean":
        return p.cast(p.scatter(base, positions, values, axis, combine), x.dtype)

    dtype = base.dtype if base.dtype in FLOATS else "int64"
    sums = p.scatter(p.cast(base, dtype), positions, p.cast(values, dtype), axis, "add")
    ones = p.constant(1, "int64", values.shape)
    counts = p.scatter(p.constant(int(include_self), "int64", x.shape), positions, ones, axis, "add")
    counts = p.cast(p.apply("maximum", counts, 1), dtype)
    return p.cast(sums / counts if dtype in FLOATS else floor_divide(sums, counts), x.dtype)


@op(NUMBERS, widens=False, example={"indices": [[2], [0]], "values": [[10], [20]], "axis": 1})
def put_along_axis(
    x: Value,
    indices: Index,
    values: Operand,
    *,
    axis: int,
    reduce: Reduce = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Value:
    """`x` with `values` written where `take_along_axis` would read, or folded in by `reduce`.

    Without `include_self`, an element of `x` that is written to takes no part in the fold.
    """
    axis, whole, part = _off_axis(x, indices, axis, broadcast)
    if broadcast:
        shapes.require_stretch(part, whole, lambda: _unbroadcastable(x, indices, axis))
        part = whole
    shape = shapes.replaced(part, axis, indices.shape[axis])

    def misfit() -> str:
        return f"values {show(values.shape)} do not fit the {show(shape)} places that indices name"

    if broadcast or values.rank != x.rank:
        shapes.require_stretch(values.shape, shape, misfit)
        updates = p.broadcast(values, shape)
    else:
        require(all_of(*[m <= n for m, n in zip(shape, values.shape)]), misfit)
        updates = _corner(values, shape)
    region = _corner(x, shapes.replaced(part, axis, x.shape[axis]))
    positions = p.broadcast(checked(indices, x.shape[axis]), shape)
    written = _written(region, positions, updates, axis, reduce, include_self)
    if region is x:
        return written
    origin = (0,) * x.rank
    inside = p.pad(p.constant(True, "bool", region.shape), origin, x.shape)
    return p.where(inside, p.pad(written, origin, x.shape), x)


@op(NUMBERS, example={"index": [1, 1], "axis": 0})
def index_add(x: Value, index: Index, value: Value, *, axis: int, alpha: Number = 1) -> Value:
    """`x` with `alpha` times each slice of `value` added to the slice that `index` names. Repeats add up."""
    axis = shapes.axis_in(axis, x.rank)
    shapes.require_rank(index, "index", 1, 1)
    value = shapes.require_shape(value, "value", shapes.replaced(x.shape, axis, *index.shape))
    return p.scatter(x, _along(checked(index, x.shape[axis]), x.shape, axis), scaled(value, alpha), axis, "add")


@op(FLOATS, widens=False, example={"x": [1, 0, 1]})
def embedding(x: Index, weight: Value, *, padding_idx: Dim | None = None) -> Value:
    """The rows of `weight` that the ids `x` name. The row `padding_idx` reads as zeros, and has no gradient."""
    shapes.require_rank(weight, "weight", 2, 2)
    rows = weight.shape[0]
    ids = checked(x, rows, "id", wraps=False)
    out = take(weight, ids, 0)
    if padding_idx is None:
        return out
    require(
        all_of(padding_idx >= -rows, padding_idx < rows),
        lambda: f"padding_idx {padding_idx} is outside a table of {rows} rows",
    )
    padding = dims.select(padding_idx < 0, padding_idx + rows, padding_idx)
    return p.where(p.reshape(ids, [*ids.shape, 1]).equals(padding), 0, out)


@op(INDICES, grad=False, example={"x": [2, 0], "num_classes": 3})
def one_hot(x: Value, *, num_classes: Dim) -> Value:
    """For each class in `x`, a float32 row of `num_classes` zeros with a 1 at that class."""
    shape = (*x.shape, *shapes.as_sizes([num_classes], "num_classes"))
    classes = p.reshape(checked(x, num_classes, "class", wraps=False), [*x.shape, 1])
    # Comparing at the width of the result takes half the steps.
    dtype: DType = "int32" if isinstance(num_classes, int) and num_classes < 2**31 else "int64"
    return p.cast(p.cast(p.iota(shape, x.rank), dtype).equals(p.cast(classes, dtype)), "float32")


@op(INDICES, grad=False, example={"ids": [[[1, 2]], [[3, 4]], [[5, 6]]], "parents": [[[0, 0]], [[1, 0]], [[1, 1]]]})
def gather_tree(ids: Value, parents: Value) -> Value:
    """The whole sequences of a beam search, found by following `parents` back. Both are [time, batch, beam]."""
    shapes.require_rank(ids, "ids", 3, 3)
    shapes.require_rank(parents, "parents", 3, 3)
    require(
        any_of(dims.same_shape(ids.shape, parents.shape), eq(dims.product(ids.shape), 0)),
        lambda: f"ids {show(ids.shape)} and parents {show(parents.shape)} must have one shape, unless ids is empty",
    )
    return p.gather_tree(
        ids, _corner(parents, ids.shape), "parent {value} is outside a beam of width {0}", ids.shape[2]
    )
