"""Products of int64, by the multiplication of 32-bit numbers in each block that holds no larger ones.

A full 64-bit multiplication takes three of those, or is as slow.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.extending import intrinsic

from anyshape_kernels.cpu.gemm_blocks import Blocks, serving
from anyshape_kernels.cpu.lanes.binding import Word
from anyshape_kernels.cpu.lanes.memory import load
from anyshape_kernels.cpu.lanes.vector import SCALAR, Vec, builder, repeat, select

# Fewer rows or columns would not repay looking through the operands first.
SHORTEST_SIDE = 16


class Int64Blocks(Blocks):
    def __init__(self, request: Word):
        super().__init__(request, "int64")
        self.is_narrow = False

    def multiply_add(self, x: Vec, y: Vec, total: Vec) -> Vec:
        if self.is_narrow:
            # Unfenced, LLVM would load half of x and then widen it, which the multiplication does not need.
            x = x.view("float64").fenced().view("int64")
            x, y = (v.to("int32").to("int64") for v in (x, y))
        return super().multiply_add(x, y, total)

    def outer_products(self) -> None:
        repays = (self.m >= SHORTEST_SIDE) & (self.n >= SHORTEST_SIDE)
        of_b = select(repays, self.k, 0), self.n, lambda p, j: self.b.in_panel(p, j, self.size)
        high = high_bits(self.m, self.k, self.a.at, high_bits(*of_b, (~repays).to("int64")))
        with builder().if_else(high.eq(0).value) as arms:
            for arm, is_narrow in zip(arms, (True, False)):
                self.is_narrow = is_narrow
                with arm:
                    super().outer_products()


def high_bits(rows: Word, columns: Word, address: Callable[[Word, Word], Word], found: Word) -> Vec:
    """0 only if `found` is, and every element fits int32."""

    def element(i: Word, j: Word, bits: Word) -> list[Vec]:
        return [j + 1, bits | load(address(i, j), "int64", SCALAR) + (1 << 31)]

    def row(i: Word, _: Word) -> list[Vec]:
        zero = i.like(0)
        return [i + 1, repeat(lambda j, _: j < columns, lambda *state: element(i, *state), zero, zero)[1] >> 32]

    return repeat(lambda i, high: (i < rows) & high.eq(0), row, rows.like(0), found)[1]


@intrinsic
def serve_int64(_context: Any, request: Any) -> Any:
    return serving(Int64Blocks, request)
