"""The checks of axes and shapes that ops share. Sizes may be symbolic, so they are required, not tested."""

from collections.abc import Callable, Sequence
from typing import Any

from anyshape_kernels import dims
from anyshape_kernels import primitives as p
from anyshape_kernels.dims import Dim, all_of, any_of, eq, require, show
from anyshape_kernels.errors import Invalid, InvalidShape
from anyshape_kernels.ops.attributes import Axes
from anyshape_kernels.tensor import Shape
from anyshape_kernels.value import Value


def require_rank(x: Value, name: str, least: int, most: int | None = None) -> None:
    if x.rank < least or (most is not None and x.rank > most):
        wanted = f"at least {least}" if most is None else least if least == most else f"{least} or {most}"
        raise InvalidShape(f"{name} must have rank {wanted}, but has the shape {show(x.shape)}", field=name)


def as_sizes(sizes: Sequence[Dim], name: str) -> Shape:
    shape = tuple(sizes)
    require(all_of(*[size >= 0 for size in shape]), lambda: f"{name} cannot be negative, but is {show(shape)}")
    return shape


def axis_in(axis: int, rank: int, name: str = "axis") -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        allowed = f"[{-rank}, {rank - 1}]" if rank else "a 0-d tensor, which has none"
        raise Invalid(f"{name} {axis} is outside {allowed}", field=name)
    return axis % rank


def listed(axis: Dim | Sequence[Dim]) -> list[Any]:
    return list(axis) if isinstance(axis, Sequence) else [axis]


def axes_in(axis: int | Sequence[int], rank: int, name: str = "axis") -> list[int]:
    axes = [axis_in(each, rank, name) for each in listed(axis)]
    if len(set(axes)) < len(axes):
        raise Invalid(f"{name} {axis} names an axis twice", field=name)
    return axes


def reduced_axes(x: Value, axis: Axes) -> tuple[int, ...]:
    """The sorted axes that a reduction names. None and [] are all of them, and a 0-d tensor takes 0 or -1."""
    if axis is None or axis == []:
        return tuple(range(x.rank))
    return tuple(sorted(axes_in(axis, x.rank or 1)))[: x.rank]


def at_least_1d(x: Value) -> Value:
    return x if x.rank else p.reshape(x, [1])


def replaced(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """`shape` with any number of `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def count_along(x: Value, axes: Sequence[int]) -> Dim:
    return dims.product([x.shape[axis] for axis in axes])


def agreed(a: Shape, b: Shape, message: Callable[[], str]) -> Shape:
    """Requires two shapes to be equal, and gives for each axis the size that says more."""
    if a == b:
        return a
    require(dims.same_shape(a, b), message)
    return tuple(n if isinstance(n, int) else m for m, n in zip(a, b))


def require_shape(x: Value, name: str, shape: Shape) -> Value:
    """`x` with `shape`, which its own must equal."""
    agreed(x.shape, shape, lambda: f"{name} must have the shape {show(shape)}, but has {show(x.shape)}")
    return p.broadcast(x, shape)


def require_stretch(shape: Shape, target: Shape, message: Callable[[], str]) -> None:
    """Requires that `shape` broadcasts to `target`."""
    fits = [any_of(eq(size, wanted), eq(size, 1)) for size, wanted in zip(shape[::-1], target[::-1])]
    require(all_of(len(shape) <= len(target), *fits), message)


def broadcast_shape(a: Shape, b: Shape, message: Callable[[], str]) -> Shape:
    def size(m: Dim, n: Dim) -> Dim:
        if m == n or n == 1 or m == 1:
            return n if m == 1 else m
        require(any_of(eq(m, n), eq(m, 1), eq(n, 1)), message)
        # Not the larger of the two, since 0 against 1 gives 0.
        return n if isinstance(n, int) else dims.select(eq(m, 1), n, m)

    padding = len(b) - len(a)
    return a if a == b else tuple(map(size, (1,) * padding + a, (1,) * -padding + b))


def broadcast_together(*xs: Value) -> list[Value]:
    shape = xs[0].shape
    for x in xs[1:]:
        shape = broadcast_shape(shape, x.shape, lambda: f"{' and '.join(show(x.shape) for x in xs)} do not broadcast")
    return [p.broadcast(x, shape) for x in xs]
