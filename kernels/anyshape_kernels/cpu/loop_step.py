"""Makes a step of a loop's kernel: its operands, its scratch, its params and its cost."""

from __future__ import annotations

from anyshape_kernels.compiler.loops import Buffer, Loop
from anyshape_kernels.compiler.strides import contiguous
from anyshape_kernels.cpu.loop_chunks import CHUNK, ShortColumns
from anyshape_kernels.cpu.loop_columns import DownColumns
from anyshape_kernels.cpu.loop_measures import is_slow, is_streamed, span
from anyshape_kernels.cpu.loop_source import Temporary, TileWriter
from anyshape_kernels.cpu.step import OWN_SCRATCH, Operand, Step
from anyshape_kernels.dims import Dim, ceil_div, product, rounded_up
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.tensor import Shape

TILE_POINTS = 1 << 13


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
            padded = CHUNK if isinstance(writer, ShortColumns) else rounded_up(tile[1], 64)
            row_bytes = 0 if place.per == "part" else padded * ITEMSIZE[place.dtype]
            whole_strip = down and place.per == "point"
            operands.append(Operand(OWN_SCRATCH, scratch, (*outer_zeros, row_bytes if whole_strip else 0, 0)))
            scratch = scratch + row_bytes * (tile[0] if whole_strip else 1)
    if phase >= 0 and not writer.stages[phase].has_pass:
        shape = (*shape[:-2], 1, shape[-1]) if down else (*shape[:-1], 1)
    sizes = parts, part, loop.shape[-1], is_streamed(loop), span(loop)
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
            moved += 12 if is_slow(expr) else 1
    return max(moved, 1) * (4 if any(store.index for store in loop.stores) else 1)
