"""What a loop of rows and columns moves, as far as the choice of its kernel depends on it."""

from __future__ import annotations

from anyshape_kernels.compiler.body import is_costly, varying
from anyshape_kernels.compiler.exprs import accesses, reads, roots, walk, writes
from anyshape_kernels.compiler.loops import Expr, Loop
from anyshape_kernels.dims import Dim, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE

# An operand this large comes from the last cache at best, and one this large from memory.
LARGE_BYTES, FAR_BYTES = 2 << 20, 32 << 20
IS_LARGE, IS_FAR = f"span >= {LARGE_BYTES}", f"span >= {FAR_BYTES}"
# Results this large go past the caches, if with what is read they would not stay there anyway.
STREAMED_BYTES = 16 << 20
# With nothing to read, a result has the last cache to itself, and finds enough of its lines there up to this size.
STREAMED_FILL_BYTES = 2 * FAR_BYTES


def widest_element(loop: Loop) -> int:
    """The bytes in an element of what is read along the columns, or else of what is written."""
    exprs = walk(roots(loop.stores))
    moved = [expr.dtype for expr in exprs if expr.kind == "load" and expr.access and expr.access.strides[-1] != 0]
    return max(ITEMSIZE[dtype] for dtype in moved or [store.buffer.dtype for store in loop.stores])


def is_transposed(loop: Loop) -> bool:
    """Whether an operand lies down the columns, across the lanes."""
    return any(strides[-2] in (1, -1) and strides[-1] not in (0, 1, -1) for _, strides in accesses(loop))


def is_slow(expr: Expr) -> bool:
    return expr.kind == "scan" or is_costly(expr)


def may_repeat_points(loop: Loop) -> bool:
    """Whether doing some points twice, even on two threads, leaves the same result."""
    return writes(loop).isdisjoint(reads(loop)) and not any(store.index or store.combine for store in loop.stores)


def span(loop: Loop) -> Dim:
    """The bytes in an operand that has an element for each point."""
    return product(loop.shape) * widest_element(loop)


def is_streamed(loop: Loop) -> Dim:
    """Not 0 if so. It is an argument of the kernel, so a plan needs no guard for it."""
    points, wide = product(loop.shape), varying(loop, len(loop.shape) - 1)
    has_rows = any(store.access.strides[-2] != 0 for store in loop.stores)
    # A row that all the rows share stays in the cache.
    loads = [(expr, expr.access.strides[-2]) for expr in wide if expr.kind == "load" and expr.access]
    read = sum(ITEMSIZE[load.dtype] for load, down in loads if load.args or down != 0 or not has_rows)
    written = sum(ITEMSIZE[store.buffer.dtype] for store in loop.stores)
    least = STREAMED_BYTES if read else STREAMED_FILL_BYTES
    return minimum(points * written // least, points * (read + written) // FAR_BYTES)
