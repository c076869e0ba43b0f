"""The form of a row program for rows that a team covers in one turn, and so keeps in registers from pass to pass."""

from __future__ import annotations

from anyshape_kernels.compiler.body import Stage
from anyshape_kernels.compiler.loops import Expr, Loop
from anyshape_kernels.compiler.writer import block_dtype
from anyshape_kernels.cuda.lane_layout import LaneLayout
from anyshape_kernels.cuda.loop_source import LoopKernel
from anyshape_kernels.dtypes import DType


class RowsInRegisters(LoopKernel):
    def __init__(self, loop: Loop, layout: LaneLayout):
        self.computed: set[Expr] = set()
        super().__init__(loop, layout)

    @property
    def phases(self) -> list[Stage]:
        return []

    def total_dtype(self, expr: Expr) -> DType:
        """A sum is a tree all the way, so float32 loses little."""
        return block_dtype(expr)

    def find_part(self) -> list[str]:
        return ["part, rest = 0, item"]

    def find_lanes(self) -> list[str]:
        return [
            *super().find_lanes(),
            "column = lead",
            f"count = {self.lanes_within('length - column if held else 0')}",
        ]

    def compute_all(self, exprs: list[Expr], count: str) -> None:
        super().compute_all([expr for expr in exprs if expr not in self.computed], count)
        self.computed.update(exprs)

    def one_pass(self, stage: Stage) -> None:
        self.point(stage, "count")

    def add_to_total(self, expr: Expr, block: str) -> None:
        self.line(f"{self.name(expr)}_total = {block}")

    def total_up(self, stage: Stage, number: int) -> None:
        self.one_pass(stage)
        self.share_totals(stage)
