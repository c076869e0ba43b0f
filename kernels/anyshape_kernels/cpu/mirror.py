"""Copies short, dense rows in reverse order, as in mirroring an image: one shuffle moves a register's worth of rows."""

from __future__ import annotations

from typing import Any

from anyshape_kernels.compiler.loops import Loop
from anyshape_kernels.compiler.strides import same
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.lanes import REGISTER_BYTES
from anyshape_kernels.cpu.lanes.binding import Word, expose
from anyshape_kernels.cpu.lanes.memory import load, store
from anyshape_kernels.cpu.lanes.vector import each
from anyshape_kernels.cpu.step import OPERAND_WORDS, OPERANDS, ROWS, Operand, Step
from anyshape_kernels.dims import Dim, hint, product
from anyshape_kernels.dtypes import ITEMSIZE

SOURCE, TARGET = OPERANDS, OPERANDS + OPERAND_WORDS


def mirroring(loop: Loop, tile: tuple[Dim, Dim]) -> Step | None:
    """The step for a loop of rows and columns, if it is such a copy."""
    write, *others = loop.stores
    read, width, itemsize = write.value, loop.shape[-1], ITEMSIZE[write.buffer.dtype]
    if others or write.index or read.kind != "load" or read.args or not read.access:
        return None
    is_dense = all(map(same, (*read.access.strides[-2:], *write.access.strides[-2:]), (-width, 1, width, 1)))
    if not (is_dense and 2 * width * itemsize <= REGISTER_BYTES and same(width, hint(width))):
        return None
    source = kernel_source(mirror_tile, itemsize, hint(width))
    operands = Operand(read.detail, *read.access), Operand(write.buffer, *write.access)
    return Step(source, loop.shape, tile, operands, cost=2 * itemsize * product(loop.shape))


@expose
def mirror(source: Word, target: Word, rows: Word, itemsize: int, width: int) -> None:
    """`source` is the address of the first row to be written, which is the last in memory."""
    n, dtype, row_bytes = REGISTER_BYTES // itemsize, f"uint{8 * itemsize}", width * itemsize
    # The spare lanes come from rows that are still to be read, and go where a later store will overwrite them.
    lanes = [(n - (lane // width + 1) * width + lane % width) % n for lane in range(n)]

    def several(row: Word) -> None:
        last_rows = load(source - (row - 1) * row_bytes - REGISTER_BYTES, dtype, n)
        store(target + row * row_bytes, last_rows.shuffle(lanes))

    def one(row: Word) -> None:
        store(target + row * row_bytes, load(source - row * row_bytes, dtype, n, row.like(width)), row.like(width))

    each(each(rows.like(0), rows - n // width, n // width, several), rows, 1, one)


@inner
def mirror_tile(frame: Any, itemsize: int, width: int) -> None:
    mirror(frame[SOURCE], frame[TARGET], frame[ROWS], itemsize, width)
