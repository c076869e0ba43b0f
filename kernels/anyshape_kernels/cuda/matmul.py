"""Matrix products that are not thin: by cuBLAS, else by a tiled kernel of our own."""

from anyshape_kernels.compiler.loops import Routine
from anyshape_kernels.cuda import SIMULATED
from anyshape_kernels.cuda.blas import gemm_step
from anyshape_kernels.cuda.common import locate, split
from anyshape_kernels.cuda.lanes import block, blocks, cast, from_bits, quotient, store, thread, wait_for_earlier, words
from anyshape_kernels.cuda.step import BUSY_BLOCKS, Kernel, Step, axes_words, byte_strides, instance, start_of, striding
from anyshape_kernels.cuda.tiles import LEFT, RIGHT, SIDE, TILE, fetcher, multiply_tiles, shared_bytes
from anyshape_kernels.dims import ceil_div, maximum, product
from anyshape_kernels.dtypes import ITEMSIZE, DType, widened


def schedule(routine: Routine) -> list[Step]:
    (a, b), (result,) = routine.operands, routine.results
    *batch, m, n = result.shape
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
    return [Step(source, arguments, striding(tiles), shared_bytes(widened(dtype)), work=work)]


def tiled(a_dtype: DType, b_dtype: DType, result: DType) -> Kernel:
    dtype = widened(result)
    fetch_a, fetch_b = fetcher(LEFT, a_dtype, dtype), fetcher(RIGHT, b_dtype, dtype)
    held, itemsize = ITEMSIZE[dtype], ITEMSIZE[result]

    def kernel(frame: int) -> None:
        a, a_down, a_inward, b, b_inward, b_across, out, m, n, depth, tiles, rank = words(frame, 12)
        wait_for_earlier()
        y, x = split(thread(), SIDE)
        zero = from_bits(0, dtype, 4)
        for tile in range(block(), tiles, blocks()):
            rest, left = split(tile, quotient(n + TILE - 1, TILE))
            batch, top = split(rest, quotient(m + TILE - 1, TILE))
            top, left = top * TILE, left * TILE
            a_batch, b_batch = locate(frame + 8 * 12, rank, batch)
            square = zero, zero, zero, zero
            for done in range(0, depth, TILE):
                fetch_a(a + a_batch + top * a_down + done * a_inward, a_down, a_inward, m - top, depth - done)
                fetch_b(b + b_batch + left * b_across + done * b_inward, b_across, b_inward, n - left, depth - done)
                square = multiply_tiles(square, y, x, depth - done, held)
            top, left = top + 4 * y, left + 4 * x
            corner, down = out + ((batch * m + top) * n + left) * itemsize, n * itemsize
            store(corner, itemsize, cast(square[0], result), n - left if top < m else 0)
            store(corner + down, itemsize, cast(square[1], result), n - left if top + 1 < m else 0)
            store(corner + 2 * down, itemsize, cast(square[2], result), n - left if top + 2 < m else 0)
            store(corner + 3 * down, itemsize, cast(square[3], result), n - left if top + 3 < m else 0)

    return kernel
