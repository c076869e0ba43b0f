"""NumPy's indexing, as ops."""

from __future__ import annotations

import operator
from numbers import Integral
from typing import TYPE_CHECKING, Any

from anyshape.client.errors import Invalid
from anyshape.client.specs import as_dim
from anyshape_kernels.dims import MAX_SIZE, Dim, Sym

if TYPE_CHECKING:
    from anyshape.client.handle import Handle, LazyOps


def index(ops: LazyOps, x: Handle, key: Any) -> Handle:
    """Integers, slices, None, an ellipsis, and one vector of indices, whose axis stays in its place."""
    parts = _one_for_each_axis(key, x)
    slices: list[tuple[int, Dim, Dim, int]] = []
    gathers: list[tuple[int, Any]] = []
    dropped: list[int] = []
    for axis, (part, size) in enumerate(zip((part for part in parts if part is not None), x.shape)):
        if isinstance(part, slice):
            if part != slice(None):
                slices.append((axis, *_bounds(part)))
        elif not _is_number(part):
            gathers.append((axis, ops.full([0], 0, "int64") if isinstance(part, list) and not part else part))
        elif isinstance(part, Sym) or isinstance(size, Sym):  # only running can check it
            gathers.append((axis, ops.full([1], as_dim(part), "int64")))
            dropped.append(axis)
        elif -size <= part < size:
            slices.append((axis, part % size, part % size + 1, 1))
            dropped.append(axis)
        else:
            raise Invalid(f"the index {part} is out of range for axis {axis} of {x.spec}")

    if slices:
        x = x.strided_slice(*zip(*slices))
    for axis, indices in gathers:
        x = x.index_select(indices, axis)
    if dropped:
        x = x.squeeze(dropped)
    added = [axis for axis, part in enumerate(part for part in parts if not _is_number(part)) if part is None]
    return x.unsqueeze(added) if added else x


def _one_for_each_axis(key: Any, x: Handle) -> list[Any]:
    """The key with its ellipsis written out."""
    parts = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, part in enumerate(parts) if part is ...]
    used = [part for part in parts if part is not None and part is not ...]
    if len(used) > x.ndim or len(ellipses) > 1:
        raise Invalid(f"{x.spec} takes {x.ndim} indices and one ellipsis at most, not {len(used)} and {len(ellipses)}")
    if sum(not (_is_number(part) or isinstance(part, slice)) for part in used) > 1:
        raise Invalid("an index may hold one array at most: see gather_nd and take_along_axis")
    place = ellipses[0] if ellipses else len(parts)
    parts[place : place + 1] = [slice(None)] * (x.ndim - len(used))
    return parts


def _is_number(part: object) -> bool:
    return isinstance(part, Integral | Sym) and not isinstance(part, bool)


def _bounds(part: slice) -> tuple[Dim, Dim, int]:
    step = 1 if part.step is None else operator.index(part.step)
    start, stop = (0, MAX_SIZE) if step > 0 else (-1, -MAX_SIZE)
    return start if part.start is None else as_dim(part.start), stop if part.stop is None else as_dim(part.stop), step
