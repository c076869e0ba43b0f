"""Adds up the partial results of work that was split along a summed axis, in a fixed order."""

from __future__ import annotations

from typing import Any

from anyshape_kernels.compiler.loops import Buffer, View
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.lanes import REGISTER_BYTES, add, cast, load, splat, store
from anyshape_kernels.cpu.step import COLUMNS, OPERAND_WORDS, OPERANDS, Operand, Step
from anyshape_kernels.dims import Dim, product
from anyshape_kernels.dtypes import ITEMSIZE, DType, accumulated

TILE_COLUMNS = 1024
LANES = REGISTER_BYTES // 4

PARTIALS, TOTAL, PARTS = range(OPERANDS, OPERANDS + 3 * OPERAND_WORDS, OPERAND_WORDS)
PART_BYTES = PARTS + 1


def sum_source(dtype: DType) -> str:
    return kernel_source(add_parts, dtype, accumulated(dtype), ITEMSIZE[dtype])


def summing(total: View, partials: Buffer, parts: Dim) -> Step:
    """Fills a contiguous view with the sum of `parts` runs of its size. No parts give zeros."""
    count, itemsize = product(total.shape), ITEMSIZE[partials.dtype]
    operands = Operand(partials, 0, (0, 1)), Operand(total.buffer, total.access.offset, (0, 1))
    cost = count * itemsize * (parts + 1)
    return Step(sum_source(partials.dtype), (1, count), (1, TILE_COLUMNS), operands, (parts, count * itemsize), cost)


@inner
def add_parts(frame: Any, dtype: str, total_dtype: str, itemsize: int) -> None:
    for j in range(0, frame[COLUMNS], LANES):
        count, total = frame[COLUMNS] - j, splat(0, total_dtype, LANES)
        for part in range(frame[PARTS]):
            partial = load(frame[PARTIALS] + part * frame[PART_BYTES] + j * itemsize, dtype, LANES, count)
            total = add(total, cast(partial, total_dtype))
        store(frame[TOTAL] + j * itemsize, cast(total, dtype), count)
