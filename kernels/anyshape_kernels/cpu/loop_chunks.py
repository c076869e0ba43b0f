"""The form of a loop's kernel for a short axis, the rows, beside a long one, along which the lanes lie.

Where the short axis is the dense one in memory, as in a list of points, each chunk of columns is transposed into
scratch, and its results back. Helper kernels do that, and only they depend on the length of the short axis.
"""

from __future__ import annotations

from anyshape_kernels.compiler.body import Stage, total_dtype
from anyshape_kernels.compiler.exprs import roots, walk
from anyshape_kernels.compiler.loops import Access, Buffer, Expr, Loop, Store
from anyshape_kernels.compiler.strides import same
from anyshape_kernels.cpu.loop_columns import DownColumns
from anyshape_kernels.cpu.loop_source import Temporary
from anyshape_kernels.dims import Dim, hint
from anyshape_kernels.dtypes import ITEMSIZE, DType

# Whole vectors of any dtype, and few enough to stay in the first-level cache. Not a power of two, or the rows of a
# chunk would compete for its sets.
CHUNK = 192


def interleaving(access: Access, rows: Dim) -> int:
    """1 where a column's elements are adjacent and the next column follows at once, -1 where it precedes, else 0."""
    down, across = access.strides[-2:]
    signs = (sign for sign in (1, -1) if down in (1, -1) and same(across, sign * rows) and same(rows, hint(rows)))
    return next(signs, 0)


def transposed_moves(loop: Loop) -> tuple[list[Expr], list[Store]]:
    """The loads and the stores that go through scratch."""
    rows = loop.shape[-2]
    loads = [expr for expr in walk(roots(loop.stores)) if expr.kind == "load" and not expr.args]
    return (
        [load for load in loads if load.access and interleaving(load.access, rows)],
        [store for store in loop.stores if not store.index and interleaving(store.access, rows) == 1],
    )


class ShortColumns(DownColumns):
    """Passes, if any, run down the short axis. A vector of columns goes through them all, its totals in registers."""

    def __init__(self, loop: Loop, axis: int):
        self.rows = loop.shape[-2]
        self.inputs, self.outputs = transposed_moves(loop)
        super().__init__(loop, axis)

    def write(self) -> None:
        self.line("left = columns")
        with self.block("while left > 0"):
            self.line(f"columns = left if left < {CHUNK} else {CHUNK}")
            for load in self.inputs:
                assert load.access
                self.transpose("deinterleave", load.detail, load.access, staged(load))
            with self.each_vector():
                for stage in self.stages:
                    self.write_stage(stage)
            for store in self.outputs:
                self.transpose("interleave", store.buffer, store.access, staged(store))
            for place, number in self.places.items():
                if not isinstance(place, Temporary) and place[1].strides[-1] != 0:
                    self.line(f"at{number} += {CHUNK} * across{number}")
            self.line(f"left -= {CHUNK}")

    def transpose(self, direction: str, buffer: Buffer, access: Access, scratch: Temporary) -> None:
        number, itemsize = self.number((buffer, access)), ITEMSIZE[buffer.dtype]
        dense, apart, pitch = f"at{number}", f"at{self.number(scratch)}", f"down{self.number(scratch)}"
        if interleaving(access, self.rows) == -1:
            dense += f" + (columns - 1) * across{number}"
        if access.strides[-2] == -1:
            dense, apart, pitch = f"{dense} - (rows - 1) * {itemsize}", f"{apart} + (rows - 1) * {pitch}", f"-{pitch}"
        self.line(f"call_kernel(helper{len(self.helpers)}, {dense}, {apart}, {pitch}, columns, huge)")
        self.helpers.append(helper_source(direction, itemsize, hint(self.rows)))

    def compute(self, expr: Expr) -> None:
        if expr not in self.inputs or not expr.access:
            super().compute(expr)
        elif interleaving(expr.access, self.rows) == 1:
            self.line(f"{self.name(expr)} = {self.fetch(staged(expr))}")
        else:
            last = f"{self.row_start(staged(expr), True)} + (columns - 1 - column) * {ITEMSIZE[expr.dtype]}"
            self.line(f"{self.name(expr)} = {self.read(expr.dtype, last, str(-ITEMSIZE[expr.dtype]))}")

    def store(self, store: Store, lanes: int) -> None:
        if store in self.outputs:
            self.set_aside(staged(store), self.use(store.value, lanes))
        else:
            super().store(store, lanes)

    def block_dtype(self, expr: Expr) -> DType:
        """As accurate as the total of a short row that lies along the lanes."""
        return total_dtype(expr)

    def final_total(self, reduction: Expr) -> str:
        return f"{self.name(reduction)}_block"

    def write_stage(self, stage: Stage) -> None:
        for expr in stage.row_values:
            self.compute(expr)
        for store in stage.row_stores:
            self.store(store, self.lanes)
        if stage.has_pass:
            self.start_block(stage)
            self.start_scans(stage)
            with self.counting("row", "0", "rows"):
                self.point(stage)


def staged(source: Expr | Store) -> Temporary:
    return Temporary("point", source.dtype if isinstance(source, Expr) else source.buffer.dtype, source)


def helper_source(direction: str, itemsize: int, width: int) -> str:
    words = ", ".join(f"frame[{word}]" for word in range(5 if direction == "interleave" else 4))
    return (
        "from anyshape_kernels.cpu.jit import kernel\n"
        f"from anyshape_kernels.cpu.lanes import {direction}\n\n\n"
        f"@kernel\ndef kernel(frame):\n    {direction}({words}, {itemsize}, {width})\n"
    )
