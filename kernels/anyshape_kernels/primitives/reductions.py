"""Primitives that fold along axes. Reduced axes stay, with size 1."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from anyshape_kernels import primitives as p
from anyshape_kernels.ir import FIRST, Factors, Node, Primitive
from anyshape_kernels.tensor import Spec
from anyshape_kernels.value import Value, emit

Combine = Literal["add", "mul", "maximum", "minimum"]


def _reduce_spec(x: Value, combine: Combine, axes: tuple[int, ...]) -> Spec:
    return Spec(x.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))


def _reduce_gradient(node: Node, _: Sequence[bool], grad: Value) -> list[Value]:
    (x,), combine, axes = node.inputs, node.params["combine"], node.params["axes"]
    if combine == "add":
        return [p.broadcast(grad, x.shape)]
    if combine == "mul":
        # float64 holds the partial products of float32 factors that later ones bring back into range.
        return [p.cast(p.cast(grad, "float64") * _product_of_others(p.cast(x, "float64"), axes), x.dtype)]
    hits = _hits(x, combine, axes)
    return [p.where(hits, grad / total(p.cast(hits, x.dtype), axes), 0)]


def _reduce_factors(node: Node) -> Factors:
    kept = Factors.aligned(node, node.params["axes"])
    return Factors([range(node.inputs[0].rank)], kept.outputs, FIRST) if node.params["combine"] == "add" else kept


REDUCE = Primitive("reduce", _reduce_spec, _reduce_gradient, _reduce_factors)


def reduce(x: Value, combine: Combine, axes: Iterable[int]) -> Value:
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return emit(REDUCE, x, combine=combine, axes=axes) if axes else x


def total(x: Value, axes: Iterable[int]) -> Value:
    return reduce(x, "add", axes)


def _hits(x: Value, combine: Combine, axes: Sequence[int]) -> Value:
    """Which elements are the maximum or minimum. A NaN always is."""
    return x.equals(reduce(x, combine, axes)) | x.differs(x)


def _positions(x: Value, axes: Sequence[int]) -> Value:
    """Counts row-major through `axes`, which are sorted."""
    positions = p.iota(x.shape, axes[0])
    for axis in axes[1:]:
        positions = positions * x.shape[axis] + p.iota(x.shape, axis)
    return positions


# The row-major position, among its axes, of the first that is true; one must be. It is a primitive of its own because
# only the compiler knows the sizes, and so whether narrower integers will do on the way.
FIRST_TRUE = Primitive(
    "first_true",
    lambda x, axes: Spec("int64", _reduce_spec(x, "minimum", axes).shape),
    None,
    lambda node: Factors.aligned(node, node.params["axes"]),
)


def first_extreme(x: Value, combine: Combine, axes: Sequence[int]) -> Value:
    """The row-major position, among `axes`, of the first maximum or minimum."""
    return emit(FIRST_TRUE, _hits(x, combine, axes), axes=tuple(axes))


def _product_of_others(x: Value, axes: Sequence[int]) -> Value:
    """For each factor, the product of the rest.

    Dividing the whole product by a factor fails if the factor is 0 or infinite, or is what takes the product out of
    range. So the factor furthest from 1 is kept out of the product, and is never divided by.
    """
    size = abs(x)
    is_pivot = _positions(x, axes).equals(first_extreme(p.apply("maximum", size, 1 / size), "maximum", axes))
    rest, pivot = reduce(p.where(is_pivot, 1, x), "mul", axes), total(p.where(is_pivot, x, 0), axes)
    # Beside a second zero or infinity the pivot is one too, and the only finite answer is 0.
    return p.where(is_pivot, rest, p.where(size.equals(0) | size.equals(math.inf), 0, rest / x) * pivot)


def _scan_gradient(node: Node, _: Sequence[bool], grad: Value) -> list[Value]:
    axis = node.params["axis"]
    return [p.flip(scan(p.flip(grad, [axis]), axis), [axis])]


SCAN = Primitive(
    "scan",
    lambda x, combine, axis: Spec(x.dtype, x.shape),
    _scan_gradient,
    lambda node: Factors.aligned(node, [node.params["axis"]], FIRST),
)


def scan(x: Value, axis: int) -> Value:
    """The inclusive running sum."""
    return x if x.shape[axis] == 1 else emit(SCAN, x, combine="add", axis=axis)
