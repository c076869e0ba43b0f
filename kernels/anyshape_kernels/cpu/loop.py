"""Turns a loop into steps of the tape: which axis takes the lanes, the tiles, and whether a long axis is split."""

from __future__ import annotations

from anyshape_kernels.compiler.body import COSTLY, axes_by_locality, merge_axes
from anyshape_kernels.compiler.exprs import Exprs, accesses
from anyshape_kernels.compiler.loops import Access, Buffer, Loop
from anyshape_kernels.compiler.strides import contiguous
from anyshape_kernels.cpu.loop_columns import DownColumns
from anyshape_kernels.cpu.loop_rows import AlongRows
from anyshape_kernels.cpu.loop_source import Temporary, TileWriter
from anyshape_kernels.cpu.step import OWN_SCRATCH, Operand, Step
from anyshape_kernels.dims import Dim, ceil_div, maximum, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.tensor import Shape

TILE_POINTS = 1 << 13
# Both sides of a transposed tile stay in the first-level cache.
TRANSPOSED_TILE = 64
STRIP_COLUMNS, NARROWEST_STRIP = 2048, 448
# Narrower, so that a later pass finds the strip in cache.
REVISITED_STRIP_COLUMNS = 256

# A result this large would have left the caches before anything reads it.
STREAMED_BYTES = 16 << 20

# A reduction is split by sizes alone, so that its result does not depend on the number of threads.
ENOUGH_TILES = 32
SHORTEST_PART = 1 << 15
# Bounds the time before a request to stop is noticed.
LONGEST_PART = 1 << 24


