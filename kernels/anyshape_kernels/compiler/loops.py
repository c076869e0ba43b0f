"""What lowering gives a target: loops and routine calls over flat buffers.

Offsets and strides count elements. Any of them, and any size, may be symbolic.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from anyshape_kernels.dims import Dim
from anyshape_kernels.dtypes import DType
from anyshape_kernels.ir import Origin
from anyshape_kernels.tensor import Shape

Combine = Literal["add", "mul", "maximum", "minimum"]


@dataclass(eq=False, slots=True)
class Buffer:
    dtype: DType
    size: Dim


class Access(NamedTuple):
    """The element `offset + sum(coordinate * stride)`."""

    offset: Dim
    strides: Shape


class Fault(NamedTuple):
    """What to say when a check fails: `message` is formatted with the offending `value` and with `sizes`."""

    origin: Origin
    message: str
    sizes: Shape


@dataclass(eq=False, slots=True)
class Expr:
    """One value at each point of a loop.

    kind      args            detail
    load      () or (index,)  the Buffer; read at `access`, plus the int64 `index` if there is one
    position  ()              none; the int64 that `access` gives at this point
    constant  ()              a number, or a Dim
    apply     operands        the name of a scalar function
    check     (value, ok)     a Fault; gives the integer `value` where `ok`, else reports it and gives 0
    reduce    (value,)        a Combine; the total along the loop's axis, the same at every point of it
    scan      (value,)        a Combine; the inclusive running total along the loop's axis
    """

    kind: Literal["load", "position", "constant", "apply", "check", "reduce", "scan"]
    dtype: DType
    args: tuple[Expr, ...] = ()
    detail: Any = None
    access: Access | None = None


@dataclass(frozen=True, slots=True)
class Store:
    """Writes `value` at `access`. A stride of 0 along the loop's axis means one write for the whole row.

    A scatter adds the int64 `index` to the place, and folds into what is there with `combine` if it has one.
    Its writes go in order along the loop's axis; points that differ off that axis never meet.
    A `combine` with no index is the CPU's own: it folds each band of rows into one (see cpu/bands.py).
    """

    buffer: Buffer
    access: Access
    value: Expr
    index: Expr | None = None
    combine: Combine | None = None


@dataclass(eq=False, slots=True)
class Loop:
    """A rectangular, non-empty space of points. `axis` is the one that reductions, scans and scatters run along."""

    shape: Shape
    axis: int | None
    stores: list[Store]
    origins: dict[Origin, None] = field(default_factory=dict)


class View(NamedTuple):
    buffer: Buffer
    shape: Shape
    access: Access


@dataclass(eq=False, slots=True)
class Routine:
    """A primitive whose loop is its own, such as matmul. No view is empty, and results are contiguous."""

    name: str
    operands: tuple[View, ...]
    results: tuple[View, ...]
    params: dict[str, Any]
    origins: dict[Origin, None] = field(default_factory=dict)


Work = Loop | Routine

NO_MASK, BOOL_MASK, ADDITIVE_MASK = range(3)


def mask_kind(mask: View | None) -> int:
    """As the kernels of attention are told it."""
    return NO_MASK if mask is None else BOOL_MASK if mask.buffer.dtype == "bool" else ADDITIVE_MASK
