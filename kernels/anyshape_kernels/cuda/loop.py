"""Turns a loop into launches: which axis takes the lanes, how large a team is, and whether a long axis is split."""

from __future__ import annotations

from anyshape_kernels.compiler.body import Word, axes_by_locality, merge_axes, total_dtype
from anyshape_kernels.compiler.exprs import Exprs
from anyshape_kernels.compiler.loops import Buffer, Loop
from anyshape_kernels.compiler.strides import picked
from anyshape_kernels.cuda.loop_source import LoopKernel
from anyshape_kernels.cuda.step import BLOCK, BUSY_BLOCKS, WARP, Address, Step, axes_words
from anyshape_kernels.dims import Dim, ceil_div, maximum, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE

# Vectors for each thread: what a team is sized for, from where a row is split, and the least in a part.
USUAL_TURNS, SPLIT_FROM_TURNS, PART_TURNS = 2, 32, 8
# Every part of a later pass reads all of its row's partials. This is the most for each thread.
MERGED_AGAIN = 32
# About how much slower one thread is than the whole card.
ALONE_SLOWER = 1 << 16


def schedule(loop: Loop) -> list[Step]:
    loop = lanes_last(merge_axes(loop))
    kernel = LoopKernel(loop)
    outer = loop.shape[: -2 if kernel.has_axis and not kernel.along else -1]
    length = 1 if loop.axis is None else loop.shape[loop.axis]
    vectors = ceil_div(loop.shape[-1], kernel.lanes)
    rows, turns = (product(outer), vectors) if kernel.along else (product(outer) * vectors, length)
    # One thread does a scatter's row alone, which keeps its writes in order. Strips leave a warp's width to each other.
    largest = 1 if kernel.scatters else BLOCK if kernel.along else BLOCK // minimum(vectors, WARP)
    team = minimum(largest, ceil_div(turns, USUAL_TURNS))
    source, faults = kernel.source, tuple(kernel.faults)
    work = maximum(product(loop.shape), length * ALONE_SLOWER if kernel.scatters else 0)

    def step(phase: int, parts: Dim, items: Dim, partials: list[Word | Address]) -> Step:
        part_length = ceil_div(turns, parts) * (kernel.lanes if kernel.along else 1)
        geometry = items, rows, loop.shape[-1], length, part_length, parts, phase, team, len(outer)
        words = [*geometry, *partials, *operand_words(kernel, loop, len(outer))]
        return Step(source, words, ceil_div(items * team, BLOCK), kernel.shared_bytes, faults, work)

    row_blocks, phases = ceil_div(rows * team, BLOCK), kernel.phases
    if not (len(phases) > 1 and turns >= SPLIT_FROM_TURNS * largest and 2 * row_blocks <= BUSY_BLOCKS):
        return [step(-1, 1, rows, [0] * len(kernel.partials))]
    parts = minimum(BUSY_BLOCKS // row_blocks, turns // (PART_TURNS * largest))
    if phases[1].has_pass:
        parts = minimum(parts, MERGED_AGAIN * largest)
    size = rows * parts * kernel.total_lanes
    partials: list[Word | Address] = [Address(Buffer(total_dtype(expr), size)) for expr in kernel.partials]
    return [
        step(phase, parts, rows * parts if stage.has_pass else rows, partials) for phase, stage in enumerate(phases)
    ]


def lanes_last(loop: Loop) -> Loop:
    """Moves the most local axis last, and the loop's own axis, if it is another, before it."""
    order = axes_by_locality(loop)
    if loop.axis is not None:
        inner = dict.fromkeys((loop.axis, order[-1]))
        order = [*(axis for axis in range(len(order)) if axis not in inner), *inner]
    own = None if loop.axis is None else order.index(loop.axis)
    return Exprs().moved_loop(
        loop, tuple(loop.shape[axis] for axis in order), own, lambda access: picked(access, order)
    )


def operand_words(kernel: LoopKernel, loop: Loop, rank: int) -> list[Word | Address]:
    """The places, the constants and the outer axes. Strides count bytes where there is a buffer."""
    words: list[Word | Address] = []
    every = []
    for buffer, access in kernel.places:
        strides = tuple(stride * (ITEMSIZE[buffer.dtype] if buffer else 1) for stride in access.strides)
        words += Address(buffer, access.offset) if buffer else access.offset, strides[rank], strides[-1]
        every.append(strides)
    return [*words, *(word for word, _, _ in kernel.constants), *axes_words(loop.shape[:rank], *every)]
