"""Primitives that move elements and compute nothing. Each is skipped where it would change nothing."""

from collections.abc import Hashable, Sequence
from typing import Any

from anyshape_kernels import dims
from anyshape_kernels import primitives as p
from anyshape_kernels.dims import Dim
from anyshape_kernels.ir import FIRST, Factors, Node, Primitive
from anyshape_kernels.tensor import Shape, Spec
from anyshape_kernels.value import Scalar, Value, emit, emit_all


def _with_shape(x: Value, shape: Shape, **_: Any) -> Spec:
    return Spec(x.dtype, shape)


def _resized(x: Value, axis: int, size: Dim) -> Spec:
    return Spec(x.dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


# It has no labels: where a cut lands depends on the size of its blocks.
RESHAPE = Primitive(
    "reshape",
    _with_shape,
    lambda node, _, grad: [reshape(grad, node.inputs[0].shape)],
    lambda node: Factors((), (), FIRST),
)


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else emit(RESHAPE, x, shape=shape)


def _transpose_gradient(node: Node, _: Sequence[bool], grad: Value) -> list[Value]:
    return [transpose(grad, [node.params["perm"].index(axis) for axis in range(grad.rank)])]


TRANSPOSE = Primitive(
    "transpose",
    lambda x, perm: Spec(x.dtype, tuple(x.shape[i] for i in perm)),
    _transpose_gradient,
    lambda node: Factors([range(node.inputs[0].rank)], [node.params["perm"]], FIRST),
)


def transpose(x: Value, perm: Sequence[int]) -> Value:
    perm = tuple(perm)
    return x if perm == tuple(range(x.rank)) else emit(TRANSPOSE, x, perm=perm)


def unstretched(shape: Shape, stretched: Shape, labels: Sequence[Hashable]) -> list[Hashable]:
    """The labels of a tensor of `shape` that broadcasts to one with `labels`."""
    return [None if old == 1 and new != 1 else label for old, new, label in zip(shape, stretched, labels)]


def _broadcast_factors(node: Node) -> Factors:
    labels = range(node.outputs[0].rank)
    return Factors([unstretched(node.inputs[0].shape, node.outputs[0].shape, labels)], [labels], FIRST)


BROADCAST = Primitive(
    "broadcast", _with_shape, lambda node, _, grad: [unbroadcast(grad, node.inputs[0].shape)], _broadcast_factors
)


def broadcast(x: Value, shape: Shape) -> Value:
    """Adds leading axes and stretches those of size 1. Any other size is equal to its new one, if not written alike."""
    if shape == x.shape:
        return x
    if (number := p.number_in(x)) is not None:
        return p.constant(number, x.dtype, shape)
    x = reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
    return x if shape == x.shape else emit(BROADCAST, x, shape=shape)


def unbroadcast(x: Value, shape: Shape) -> Value:
    """Sums `x` over whatever a broadcast from `shape`, of the same rank, stretched."""
    factors: list[Dim] = []
    axes = []
    for size, stretched in zip(shape, x.shape):
        copies = 1 if size == stretched else dims.select(dims.eq(size, 1), stretched, 1)
        if copies == 1:
            factors.append(stretched)
        else:
            axes.append(len(factors))
            # Where it is undecided whether the axis was stretched, one of these two factors is 1.
            factors += [copies] if size == 1 else [copies, size]
    if not axes:
        return broadcast(x, shape)
    return reshape(p.cast(p.total(p.widen(reshape(x, factors)), axes), x.dtype), shape)


def _slice_gradient(node: Node, _: Sequence[bool], grad: Value) -> list[Value]:
    return [pad(grad, node.params["starts"], node.inputs[0].shape, node.params["steps"])]


def _window_factors(node: Node) -> Factors:
    windows = zip(node.inputs[0].shape, node.outputs[0].shape, node.params["steps"])
    changed = [axis for axis, (old, new, step) in enumerate(windows) if old != new or step != 1]
    return Factors.aligned(node, changed, FIRST if node.params.get("value", 0) == 0 else ())


SLICE = Primitive("slice", _with_shape, _slice_gradient, _window_factors)


def _window(primitive: Primitive, x: Value, starts: Shape, shape: Shape, steps: Shape | None, **params: Any) -> Value:
    ones = (1,) * x.rank
    steps = steps or ones
    if shape == x.shape and steps == ones:
        return x
    return emit(primitive, x, starts=starts, steps=steps, shape=shape, **params)


def slice_(x: Value, starts: Shape, shape: Shape, steps: Shape | None = None) -> Value:
    return _window(SLICE, x, starts, shape, steps)


def flip(x: Value, axes: Sequence[int]) -> Value:
    starts = tuple(size - 1 if axis in axes else 0 for axis, size in enumerate(x.shape))
    return slice_(x, starts, x.shape, tuple(-1 if axis in axes else 1 for axis in range(x.rank)))


def _pad_gradient(node: Node, _: Sequence[bool], grad: Value) -> list[Value]:
    return [slice_(grad, node.params["starts"], node.inputs[0].shape, node.params["steps"])]


PAD = Primitive("pad", _with_shape, _pad_gradient, _window_factors)


def pad(x: Value, starts: Shape, shape: Shape, steps: Shape | None = None, value: Scalar = 0) -> Value:
    """The inverse of `slice_`: places `x` in a tensor of `shape` that otherwise holds `value`."""
    return _window(PAD, x, starts, shape, steps, value=value)


def _concat_gradient(node: Node, _: Sequence[bool], grad: Value) -> list[Value]:
    axis = node.params["axis"]
    return split(grad, axis, [x.shape[axis] for x in node.inputs])


def _parts_factors(node: Node) -> Factors:
    return Factors.aligned(node, [node.params["axis"]], [range(len(node.inputs))])


CONCAT = Primitive(
    "concat",
    lambda *xs, axis: _resized(xs[0], axis, sum(x.shape[axis] for x in xs)),
    _concat_gradient,
    _parts_factors,
)


def concat(xs: Sequence[Value], axis: int) -> Value:
    return xs[0] if len(xs) == 1 else emit(CONCAT, *xs, axis=axis)


SPLIT = Primitive(
    "split",
    lambda x, axis, sizes: [_resized(x, axis, size) for size in sizes],
    lambda node, _, *grads: [concat(grads, node.params["axis"])],
    _parts_factors,
)


def split(x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    return [x] if len(sizes) == 1 else list(emit_all(SPLIT, (x,), {"axis": axis, "sizes": tuple(sizes)}))
