"""The form of a loop's kernel whose passes run down the columns, each lane with a total of its own."""

from __future__ import annotations

from anyshape_kernels.compiler.body import Stage, total_dtype
from anyshape_kernels.compiler.exprs import roots
from anyshape_kernels.compiler.loops import Access, Expr
from anyshape_kernels.compiler.writer import ADDS_IN_A_BLOCK, block_dtype, converted
from anyshape_kernels.cpu.lanes.features import AVX512
from anyshape_kernels.cpu.loop_measures import IS_FAR
from anyshape_kernels.cpu.loop_source import Temporary, TileWriter
from anyshape_kernels.cpu.step import FIRST_ROW
from anyshape_kernels.dtypes import ITEMSIZE

ROWS_IN_A_BLOCK = 16
# A block of shorter rows lies so close together that it is read as if in order.
LONG_ROW = 512
# Totals take so many whole rows from memory at once. Fetching narrow ones for each row would take longer than memory.
ROWS_FROM_MEMORY = 1 if AVX512 else 8


class DownColumns(TileWriter):
    """Totals, and the other values that a column has one of, wait in scratch between blocks of rows."""

    part_start = FIRST_ROW

    def write(self) -> None:
        self.waiting: list[Expr] = []
        for number, stage in enumerate(self.stages):
            self.column_values(stage, self.stages[number + 1 :])
            if stage.reductions:
                self.reduce(stage, number)
            elif stage.stores:
                self.run_pass(stage)

    def is_within_a_row(self, access: Access) -> bool:
        return access.strides[-2] != 0

    def final_total(self, reduction: Expr) -> str:
        return self.fetch(total(reduction))

    def recall(self, needed: list[Expr]) -> None:
        for expr in self.waiting:
            if expr in needed:
                self.line(f"{self.name(expr)} = {self.fetch(Temporary('column', expr.dtype, expr))}")

    def column_values(self, stage: Stage, later: list[Stage]) -> None:
        for expr in stage.row_values:
            if expr not in self.wide:
                self.compute(expr)
        values = [expr for expr in stage.row_values if expr in self.wide]
        if not values and not stage.row_stores:
            return
        wanted = pass_inputs(stage) + [expr for other in later for expr in pass_inputs(other) + row_inputs(other)]
        with self.each_vector():
            self.recall(row_inputs(stage))
            for expr in values:
                self.compute(expr)
                if expr in wanted:
                    self.set_aside(Temporary("column", expr.dtype, expr), self.name(expr))
                    self.waiting.append(expr)
            for store in stage.row_stores:
                self.store(store, self.lanes)

    def reduce(self, stage: Stage, number: int) -> None:
        def partial(expr: Expr, part: str) -> str:
            place = self.number(Temporary("part", total_dtype(expr), expr))
            return f"at{place} + ({part} * width + column) * {ITEMSIZE[total_dtype(expr)]}"

        with self.block(f"if phase <= {number}"):
            self.run_pass(stage)
            with self.block(f"if phase == {number}"):
                with self.each_vector():
                    for expr in stage.reductions:
                        self.line(f"store({partial(expr, 'part')}, {self.fetch(total(expr))}, count)")
                self.line("return")
        with self.block("else"), self.each_vector():
            for expr in stage.reductions:
                name, dtype = f"{self.name(expr)}_merged", total_dtype(expr)
                self.line(f"{name} = {self.identity(expr, dtype, self.lanes)}")
                with self.counting("other", "0", "parts"):
                    value = self.read(dtype, partial(expr, "other"), str(ITEMSIZE[dtype]))
                    self.line(f"{name} = {expr.detail}({name}, {value})")
                self.set_aside(total(expr), name)

    def run_pass(self, stage: Stage) -> None:
        carried = {f"{self.name(expr)}_total": total(expr) for expr in stage.scans}
        carried |= {f"{self.name(expr)}_block": block_total(expr) for expr in stage.reductions}
        in_two_steps = [expr for expr in stage.reductions if block_total(expr) != total(expr)]
        if carried:
            with self.each_vector():
                for place in [*carried.values(), *map(total, in_two_steps)]:
                    assert isinstance(place.holds, Expr)
                    self.set_aside(place, self.identity(place.holds, place.dtype, self.lanes))
        # A block of rows shares a vector's totals and its mask, but memory is best walked in order, in few streams.
        in_order = f"columns >= {LONG_ROW}" + f" and {IS_FAR} and columns == width" * bool(carried)
        self.line(f"together = {ROWS_FROM_MEMORY if stage.reductions else 1} if {in_order} else {ROWS_IN_A_BLOCK}")
        with self.counting("top", "0", "rows", "together"):
            self.line("bottom = top + together")
            self.line("bottom = bottom if bottom < rows else rows")
            with self.each_vector():
                self.recall(pass_inputs(stage))
                self.start_block(stage)
                for expr in stage.scans:
                    self.line(f"{self.name(expr)}_total = {self.fetch(total(expr))}")
                with self.counting("row", "top", "bottom"):
                    self.look_ahead(stage)
                    self.point(stage)
                # Only now, so that a block need not wait for the one before.
                for expr in stage.reductions:
                    name = f"{self.name(expr)}_block"
                    self.line(f"{name} = {expr.detail}({self.fetch(block_total(expr))}, {name})")
                if in_two_steps:
                    self.empty_blocks(in_two_steps)
                for name, place in carried.items():
                    self.set_aside(place, name)

    def empty_blocks(self, reductions: list[Expr]) -> None:
        with self.block(f"if bottom % {ADDS_IN_A_BLOCK} == 0 or bottom == rows"):
            for expr in reductions:
                self.set_aside(total(expr), self.with_block(expr, self.fetch(total(expr))))
                self.line(f"{self.name(expr)}_block = {self.identity(expr, block_dtype(expr), self.lanes)}")

    def look_ahead(self, stage: Stage) -> None:
        """The CPU's own prefetchers follow neither a narrow strip nor many rows at once."""
        wanted = "True" if len(self.passes) > 1 or stage.scans else IS_FAR
        if stage.reductions and ROWS_FROM_MEMORY > 1:
            # They do follow a few long ones.
            wanted += f" and together != {ROWS_FROM_MEMORY}"
        moves = [(load.detail, load.access, wanted) for load in stage.values if load.kind == "load" and not load.args]
        for store in stage.stores:
            moves += [] if store.index else [(store.buffer, store.access, f"{wanted} and not {self.streams(store)}")]
        for buffer, access, condition in moves:
            if access and access.strides[-1] == 1 and self.is_within_a_row(access):
                ahead = f"together * down{self.number((buffer, access))}"
                self.prefetch(f"{self.corner(buffer, access)[0]} + {ahead}", buffer, condition)

    def scan(self, expr: Expr) -> str:
        name, dtype = f"{self.name(expr)}_total", total_dtype(expr)
        self.line(f"{name} = {expr.detail}({name}, {converted(self.use(expr.args[0], self.lanes), expr.dtype, dtype)})")
        return converted(name, dtype, expr.dtype)


def total(expr: Expr) -> Temporary:
    return Temporary("column", total_dtype(expr), expr, "total")


def block_total(expr: Expr) -> Temporary:
    return Temporary("column", block_dtype(expr), expr, "total")


def pass_inputs(stage: Stage) -> list[Expr]:
    return [arg for expr in stage.values + stage.reductions for arg in expr.args] + roots(stage.stores)


def row_inputs(stage: Stage) -> list[Expr]:
    return [arg for expr in stage.row_values if expr.kind != "reduce" for arg in expr.args] + roots(stage.row_stores)
