"""Matrix products: a reduction where one side is thin, else cuBLAS, else a tiled kernel of our own."""

import math
from collections.abc import Callable

from anyshape_kernels.compiler.exprs import Exprs
from anyshape_kernels.compiler.loops import Access, Expr, Loop, Routine, Store, View
from anyshape_kernels.compiler.strides import same
from anyshape_kernels.cuda import SIMULATED, loop
from anyshape_kernels.cuda.blas import gemm_step
from anyshape_kernels.cuda.common import failed_earlier, locate, split
from anyshape_kernels.cuda.lanes import (
    barrier,
    block,
    blocks,
    cast,
    device,
    fma,
    from_bits,
    load,
    pick,
    quotient,
    share,
    shared,
    store,
    thread,
    words,
)
from anyshape_kernels.cuda.step import BLOCK, BUSY_BLOCKS, Kernel, Step, axes_words, byte_strides, instance, start_of
from anyshape_kernels.dims import Dim, ceil_div, maximum, product
from anyshape_kernels.dtypes import ITEMSIZE, DType

# Up to here a product is bound by reading its larger operand.
THIN = 8
# A block's threads form a square. Each holds 4 x 4 results, and a step takes SIDE values of the inner dimension.
SIDE = math.isqrt(BLOCK)
TILE = 4 * SIDE
# Vectors in a line of a shared tile: one spare keeps transposed writes off a single bank.
PITCH = SIDE + 1


def schedule(routine: Routine) -> list[Step]:
    (a, b), (result,) = routine.operands, routine.results
    *batch, m, n = result.shape
    if m <= THIN or n <= THIN:
        return loop.schedule(as_reduction(a, b, result))
    if not SIMULATED and (gemm := gemm_step(a, b, result)):
        return [gemm]
    a_strides, b_strides, dtype = byte_strides(a), byte_strides(b), result.buffer.dtype
    tiles = product(batch) * ceil_div(m, TILE) * ceil_div(n, TILE)
    arguments = [
        *(start_of(a), *a_strides[-2:], start_of(b), *b_strides[-2:], start_of(result)),
        *(m, n, a.shape[-1], tiles, len(batch)),
        *axes_words(tuple(batch), a_strides, b_strides),
    ]
    work = maximum(tiles, BUSY_BLOCKS) * TILE * TILE * a.shape[-1]
    source = instance(tiled, a.buffer.dtype, b.buffer.dtype, dtype)
    return [Step(source, arguments, tiles, 2 * SIDE * PITCH * 4 * ITEMSIZE[dtype], work=work)]


def as_reduction(a: View, b: View, result: View) -> Loop:
    """The thin side varies fastest, so the teams that share a line of the other operand find it in cache."""
    exprs, dtype = Exprs(), result.buffer.dtype
    *batch, m, n = result.shape
    sizes: dict[int | str, Dim] = {**dict(enumerate(batch)), **({"n": n, "m": m} if m <= THIN else {"m": m, "n": n})}
    sizes = {axis: size for axis, size in sizes.items() if not same(size, 1)} | {"k": a.shape[-1]}

    def access(view: View, axes: str) -> Access:
        strides = dict(zip([*range(len(batch)), *axes], view.access.strides))
        return Access(view.access.offset, tuple(strides.get(axis, 0) for axis in sizes))

    def operand(view: View, axes: str) -> Expr:
        value = exprs.make("load", view.buffer.dtype, (), view.buffer, access(view, axes))
        return value if value.dtype == dtype else exprs.make("apply", dtype, (value,), "cast")

    term = exprs.make("apply", dtype, (operand(a, "mk"), operand(b, "kn")), "mul")
    total = exprs.make("reduce", dtype, (term,), "add")
    return Loop(tuple(sizes.values()), len(sizes) - 1, [Store(result.buffer, access(result, "mn"), total)])


def tiled(a_dtype: DType, b_dtype: DType, dtype: DType) -> Kernel:
    itemsize = ITEMSIZE[dtype]
    vector = 4 * itemsize
    b_tile = SIDE * PITCH * vector

    def fetcher(stored: DType, tile: int) -> Callable[..., None]:
        @device
        def fetch(corner: int, across: int, inward: int, width: int, depth: int) -> None:
            """Copies a tile to shared memory, with zeros past its edges. Neighbours take the shorter stride."""
            k, i = split(thread(), SIDE)
            if abs(inward) < abs(across):
                k, i = i, k
            v = load(corner + k * inward + 4 * i * across, across, stored, 4, width - 4 * i if k < depth else 0)
            share(tile + (k * PITCH + i) * vector, cast(v, dtype))

        return fetch

    fetch_a, fetch_b = fetcher(a_dtype, 0), fetcher(b_dtype, b_tile)

    def kernel(frame: int) -> None:
        if failed_earlier(frame):
            return
        a, a_down, a_inward, b, b_inward, b_across, out, m, n, depth, tiles, rank = words(frame, 12)
        y, x = split(thread(), SIDE)
        zero = from_bits(0, dtype, 4)
        tile = block()
        while tile < tiles:
            rest, left = split(tile, quotient(n + TILE - 1, TILE))
            batch, top = split(rest, quotient(m + TILE - 1, TILE))
            top, left = top * TILE, left * TILE
            a_batch, b_batch = locate(frame + 8 * 12, rank, batch)
            c0 = c1 = c2 = c3 = zero
            done = 0
            while done < depth:
                fetch_a(a + a_batch + top * a_down + done * a_inward, a_down, a_inward, m - top, depth - done)
                fetch_b(b + b_batch + left * b_across + done * b_inward, b_across, b_inward, n - left, depth - done)
                barrier()
                for k in range(SIDE):
                    column = shared((k * PITCH + y) * vector, zero)
                    row = shared(b_tile + (k * PITCH + x) * vector, zero)
                    c0, c1 = fma(pick(column, 0, 4), row, c0), fma(pick(column, 1, 4), row, c1)
                    c2, c3 = fma(pick(column, 2, 4), row, c2), fma(pick(column, 3, 4), row, c3)
                barrier()
                done += SIDE
            top, left = top + 4 * y, left + 4 * x
            corner, down = out + ((batch * m + top) * n + left) * itemsize, n * itemsize
            store(corner, itemsize, c0, n - left if top < m else 0)
            store(corner + down, itemsize, c1, n - left if top + 1 < m else 0)
            store(corner + 2 * down, itemsize, c2, n - left if top + 2 < m else 0)
            store(corner + 3 * down, itemsize, c3, n - left if top + 3 < m else 0)
            tile += blocks()

    return kernel
