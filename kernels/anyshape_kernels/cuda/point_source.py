"""Writes what a loop's kernel does at one thread's lanes: loads, formulas and stores."""

from __future__ import annotations

from anyshape_kernels.compiler.body import formula, total_dtype
from anyshape_kernels.compiler.loops import Access, Buffer, Expr, Loop, Store
from anyshape_kernels.compiler.writer import Writer, converted
from anyshape_kernels.cuda.lane_layout import LaneLayout
from anyshape_kernels.dtypes import ITEMSIZE, DType

Place = tuple[Buffer | None, Access]


class PointWriter(Writer):
    """Its lines expect `row<n>`, `down<n>` and `across<n>` for each of `places`, and where the lanes lie: the first at
    `column` and `place`, the next `pitch` columns on (a warp's width if `woven`), and the next vector `gap` on.
    """

    def __init__(self, loop: Loop, layout: LaneLayout):
        last, self.layout = len(loop.shape) - 1, layout
        super().__init__(loop, last if loop.axis is None else loop.axis, self.layout.lanes, keep_costly=False)
        self.has_axis, self.along = loop.axis is not None, loop.axis == last
        self.places: dict[Place, int] = {}

    def total_dtype(self, expr: Expr) -> DType:
        return total_dtype(expr)

    def corner(self, buffer: Buffer | None, access: Access, lanes: int) -> tuple[str, str]:
        """The address of each vector, and the step from lane to lane."""
        number = self.places.setdefault((buffer, access), len(self.places))
        stride, itemsize = access.strides[-1], ITEMSIZE[buffer.dtype] if buffer else 1
        across = str(stride * itemsize) if stride in (0, 1, -1) else f"across{number}"
        address = f"row{number}" if stride == 0 else f"row{number} + column * {across}"
        if self.has_axis and not self.along and access.strides[-2] != 0:
            address += f" + place * down{number}"
        if lanes > self.layout.width:
            address = f"ramp({address}, gap * {across}, {self.layout.vectors})"
        return address, f"pitch * {across}"

    def addresses(self, buffer: Buffer | None, access: Access, index: Expr | None, lanes: int) -> tuple[str, bool]:
        """One for each vector and True, where the lanes are a stretch of a row. Else one for each lane and False."""
        starts, step = self.corner(buffer, access, lanes)
        itemsize, width = ITEMSIZE[buffer.dtype] if buffer else 1, min(lanes, self.layout.width)
        is_row = bool(buffer) and lanes > 1 and access.strides[-1] == 1 and index not in self.wide
        at, count = (f"ramp({starts}, 0, 1)", lanes // width) if is_row else (f"ramp({starts}, {step}, {width})", lanes)
        if index:
            at = f"add({at}, mul({self.use(index, count)}, ramp({itemsize}, 0, {count})))"
        return at, is_row

    def read(self, at: str, is_row: bool, dtype: DType, count: str) -> str:
        if is_row:
            return f'load_row({at}, woven, "{dtype}", {self.layout.width}, {count})'
        return f'gather({at}, "{dtype}", {count})'

    def compute(self, expr: Expr, count: str) -> None:
        lanes = self.width(expr)
        if expr.kind == "apply":
            text = formula(expr, [self.use(arg, lanes) for arg in expr.args])
        elif expr.kind == "check":
            value, ok = (self.use(arg, lanes) for arg in expr.args)
            text = f"checked({value}, {ok}, {count}, frame, {len(self.faults)})"
            self.faults.append(expr.detail)
        elif expr.kind == "reduce":
            text = converted(f"{self.name(expr)}_total", self.total_dtype(expr), expr.dtype)
        elif expr.kind == "position":
            assert expr.access
            text = self.addresses(None, expr.access, None, lanes)[0]
        else:
            assert expr.access
            index = next(iter(expr.args), None)
            text = self.read(*self.addresses(expr.detail, expr.access, index, lanes), expr.dtype, count)
        self.line(f"{self.name(expr)} = {text}")

    def compute_all(self, exprs: list[Expr], count: str) -> None:
        # A load branches on alignment, so the compiler would not move it up to overlap with the others.
        for expr in sorted(exprs, key=lambda expr: expr.kind != "load" or bool(expr.args)):
            self.compute(expr, count)

    def store(self, store: Store, lanes: int, count: str) -> None:
        at, is_row = self.addresses(store.buffer, store.access, store.index, lanes)
        value = self.use(store.value, lanes)
        if not is_row:
            self.line(f'scatter({at}, {value}, {count}, "{store.combine or ""}")')
            return
        if store.combine:
            value = f"{store.combine}({self.read(at, is_row, store.buffer.dtype, count)}, {value})"
        self.line(f"store_row({at}, woven, {value}, {count})")
