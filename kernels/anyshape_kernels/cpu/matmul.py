"""Cuts a matmul into tiles for the threads. One kernel serves every layout and dtype, and all but tiny sizes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from anyshape_kernels.compiler.loops import Buffer, Expr, Loop, Routine, Store, View
from anyshape_kernels.compiler.strides import contiguous
from anyshape_kernels.cpu import loop
from anyshape_kernels.cpu.gemm import (
    FEW_ROWS,
    IN_PLACE_ROWS,
    MULTIPLIED_FOR_A_BYTE_MOVED,
    ROW_PADDING,
    SHALLOW,
    block_columns,
    blocks_source,
    multiply,
    pairs_source,
    rows_at,
    scratch_bytes,
)
from anyshape_kernels.cpu.gemm_blocks import PANEL_BYTES, STREAMED_ROWS, TILE_ROWS, Matrix
from anyshape_kernels.cpu.gemm_tiny import TINY, tiny_source, tiny_step
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.lanes import copy
from anyshape_kernels.cpu.partial_sums import sum_source, summing
from anyshape_kernels.cpu.step import COLUMNS, OPERAND_WORDS, OPERANDS, ROWS, SCRATCH, Operand, Step
from anyshape_kernels.dims import Dim, all_of, ceil_div, maximum, minimum, product, rounded_up
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.runtime import machine

# Tiles never follow from the number of threads, so that no result depends on it.
ENOUGH_TILES = 16
# Pairs halve the arithmetic, so the packing that each tile repeats weighs more.
ENOUGH_PAIRED_TILES = min(ENOUGH_TILES, 4 * machine.cores())
# Every tile packs its columns of b anew, so tall ones waste less.
TALLEST_TILE, SHORTEST_TILE = 1026, 126
# Narrower ones would share many cache lines of the result with another thread's.
NARROWEST_TILE_BYTES = 256
# With few rows a tile is a run of b to stream, and each run starts by waiting for memory. So there is one for each of
# the machine's cores, however many of them are used, or as many for each as keep them narrow enough.
ENOUGH_RUNS = machine.cores()
WIDEST_RUN, DOT_RUN_MULTIPLE = 1024, 16

# A long k with a small result is cut into parts, both to share it out and to keep rounding errors small.
SHORTEST_PART = 8192
MOST_PARTIALS = 1 << 20

# A transposed a is copied first where b has this many columns, if the copy is worth a step and takes little memory.
TURNED_FROM_COLUMNS, FEWEST_TURNED, MOST_TURNED = 256, 1 << 16, 1 << 24

A, B, C, DEPTH_LEFT, PARAMS = range(OPERANDS, OPERANDS + 5 * OPERAND_WORDS, OPERAND_WORDS)
PART_DEPTH, A_STRIDE, B_STRIDE, A_SIZE, B_SIZE, C_SIZE, ROWS_APART, PAIRED = range(PARAMS, PARAMS + 8)
A_BLOCKS, B_BLOCKS, C_BLOCKS, PAIRS = range(PAIRED + 1, PAIRED + 5)


def schedule(routine: Routine) -> list[Step]:
    (a, b), (c,) = routine.operands, routine.results
    depth, outputs = a.shape[-1], product(c.shape)
    if repays_turning(a, c):
        turned = View(Buffer(a.buffer.dtype, product(a.shape)), a.shape, contiguous(a.shape))
        write = Store(turned.buffer, turned.access, Expr("load", a.buffer.dtype, (), a.buffer, a.access))
        return loop.schedule(Loop(a.shape, None, [write])) + schedule(replace(routine, operands=(turned, b)))
    if len(c.shape) > 2 and product(c.shape[-2:]) * depth <= TINY:
        return [tiny_step(a, b, c, kernels(a, b, c))]
    if not (depth >= 2 * SHORTEST_PART and 2 * outputs <= MOST_PARTIALS):
        return [multiplying(a, b, c, 1, depth)]
    part_depth = rounded_up(maximum(SHORTEST_PART, ceil_div(depth, MOST_PARTIALS // outputs)), 64)
    parts = ceil_div(depth, part_depth)
    partials = Buffer(c.buffer.dtype, parts * outputs)
    first_part = View(partials, c.shape, contiguous(c.shape))
    return [multiplying(a, b, first_part, parts, part_depth), summing(c, partials, parts)]


def repays_turning(a: View, c: View) -> bool:
    """Whether to transpose a once, where otherwise every block of columns would."""
    if a.access.strides[-2] != 1:
        return False
    (m, k), elements = a.shape[-2:], product(a.shape)
    is_packed_often = all_of(m >= SHORTEST_TILE, k > SHALLOW, c.shape[-1] >= TURNED_FROM_COLUMNS)
    # A broadcast would be copied once for each use.
    return bool(all_of(is_packed_often, elements >= FEWEST_TURNED, elements <= MOST_TURNED, elements <= a.buffer.size))


def kernels(a: View, b: View, c: View) -> tuple[str, ...]:
    """Those that a tile calls, and then any that another size would need, so that it has nothing to compile."""
    blocks = [blocks_source(x.buffer.dtype) for x in (a, b, c)]
    pairs = pairs_source(a.buffer.dtype, b.buffer.dtype)
    tiny = tiny_source(a, b, c) if len(c.shape) > 2 else None
    return *blocks, *filter(None, (pairs, tiny)), sum_source(c.buffer.dtype), kernel_source(multiply_tile)


def multiplying(a: View, b: View, c: View, parts: Dim, part_depth: Dim) -> Step:
    """The results of the parts of k follow one another from the start of c."""
    *batch, m, n = c.shape
    k, outputs = a.shape[-1], product(c.shape)
    *a_batch, a_row, a_column = a.access.strides
    *b_batch, b_row, b_column = b.access.strides
    a_size, b_size, size = (ITEMSIZE[view.buffer.dtype] for view in (a, b, c))
    operands = (
        Operand(a.buffer, a.access.offset, (*a_batch, a_column * part_depth, a_row, 0)),
        Operand(b.buffer, b.access.offset, (*b_batch, b_row * part_depth, 0, b_column)),
        Operand(c.buffer, c.access.offset, (*c.access.strides[:-2], outputs, n, 1)),
        Operand(None, k, (*[0] * len(batch), -part_depth, 0, 0)),
    )
    paired = pairs_source(a.buffer.dtype, b.buffer.dtype) is not None
    # An upper bound serves as well as the number of parts, and is a far shorter expression.
    matrices = product(batch) * (1 if parts == 1 else k // SHORTEST_PART)
    rows_apart: Dim = 0
    if m <= (FEW_ROWS if paired else STREAMED_ROWS):
        rows_apart = minimum(m, IN_PLACE_ROWS)
        tile = m, run_length(matrices * n, DOT_RUN_MULTIPLE if b_row == 1 else PANEL_BYTES // size)
    elif n == 1 and a_row == 1:
        tile = run_length(matrices * m, PANEL_BYTES // size), n
    else:
        tile = tile_shape(matrices, m, n, size, ENOUGH_PAIRED_TILES if paired else ENOUGH_TILES, a_column != 1)
    moved = product(batch) * k * (m * a_size + n * b_size) + outputs * size
    return Step(
        kernel_source(multiply_tile),
        (*batch, parts, m, n),
        tile,
        operands,
        (part_depth, a_column * a_size, b_row * b_size, a_size, b_size, size, rows_apart, int(paired)),
        cost=moved + outputs * k * size // MULTIPLIED_FOR_A_BYTE_MOVED,
        scratch=scratch_bytes(m, n, k, size) + rows_apart * (tile[1] * size + ROW_PADDING),
        helpers=kernels(a, b, c),
    )


def run_length(total: Dim, multiple: int) -> Dim:
    runs = rounded_up(ceil_div(total, WIDEST_RUN), ENOUGH_RUNS)
    return rounded_up(ceil_div(total, runs), multiple)


def tile_shape(matrices: Dim, m: Dim, n: Dim, itemsize: int, enough: int, turns_a: bool) -> tuple[Dim, Dim]:
    """Neither side is derived from the other, which keeps them short as symbolic expressions."""
    panel = PANEL_BYTES // itemsize
    panels, fewest_down = matrices * ceil_div(n, panel), ceil_div(m, TALLEST_TILE)
    widest = block_columns(itemsize, turns_a) // panel
    # Every tile also packs its rows of a transposed a, which costs more. So those are cut shorter, not narrower.
    narrowest = widest if turns_a else NARROWEST_TILE_BYTES // PANEL_BYTES
    if_shortest = minimum(narrowest, panels * (m // SHORTEST_TILE) // enough) if narrowest > 1 else 1
    across = minimum(widest, maximum(maximum(1, if_shortest), panels * fewest_down // enough))
    down = maximum(fewest_down, minimum(m // SHORTEST_TILE, ceil_div(enough * narrowest, panels)))
    return ((m - 1) // (down * TILE_ROWS[0]) + 1) * TILE_ROWS[0], across * panel


@inner
def multiply_tile(frame: Any) -> None:
    a = Matrix(frame[A], frame[A + 1], frame[A_STRIDE], frame[A_SIZE], frame[A_BLOCKS])
    b = Matrix(frame[B], frame[B_STRIDE], frame[B + 2], frame[B_SIZE], frame[B_BLOCKS])
    c = Matrix(frame[C], frame[C + 1], frame[C + 2], frame[C_SIZE], frame[C_BLOCKS])
    depth, pairs = min(frame[DEPTH_LEFT], frame[PART_DEPTH]), frame[PAIRS] if frame[PAIRED] else 0
    m, n, scratch = frame[ROWS], frame[COLUMNS], frame[SCRATCH]
    # Every sweep over b adds to the result. Done beside another thread's run, that would pull lines between the cores.
    is_apart = m <= frame[ROWS_APART] and n * c.itemsize < c.row and b.column == b.itemsize
    totals = rows_at(scratch, n, c) if is_apart else c
    multiply(totals, a, b, m, n, depth, np.bool_(False), scratch + is_apart * m * totals.row, pairs)
    for row in range(is_apart * m):
        copy(c.address + row * c.row, totals.address + row * totals.row, n * c.itemsize)
