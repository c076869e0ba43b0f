"""Turns a loop into launches: which axis takes the lanes, how large a team is, and whether a long axis is split."""

from __future__ import annotations

from anyshape_kernels.compiler.body import Word, axes_by_locality, merge_axes, reordered, total_dtype
from anyshape_kernels.compiler.loops import Buffer, Loop
from anyshape_kernels.cuda.lane_layout import lane_layout
from anyshape_kernels.cuda.loop_in_registers import RowsInRegisters
from anyshape_kernels.cuda.loop_source import LoopKernel
from anyshape_kernels.cuda.step import BLOCK, BUSY_BLOCKS, MOST_THREADS, WARP, Address, Step, axes_words
from anyshape_kernels.cuda.teams import covering, team_along, team_down
from anyshape_kernels.dims import Dim, ceil_div, maximum, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE

# Turns for each thread: from where a row is split, and the least in a part.
SPLIT_FROM_TURNS, PART_TURNS = 8, 2
# Every part of a later pass reads all of its row's partials. This is the most for each thread.
MERGED_AGAIN = 4
# About how much slower one thread is than the whole card.
ALONE_SLOWER = 1 << 16


def schedule(loop: Loop) -> list[Step]:
    loop = lanes_last(merge_axes(loop))
    layout = lane_layout(loop)
    fits = layout.revisits and loop.shape[-1] <= MOST_THREADS * layout.lanes
    kernel = RowsInRegisters(loop, layout) if fits else LoopKernel(loop, layout)
    outer, columns = loop.shape[: -2 if kernel.has_axis and not kernel.along else -1], loop.shape[-1]
    length = 1 if loop.axis is None else loop.shape[loop.axis]
    turns = ceil_div(columns, kernel.lanes) if kernel.along else length
    rows, groups = product(outer), ceil_div(columns, layout.most_spread * kernel.lanes)
    largest: Dim = BLOCK
    if not kernel.along:
        spread = covering(ceil_div(columns, kernel.lanes), layout.most_spread)
        rows, largest = rows * groups * spread.power, BLOCK // spread.power
    # One thread does a scatter's row alone, which keeps its writes in order.
    largest = 1 if kernel.scatters else largest
    source, faults, misaligned = kernel.source, tuple(kernel.faults), minimum(misalignment(kernel), 1)
    work = maximum(product(loop.shape), length * ALONE_SLOWER if kernel.scatters else 0)

    def step(phase: int, parts: Dim, items: Dim, wanted: Dim, partials: list[Word | Address]) -> Step:
        if kernel.along:
            team, lanes = team_along(wanted), covering(wanted, layout.most_spread)
        else:
            team, lanes = team_down(wanted), spread
        part_length = ceil_div(turns, parts) * (kernel.lanes if kernel.along else 1)
        woven = misaligned * (lanes.power // WARP)
        geometry = items, rows, columns, groups, length, part_length
        small = team.size, team.teams, team.shift, lanes.shift, woven, parts, phase, max(len(outer) - 1, 0)
        words = [*geometry, *small, *partials, *operand_words(kernel, loop, len(outer))]
        return Step(source, words, ceil_div(items, team.teams), kernel.shared_bytes, faults, work, team.threads)

    phases, row_blocks = kernel.phases, ceil_div(rows * largest, BLOCK)
    if not (len(phases) > 1 and turns >= SPLIT_FROM_TURNS * largest and 2 * row_blocks <= BUSY_BLOCKS):
        return [step(0, 1, rows, threads_for_a_row(kernel, rows, turns, largest), [0] * len(kernel.partials))]
    parts = minimum(BUSY_BLOCKS // row_blocks, turns // (PART_TURNS * largest))
    if phases[1].has_pass:
        parts = minimum(parts, MERGED_AGAIN * largest)
    size = rows * parts * kernel.total_lanes
    partials: list[Word | Address] = [Address(Buffer(total_dtype(expr), size)) for expr in kernel.partials]
    return [
        step(phase, parts, rows * parts if stage.has_pass else rows, largest, partials)
        for phase, stage in enumerate(phases, 1)
    ]


def threads_for_a_row(kernel: LoopKernel, rows: Dim, turns: Dim, largest: Dim) -> Dim:
    """One thread would cover it in `turns`."""
    if kernel.layout.revisits:
        return ceil_div(turns, ceil_div(turns, MOST_THREADS))
    # Combining costs each thread the same however little it has done, so teams are only as large as fills the card.
    enough = maximum(BUSY_BLOCKS * BLOCK // rows, WARP if kernel.along else 1)
    return minimum(minimum(turns, largest), enough)


def misalignment(kernel: LoopKernel) -> Dim:
    """0 if every row that is read or written in order starts on a whole vector."""
    in_order = [access for buffer, access in kernel.places if buffer and access.strides[-1] == 1]
    starts = dict.fromkeys(start for offset, strides in in_order for start in (offset, *strides[:-1]))
    return sum(start % kernel.layout.width for start in starts)


def lanes_last(loop: Loop) -> Loop:
    """Moves the most local axis last, and the loop's own axis, if it is another, before it."""
    order = axes_by_locality(loop)
    if loop.axis is not None:
        inner = dict.fromkeys((loop.axis, order[-1]))
        order = [*(axis for axis in range(len(order)) if axis not in inner), *inner]
    return reordered(loop, order)


def operand_words(kernel: LoopKernel, loop: Loop, rank: int) -> list[Word | Address]:
    """The places, the constants and the outer axes. Strides count bytes where there is a buffer."""
    words: list[Word | Address] = []
    every = []
    for buffer, access in kernel.places:
        strides = tuple(stride * (ITEMSIZE[buffer.dtype] if buffer else 1) for stride in access.strides)
        start = Address(buffer, access.offset) if buffer else access.offset
        words += start, strides[0] if rank else 0, strides[rank], strides[-1]
        every.append(strides[1:])
    return [*words, *(word for word, _, _ in kernel.constants), *axes_words(loop.shape[1:rank], *every)]
