"""Rectangular parts of a tensor."""

from __future__ import annotations

from typing import NamedTuple

from anyshape_kernels.compiler.strides import is_empty, replaced
from anyshape_kernels.tensor import Shape

# An element and its gap become a row, and a CPU moves only rows this short in whole vectors.
WIDEST_STEP = 4


class Box(NamedTuple):
    starts: Shape
    shape: Shape


def dense_box(whole: Shape, starts: Shape, sizes: Shape, steps: Shape) -> Box | None:
    """What a window fills if each element along its last axis brings the gap after it, or else the one before it."""
    *outer, step = steps
    if is_empty(sizes) or any(each != 1 for each in outer) or step not in range(1, WIDEST_STEP + 1):
        return None
    shape = replaced(sizes, len(outer), sizes[-1] * step)
    for start in (starts[-1], starts[-1] - (step - 1)):
        if start >= 0 and start + shape[-1] <= whole[-1]:
            return Box(replaced(starts, len(outer), start), shape)
    return None


def around(box: Box, whole: Shape) -> list[Box]:
    """The rest of the whole, as a box before and a box after along each axis. Some may be empty."""
    rest = []
    for axis, (start, size) in enumerate(zip(*box)):
        for first, end in ((0, start), (start + size, whole[axis])):
            starts = (*box.starts[:axis], first, *(0 for _ in whole[axis + 1 :]))
            rest.append(Box(starts, (*box.shape[:axis], end - first, *whole[axis + 1 :])))
    return rest
