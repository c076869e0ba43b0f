"""Arithmetic on shapes and strides, for sizes that may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape_kernels.compiler.loops import Access
from anyshape_kernels.dims import Dim, eq, hint
from anyshape_kernels.tensor import Shape


def same(a: Dim, b: Dim) -> bool:
    """Equality, for a choice whose "no" is always safe: only a "yes" costs the plan a guard."""
    return a == b or (hint(a) == hint(b) and bool(eq(a, b)))


def same_access(a: Access, b: Access) -> bool:
    return a == b or (same(a.offset, b.offset) and all(map(same, a.strides, b.strides)))


def is_empty(shape: Shape) -> bool:
    return any(eq(size, 0) for size in shape)


def contiguous(shape: Sequence[Dim]) -> Access:
    strides: list[Dim] = []
    stride: Dim = 1
    for size in reversed(shape):
        if same(size, 1):
            strides.append(0)
        else:
            strides.append(stride)
            stride = stride * size
    return Access(0, tuple(reversed(strides)))


def replaced(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def picked(access: Access, axes: Sequence[int]) -> Access:
    return Access(access.offset, tuple(access.strides[axis] for axis in axes))


def sliced(access: Access, starts: Shape, steps: Shape) -> Access:
    offset = sum((start * stride for start, stride in zip(starts, access.strides)), access.offset)
    return Access(offset, tuple(step * stride for step, stride in zip(steps, access.strides)))


def reshaped(access: Access, old: Shape, new: Shape) -> Access | None:
    """The same elements in the same order under a new shape, if strides can say so."""
    runs: list[tuple[Dim, Dim]] = []  # evenly spaced stretches as (size, stride), innermost first
    for size, stride in zip(reversed(old), reversed(access.strides)):
        if same(size, 1):
            continue
        if runs and same(stride, runs[-1][0] * runs[-1][1]):
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        else:
            runs.append((size, stride))
    strides: list[Dim] = []
    run = 0
    taken: Dim = 1
    for size in reversed(new):
        if same(size, 1):
            strides.append(0)
            continue
        strides.append(runs[run][1] * taken)
        taken = taken * size
        if same(taken, runs[run][0]):
            run, taken = run + 1, 1
        elif hint(taken) > hint(runs[run][0]):
            return None
    return Access(access.offset, tuple(reversed(strides)))
