"""Batches of products so small that choosing a register tile would take longer than the plain loops do."""

from __future__ import annotations

from typing import Any

from anyshape_kernels.compiler.loops import View
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.lanes.binding import Word, expose
from anyshape_kernels.cpu.lanes.casts import cast
from anyshape_kernels.cpu.lanes.memory import load, store
from anyshape_kernels.cpu.lanes.vector import Vec, constant, fma, repeat
from anyshape_kernels.cpu.step import OPERAND_WORDS, OPERANDS, ROWS, Operand, Step
from anyshape_kernels.dims import product
from anyshape_kernels.dtypes import ITEMSIZE

# The most multiply-adds in a product that counts as tiny.
TINY = 128
TILE_MATRICES = 256
# A scalar multiply-add takes as long as moving this many bytes.
MULTIPLY_COST = 16

A, B, C, M = range(OPERANDS, OPERANDS + 4 * OPERAND_WORDS, OPERAND_WORDS)
N, K, A_ROW, A_COLUMN, B_ROW, B_COLUMN = range(M + 1, M + 7)


def tiny_source(a: View, b: View, c: View) -> str:
    return kernel_source(multiply_matrices, *(x.buffer.dtype for x in (a, b, c)), ITEMSIZE[c.buffer.dtype])


def tiny_step(a: View, b: View, c: View, helpers: tuple[str, ...]) -> Step:
    """c is contiguous, and has a batch axis."""
    *batch, m, n = c.shape
    k = a.shape[-1]
    operands = tuple(Operand(x.buffer, x.access.offset, (*x.access.strides[:-2], 0)) for x in (a, b, c))
    strides = [stride * ITEMSIZE[x.buffer.dtype] for x in (a, b) for stride in x.access.strides[-2:]]
    params, cost = (m, n, k, *strides), product(c.shape) * k * MULTIPLY_COST
    return Step(tiny_source(a, b, c), (*batch, 1), (TILE_MATRICES, 1), operands, params, cost, helpers=helpers)


@expose
def write_dot(
    target: Word, a: Word, a_step: Word, b: Word, b_step: Word, k: Word, a_dtype: str, b_dtype: str, wide: str
) -> None:
    """Emitted by hand, since LLVM would unroll a loop that has only a few turns to make."""

    def step(left: Word, x: Word, y: Word, total: Vec) -> list[Vec]:
        total = fma(cast(load(x, a_dtype, 1), wide), cast(load(y, b_dtype, 1), wide), total)
        return [left - 1, x + a_step, y + b_step, total]

    store(target, repeat(lambda left, *_: left.ne(0), step, k, a, b, constant(0, wide, 1))[-1])


@inner
def multiply_matrices(frame: Any, a_dtype: str, b_dtype: str, dtype: str, itemsize: int) -> None:
    m, n, k = frame[M], frame[N], frame[K]
    a_row, a_column, b_row, b_column = frame[A_ROW], frame[A_COLUMN], frame[B_ROW], frame[B_COLUMN]
    c = frame[C]
    for matrix in range(frame[ROWS]):
        a, b = frame[A] + matrix * frame[A + 1], frame[B] + matrix * frame[B + 1]
        for i in range(m):
            for j in range(n):
                write_dot(c, a + i * a_row, a_column, b + j * b_column, b_row, k, a_dtype, b_dtype, dtype)
                c += itemsize
