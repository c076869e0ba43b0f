"""A block's product of two tiles in shared memory. Its threads form a square, and each holds 4 x 4 results."""

import math
from functools import cache
from typing import Any

from anyshape_kernels.cuda.common import split
from anyshape_kernels.cuda.lanes import Lanes, barrier, cast, device, fma, load, pick, share, shared, thread
from anyshape_kernels.cuda.step import BLOCK
from anyshape_kernels.dtypes import ITEMSIZE, DType

SIDE = math.isqrt(BLOCK)
TILE = 4 * SIDE
# Vectors in a line of a tile, which holds one place of the inner dimension. A spare one spreads writes over the banks.
PITCH = SIDE + 1
LEFT, RIGHT = range(2)

# Four rows of the result, each with a lane for four columns.
Square = tuple[Lanes, Lanes, Lanes, Lanes]


def shared_bytes(dtype: DType) -> int:
    return 2 * TILE * PITCH * 4 * ITEMSIZE[dtype]


@device
def vector_at(side: int, line: int, place: int, itemsize: int) -> int:
    return ((side * TILE + line) * PITCH + place) * 4 * itemsize


@cache
def fetcher(side: int, stored: DType, dtype: DType) -> Any:
    itemsize = ITEMSIZE[dtype]

    @device
    def fetch(corner: int, across: int, inward: int, width: int, depth: int) -> None:
        """Copies a tile to shared memory, with zeros past its edges. Neighbours take the shorter stride."""
        line, place = split(thread(), SIDE)
        if abs(inward) < abs(across):
            line, place = place, line
        at, count, step = corner + line * inward + 4 * place * across, width - 4 * place, SIDE * inward
        # All are loaded before any is used, so that they overlap.
        v0 = load(at, across, stored, 4, count if line < depth else 0)
        v1 = load(at + step, across, stored, 4, count if line + SIDE < depth else 0)
        v2 = load(at + 2 * step, across, stored, 4, count if line + 2 * SIDE < depth else 0)
        v3 = load(at + 3 * step, across, stored, 4, count if line + 3 * SIDE < depth else 0)
        share(vector_at(side, line, place, itemsize), cast(v0, dtype))
        share(vector_at(side, line + SIDE, place, itemsize), cast(v1, dtype))
        share(vector_at(side, line + 2 * SIDE, place, itemsize), cast(v2, dtype))
        share(vector_at(side, line + 3 * SIDE, place, itemsize), cast(v3, dtype))

    return fetch


@device
def multiply_tiles(square: Square, y: int, x: int, depth: int, itemsize: int) -> Square:
    """Adds the product at rows `4 * y` of the left tile and columns `4 * x` of the right. The whole block calls it."""
    c0, c1, c2, c3 = square
    barrier()
    for first in range(0, min(depth, TILE), SIDE):
        left, right = vector_at(LEFT, first, y, itemsize), vector_at(RIGHT, first, x, itemsize)
        for line in range(SIDE):
            onward = vector_at(0, line, 0, itemsize)
            column, row = shared(left + onward, c0), shared(right + onward, c0)
            c0, c1 = fma(pick(column, 0, 4), row, c0), fma(pick(column, 1, 4), row, c1)
            c2, c3 = fma(pick(column, 2, 4), row, c2), fma(pick(column, 3, 4), row, c3)
    barrier()
    return c0, c1, c2, c3
