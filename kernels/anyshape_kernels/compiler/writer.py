"""Lines of a loop's kernel, and the names of the values in them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from anyshape_kernels.compiler.body import Word, constant_word, stages, total_dtype, varying
from anyshape_kernels.compiler.loops import Expr, Fault, Loop
from anyshape_kernels.dtypes import DType

# float32 lanes take this many additions before they are emptied into float64.
ADDS_IN_A_BLOCK = 32


class Writer:
    """The lanes lie along the loop's last axis, and its passes run along `axis`."""

    def __init__(self, loop: Loop, axis: int, lanes: int, keep_costly: bool):
        self.stages = stages(loop, axis, keep_costly)
        self.wide = varying(loop, len(loop.shape) - 1)
        self.lanes = lanes
        self.constants: list[tuple[Word, DType, int]] = []
        self.faults: list[Fault] = []
        self.lines: list[str] = []
        self.indent = 1
        self._names: dict[Expr, str] = {}

    def line(self, text: str) -> None:
        self.lines.append("    " * self.indent + text)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening}:")
        self.indent += 1
        yield
        self.indent -= 1

    @contextmanager
    def counting(self, name: str, start: str | None, stop: str, step: int | str = 1) -> Iterator[None]:
        # Numba compiles a while loop sooner than a range.
        if start:
            self.line(f"{name} = {start}")
        with self.block(f"while {name} < {stop}"):
            yield
            self.line(f"{name} += {step}")

    def name(self, expr: Expr) -> str:
        return self._names.setdefault(expr, f"v{len(self._names)}")

    def width(self, expr: Expr) -> int:
        """What is the same in every lane is computed in one."""
        return self.lanes if expr in self.wide else 1

    def use(self, expr: Expr, lanes: int) -> str:
        if expr.kind == "constant":
            self.constants.append((constant_word(expr), expr.dtype, lanes))
            return f"c{len(self.constants) - 1}"
        return self.name(expr) if self.width(expr) == lanes else f"resize({self.name(expr)}, {lanes})"


def block_dtype(expr: Expr) -> DType:
    """A product can leave float32's range in a few factors and still come back."""
    return expr.dtype if expr.detail == "add" else total_dtype(expr)


def converted(value: str, source: DType, target: DType) -> str:
    return value if source == target else f'cast({value}, "{target}")'