def schedule(loop: Loop) -> list[Step]:
    loop = as_rows_and_columns(merge_axes(loop))
    *outer, rows, columns = loop.shape
    if loop.axis == len(outer):
        writer: TileWriter = DownColumns(loop, loop.axis)
        revisited = sum(stage.has_pass for stage in writer.stages) > 1
        width = strip_width(columns, REVISITED_STRIP_COLUMNS if revisited else STRIP_COLUMNS, writer)
        tile, tiles, points_across = (rows, width), product(outer) * ceil_div(columns, width), width
    else:
        writer = AlongRows(loop, len(outer) + 1)
        width = columns if loop.axis is not None else minimum(columns, tile_width(loop))
        tile, tiles, points_across = (maximum(1, TILE_POINTS // width), width), product(loop.shape[:-1]), 1
    if not writer.reduces or loop.axis is None:
        return [step(loop, writer, tile)]

    length = loop.shape[loop.axis]
    points = length * points_across
    # Merging costs a strip as many totals as it has columns, so it takes more points to repay.
    shortest = SHORTEST_PART * (8 if isinstance(writer, DownColumns) else 2)
    if not (points > shortest and (tiles < ENOUGH_TILES or points > LONGEST_PART)):
        return [step(loop, writer, tile)]
    part_points = minimum(LONGEST_PART, maximum(SHORTEST_PART, points * tiles // ENOUGH_TILES))
    part = ceil_div(part_points, points_across * 64) * 64
    tile = (part, width) if isinstance(writer, DownColumns) else (1, part)
    shared: dict[Temporary, Buffer] = {}
    return [step(loop, writer, tile, phase, shared) for phase in range(len(writer.stages))]


def as_rows_and_columns(loop: Loop) -> Loop:
    """Moves the lanes' axis last, and before it the loop's own axis or else the next most local one."""
    order: list[int | None] = list(axes_by_locality(loop))
    if loop.axis is not None and loop.axis != order[-1]:
        order.remove(loop.axis)
        order.insert(-1, loop.axis)
    order = sorted(order[:-2], key=lambda axis: axis or 0) + [None, *order][-2:]

    def move(access: Access) -> Access:
        return Access(access.offset, tuple(0 if axis is None else access.strides[axis] for axis in order))

    shape = tuple(1 if axis is None else loop.shape[axis] for axis in order)
    return Exprs().moved_loop(loop, shape, None if loop.axis is None else order.index(loop.axis), move)


def tile_width(loop: Loop) -> int:
    transposed = any(strides[-2] in (1, -1) and strides[-1] not in (0, 1, -1) for _, strides in accesses(loop))
    return TRANSPOSED_TILE if transposed else TILE_POINTS


def strip_width(columns: Dim, widest: int, writer: TileWriter) -> Dim:
    """Strips of equal width, and several so that threads can share them. A reduction can also split its rows."""
    narrowest = NARROWEST_STRIP if writer.reduces else 2 * writer.lanes
    strips = maximum(ceil_div(columns, widest), minimum(4, columns // narrowest))
    return minimum(columns, ceil_div(columns, strips * writer.lanes) * writer.lanes)


def step(
    loop: Loop,
    writer: TileWriter,
    tile: tuple[Dim, Dim],
    phase: int = -1,
    shared: dict[Temporary, Buffer] | None = None,
) -> Step:
    """The whole loop, or one phase of it. The phases hand values on through the `shared` buffers."""
    shape, outer_zeros = loop.shape, (0,) * (len(loop.shape) - 2)
    down = isinstance(writer, DownColumns)
    part = tile[0] if down else tile[1]
    parts = ceil_div(shape[-2 if down else -1], part)
    operands: list[Operand] = []
    scratch: Dim = 0
    for place in writer.places:
        if not isinstance(place, Temporary):
            operands.append(Operand(place[0], *place[1]))
        elif shared is not None and place.per != "column":
            size, strides = shared_layout(place, shape, parts, down)
            operands.append(Operand(shared.setdefault(place, Buffer(place.dtype, size)), 0, strides))
        else:
            padded = ceil_div(tile[1], 64) * 64
            row_bytes = 0 if place.per == "part" else padded * ITEMSIZE[place.dtype]
            whole_strip = down and place.per == "point"
            operands.append(Operand(OWN_SCRATCH, scratch, (*outer_zeros, row_bytes if whole_strip else 0, 0)))
            scratch = scratch + row_bytes * (tile[0] if whole_strip else 1)
    if phase >= 0 and not writer.stages[phase].has_pass:
        shape = (*shape[:-2], 1, shape[-1]) if down else (*shape[:-1], 1)
    written = product(shape) * sum(ITEMSIZE[store.buffer.dtype] for store in loop.stores)
    params = (*(word for word, _, _ in writer.constants), phase, parts, part, loop.shape[-1], written // STREAMED_BYTES)
    cost = product(shape) * cost_of_a_point(loop, writer)
    return Step(writer.source, shape, tile, tuple(operands), params, cost, scratch, tuple(writer.faults))


def shared_layout(temporary: Temporary, shape: Shape, parts: Dim, down: bool) -> tuple[Dim, Shape]:
    if temporary.per == "point":
        return product(shape), contiguous(shape).strides
    # The kernel steps from part to part itself, so the split axis has no stride.
    held = (*shape[:-2], parts, shape[-1]) if down else (*shape[:-1], parts)
    *outer, row, column = contiguous(held).strides
    return product(held), (*outer, 0, column) if down else (*outer, row, 0)


def cost_of_a_point(loop: Loop, writer: TileWriter) -> int:
    moved = sum(ITEMSIZE[store.buffer.dtype] for stage in writer.stages for store in stage.stores)
    for expr in (expr for stage in writer.stages for expr in stage.values):
        if expr.kind == "load" and expr.access:
            moved += ITEMSIZE[expr.dtype] * (1 if expr.access.strides[-1] in (0, 1) and not expr.args else 4)
        else:
            moved += 12 if expr.kind == "scan" or (expr.kind == "apply" and expr.detail in COSTLY) else 1
    return max(moved, 1) * (4 if any(store.index for store in loop.stores) else 1)
