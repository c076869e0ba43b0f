"""Writes the source of a loop's kernel.

A thread holds a few lanes along the last axis. A *row* is what one team of threads works through along the loop's own
axis: with the lanes along that axis (`along`), a line of points; else the strip under one thread's lanes. A loop with
no axis has rows of one thread's lanes and teams of one thread.

The same kernel can work on a long axis in parts. An *item* is one part of one row. Phase p runs pass p on each item
and leaves partial totals, which later phases merge in a fixed order; phase 0 does everything.
"""

from __future__ import annotations

import re

from anyshape_kernels import dtypes
from anyshape_kernels.compiler.body import Stage, bits
from anyshape_kernels.compiler.exprs import roots, walk
from anyshape_kernels.compiler.loops import Expr, Loop
from anyshape_kernels.compiler.writer import ADDS_IN_A_BLOCK, block_dtype, converted
from anyshape_kernels.cuda.lane_layout import LaneLayout
from anyshape_kernels.cuda.point_source import PointWriter
from anyshape_kernels.cuda.step import BLOCK, MOST_THREADS, WARP
from anyshape_kernels.dtypes import ITEMSIZE, DType

# The first words of the frame. Then come the partials, the places, the constants and the outer axes.
GEOMETRY = ("items", "rows", "columns", "groups", "length", "part_length")
# The compiler is told that these fit in 16 bits, which halves the work on them.
SMALL_GEOMETRY = ("size", "teams", "team_shift", "spread_shift", "woven", "parts", "phase", "rank")
# Down columns a thread has few loads under way, so it asks for those of this many turns ahead.
TURNS_AHEAD = 3
FROM_COMMON = {"checked", "lanes_within", "split", "split_bits", "team_scan"}


def identity(expr: Expr, dtype: DType, lanes: int) -> str:
    return f'from_bits({bits(dtypes.identity(expr.detail, dtype), dtype)}, "{dtype}", {lanes})'


def scans_in(exprs: list[Expr]) -> list[Expr]:
    return [expr for expr in exprs if expr.kind == "scan"]


