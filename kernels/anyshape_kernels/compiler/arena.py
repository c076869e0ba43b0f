"""Lays a plan's temporaries out in one block, where those that are never alive together share a place."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Container, Sequence

from anyshape_kernels.compiler.loops import Buffer
from anyshape_kernels.dims import Dim, hint, maximum, rounded_up
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.tensor import ALIGNMENT


def nbytes(buffer: Buffer) -> Dim:
    return buffer.size * ITEMSIZE[buffer.dtype]


def lay_out(uses: Sequence[Sequence[Buffer]], elsewhere: Container[Buffer]) -> tuple[dict[Buffer, Dim], Dim]:
    """The byte offset of each buffer that the steps use and that is not `elsewhere`, and the size of the block."""
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers if buffer not in elsewhere}
    sizes: list[Dim] = []
    slots: dict[Buffer, int] = {}
    free: list[tuple[int, int]] = []  # (bytes, slot), smallest first
    for step, buffers in enumerate(uses):
        temporaries = [buffer for buffer in dict.fromkeys(buffers) if buffer in last_use]
        for buffer in temporaries:
            if buffer in slots:
                continue
            size = nbytes(buffer)
            if free:
                # The tightest slot that fits, or else the largest, grown.
                _, slot = free.pop(min(bisect_left(free, (hint(size), 0)), len(free) - 1))
                sizes[slot] = maximum(sizes[slot], size)
            else:
                slot = len(sizes)
                sizes.append(size)
            slots[buffer] = slot
        for buffer in temporaries:
            if last_use[buffer] == step:
                insort(free, (hint(sizes[slots[buffer]]), slots[buffer]))
    offsets: list[Dim] = [0]
    for size in sizes:
        offsets.append(offsets[-1] + rounded_up(size, ALIGNMENT))
    return {buffer: offsets[slot] for buffer, slot in slots.items()}, offsets[-1]
