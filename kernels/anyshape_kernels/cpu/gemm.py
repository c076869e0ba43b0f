"""One thread's matrix product, for any dtypes and strides: picks the register tile, packs, and blocks for cache."""

from __future__ import annotations

from typing import Any

from anyshape_kernels.cpu.gemm_blocks import (
    CACHE_LINE,
    COPY,
    COPY_RIGHT,
    DOT_PRODUCTS,
    DOT_ROWS,
    OUTER_PRODUCTS,
    PANEL_BYTES,
    PREFETCH_ROWS,
    RAGGED_ROWS,
    STREAMED_ROWS,
    TILE_ROWS,
    Matrix,
    serve,
    submit,
)
from anyshape_kernels.cpu.gemm_int64 import serve_int64
from anyshape_kernels.cpu.gemm_pairs import REFUSED, serve_pairs
from anyshape_kernels.cpu.jit import inlined, inner, kernel_source
from anyshape_kernels.cpu.lanes import REGISTER_BYTES
from anyshape_kernels.cpu.lanes.features import AVX512, BFLOAT16_DOT
from anyshape_kernels.dims import Dim, minimum
from anyshape_kernels.dtypes import DType

# A packed block of b, BLOCK_DEPTH rows of BLOCK_BYTES, stays in the second-level cache while all of a passes by.
BLOCK_DEPTH = 384
BLOCK_BYTES = 16 * REGISTER_BYTES
# Where a is packed too, that is done anew for each block of b, which fewer columns would not repay.
FEWEST_COLUMNS_TO_PACK_A = 128
# Where a is a half or is not contiguous along k, as many of its rows are packed at once as give a column these bytes.
BLOCK_COLUMN_BYTES = 384
# Up to this depth the first-level cache holds a tile of a, whatever its strides.
SHALLOW = 128

# So few rows repay no packing into pairs, and so few columns take the place of the rows.
FEW_ROWS = 16
# Up to this many rows read b in place. With narrow registers, more would take too many passes over each sweep.
IN_PLACE_ROWS = STREAMED_ROWS if AVX512 else TILE_ROWS[0]
# However many the rows, b is not packed when it spans no more than this.
SMALL_BYTES = 32 << 10
# Nor for a few tiles of rows when it spans this, unless its rows are so far apart that they share one set of the cache.
CACHED_BYTES, CACHE_SET_PERIOD = 512 << 10, 4096
# A wide b that is read in place is swept this many rows at a time.
SWEEP_DEPTH = PREFETCH_ROWS
# The lesser depth keeps columns of b in the first-level cache when the rows take several passes over them.
DOT_DEPTH_BYTES, REREAD_DEPTH_BYTES = 16 << 10, 3 << 10


