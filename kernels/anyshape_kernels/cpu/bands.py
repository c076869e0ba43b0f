"""Lets a row program add up columns on its way, so that the gradient of a norm reads its inputs once.

The rows of each band add into one row of a small matrix, and the loop down the columns then reads only that.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from anyshape_kernels.compiler.body import axes_by_locality, merge_axes, stages
from anyshape_kernels.compiler.exprs import Exprs, Unmovable, has_kind, reads, roots, walk, writes
from anyshape_kernels.compiler.fuse import fits_a_kernel, forwarded
from anyshape_kernels.compiler.loops import Access, Buffer, Expr, Loop, Store, Work
from anyshape_kernels.compiler.strides import same
from anyshape_kernels.cpu.loop_measures import LARGE_BYTES, span
from anyshape_kernels.cpu.loop_rows import BAND_ROWS
from anyshape_kernels.cpu.short_axes import LONGEST_SHORT_ROW
from anyshape_kernels.dims import all_of, ceil_div

# Fewer bands would leave threads idle, and longer rows would not stay cached from pass to pass.
FEWEST_BANDS, LONGEST_ROW = 16, 1 << 15


def with_bands(works: list[Work], exprs: Exprs) -> list[Work]:
    times_written = Counter(buffer for work in works for buffer in writes(work))
    works = list(works)
    for place in range(len(works) - 1):
        first, second = works[place : place + 2]
        if isinstance(first, Loop) and isinstance(second, Loop) and len({first.axis, second.axis} - {None}) == 2:
            works[place : place + 2] = banded(first, second, times_written, exprs) or (first, second)
    return works


def banded(first: Loop, second: Loop, times_written: dict[Buffer, int], exprs: Exprs) -> tuple[Loop, Loop] | None:
    """Of two loops in either order, the one along the rows, and then what is left of the one down the columns."""
    first, second = merge_axes(first, exprs), merge_axes(second, exprs)
    along, down = (first, second) if first.axis == 1 else (second, first)
    if not is_row_program(along) or not (sums := column_sums(down)) or not all(map(same, along.shape, down.shape)):
        return None
    if not writes(down).isdisjoint(reads(along) | writes(along)):
        return None
    rows, columns = along.shape
    bands = ceil_div(rows, BAND_ROWS)
    parts = {total: Buffer(total.dtype, bands * columns) for total in sums}
    adding = Loop(down.shape, None, [Store(parts[total], Access(0, (0, 1)), total.args[0]) for total in sums])
    try:
        stores = [replace(store, combine="add") for store in forwarded(along, adding, times_written, exprs)]
    except Unmovable:
        return None
    before, after = set(walk(roots(along.stores))), set(walk(roots(stores)))
    saves_a_read = any(expr.kind == "load" and expr.access and 0 not in expr.access.strides for expr in before & after)
    sizes = span(along) >= LARGE_BYTES, bands >= FEWEST_BANDS, columns > LONGEST_SHORT_ROW, columns <= LONGEST_ROW
    if not (saves_a_read and fits_a_kernel(before | after) and all_of(*sizes)):
        return None

    def from_parts(expr: Expr, args: tuple[Expr, ...]) -> Expr:
        if expr in parts:
            args = (exprs.make("load", expr.dtype, (), parts[expr], Access(0, (columns, 1))),)
        return exprs.make(expr.kind, expr.dtype, args, expr.detail, expr.access)

    changed = exprs.rewrite(roots(down.stores), from_parts)
    return (
        Loop(along.shape, 1, along.stores + stores, along.origins | down.origins),
        Loop((bands, columns), 0, [replace(store, value=changed[store.value]) for store in down.stores], down.origins),
    )


def is_row_program(loop: Loop) -> bool:
    is_plain = not any(store.index or store.combine for store in loop.stores)
    return loop.axis == 1 and axes_by_locality(loop) == [0, 1] and is_plain and not has_kind(loop, "scan")


def column_sums(loop: Loop) -> list[Expr]:
    """The sums down the columns of a matrix, if the loop takes one pass and does nothing else in it."""
    if loop.axis != 0 or len(loop.shape) != 2:
        return []
    first, *later = stages(loop, 0, keep_costly=False)
    is_one_pass = not first.stores and not any(stage.has_pass for stage in later)
    return first.reductions if is_one_pass and all(total.detail == "add" for total in first.reductions) else []
