"""Ops that order an axis. NaN counts as largest, and among ties the lower index comes first in either direction."""

from typing import NamedTuple

from anyshape_kernels import primitives as p
from anyshape_kernels.dims import Dim, all_of, require
from anyshape_kernels.dtypes import NUMBERS
from anyshape_kernels.ops import shapes
from anyshape_kernels.ops.registry import op
from anyshape_kernels.value import Value


class Sorted(NamedTuple):
    values: Value
    indices: Value


def _leading(x: Value, axis: int, descending: bool, k: Dim | None = None) -> Sorted:
    """The first `k` elements in order, or all of them."""
    rows = shapes.at_least_1d(x)
    axis, last = shapes.axis_in(axis, rows.rank), rows.rank - 1
    length = rows.shape[axis]
    k = length if k is None else k
    require(
        all_of(k >= (0 if x.rank else 1), k <= length), lambda: f"cannot take k = {k} from an axis of size {length}"
    )
    swap = [last if i == axis else axis if i == last else i for i in range(rows.rank)]
    indices = p.transpose(p.argsort(p.transpose(rows, swap), k, descending), swap)
    shape = indices.shape[: x.rank]
    return Sorted(p.reshape(p.gather(rows, indices, axis), shape), p.reshape(indices, shape))


@op(NUMBERS, widens=False, example={"k": 2})
def topk(x: Value, *, k: Dim, axis: int | None = None, largest: bool = True, sorted: bool = True) -> Sorted:
    """The `k` largest or smallest elements along an axis, by default the last, and their indices. Always sorted."""
    return _leading(x, -1 if axis is None else axis, largest, k)


@op(NUMBERS, widens=False, example={"descending": True})
def sort(x: Value, *, axis: int = -1, descending: bool = False, stable: bool = False) -> Value:
    """`x` in order along an axis. Always stable."""
    return _leading(x, axis, descending).values


@op(NUMBERS, widens=False, grad=False, example={"descending": True})
def argsort(x: Value, *, axis: int = -1, descending: bool = False, stable: bool = False) -> Value:
    """The int64 indices that put `x` in order along an axis. Always stable."""
    return _leading(x, axis, descending).indices
