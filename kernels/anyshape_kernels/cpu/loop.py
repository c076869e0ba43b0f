"""Turns a loop into steps of the tape: which axis takes the lanes, the tiles, and whether a long axis is split."""

from __future__ import annotations

from anyshape_kernels.compiler.body import axes_by_locality, is_costly, merge_axes, reordered, varying
from anyshape_kernels.compiler.exprs import accesses, roots, walk
from anyshape_kernels.compiler.loops import Buffer, Loop
from anyshape_kernels.compiler.strides import contiguous
from anyshape_kernels.cpu.loop_columns import DownColumns
from anyshape_kernels.cpu.loop_rows import AlongRows
from anyshape_kernels.cpu.loop_short import CHUNK, InChunks, LongScans, ShortColumns, transposed_moves
from anyshape_kernels.cpu.loop_source import Temporary, TileWriter
from anyshape_kernels.cpu.step import OWN_SCRATCH, Operand, Step
from anyshape_kernels.dims import Dim, all_of, ceil_div, maximum, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.tensor import Shape

TILE_POINTS = 1 << 13
# A transposed tile is one vector wide, so that it reads no more streams than the prefetchers follow, and this tall.
TRANSPOSED_ROWS = 1 << 10
# Where rows are few it is wider, to repay the call of its kernel.
FEWEST_TRANSPOSED_POINTS = 1 << 11
STRIP_COLUMNS, NARROWEST_STRIP = 2048, 448
# Narrower, so that a later pass finds the strip in cache. Passes that run in parts would lose that, so fewer will do.
REVISITED_STRIP_BYTES, TALLEST_REVISITED_STRIP, ENOUGH_REVISITED_STRIPS = 512, 1 << 13, 8
# Memory gives whole rows up to twice as fast as strips of them. Longer ones would have too many totals for the cache.
LONGEST_WHOLE_ROW = 1 << 14

# An axis this short beside one this long gets a kernel of its own, which smaller tensors would not repay.
SHORT, MANY_ROWS, FEW_ROWS, MANY_COLUMNS = 24, 1 << 12, 12, 1 << 15
# Longer rows are quicker as they lie. A total along each costs more, so there transposing pays for longer.
SHORT_BYTES, SHORT_REDUCED_BYTES = 60, 128
# Fewer neighbouring rows than this would leave the lanes across them as empty as those along them.
SHORTEST_RUN = 32
# Rows this short gain even where they must move lane by lane, and down the columns they get no more lanes than this.
THIN = 4
# Moving this many points lane by lane costs less than a call of the kernel for each matrix.
SMALL_MATRIX = 16

# A result this large would have left the caches before anything reads it.
STREAMED_BYTES = 16 << 20
# An operand this large comes from memory.
FAR_BYTES = 32 << 20

# A reduction is split by sizes alone, so that its result does not depend on the number of threads.
ENOUGH_TILES = 32
SHORTEST_PART = 1 << 15
# Bounds the time before a request to stop is noticed.
LONGEST_PART = 1 << 24


def schedule(loop: Loop) -> list[Step]:
    loop = as_rows_and_columns(merge_axes(loop))
    *outer, rows, columns = loop.shape
    if loop.axis == len(outer) and all_of(rows <= FEW_ROWS, columns >= MANY_COLUMNS):
        return [step_in_chunks(loop)]
    if has_many_small_matrices(loop):
        return [step_in_chunks(with_lanes_across_matrices(loop))]
    is_thin = has_many_short_rows(loop)
    if is_thin and (turned := with_lanes_across_rows(loop)):
        return [step_in_chunks(turned)]
    if loop.axis == len(outer):
        writer: TileWriter = DownColumns(loop, loop.axis, THIN if is_thin and columns <= THIN else None)
        revisited = len(writer.passes) > 1 and bool(rows <= TALLEST_REVISITED_STRIP)
        width = strip_width(loop, writer, revisited)
        tile, tiles, points_across = (rows, width), product(outer) * ceil_div(columns, width), width
    else:
        writer, revisited = AlongRows(loop, len(outer) + 1), False
        tile, tiles, points_across = tile_along_rows(loop, writer), product(loop.shape[:-1]), 1
    if not writer.reduces or loop.axis is None:
        return [step(loop, writer, tile)]

    length = loop.shape[loop.axis]
    points = length * points_across
    # Merging costs a strip as many totals as it has columns, so it takes more points to repay.
    shortest = SHORTEST_PART * (8 if isinstance(writer, DownColumns) else 2)
    enough = ENOUGH_REVISITED_STRIPS if revisited else ENOUGH_TILES
    if not (points > shortest and (tiles < enough or points > LONGEST_PART)):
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
    return reordered(loop, sorted(order[:-2], key=lambda axis: axis or 0) + [None, *order][-2:])


def widest_element(loop: Loop) -> int:
    """The bytes in an element of what is read along the columns, or else of what is written."""
    exprs = walk(roots(loop.stores))
    moved = [expr.dtype for expr in exprs if expr.kind == "load" and expr.access and expr.access.strides[-1] != 0]
    return max(ITEMSIZE[dtype] for dtype in moved or [store.buffer.dtype for store in loop.stores])


def span(loop: Loop) -> Dim:
    """The bytes in an operand that has an element for each point."""
    return product(loop.shape) * widest_element(loop)