def block_columns(itemsize: int, packs_a: bool) -> int:
    """Of a packed block of b, for results of 4 or 8 bytes."""
    return max(BLOCK_BYTES // 4 if itemsize == 4 else BLOCK_BYTES // 8, FEWEST_COLUMNS_TO_PACK_A * packs_a)


_block_columns = inner(block_columns)

# Enough scratch for any sizes. A block may be a third deeper than its bound.
ROW_PADDING = 2 * CACHE_LINE
MOST_SCRATCH = max(
    BLOCK_DEPTH * (8 * block_columns(8, True) + BLOCK_COLUMN_BYTES) * 4 // 3 + BLOCK_COLUMN_BYTES // 4 * ROW_PADDING,
    max(DOT_ROWS[0] * DOT_DEPTH_BYTES, STREAMED_ROWS * REREAD_DEPTH_BYTES) * 4 // 3 + STREAMED_ROWS * ROW_PADDING,
)

# A core moves about one byte in the time that it multiplies and adds this many.
MULTIPLIED_FOR_A_BYTE_MOVED = 16


def blocks_source(dtype: DType) -> str:
    """The kernel whose address a Matrix of this dtype carries."""
    return kernel_source(serve_int64) if dtype == "int64" else kernel_source(serve, dtype)


def pairs_source(left: DType, right: DType) -> str | None:
    """The kernel that multiplies these dtypes in pairs, if there is one."""
    return kernel_source(serve_pairs) if BFLOAT16_DOT and left == right == "bfloat16" else None


def scratch_bytes(m: Dim, n: Dim, k: Dim, itemsize: int) -> Dim:
    return minimum(MOST_SCRATCH, (m + n + PANEL_BYTES // itemsize) * (k * itemsize + ROW_PADDING))


@inner
def flipped(x: Matrix) -> Matrix:
    return Matrix(x.address, x.column, x.row, x.itemsize, x.blocks)


@inner
def moved(x: Matrix, rows: int, columns: int) -> Matrix:
    return Matrix(x.address + rows * x.row + columns * x.column, x.row, x.column, x.itemsize, x.blocks)


@inner
def rows_at(address: int, length: int, like: Matrix) -> Matrix:
    """Rows in scratch, padded to whole cache lines. An odd number of those keeps them from sharing cache sets."""
    row = (length * like.itemsize + CACHE_LINE - 1) & -CACHE_LINE | CACHE_LINE
    return Matrix(address, row, like.itemsize, like.itemsize, like.blocks)


@inner
def panels_at(address: int, k: int, n: int, itemsize: int, blocks: int) -> tuple[Matrix, int]:
    """A packed b in scratch, and the address after it."""
    panel = min(PANEL_BYTES, (n * itemsize + REGISTER_BYTES - 1) & -REGISTER_BYTES)
    end = address + k * ((n * itemsize + PANEL_BYTES - 1) & -PANEL_BYTES)
    return Matrix(address, panel, k * itemsize, itemsize, blocks), end


@inner
def pack(b: Matrix, k: int, n: int, like: Matrix, scratch: int) -> tuple[Matrix, int]:
    """A copy of b for `multiply_packed`, and the scratch that is left."""
    packed, scratch = panels_at(scratch, k, n, like.itemsize, like.blocks)
    copy(packed, b, k, n)
    return packed, scratch


@inner
def multiply_packed(c: Matrix, a: Matrix, b: Matrix, m: int, n: int, k: int, accumulate: bool) -> None:
    """As `multiply`, for the first rows and columns of a packed b, and an `a` of the result's dtype."""
    submit(b.blocks, (OUTER_PRODUCTS, m, n, k, 1 if accumulate else 0, c, a, b))


@inner
def copy(target: Matrix, source: Matrix, m: int, n: int) -> None:
    """Widens on the way, and may write as far as the end of a register in each row."""
    submit(source.blocks, (COPY, m, n, 0, 0, target, source, source))


@inner
def suits_dots(m: int, k_bytes: int, contiguous: bool) -> bool:
    """Each dot product ends by adding up its lanes, which only a k that is long beside m makes up for."""
    return contiguous and m <= STREAMED_ROWS and 2 * k_bytes >= max(m, 2) * REGISTER_BYTES


@inner
def multiply(
    c: Matrix, a: Matrix, b: Matrix, m: int, n: int, k: int, accumulate: bool, scratch: int, pairs: int
) -> None:
    """c = a @ b, or c += a @ b, where c has contiguous rows and no size is 0.

    `pairs` is the address of the kernel that multiplies a and b in pairs, or 0.
    """
    size = c.itemsize
    # With few columns it is a that should stream by in place, so take the transposed product.
    # A whole panel, which is what the tiles of a smaller product have, fills the usual register tile.
    has_few_columns = n < min(m, FEW_ROWS + 1) and n * size < PANEL_BYTES
    if has_few_columns and (
        suits_dots(n, k * size, a.column == a.itemsize) or (n == 1 and c.row == size and a.row == a.itemsize)
    ):
        c, a, b, m, n = flipped(c), flipped(b), flipped(a), n, m

    pairs = pairs if m > FEW_ROWS else 0
    dots = not pairs and suits_dots(m, k * size, b.row == b.itemsize)
    is_reread = IN_PLACE_ROWS < m <= STREAMED_ROWS
    small = k * abs(b.row) <= (CACHED_BYTES if is_reread and b.row % CACHE_SET_PERIOD else SMALL_BYTES)
    readable = not pairs and b.column == b.itemsize
    packs_b = not (dots or (readable and (m <= IN_PLACE_ROWS or (small and b.itemsize == size))))
    packs_a = a.itemsize != size or (a.column != size and (dots or k > SHALLOW))

    in_eight_bytes = 2 if size == 4 else 1
    # With few rows packing is much of the work, and half a block stays nearer the core.
    width = _block_columns(size, packs_a) >> (is_reread and not packs_a) if packs_b else n
    if dots:
        depth = (DOT_DEPTH_BYTES if m <= DOT_ROWS[0] else REREAD_DEPTH_BYTES) // 8 * in_eight_bytes
    else:
        depth = BLOCK_DEPTH if packs_b or small or n * size <= PANEL_BYTES else SWEEP_DEPTH
    operation = DOT_PRODUCTS if dots else OUTER_PRODUCTS

    j = 0
    while j < n:
        columns = min(width, n - j)
        if not (RAGGED_ROWS or dots or packs_b):
            # Whole registers are read in place, and then what is left is packed.
            whole = columns & -(REGISTER_BYTES // 8 * in_eight_bytes)
            columns, packs_b, depth = (whole, False, depth) if whole else (columns, True, BLOCK_DEPTH)
        p = 0
        while p < k:
            # A short remainder joins the last block.
            deep = k - p if 3 * (k - p) <= 4 * depth else depth
            adding = 1 if accumulate or p > 0 else 0
            # The rows that are refused as pairs take a second turn, widened.
            i, paired = 0, pairs
            while i < m:
                block = operation, m - i, columns, deep, adding, moved(c, i, j), moved(a, i, p), moved(b, p, j)
                i, paired = i + multiply_block(block, packs_a, packs_b, scratch, paired), 0
            p += deep
        j += columns


@inlined
def multiply_block(request: Any, packs_a: bool, packs_b: bool, scratch: int, pairs: int) -> int:
    """Submits a request, packing its operands on the way. Gives the rows done: all, unless pairs are refused."""
    operation, m, n, k, adding, c, a, b = request
    size, steps = c.itemsize, (k + 1) // 2 if pairs else k
    if packs_b:
        packed, scratch = panels_at(scratch, steps, n, size, pairs or c.blocks)
        if submit(pairs or b.blocks, (COPY_RIGHT if pairs else COPY, k, n, 0, 0, packed, b, b)) == REFUSED:
            return 0
        b = packed
    i = 0
    while i < m:
        rows, left = min(BLOCK_COLUMN_BYTES // size if packs_a else m, m - i), moved(a, i, 0)
        if packs_a:
            packed = rows_at(scratch, steps, c)
            if submit(pairs or a.blocks, (COPY, rows, k, 0, 0, packed, left, left)) == REFUSED:
                break
            left = packed
        submit(b.blocks, (operation, rows, n, steps, adding, moved(c, i, 0), left, b))
        i += rows
    return i
