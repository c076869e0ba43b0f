"""Cuts a matmul into tiles for the threads. One kernel serves every size, layout and dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape_kernels.compiler.loops import Buffer, Routine, View
from anyshape_kernels.compiler.strides import contiguous
from anyshape_kernels.cpu.gemm import (
    BLOCK_BYTES,
    FEW_ROWS,
    MULTIPLIED_FOR_A_BYTE_MOVED,
    blocks_source,
    multiply,
    scratch_bytes,
)
from anyshape_kernels.cpu.gemm_blocks import PANEL_BYTES, TILE_ROWS, Matrix
from anyshape_kernels.cpu.gemm_parts import sum_source, summing
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.step import COLUMNS, OPERAND_WORDS, OPERANDS, ROWS, SCRATCH, Operand, Step
from anyshape_kernels.dims import Dim, ceil_div, maximum, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.runtime import machine

# Tiles never follow from the number of threads, so that no result depends on it.
ENOUGH_TILES = 16
# Every tile packs its columns of b anew, so tall ones waste less.
TALLEST_TILE, SHORTEST_TILE = 1026, 126
# With few rows a tile is a run of b to stream, and each run starts by waiting for memory. So there is one for each of
# the machine's cores, however many of them are used.
ENOUGH_RUNS = machine.cores()
WIDEST_RUN, DOT_RUN_MULTIPLE = 1024, 16

# A long k with a small result is cut into parts, both to share it out and to keep rounding errors small.
SHORTEST_PART = 8192
MOST_PARTIALS = 1 << 20

A, B, C, DEPTH_LEFT, PARAMS = range(OPERANDS, OPERANDS + 5 * OPERAND_WORDS, OPERAND_WORDS)
PART_DEPTH, A_STRIDE, B_STRIDE, A_SIZE, B_SIZE, C_SIZE, A_BLOCKS, B_BLOCKS, C_BLOCKS = range(PARAMS, PARAMS + 9)


def schedule(routine: Routine) -> list[Step]:
    (a, b), (c,) = routine.operands, routine.results
    depth, outputs = a.shape[-1], product(c.shape)
    if not (depth >= 2 * SHORTEST_PART and 2 * outputs <= MOST_PARTIALS):
        return [multiplying(a, b, c, 1, depth)]
    part_depth = rounded_up(maximum(SHORTEST_PART, ceil_div(depth, MOST_PARTIALS // outputs)), 64)
    parts = ceil_div(depth, part_depth)
    partials = Buffer(c.buffer.dtype, parts * outputs)
    first_part = View(partials, c.shape, contiguous(c.shape))
    return [multiplying(a, b, first_part, parts, part_depth), summing(c, partials, parts)]


def multiplying(a: View, b: View, c: View, parts: Dim, part_depth: Dim) -> Step:
    """The results of the parts of k follow one another from the start of c."""
    *batch, m, n = c.shape
    k, outputs = a.shape[-1], product(c.shape)
    *a_batch, a_row, a_column = a.access.strides
    *b_batch, b_row, b_column = b.access.strides
    dtypes = [view.buffer.dtype for view in (a, b, c)]
    a_size, b_size, size = (ITEMSIZE[dtype] for dtype in dtypes)
    operands = (
        Operand(a.buffer, a.access.offset, (*a_batch, a_column * part_depth, a_row, 0)),
        Operand(b.buffer, b.access.offset, (*b_batch, b_row * part_depth, 0, b_column)),
        Operand(c.buffer, c.access.offset, (*c.access.strides[:-2], outputs, n, 1)),
        Operand(None, k, (*[0] * len(batch), -part_depth, 0, 0)),
    )
    # An upper bound serves as well as the number of parts, and is a far shorter expression.
    matrices = product(batch) * (1 if parts == 1 else k // SHORTEST_PART)
    moved = product(batch) * k * (m * a_size + n * b_size) + outputs * size
    return Step(
        kernel_source(multiply_tile),
        (*batch, parts, m, n),
        tile_shape(matrices, m, n, size, along_k=b_row == 1),
        operands,
        (part_depth, a_column * a_size, b_row * b_size, a_size, b_size, size),
        cost=moved + outputs * k * size // MULTIPLIED_FOR_A_BYTE_MOVED,
        scratch=scratch_bytes(m, n, k, size),
        # The sum is listed so that it is compiled now, and not when a longer k first needs it.
        helpers=(*map(blocks_source, dtypes), sum_source(c.buffer.dtype)),
    )


def tile_shape(matrices: Dim, m: Dim, n: Dim, itemsize: int, along_k: bool) -> tuple[Dim, Dim]:
    """Neither side is derived from the other, which keeps them short as symbolic expressions."""
    panel = PANEL_BYTES // itemsize
    if m <= FEW_ROWS:
        run = ceil_div(matrices * n, ENOUGH_RUNS)
        return m, minimum(WIDEST_RUN, rounded_up(run, DOT_RUN_MULTIPLE if along_k else panel))
    panels, fewest_down = matrices * ceil_div(n, panel), ceil_div(m, TALLEST_TILE)
    across = minimum(BLOCK_BYTES // PANEL_BYTES, maximum(1, panels * fewest_down // ENOUGH_TILES))
    down = maximum(fewest_down, minimum(m // SHORTEST_TILE, ceil_div(ENOUGH_TILES, panels)))
    return ((m - 1) // (down * TILE_ROWS[0]) + 1) * TILE_ROWS[0], across * panel


def rounded_up(size: Dim, multiple: int) -> Dim:
    return ceil_div(size, multiple) * multiple


@inner
def multiply_tile(frame: Any) -> None:
    a = Matrix(frame[A], frame[A + 1], frame[A_STRIDE], frame[A_SIZE], frame[A_BLOCKS])
    b = Matrix(frame[B], frame[B_STRIDE], frame[B + 2], frame[B_SIZE], frame[B_BLOCKS])
    c = Matrix(frame[C], frame[C + 1], frame[C + 2], frame[C_SIZE], frame[C_BLOCKS])
    depth = min(frame[DEPTH_LEFT], frame[PART_DEPTH])
    multiply(c, a, b, frame[ROWS], frame[COLUMNS], depth, np.bool_(False), frame[SCRATCH])