def has_many_short_rows(loop: Loop) -> bool:
    """One condition, so that a plan gets one guard, and none if either size is fixed and rules it out."""
    *outer, rows, columns = loop.shape
    reduces = loop.axis == len(outer) + 1 and any(expr.kind == "reduce" for expr in walk(roots(loop.stores)))
    short = min(SHORT, (SHORT_REDUCED_BYTES if reduces else SHORT_BYTES) // widest_element(loop))
    return bool(all_of(columns > 1, columns <= short, rows >= SHORTEST_RUN, product(outer) * rows >= MANY_ROWS))


def with_lanes_across_rows(loop: Loop) -> Loop | None:
    """The loop with its rows and columns exchanged, if a form in chunks can run it and would be quicker."""
    last = len(loop.shape) - 1
    if loop.axis == last - 1 and not any(expr.kind == "scan" for expr in walk(roots(loop.stores))):
        return None
    turned = reordered(loop, [*range(last - 1), last, last - 1])
    return None if loses_vectors(turned) and loop.shape[-1] > THIN else turned


def has_many_small_matrices(loop: Loop) -> bool:
    *outer, rows, columns = loop.shape
    run = outer[-1] if outer else 1
    return bool(all_of(rows * columns <= SMALL_MATRIX, run >= SHORTEST_RUN, product(outer) >= MANY_ROWS))


def with_lanes_across_matrices(loop: Loop) -> Loop:
    """The last outer axis becomes the columns. Of the two short ones, the loop's own stays in the kernel."""
    *outer, run, rows, columns = range(len(loop.shape))
    return reordered(loop, [*outer, *((columns, rows) if loop.axis == rows else (rows, columns)), run])


def loses_vectors(turned: Loop) -> bool:
    """Whether something that moved in whole vectors before the loop was turned would now move lane by lane."""
    was_wide, is_wide = (varying(turned, len(turned.shape) - back) for back in (2, 1))
    inputs, outputs = transposed_moves(turned)
    loads = [expr for expr in walk(roots(turned.stores)) if expr.kind == "load" and expr not in inputs]
    moves = [(load.access, next(iter(load.args), None)) for load in loads if load.access]
    moves += [(store.access, store.index) for store in turned.stores if store not in outputs]
    return any(
        strides[-2] in (1, -1) and index not in was_wide and (strides[-1] not in (0, 1, -1) or index in is_wide)
        for (_, strides), index in moves
    )


def step_in_chunks(loop: Loop) -> Step:
    *outer, rows, columns = loop.shape
    if loop.axis == len(outer) + 1:
        return step(loop, LongScans(loop, loop.axis), (rows, columns))
    return step(loop, ShortColumns(loop, len(outer)), (rows, minimum(columns, TILE_POINTS // (rows * CHUNK) * CHUNK)))


def tile_along_rows(loop: Loop, writer: TileWriter) -> tuple[Dim, Dim]:
    width = loop.shape[-1]
    if loop.axis is None:
        if any(strides[-2] in (1, -1) and strides[-1] not in (0, 1, -1) for _, strides in accesses(loop)):
            vectors = maximum(1, FEWEST_TRANSPOSED_POINTS // (writer.lanes * loop.shape[-2]))
            return TRANSPOSED_ROWS, minimum(width, writer.lanes * vectors)
        width = minimum(width, TILE_POINTS)
    return maximum(1, TILE_POINTS // width), width


def strip_width(loop: Loop, writer: TileWriter, revisited: bool) -> Dim:
    """Strips of equal width, and several so that threads can share them. A reduction can also split its rows."""
    columns = loop.shape[-1]
    if writer.reduces and not revisited and all_of(span(loop) >= FAR_BYTES, columns <= LONGEST_WHOLE_ROW):
        return columns
    widest = REVISITED_STRIP_BYTES // widest_element(loop) if revisited else STRIP_COLUMNS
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
            padded = CHUNK if isinstance(writer, InChunks) else ceil_div(tile[1], 64) * 64
            row_bytes = 0 if place.per == "part" else padded * ITEMSIZE[place.dtype]
            whole_strip = isinstance(writer, DownColumns | InChunks) and place.per == "point"
            operands.append(Operand(OWN_SCRATCH, scratch, (*outer_zeros, row_bytes if whole_strip else 0, 0)))
            scratch = scratch + row_bytes * (tile[0] if whole_strip else 1)
    if phase >= 0 and not writer.stages[phase].has_pass:
        shape = (*shape[:-2], 1, shape[-1]) if down else (*shape[:-1], 1)
    written = product(shape) * sum(ITEMSIZE[store.buffer.dtype] for store in loop.stores)
    sizes = parts, part, loop.shape[-1], written // STREAMED_BYTES, span(loop) // FAR_BYTES
    params = (*(word for word, _, _ in writer.constants), phase, *sizes)
    cost = product(shape) * cost_of_a_point(loop, writer)
    return Step(
        writer.source, shape, tile, tuple(operands), params, cost, scratch, tuple(writer.faults), tuple(writer.helpers)
    )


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
            moved += 12 if expr.kind == "scan" or is_costly(expr) else 1
    return max(moved, 1) * (4 if any(store.index for store in loop.stores) else 1)
