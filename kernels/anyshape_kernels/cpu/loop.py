"""Turns a loop into steps of the tape: which axis takes the lanes, the tiles, and whether a long axis is split."""

from __future__ import annotations

from dataclasses import replace

from anyshape_kernels.compiler.body import axes_by_locality, merge_axes, reordered, varying
from anyshape_kernels.compiler.exprs import Exprs
from anyshape_kernels.compiler.loops import Buffer, Loop
from anyshape_kernels.compiler.strides import sliced
from anyshape_kernels.cpu.copies import transposing
from anyshape_kernels.cpu.loop_columns import DownColumns
from anyshape_kernels.cpu.loop_measures import FAR_BYTES, is_transposed, span, widest_element
from anyshape_kernels.cpu.loop_rows import BAND_ROWS, AlongRows, InBands, OwnedRows
from anyshape_kernels.cpu.loop_source import Temporary, TileWriter
from anyshape_kernels.cpu.loop_step import TILE_POINTS, step
from anyshape_kernels.cpu.loop_streams import InTurns, is_plain_total, takes_turns, with_rows_side_by_side
from anyshape_kernels.cpu.short_axes import has_many_rows, lanes_down_columns, register_lanes, step_for_a_short_axis
from anyshape_kernels.cpu.step import Step
from anyshape_kernels.dims import Dim, all_of, ceil_div, maximum, minimum, product

# With one light pass, calling the kernel would take a twentieth of a smaller tile's time.
FLAT_TILE_POINTS = 2 * TILE_POINTS
# A transpose that also computes has tiles this tall, and one vector wide for no more streams than prefetchers follow.
TRANSPOSED_ROWS = 1 << 10
# Where rows are few it is wider, to repay the call of its kernel.
FEWEST_TRANSPOSED_POINTS = 1 << 11
STRIP_COLUMNS, NARROWEST_STRIP = 2048, 448
# Narrower, so that a later pass finds the strip in cache. Passes that run in parts would lose that, so fewer will do.
REVISITED_STRIP_BYTES, TALLEST_REVISITED_STRIP, ENOUGH_REVISITED_STRIPS = 512, 1 << 13, 8
# Memory gives whole rows up to twice as fast as strips of them. Longer ones would have too many totals for the cache.
LONGEST_WHOLE_ROW = 1 << 14

# Threads share a scatter by the rows of its target, as they shared its copy. Strips would cross between their caches.
# Each reads every index, which shorter rows do not repay.
OWNERS, LONGEST_UNOWNED_ROW = 4, 48

# A reduction is split by sizes alone, so that its result does not depend on the number of threads.
ENOUGH_TILES = 32
SHORTEST_PART = 1 << 15
# Bounds the time before a request to stop is noticed.
LONGEST_PART = 1 << 24


def schedule(loop: Loop) -> list[Step]:
    if has_bands(loop):
        return [step(loop, InBands(loop, 1), (BAND_ROWS, loop.shape[-1]))]
    loop = as_rows_and_columns(merge_axes(loop))
    if special := step_for_a_short_axis(loop) or transposing(loop):
        return [special]
    # Long rows with more than a total gain too little for the larger kernel.
    side_by_side = with_rows_side_by_side(loop) if is_plain_total(loop) else None
    loop = side_by_side or loop
    *outer, rows, columns = loop.shape
    if scatters_whole_rows(loop) and not has_many_rows(loop, LONGEST_UNOWNED_ROW):
        return [step_by_owners(loop)]
    if loop.axis == len(outer):
        writer: TileWriter = DownColumns(loop, loop.axis, lanes_down_columns(loop))
        revisited = len(writer.passes) > 1 and bool(rows <= TALLEST_REVISITED_STRIP)
        width = strip_width(loop, writer, revisited)
        tile, tiles, points_across = (rows, width), product(outer) * ceil_div(columns, width), width
    else:
        writer, revisited = writer_along_rows(loop, is_side_by_side=bool(side_by_side)), False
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
    return writing_forwards(reordered(loop, sorted(order[:-2], key=lambda axis: axis or 0) + [None, *order][-2:]))


def writing_forwards(loop: Loop) -> Loop:
    """Reads backwards in place of writing so, which could be neither aligned nor streamed."""
    if loop.axis is not None or any(store.access.strides[-1] != -1 for store in loop.stores):
        return loop
    outer = len(loop.shape) - 1
    starts, steps = (*[0] * outer, loop.shape[-1] - 1), (*[1] * outer, -1)
    return Exprs().moved_loop(loop, loop.shape, None, lambda access: sliced(access, starts, steps))


def has_bands(loop: Loop) -> bool:
    return any(store.combine and not store.index for store in loop.stores)


def scatters_whole_rows(loop: Loop) -> bool:
    store, last = loop.stores[0], len(loop.shape) - 1
    if not store.index or loop.axis != last - 1:
        return False
    return store.access.strides[last] == 1 and store.index not in varying(loop, last)


def step_by_owners(loop: Loop) -> Step:
    *outer, rows, columns = loop.shape
    owners = 1 if outer else minimum(OWNERS, ceil_div(rows * columns, 4 * TILE_POINTS))
    shared = replace(reordered(loop, [None, *range(len(loop.shape))]), shape=(owners, *loop.shape))
    writer = OwnedRows(shared, ceil_div(loop.stores[0].buffer.size, owners))
    each = step(shared, writer, (rows, minimum(columns, TILE_POINTS)))
    return replace(each, cost=each.cost // owners)


def writer_along_rows(loop: Loop, is_side_by_side: bool) -> TileWriter:
    axis = len(loop.shape) - 1
    if is_side_by_side:
        return AlongRows(loop, axis, register_lanes(loop))
    return InTurns(loop, axis, 2 * register_lanes(loop)) if takes_turns(loop) else AlongRows(loop, axis)


def tile_along_rows(loop: Loop, writer: TileWriter) -> tuple[Dim, Dim]:
    width = loop.shape[-1]
    if loop.axis is None:
        if is_transposed(loop):
            vectors = maximum(1, FEWEST_TRANSPOSED_POINTS // (writer.lanes * loop.shape[-2]))
            return TRANSPOSED_ROWS, minimum(width, writer.lanes * vectors)
        width = minimum(width, FLAT_TILE_POINTS)
        return FLAT_TILE_POINTS // width, width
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
