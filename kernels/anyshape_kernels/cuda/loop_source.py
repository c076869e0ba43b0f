"""Writes the source of a loop's kernel.

A thread holds a few lanes along the last axis. A *row* is what one team of threads works through along the loop's own
axis: with the lanes along that axis (`along`), a line of points; else a strip as wide as the lanes, and neighbouring
threads take neighbouring strips. A loop with no axis has rows of one vector and teams of one thread.

The same kernel can work on a long axis in parts. An *item* is one part of one row. Phase p runs pass p on each item
and leaves partial totals, which later phases merge in a fixed order; phase -1 does everything.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from anyshape_kernels.compiler import lower
from anyshape_kernels.compiler.body import Stage, bits, formula, total_dtype, varying
from anyshape_kernels.compiler.exprs import roots, walk
from anyshape_kernels.compiler.loops import Access, Buffer, Expr, Loop, Store
from anyshape_kernels.compiler.writer import Writer, block_dtype, converted
from anyshape_kernels.cuda.step import BLOCK
from anyshape_kernels.dtypes import ITEMSIZE, DType

# The first words of the frame. Then come the partials, the places, the constants and the outer axes.
GEOMETRY = ("items", "rows", "columns", "length", "part_length", "parts", "phase", "wanted", "rank")
# float32 lanes take this many additions before they are emptied into float64.
ADDS_IN_A_BLOCK = 32
FROM_COMMON = {"checked", "failed_earlier", "split", "team_scan", "team_size"}

Place = tuple[Buffer | None, Access]


def lane_count(loop: Loop) -> int:
    """Enough for 16 bytes of the narrowest operand, unless the widest would pass 32 or registers run short."""
    wide = varying(loop, len(loop.shape) - 1)
    moved = [ITEMSIZE[expr.dtype] for expr in wide if expr.kind == "load"]
    moved += [ITEMSIZE[store.buffer.dtype] for store in loop.stores if store.access.strides[-1] != 0]
    held = max((ITEMSIZE[expr.dtype] for expr in wide), default=1)
    return max(4, min(16 // min(moved, default=4), 32 // max(moved, default=4), 64 // held))


def identity(expr: Expr, dtype: DType, lanes: int) -> str:
    return f'from_bits({bits(lower.identity(expr.detail, dtype), dtype)}, "{dtype}", {lanes})'


def scans_in(exprs: list[Expr]) -> list[Expr]:
    return [expr for expr in exprs if expr.kind == "scan"]


class LoopKernel(Writer):
    def __init__(self, loop: Loop):
        last = len(loop.shape) - 1
        super().__init__(loop, last if loop.axis is None else loop.axis, lane_count(loop), keep_costly=False)
        self.has_axis, self.along = loop.axis is not None, loop.axis == last
        self.scatters = any(store.index for store in loop.stores)
        self.places: dict[Place, int] = {}
        self.partials: list[Expr] = []
        self.shared_bytes = 0
        self.scan_totals = self._scan_totals(loop)
        self.indent = 2
        if self.scan_totals:
            self.total_up(self.scan_totals, 0)
        for number, stage in enumerate(self.stages):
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
        if self.scatters or (not self.scan_totals and any(scans_in(stage.values) for stage in self.stages)):
            return []
        return [self.scan_totals, *self.stages] if self.scan_totals else self.stages

    @property
    def total_lanes(self) -> int:
        return 1 if self.along else self.lanes

    @property
    def source(self) -> str:
        names = [*GEOMETRY, *(f"{self.name(expr)}_partials" for expr in self.partials)]
        names += [f"{name}{number}" for number in self.places.values() for name in ("at", "down", "across")]
        names += [f"c{number}_bits" for number in range(len(self.constants))]
        head = ["if failed_earlier(frame):", "    return", f"{', '.join(names)} = words(frame, {len(names)})"]
        head += [f'c{i} = from_bits(c{i}_bits, "{dtype}", {n})' for i, (_, dtype, n) in enumerate(self.constants)]
        lines = [f"    {line}" for line in head + self.walk_items(axes=8 * len(names))]
        body = "\n".join([*lines, *self.lines, "        leader += blocks() * teams"])
        called = set(re.findall(r"(\w+)\(", body)) | {expr.detail for stage in self.stages for expr in stage.reductions}
        return (
            f"from anyshape_kernels.cuda.common import {', '.join(sorted(called & FROM_COMMON))}\n"
            f"from anyshape_kernels.cuda.lanes import {', '.join(sorted(called - FROM_COMMON))}\n\n\n"
            f"def kernel(frame):\n{body}\n"
        )

    def walk_items(self, axes: int) -> list[str]:
        """Opens the loop over items, in which a whole block keeps step, and finds each place's row."""
        numbers = list(self.places.values())
        if not self.has_axis:
            team = [f"teams, slot = {BLOCK}, thread()"]
        else:
            team = ["size = team_size(wanted)", f"teams = quotient({BLOCK}, size)"]
            team += ["slot, member = split(thread(), size)" if self.along else "member, slot = split(thread(), teams)"]
        item = ["item = leader + slot"]
        if self.has_axis:
            item += ["part, row = split(item, rows)", "begin = part * part_length"]
            item += ["end = begin + part_length if begin + part_length < length else length"]
        rest = "row" if self.has_axis else "item"
        if self.along:
            item += [f"rest, held = {rest}, 1 if item < items else 0"]
        else:
            item += [f"rest, vector = split({rest}, quotient(columns + {self.lanes - 1}, {self.lanes}))"]
            item += [f"column = vector * {self.lanes}", "held = columns - column if item < items else 0"]
        item += [f"row{number} = at{number}" for number in numbers]
        steps = ", ".join(f"step{number}" for number in numbers)
        each = 8 * (1 + len(numbers))
        # The second exit also keeps the compiler from unrolling this loop, which seldom turns twice.
        item += ["axis = 0", "while rest and axis < rank:"]
        item += [f"    extent, {steps} = words(frame + {axes} + {each} * axis, {1 + len(numbers)})"]
        item += ["    rest, index = split(rest, extent)"]
        item += [f"    row{number} += index * step{number}" for number in numbers] + ["    axis += 1"]
        return [*team, "leader = block() * teams", "while leader < items:", *(f"    {line}" for line in item)]

    def corner(self, buffer: Buffer | None, access: Access) -> tuple[str, str]:
        """The address of the first lane, and the step from lane to lane."""
        number = self.places.setdefault((buffer, access), len(self.places))
        stride, itemsize = access.strides[-1], ITEMSIZE[buffer.dtype] if buffer else 1
        step = str(stride * itemsize) if stride in (0, 1) else f"across{number}"
        address = f"row{number}" if stride == 0 else f"row{number} + column * {step}"
        if self.has_axis and not self.along and access.strides[-2] != 0:
            address += f" + place * down{number}"
        return address, step

    def addresses(self, buffer: Buffer, access: Access, index: Expr | None) -> tuple[str, str | None]:
        """A first address and a step where the lanes are evenly spaced, else an address for each lane and None."""
        address, step = self.corner(buffer, access)
        if index is None:
            return address, step
        if index not in self.wide:
            return f"{address} + first({self.use(index, 1)}) * {ITEMSIZE[buffer.dtype]}", step
        offsets = f"mul({self.name(index)}, ramp({ITEMSIZE[buffer.dtype]}, 0, {self.lanes}))"
        return f"add(ramp({address}, {step}, {self.lanes}), {offsets})", None

    def compute(self, expr: Expr, count: str) -> None:
        lanes = self.width(expr)
        if expr.kind == "apply":
            text = formula(expr, [self.use(arg, lanes) for arg in expr.args])
        elif expr.kind == "check":
            value, ok = (self.use(arg, lanes) for arg in expr.args)
            text = f"checked({value}, {ok}, {count}, frame, {len(self.faults)})"
            self.faults.append(expr.detail)
        elif expr.kind == "reduce":
            text = converted(f"{self.name(expr)}_total", total_dtype(expr), expr.dtype)
        elif expr.kind == "scan":
            text = self.scan(expr)
        elif expr.kind == "position":
            assert expr.access
            text = "ramp({}, {}, {})".format(*self.corner(None, expr.access), lanes)
        else:
            assert expr.access
            at, step = self.addresses(expr.detail, expr.access, next(iter(expr.args), None))
            dtype = f'"{expr.dtype}"'
            text = f"load({at}, {step}, {dtype}, {lanes}, {count})" if step else f"gather({at}, {dtype}, {count})"
        self.line(f"{self.name(expr)} = {text}")

    def store(self, store: Store, lanes: int, count: str) -> None:
        address, step = self.addresses(store.buffer, store.access, store.index)
        value = self.use(store.value, lanes)
        if step is None or (step == "0" and lanes > 1):
            each = address if step is None else f"ramp({address}, 0, {lanes})"
            self.line(f'scatter({each}, {value}, {count}, "{store.combine or ""}")')
            return
        if store.combine:
            value = f'{store.combine}(load({address}, {step}, "{store.buffer.dtype}", {lanes}, {count}), {value})'
        self.line(f"store({address}, {step}, {value}, {count})")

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
            self.start_scans(stage)
            with self.each_vector():
                self.point(stage, "count")

    def start_scans(self, stage: Stage) -> None:
        for expr in [] if self.scan_totals else scans_in(stage.values):
            self.line(f"{self.name(expr)}_total = {identity(expr, total_dtype(expr), self.total_lanes)}")

    @contextmanager
    def each_vector(self, start: str | None = "0", stop: str = "part_length") -> Iterator[None]:
        """Every thread takes the same number of turns, with a count of 0 or less once its own are done."""
        with self.counting("done", start, stop, self.stride):
            if self.along:
                self.line(f"column = begin + done + member * {self.lanes}")
                self.line("count = end - column if held else 0")
            else:
                self.line("place = begin + done + member")
                self.line("count = held if place < end else 0")
            yield

    @property
    def stride(self) -> str:
        return f"size * {self.lanes}" if self.along else "size"

    def point(self, stage: Stage, count: str) -> None:
        # A load branches on alignment, so the compiler would not move it up to overlap with the others.
        for expr in sorted(stage.values, key=lambda expr: expr.kind != "load" or bool(expr.args)):
            self.compute(expr, count)
        for expr in stage.reductions:
            name = f"{self.name(expr)}_block"
            self.line(f"{name} = {expr.detail}({name}, {self.addend(expr, block_dtype(expr))})")
        for store in stage.stores:
            self.store(store, self.lanes, count)

    def addend(self, expr: Expr, dtype: DType) -> str:
        value = converted(self.use(expr.args[0], self.lanes), expr.dtype, dtype)
        return f"keep({value}, count, {identity(expr, dtype, self.lanes)})"

    def over_team(self, expr: Expr, value: str) -> str:
        dtype, spread = total_dtype(expr), "1" if self.along else "teams"
        self.shared_bytes = max(self.shared_bytes, BLOCK * max(4, self.total_lanes * ITEMSIZE[dtype]))
        return f"team_scan({value}, {expr.detail}, {identity(expr, dtype, self.total_lanes)}, size, {spread})"

    def scan(self, expr: Expr) -> str:
        name, dtype, combine = self.name(expr), total_dtype(expr), expr.detail
        own = self.addend(expr, dtype)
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
            self.line(f"{total} = {identity(expr, total_dtype(expr), self.total_lanes)}")
        with self.block(f"if phase {'==' if scans else '<='} {number}"):
            self.reducing_pass(stage)
        with self.block("else"), self.counting("other", "member", "part" if scans else "parts", "size"):
            for expr, total in totals.items():
                where = f'{self.partial(expr, "other * rows + row")}, "{total_dtype(expr)}", {self.total_lanes}'
                self.line(f"{total} = {expr.detail}({total}, load({where}, held))")
        for expr, total in totals.items():
            self.line(f"{total} = {self.over_team(expr, total)}[1]")
        with self.block(f"if phase == {number}"):
            for expr, total in totals.items():
                self.line(f"store({self.partial(expr, 'item')}, {total}, held if member == 0 else 0)")
            self.line("leader += blocks() * teams")
            self.line("continue")

    def partial(self, expr: Expr, item: str) -> str:
        itemsize = ITEMSIZE[total_dtype(expr)]
        return f"{self.name(expr)}_partials + ({item}) * {itemsize * self.total_lanes}, {itemsize}"

    def reducing_pass(self, stage: Stage) -> None:
        self.start_scans(stage)
        self.line("done = 0")
        with self.block("while done < part_length"):
            self.line(f"pause = done + {ADDS_IN_A_BLOCK} * {self.stride}")
            self.line("pause = pause if pause < part_length else part_length")
            for expr in stage.reductions:
                self.line(f"{self.name(expr)}_block = {identity(expr, block_dtype(expr), self.lanes)}")
            with self.each_vector(None, "pause"):
                self.point(stage, "count")
            for expr in stage.reductions:
                name = self.name(expr)
                lanes = f'fold({name}_block, "{expr.detail}")' if self.along else f"{name}_block"
                block = converted(lanes, block_dtype(expr), total_dtype(expr))
                self.line(f"{name}_total = {expr.detail}({name}_total, {block})")
