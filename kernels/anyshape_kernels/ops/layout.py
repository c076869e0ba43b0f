"""Ops that give the same elements another shape or order."""

from anyshape_kernels import dims
from anyshape_kernels import primitives as p
from anyshape_kernels.dims import Dim, all_of, any_of, eq, ne, require, show
from anyshape_kernels.dtypes import ALL
from anyshape_kernels.errors import Invalid, InvalidShape
from anyshape_kernels.ops import shapes
from anyshape_kernels.ops.attributes import Axes
from anyshape_kernels.ops.registry import op
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.value import Value


@op(ALL, widens=False)
def assign(x: Value) -> Value:
    """`x` itself. An uninitialised tensor comes back as it came."""
    return x


@op(ALL, widens=False, example={"dist": {"mesh": {"shape": [2]}, "dims_mapping": [0, -1]}})
def reshard(x: Value, *, dist: Layout) -> Value:
    """`x` itself, moved to the layout `dist`. An uninitialised tensor takes the layout, and nothing moves."""
    dist.check(x.shape)
    return p.reshard(x, layout=dist)


@op(ALL, widens=False, grad=False)
def stop_gradient(x: Value) -> Value:
    """`x` itself, but a constant to `grad`."""
    return x


@op(ALL, widens=False, example={"shape": [3, -1]})
def reshape(x: Value, *, shape: list[Dim]) -> Value:
    """The elements of `x` in another shape. One -1 takes what is left, and a 0 copies that size of a non-empty `x`."""

    def need(condition: bool | dims.Cond, reason: str) -> None:
        require(condition, lambda: f"cannot reshape {show(x.shape)} to {show(tuple(shape))}: {reason}")

    free = [axis for axis, size in enumerate(shape) if size == -1]
    need(len(free) <= 1, "there may be only one -1")
    given = {axis: size for axis, size in enumerate(shape) if size != -1}
    need(all_of(*[size >= 0 for size in given.values()]), "a size is negative")
    count = dims.product(x.shape)
    is_empty = any_of(*[eq(size, 0) for size in x.shape])
    has_zero = any_of(*[eq(size, 0) for size in given.values()])

    def if_filled(axis: int, size: Dim) -> Dim:
        if size != 0 and dims.known(any_of(ne(size, 0), is_empty)):
            return size
        if axis >= x.rank:
            need(any_of(ne(size, 0), is_empty), "a 0 has no size to copy")
            return size
        return dims.select(eq(size, 0), x.shape[axis], size)

    sizes = {axis: if_filled(axis, size) for axis, size in given.items()}
    known = dims.product(list(sizes.values()))
    if free:
        need(dims.negate(all_of(is_empty, has_zero)), "the -1 could be any number")
        need(eq(count % known, 0), f"{count} elements do not divide by {known}")
        sizes[free[0]] = count // known
    else:
        need(any_of(eq(known, count), all_of(is_empty, has_zero)), f"{count} elements cannot become {known}")
        sizes = {
            axis: size if size == given[axis] else dims.select(is_empty, given[axis], size)
            for axis, size in sizes.items()
        }
    return p.reshape(x, [sizes[axis] for axis in range(len(shape))])


@op(ALL, widens=False, example={"perm": [1, 0]})
def transpose(x: Value, *, perm: list[int]) -> Value:
    """`x` with its axes in the order `perm`."""
    if len(perm) != x.rank:
        raise Invalid(f"perm {perm} must name each of the {x.rank} axes of x", field="perm")
    return p.transpose(x, shapes.axes_in(perm, x.rank, "perm"))


@op(ALL, widens=False, example={"x": [[1, 2, 3]]})
def squeeze(x: Value, *, axis: Axes = None) -> Value:
    """Drops those of the named axes, or of all axes, whose size is 1."""
    named = (
        range(x.rank) if axis is None or axis == [] else [shapes.axis_in(i, x.rank or 1) for i in shapes.listed(axis)]
    )
    try:
        kept = [size for i, size in enumerate(x.shape) if i not in named or ne(size, 1)]
    except InvalidShape:
        raise InvalidShape(
            f"the rank of the result depends on whether a symbolic size of {show(x.shape)} is 1; "
            "name only axes of known size, or use reshape"
        ) from None
    return p.reshape(x, kept)


@op(ALL, widens=False, example={"axis": 0})
def unsqueeze(x: Value, *, axis: int | list[int]) -> Value:
    """Inserts an axis of size 1 at each place named, one after another."""
    shape = list(x.shape)
    for each in shapes.listed(axis):
        shape.insert(shapes.axis_in(each, len(shape) + 1), 1)
    return p.reshape(x, shape)


@op(ALL, widens=False)
def flatten(x: Value, *, start_axis: int = 0, stop_axis: int = -1) -> Value:
    """Merges the axes from `start_axis` to `stop_axis`, both included."""
    x = shapes.at_least_1d(x)
    first, last = shapes.axis_in(start_axis, x.rank, "start_axis"), shapes.axis_in(stop_axis, x.rank, "stop_axis")
    if first > last:
        raise Invalid(f"start_axis {start_axis} is after stop_axis {stop_axis}", field="start_axis")
    return p.reshape(x, [*x.shape[:first], dims.product(x.shape[first : last + 1]), *x.shape[last + 1 :]])


@op(ALL, widens=False, example={"axis": 1})
def flip(x: Value, *, axis: int | list[int]) -> Value:
    """Reverses the order of elements along each axis named."""
    return p.flip(x, shapes.axes_in(axis, x.rank or 1))


@op(ALL, widens=False, example={"shape": [2, -1, -1]})
def expand(x: Value, *, shape: list[Dim]) -> Value:
    """Broadcasts `x` to `shape`, in which -1 keeps a size of `x`."""
    added = len(shape) - x.rank
    sizes = [x.shape[i - added] if size == -1 and i >= added >= 0 else size for i, size in enumerate(shape)]
    target = shapes.as_sizes(sizes, "a new size") if added >= 0 else tuple(sizes)
    shapes.require_stretch(x.shape, target, lambda: f"{show(x.shape)} does not broadcast to {show(tuple(shape))}")
    return p.broadcast(x, target)


@op(ALL, widens=False, example={"repeat_times": [1, 2]})
def tile(x: Value, *, repeat_times: list[Dim]) -> Value:
    """Repeats `x` along each axis. The shorter of its shape and `repeat_times` gains leading 1s."""
    padding = len(repeat_times) - x.rank
    pairs = list(zip((1,) * -padding + shapes.as_sizes(repeat_times, "repeat_times"), (1,) * padding + x.shape))
    spaced = p.reshape(x, [factor for _, size in pairs for factor in (1, size)])
    repeated = p.broadcast(spaced, tuple(factor for pair in pairs for factor in pair))
    return p.reshape(repeated, [times * size for times, size in pairs])