class LoopKernel(PointWriter):
    def __init__(self, loop: Loop, layout: LaneLayout):
        super().__init__(loop, layout)
        self.scatters = any(store.index for store in loop.stores)
        self.partials: list[Expr] = []
        self.shared_bytes = 0
        self.scan_totals = self._scan_totals(loop)
        if self.scan_totals:
            self.total_up(self.scan_totals, 1)
        for number, stage in enumerate(self.stages, 1):
            self.stage(stage, number)

    def _scan_totals(self, loop: Loop) -> Stage | None:
        """A pass that only adds each part up, which lets a plain scan be split as a reduction is."""
        scans = scans_in(walk(roots(loop.stores)))
        addends = walk(scan.args[0] for scan in scans)
        if not scans or len(self.stages) > 1 or scans_in(addends):
            return None
        return Stage(values=[expr for expr in addends if expr.kind != "constant"], reductions=scans)

    @property
    def phases(self) -> list[Stage]:
        """What each launch does when the axis is split. Fewer than two mean that it cannot be."""
        if self.scatters or (not self.scan_totals and any(stage.scans for stage in self.stages)):
            return []
        return [self.scan_totals, *self.stages] if self.scan_totals else self.stages

    @property
    def total_lanes(self) -> int:
        return 1 if self.along else self.lanes

    @property
    def source(self) -> str:
        names = [*GEOMETRY, *SMALL_GEOMETRY, *(f"{self.name(expr)}_partials" for expr in self.partials)]
        names += [f"{name}{number}" for number in self.places.values() for name in ("row", "next", "down", "across")]
        names += [f"c{number}_bits" for number in range(len(self.constants))]
        head = [f"{', '.join(names)} = words(frame, {len(names)})", *(f"{name} &= 0xFFFF" for name in SMALL_GEOMETRY)]
        head += ["if block() * teams >= items:", "    return"]
        head += [f'c{i} = from_bits(c{i}_bits, "{dtype}", {n})' for i, (_, dtype, n) in enumerate(self.constants)]
        head += self.find_item() + self.find_lanes() + self.find_rows(axes=8 * len(names)) + ["wait_for_earlier()"]
        body = "\n".join([*(f"    {line}" for line in head), *self.lines])
        called = set(re.findall(r"(\w+)\(", body)) | {expr.detail for stage in self.stages for expr in stage.reductions}
        return (
            f"from anyshape_kernels.cuda.common import {', '.join(sorted(called & FROM_COMMON))}\n"
            f"from anyshape_kernels.cuda.lanes import {', '.join(sorted(called - FROM_COMMON - {'min'}))}\n\n\n"
            f"def kernel(frame):\n{body}\n"
        )

    def find_item(self) -> list[str]:
        if not self.has_axis:
            return [f"item = rest = block() * {BLOCK} + thread()"]
        high, low = ("slot", "member") if self.along else ("member", "slot")
        return [f"{high}, {low} = split_bits(thread(), team_shift)", "item = block() * teams + slot", *self.find_part()]

    def find_part(self) -> list[str]:
        return [
            "part, row = split(item, rows)",
            "rest, begin = row, part * part_length",
            "end = min(begin + part_length, length) if item < items else 0",
        ]

    def find_lanes(self) -> list[str]:
        """Leaves in `rest` the item's flat index among the outer axes, and in `held` how many lanes it has."""
        width = self.layout.width
        if self.along:
            lines = ["group, inner = split_bits(member, spread_shift)"]
        else:
            group = "group, rest = split(rest, quotient(rows >> spread_shift, groups))"
            lines = ["rest, inner = split_bits(rest, spread_shift)"]
            lines += [group if self.layout.transposes else "rest, group = split(rest, groups)"]
        lines += [f"pitch, gap = {WARP} if woven else 1, {width} << (spread_shift & 7)"]
        lines += [f"lead = group * gap * {self.layout.vectors} + (inner if woven else inner * {width})"]
        if self.along:
            return [*lines, "held = 1 if item < items else 0"]
        return [*lines, "column = lead", f"held = {self.lanes_within('columns - column if item < items else 0')}"]

    def lanes_within(self, columns: str) -> str:
        return f"lanes_within({columns}, woven, spread_shift, {self.layout.width}, {self.layout.vectors})"

    def find_rows(self, axes: int) -> list[str]:
        """The outermost axis, which is often the only one, needs no division."""
        numbers = list(self.places.values())
        steps, each = ", ".join(f"step{number}" for number in numbers), 8 * (1 + len(numbers))
        # The second exit also keeps the compiler from unrolling this loop.
        lines = ["axis = 0", "while axis < rank and rest:"]
        lines += [f"    extent, {steps} = words(frame + {axes} + {each} * axis, {1 + len(numbers)})"]
        lines += ["    rest, index = split(rest, extent)"]
        lines += [*(f"    row{number} += index * step{number}" for number in numbers), "    axis += 1"]
        return lines + [f"row{number} += rest * next{number}" for number in numbers]

    def stage(self, stage: Stage, number: int) -> None:
        for expr in stage.row_values:
            self.compute(expr, "held")
        for store in stage.row_stores:
            if self.has_axis:
                self.store(store, self.total_lanes, "held if member == 0 and part == 0 else 0")
            else:
                self.store(store, 1, "held")
        if not self.has_axis:
            self.point(stage, "held")
        elif stage.reductions:
            self.total_up(stage, number)
        elif stage.stores:
            self.one_pass(stage)

    def one_pass(self, stage: Stage) -> None:
        """Every thread takes the same number of turns, with a count of 0 once its own are done."""
        for expr in [] if self.scan_totals else stage.scans:
            self.line(f"{self.name(expr)}_total = {identity(expr, self.total_dtype(expr), self.total_lanes)}")
        self.start_blocks(stage)
        self.line("done = 0")
        with self.block("while True"):
            if self.along:
                self.line("column = begin + done + lead")
                self.line(f"count = {self.lanes_within('end - column')}")
            else:
                self.look_ahead(stage)
                self.line("place = begin + done + member")
                self.line("count = held if place < end else 0")
            self.point(stage, "count")
            self.line(f"done += {self.turn}")
            if stage.reductions and not self.along:
                with self.block(f"if done >= part_length or not done & ({ADDS_IN_A_BLOCK} * size - 1)"):
                    for expr in stage.reductions:
                        self.add_to_total(expr, f"{self.name(expr)}_block")
                    self.start_blocks(stage)
            with self.block("if done >= part_length"):
                self.line("break")

    @property
    def turn(self) -> str:
        """How far along the axis a team gets in one turn."""
        return f"size * {self.lanes}" if self.along else "size"

    def look_ahead(self, stage: Stage) -> None:
        self.line(f"place = begin + done + member + {TURNS_AHEAD} * size")
        for expr in stage.values:
            if expr.kind == "load" and expr.access and expr in self.wide and not expr.args:
                starts = self.corner(expr.detail, expr.access, self.lanes)[0]
                self.line(f"prefetch({starts}, {self.layout.width}, held if place < end else 0)")

    def point(self, stage: Stage, count: str) -> None:
        self.compute_all(stage.values, count)
        for expr in stage.reductions:
            self.feed(expr)
        for store in stage.stores:
            self.store(store, self.lanes, count)

    def compute(self, expr: Expr, count: str) -> None:
        if expr.kind == "scan":
            self.line(f"{self.name(expr)} = {self.scan(expr)}")
        else:
            super().compute(expr, count)

    def addend(self, expr: Expr, dtype: DType) -> str:
        return converted(self.use(expr.args[0], self.lanes), expr.dtype, dtype)

    def feed(self, expr: Expr) -> None:
        """Branches, since masking each lane would cost as much as adding it."""
        block, dtype = f"{self.name(expr)}_block", block_dtype(expr)
        if not self.along:
            with self.block("if count"):
                self.line(f"{block} = {expr.detail}({block}, {self.addend(expr, dtype)})")
            return
        self.line(f"{block} = {self.addend(expr, dtype)}")
        with self.block(f"if count < {self.lanes}"):
            self.add_to_total(expr, f'fold(keep({block}, count, {identity(expr, dtype, self.lanes)}), "{expr.detail}")')
        with self.block("else"):
            self.add_to_total(expr, f'fold({block}, "{expr.detail}")')

    def start_blocks(self, stage: Stage) -> None:
        for expr in [] if self.along else stage.reductions:
            self.line(f"{self.name(expr)}_block = {identity(expr, block_dtype(expr), self.lanes)}")

    def add_to_total(self, expr: Expr, block: str) -> None:
        total = f"{self.name(expr)}_total"
        self.line(f"{total} = {expr.detail}({total}, {converted(block, block_dtype(expr), self.total_dtype(expr))})")

    def over_team(self, expr: Expr, value: str) -> str:
        dtype, spread = self.total_dtype(expr), "1" if self.along else "teams"
        threads = MOST_THREADS if self.along else BLOCK
        self.shared_bytes = max(self.shared_bytes, threads * max(4, self.total_lanes * ITEMSIZE[dtype]))
        return f"team_scan({value}, {expr.detail}, {identity(expr, dtype, self.total_lanes)}, size, {spread})"

    def scan(self, expr: Expr) -> str:
        name, dtype, combine = self.name(expr), self.total_dtype(expr), expr.detail
        own = f"keep({self.addend(expr, dtype)}, count, {identity(expr, dtype, self.lanes)})"
        self.line(f'{name}_own = prefix({own}, "{combine}")' if self.along else f"{name}_own = {own}")
        last = f"pick({name}_own, {self.lanes - 1}, 1)" if self.along else f"{name}_own"
        self.line(f"{name}_before, {name}_team = {self.over_team(expr, last)}")
        self.line(f"{name}_before = {combine}({name}_total, {name}_before)")
        self.line(f"{name}_total = {combine}({name}_total, {name}_team)")
        before = f"resize({name}_before, {self.lanes})" if self.along else f"{name}_before"
        return converted(f"{combine}({before}, {name}_own)", dtype, expr.dtype)

    def total_up(self, stage: Stage, number: int) -> None:
        """Leaves each reduction's total, or for a scan the total of the parts before this one, in all of the team."""
        scans = stage is self.scan_totals
        totals = {expr: f"{self.name(expr)}_total" for expr in stage.reductions}
        self.partials += totals
        for expr, total in totals.items():
            self.line(f"{total} = {identity(expr, self.total_dtype(expr), self.total_lanes)}")
        with self.block(f"if phase {'==' if scans else '<='} {number}"):
            self.one_pass(stage)
        with self.block("else"), self.counting("other", "member", "part" if scans else "parts", "size"):
            for expr, total in totals.items():
                where = f'{self.partial(expr, "other * rows + row")}, "{self.total_dtype(expr)}", {self.total_lanes}'
                self.line(f"{total} = {expr.detail}({total}, load({where}, held))")
        self.share_totals(stage)
        with self.block(f"if phase == {number}"):
            for expr, total in totals.items():
                self.line(f"store({self.partial(expr, 'item')}, {total}, held if member == 0 else 0)")
            self.line("return")

    def share_totals(self, stage: Stage) -> None:
        for expr in stage.reductions:
            self.line(f"{self.name(expr)}_total = {self.over_team(expr, f'{self.name(expr)}_total')}[1]")

    def partial(self, expr: Expr, item: str) -> str:
        itemsize = ITEMSIZE[self.total_dtype(expr)]
        return f"{self.name(expr)}_partials + ({item}) * {itemsize * self.total_lanes}, {itemsize}"
