"""Primitives that check, follow or make indices."""

from collections.abc import Hashable, Sequence

from anyshape_kernels import primitives as p
from anyshape_kernels.dims import Dim
from anyshape_kernels.dtypes import widened
from anyshape_kernels.errors import Invalid
from anyshape_kernels.ir import FIRST, Factors, Node, Primitive
from anyshape_kernels.primitives.reductions import Combine
from anyshape_kernels.tensor import Spec
from anyshape_kernels.value import Value, emit


def _like_first(x: Value, *_: Value, **__: object) -> Spec:
    return Spec(x.dtype, x.shape)


CHECK = Primitive("check", _like_first, sharding=Factors.aligned)


def check(value: Value, ok: Value, message: str, *sizes: Dim) -> Value:
    """The integer `value` where `ok`. Elsewhere 0, and the run fails with `message.format(*sizes, value=...)`."""
    return emit(CHECK, value, ok, message=message, sizes=sizes)


def _gather_gradient(node: Node, _: Sequence[bool], grad: Value) -> list[Value | None]:
    x, index = node.inputs
    zeros = p.constant(0, widened(x.dtype), x.shape)
    return [p.cast(scatter(zeros, index, p.widen(grad), node.params["axis"], "add"), x.dtype), None]


def _labels(node: Node, along: Hashable) -> list[Hashable]:
    return [along if axis == node.params["axis"] else axis for axis in range(node.inputs[0].rank)]


def _gather_factors(node: Node) -> Factors:
    return Factors([_labels(node, "source"), _labels(node, "index")], [_labels(node, "index")], FIRST)


def _within(index: Value, start: int, size: Dim) -> Value:
    return (index >= start) & (index < start + size)


def _gather_from_part(start: int, x: Value, index: Value, axis: int) -> Value:
    """Gives zeros for what other parts hold, so that the results of all parts add up."""
    inside = _within(index, start, x.shape[axis])
    return p.where(inside, gather(x, p.where(inside, index - start, 0), axis), 0)


GATHER = Primitive(
    "gather", lambda x, index, axis: Spec(x.dtype, index.shape), _gather_gradient, _gather_factors, _gather_from_part
)


def gather(x: Value, index: Value, axis: int) -> Value:
    """`index` is int64 and within bounds, and has the shape of `x` off the axis."""
    return emit(GATHER, x, index, axis=axis)


def _scatter_gradient(node: Node, _: Sequence[bool], grad: Value) -> list[Value | None]:
    (_base, index, updates), axis, combine = node.inputs, node.params["axis"], node.params["combine"]
    if combine not in (None, "add"):
        raise Invalid("writing by product, minimum or maximum has no gradient; assigning, adding and averaging do")
    base_grad = grad if combine else scatter(grad, index, p.zeros_like(updates), axis)
    return [base_grad, None, gather(grad, index, axis)]


def _scatter_factors(node: Node) -> Factors:
    combine = node.params["combine"]
    base, updates = _labels(node, "base"), _labels(node, "updates" if combine == "add" else None)
    return Factors([base, updates, updates], [base], [(0, 2)] if combine in (None, "add") else ())


def _scatter_to_part(start: int, base: Value, index: Value, updates: Value, axis: int, combine: Combine) -> Value:
    """Updates for other parts go to a spare place past the end."""
    size, origin = base.shape[axis], (0,) * base.rank
    longer = p.pad(base, origin, (*base.shape[:axis], size + 1, *base.shape[axis + 1 :]))
    places = p.where(_within(index, start, size), index - start, size)
    return p.slice_(scatter(longer, places, updates, axis, combine), origin, base.shape)


SCATTER = Primitive("scatter", _like_first, _scatter_gradient, _scatter_factors, _scatter_to_part)


def scatter(base: Value, index: Value, updates: Value, axis: int, combine: Combine | None = None) -> Value:
    """`base` with `updates` assigned, or folded in, in order along the axis. `index` is as for `gather`."""
    return emit(SCATTER, base, index, updates, axis=axis, combine=combine)


ARGSORT = Primitive(
    "argsort",
    lambda x, k, descending: Spec("int64", (*x.shape[:-1], k)),
    sharding=lambda node: Factors.aligned(node, [node.inputs[0].rank - 1]),
)


def argsort(x: Value, k: Dim, descending: bool) -> Value:
    """The first `k` indices of a stable sort along the last axis, with NaN largest."""
    return emit(ARGSORT, x, k=k, descending=descending)


GATHER_TREE = Primitive("gather_tree", _like_first, sharding=lambda node: Factors.aligned(node, (0, 2)))


def gather_tree(ids: Value, parents: Value, message: str, *sizes: Dim) -> Value:
    """Both are [time, batch, beam]. A parent outside the beam fails as `check` does."""
    return emit(GATHER_TREE, ids, parents, message=message, sizes=sizes)
