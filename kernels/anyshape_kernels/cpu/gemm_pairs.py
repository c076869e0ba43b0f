"""The register tiles for two bfloat16 operands, on CPUs that multiply and add two of them in each float32 lane.

Neighbours along k are packed as one element of four bytes, after which the tiles are those of float32. The instruction
takes subnormal inputs and sums for zero, so packing refuses a block that could lead to either.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from anyshape_kernels.cpu.gemm_blocks import COPY, COPY_RIGHT, OUTER_PRODUCTS, Blocks, Fetch, serving
from anyshape_kernels.cpu.lanes.binding import Word
from anyshape_kernels.cpu.lanes.memory import store
from anyshape_kernels.cpu.lanes.vector import BFloat16Type, Vec, branch, builder, call, select
from anyshape_kernels.dtypes import ITEMSIZE

# Replaces the operation in a request.
REFUSED = -1
# The bits of 2^-56. A number this large is a multiple of 2^-63, so products and their sums are multiples of 2^-126,
# the least normal float32.
LEAST_SAFE = 127 - 56 << 7
_HALVES = ir.VectorType(BFloat16Type(), 32)


class Pairs(Blocks):
    """In a copy, m and n count the elements of b. In a product, k counts pairs."""

    def __init__(self, request: Word):
        super().__init__(request, "float32")
        self.request = request

    def emitters(self) -> dict[int, Callable[[], None]]:
        return {
            COPY: partial(self.copy_pairs, k_axis=1),
            COPY_RIGHT: partial(self.copy_pairs, k_axis=0),
            OUTER_PRODUCTS: self.outer_products,
        }

    def multiply_add(self, x: Vec, y: Vec, total: Vec) -> Vec:
        halves = [builder().bitcast(v.value, _HALVES) for v in (x, y)]
        return Vec(call("llvm.x86.avx512bf16.dpbf16ps.512", total.value.type, total.value, *halves), "float32")

    def copy_pairs(self, k_axis: int) -> None:
        """An odd k ends with a zero in both operands, so that an infinity never meets one."""
        sizes, strides = (self.m, self.n), (self.b.row, self.b.column)
        spans = (1, 2) if k_axis else (2, 1)

        def run(i: Word, j: Word, axis: int, fetch: Fetch, whole: bool) -> Vec:
            corner = i * spans[0], j * spans[1]
            address, count = self.b.at(*corner), None if whole else sizes[axis] - corner[axis]
            if axis == k_axis:
                return self._checked(fetch(address, "uint16", 2 * self.lanes, count))
            partners = select(corner[k_axis] + 1 < sizes[k_axis], count or self.zero.like(self.lanes), 0)
            low = fetch(address, "uint16", self.lanes, count)
            high = fetch(address + strides[k_axis], "uint16", self.lanes, partners)
            return self._checked((high.to("uint32") << 16 | low.to("uint32")).view("uint16"))

        self.arrange(run, ITEMSIZE["bfloat16"], spans)

    def _checked(self, halves: Vec) -> Vec:
        # Doubling drops the sign, and taking 1 away turns a zero into the largest.
        tiny = (halves << 1) - 1 < 2 * LEAST_SAFE - 1
        branch(tiny.any(), lambda: store(self.request, self.zero.like(REFUSED)), lambda: None)
        return halves.view("float32")


@intrinsic
def serve_pairs(_context: Any, request: Any) -> Any:
    return serving(Pairs, request)
