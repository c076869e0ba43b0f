"""Writes the source of a loop's kernel: one tile of rows and columns, with vector lanes along the columns.

The loop's own axis is either the columns (`AlongRows`) or the rows (`DownColumns`). The same kernel can work on a long
axis in parts: phase p runs pass p on each part and leaves partial totals, which later phases merge.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from anyshape_kernels.compiler.body import Stage, formula, is_costly, total_dtype, varying
from anyshape_kernels.compiler.exprs import accesses
from anyshape_kernels.compiler.loops import Access, Buffer, Expr, Loop, Store
from anyshape_kernels.compiler.writer import Writer, block_dtype, converted
from anyshape_kernels.cpu.lanes import REGISTER_BYTES
from anyshape_kernels.cpu.lanes.features import AVX512
from anyshape_kernels.cpu.lanes.memory import CACHE_LINE
from anyshape_kernels.cpu.loop_halves import without_rounding
from anyshape_kernels.cpu.step import COLUMNS, OPERAND_WORDS, OPERANDS, ROWS, STATUS
from anyshape_kernels.dtypes import ITEMSIZE, DType

# How far ahead short rows are prefetched.
POINTS_AHEAD = 1 << 10


class Temporary(NamedTuple):
    """Memory that a kernel needs: a value for each point, for each column, or for each part of each total."""

    per: Literal["point", "column", "part"]
    dtype: DType
    holds: Expr | Store
    role: str = ""


Place = tuple[Buffer | None, Access] | Temporary


def usual_lanes(loop: Loop, axis: int) -> int:
    wide = varying(loop, len(loop.shape) - 1)
    # A running sum across lanes takes more steps the more there are, so it gets one register of 64-bit totals.
    if axis == len(loop.shape) - 1 and any(expr.kind == "scan" for expr in wide):
        return REGISTER_BYTES // 8
    # Two registers' worth hides the latency of a running total. A costly function's is longer, and four repay even
    # their spills, unless there are totals to hold.
    is_pointwise = loop.axis is None and all(strides[-1] in (0, 1) for _, strides in accesses(loop))
    widest = max([1, *(ITEMSIZE[expr.dtype] for expr in wide if expr.kind != "position")])
    lanes = REGISTER_BYTES // max(4, widest)
    if is_pointwise and any(map(is_costly, wide)):
        return 4 * lanes
    if is_pointwise:
        # Nothing waits here, and the end of a row wastes less of a narrower vector. A streamed store fills a line.
        narrowest = min(ITEMSIZE[store.buffer.dtype] for store in loop.stores)
        return min(min(4 * REGISTER_BYTES, 2 * CACHE_LINE) // widest, max(lanes, CACHE_LINE // narrowest))
    # Two narrow registers are too little work for a turn of a loop that only adds up.
    only_reduces = loop.axis == len(loop.shape) - 1 and all(
        store.access.strides[-1] == 0 and not store.index for store in loop.stores
    )
    return (4 if only_reduces and not AVX512 else 2) * lanes


class TileWriter(Writer):
    """What the forms share: operands, values and stores."""

    part_start: int

    def __init__(self, loop: Loop, axis: int, lanes: int | None = None):
        super().__init__(loop, axis, lanes or usual_lanes(loop, axis), keep_costly=True)
        self.loop, self.reduces = loop, len(self.stages) > 1
        self.passes = [stage for stage in self.stages if stage.has_pass]
        self.places: dict[Place, int] = {}
        self.helpers: list[str] = []
        self.write()

    def write(self) -> None:
        raise NotImplementedError

    @functools.cached_property
    def source(self) -> str:
        """Params: constants, the phase (-1 for all), the parts, their length, all columns, whether to stream results,
        and the bytes in a whole operand.
        """
        body = "\n".join(self.lines)
        arguments = {"rows": f"frame[{ROWS}]", "columns": f"frame[{COLUMNS}]", "status": f"frame[{STATUS}]"}
        word = OPERANDS
        for number in self.places.values():
            arguments |= {f"{name}{number}": f"frame[{word + k}]" for k, name in enumerate(("at", "down", "across"))}
            word += OPERAND_WORDS
        for number, (_, dtype, lanes) in enumerate(self.constants):
            arguments[f"c{number}"] = f'from_bits(frame[{word}], "{dtype}", {lanes})'
            word += 1
        arguments |= {"phase": f"frame[{word}]", "parts": f"frame[{word + 1}]"}
        arguments["part"] = f"frame[{self.part_start}] // frame[{word + 2}]"
        arguments |= {"width": f"frame[{word + 3}]", "huge": f"frame[{word + 4}]", "span": f"frame[{word + 5}]"}
        arguments["rows_ahead"] = f"{POINTS_AHEAD} // frame[{word + 3}] + 1"
        arguments |= {f"helper{number}": f"frame[{word + 6 + number}]" for number in range(len(self.helpers))}
        used = set(re.findall(r"\w+", body))
        head = "".join(f"    {name} = {value}\n" for name, value in arguments.items() if name in used)
        functions = ", ".join(sorted(set(re.findall(r"(\w+)\(", head + body))))
        return (
            "from anyshape_kernels.cpu.jit import kernel\n"
            f"from anyshape_kernels.cpu.lanes import {functions}\n\n\n"
            f"@kernel\ndef kernel(frame):\n{head}{body}\n"
        )

    @contextmanager
    def each_vector(self, start: str | None = "0", stop: str = "columns") -> Iterator[None]:
        with self.counting("column", start, stop, self.lanes):
            self.line("count = columns - column")
            yield

    def number(self, place: Place) -> int:
        return self.places.setdefault(place, len(self.places))

    def row_start(self, place: Place, moves_down: bool) -> str:
        number = self.number(place)
        return f"at{number} + row * down{number}" if moves_down else f"at{number}"

    def is_within_a_row(self, access: Access) -> bool:
        """Whether its address counts the row. Counting a stride of 0 too lets one kernel serve one row or many."""
        return True

    def corner(self, buffer: Buffer | None, access: Access) -> tuple[str, str]:
        """The address of the first lane, and the step from lane to lane."""
        start = self.row_start((buffer, access), self.is_within_a_row(access))
        stride, itemsize = access.strides[-1], ITEMSIZE[buffer.dtype] if buffer else 1
        step = str(stride * itemsize) if stride in (0, 1, -1) else f"across{self.number((buffer, access))}"
        return (start if stride == 0 else f"{start} + column * {step}"), step

    def addresses(self, buffer: Buffer, access: Access, index: Expr | None) -> tuple[str, str | None]:
        """A first address and a step where the lanes are evenly spaced, else an address for each lane and None."""
        address, step = self.corner(buffer, access)
        itemsize = ITEMSIZE[buffer.dtype]
        if index is None:
            return address, step
        if index not in self.wide:
            return f"{address} + first({self.use(index, 1)}) * {itemsize}", step
        offsets = f'mul({self.name(index)}, splat({itemsize}, "int64", {self.lanes}))'
        return f"add(ramp({address}, {step}, {self.lanes}), {offsets})", None

    def read(self, dtype: DType, address: str, step: str | None) -> str:
        if step is None:
            return f'gather({address}, "{dtype}", count)'
        if step == "0":
            return f'load({address}, "{dtype}", 1)'
        if step == str(ITEMSIZE[dtype]):
            return f'load({address}, "{dtype}", {self.lanes}, count)'
        return f'load_strided({address}, {step}, "{dtype}", {self.lanes}, count)'

    def prefetch(self, address: str, buffer: Buffer, condition: str) -> None:
        """Asks for a vector's worth of the buffer."""
        is_written = any(store.buffer is buffer for stage in self.stages for store in stage.stores)
        with self.block(f"if {condition}"):
            for line in self.cache_lines(address, buffer):
                self.line(f"{'prefetch_to_write' if is_written else 'prefetch'}({line})")

    def cache_lines(self, address: str, buffer: Buffer) -> list[str]:
        return [f"{address} + {offset}" for offset in range(0, self.lanes * ITEMSIZE[buffer.dtype], CACHE_LINE)]

    def compute(self, expr: Expr) -> None:
        lanes = self.width(expr)
        if expr.kind == "apply":
            applied = without_rounding(expr)
            text = formula(applied, [self.use(arg, lanes) for arg in applied.args])
        elif expr.kind == "reduce":
            text = converted(self.final_total(expr), total_dtype(expr), expr.dtype)
        elif expr.kind == "check":
            self.faults.append(expr.detail)
            value, ok = (self.use(arg, lanes) for arg in expr.args)
            text = f"check({value}, {ok}, {'count' if lanes > 1 else 1}, status, {len(self.faults)})"
        elif expr.kind == "scan":
            text = self.scan(expr)
        else:
            assert expr.access
            if expr.kind == "position":
                text = "ramp({}, {}, {})".format(*self.corner(None, expr.access), lanes)
            else:
                text = self.read(expr.dtype, *self.addresses(expr.detail, expr.access, next(iter(expr.args), None)))
        self.line(f"{self.name(expr)} = {text}")

    def final_total(self, reduction: Expr) -> str:
        raise NotImplementedError

    def scan(self, expr: Expr) -> str:
        raise NotImplementedError

    def store(self, store: Store, lanes: int) -> None:
        address, step = self.addresses(store.buffer, store.access, store.index)
        value = self.use(store.value, lanes)
        if lanes == 1:
            self.line(f"store({address}, {value}, 1)")
        elif step is None:
            self.line(f'scatter({address}, {value}, count, "{store.combine or ""}")')
        elif step != str(ITEMSIZE[store.buffer.dtype]):
            self.line(f'store_strided({address}, {step}, {value}, count, "{store.combine or ""}")')
        elif store.index:
            self.line(f"store({address}, {self.combined(store, address, step, value)}, count)")
        else:
            self.line(f"stream({address}, {value}, count, {self.streams(store)})")

    def combined(self, store: Store, address: str, step: str, value: str) -> str:
        return f"{store.combine}({self.read(store.buffer.dtype, address, step)}, {value})" if store.combine else value

    def streams(self, store: Store) -> str:
        return f"if_in_lines(down{self.number((store.buffer, store.access))}, huge)"

    def slot(self, temporary: Temporary) -> str:
        return f"{self.row_start(temporary, temporary.per == 'point')} + column * {ITEMSIZE[temporary.dtype]}"

    def fetch(self, temporary: Temporary) -> str:
        return f'load({self.slot(temporary)}, "{temporary.dtype}", {self.lanes}{counted(temporary)})'

    def set_aside(self, temporary: Temporary, value: str) -> None:
        self.line(f"store({self.slot(temporary)}, {value}{counted(temporary)})")

    def point(self, stage: Stage) -> None:
        """One vector of a pass."""
        for expr in stage.recalled:
            value = self.fetch(Temporary("point", expr.dtype, expr))
            self.line(f"{self.name(expr)} = {value if expr in self.wide else f'resize({value}, 1)'}")
        for expr in stage.values:
            self.compute(expr)
        for expr in stage.kept:
            self.set_aside(Temporary("point", expr.dtype, expr), self.use(expr, self.lanes))
        for expr in stage.reductions:
            # With the total second, a maximum's test for NaN is not on the chain from one vector to the next.
            self.line(f"{self.name(expr)}_block = {expr.detail}({self.addend(expr)}, {self.name(expr)}_block)")
        for store in stage.stores:
            self.store(store, self.lanes)

    def block_dtype(self, expr: Expr) -> DType:
        return block_dtype(expr)

    def addend(self, expr: Expr) -> str:
        return converted(self.use(expr.args[0], self.lanes), expr.dtype, self.block_dtype(expr))

    def identity(self, expr: Expr, dtype: DType, lanes: int) -> str:
        return f'identity("{expr.detail}", "{dtype}", {lanes})'

    def start_block(self, stage: Stage) -> None:
        for expr in stage.reductions:
            self.line(f"{self.name(expr)}_block = {self.identity(expr, self.block_dtype(expr), self.lanes)}")

    def start_scans(self, stage: Stage) -> None:
        for expr in stage.scans:
            self.line(f"{self.name(expr)}_total = {self.identity(expr, total_dtype(expr), self.lanes)}")

    def with_block(self, expr: Expr, total: str) -> str:
        block = converted(f"{self.name(expr)}_block", self.block_dtype(expr), total_dtype(expr))
        return f"{expr.detail}({total}, {block})"


def counted(temporary: Temporary) -> str:
    """Columns' values are padded to whole vectors, as a load must wait long for a masked store."""
    return "" if temporary.per == "column" else ", count"
