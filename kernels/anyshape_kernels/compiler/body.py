"""The body of a loop as both targets write it: which axis is fastest, what is computed in which pass, and how."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from anyshape_kernels.compiler.exprs import Exprs, accesses, roots, walk
from anyshape_kernels.compiler.loops import Access, Expr, Loop, Store
from anyshape_kernels.compiler.strides import picked, same
from anyshape_kernels.dims import Dim, Sym
from anyshape_kernels.dtypes import FLOATS, NUMPY, DType, accumulated
from anyshape_kernels.untyped import round_to

# Worth a trip through memory rather than being computed again in a later pass.
COSTLY = frozenset({"exp", "expm1", "log", "log1p", "log2", "sin", "cos", "tanh", "erf", "pow_", "fmod"})


def is_costly(expr: Expr) -> bool:
    return expr.kind == "apply" and expr.detail in COSTLY


def merge_axes(loop: Loop, exprs: Exprs | None = None) -> Loop:
    """Joins neighbouring axes that every access walks evenly. At least one axis is left."""
    exprs = exprs or Exprs()
    if not loop.shape:
        return exprs.moved_loop(loop, (1,), None, lambda access: Access(access.offset, (1,)))
    every = set(accesses(loop))
    shape, kept = [loop.shape[0]], [0]
    for axis, size in enumerate(loop.shape[1:], 1):
        joins = loop.axis not in (axis - 1, axis)
        if joins and all(same(strides[axis - 1], strides[axis] * size) for _, strides in every):
            shape[-1], kept[-1] = shape[-1] * size, axis
        else:
            shape.append(size)
            kept.append(axis)
    if len(kept) == len(loop.shape):
        return loop
    along = None if loop.axis is None else kept.index(loop.axis)
    return exprs.moved_loop(loop, tuple(shape), along, lambda access: picked(access, kept))


def reordered(loop: Loop, order: Sequence[int | None]) -> Loop:
    """None stands for a new axis of one point."""

    def move(access: Access) -> Access:
        return Access(access.offset, tuple(0 if axis is None else access.strides[axis] for axis in order))

    shape = tuple(1 if axis is None else loop.shape[axis] for axis in order)
    return Exprs().moved_loop(loop, shape, None if loop.axis is None else order.index(loop.axis), move)


def varying(loop: Loop, axis: int) -> set[Expr]:
    """The expressions that may differ from one point to the next along `axis`."""
    found: set[Expr] = set()
    for expr in walk(roots(loop.stores)):
        if expr.kind in ("reduce", "scan"):
            varies = expr.kind == "scan" or axis != loop.axis
        else:
            varies = bool(expr.access and expr.access.strides[axis] != 0) or not found.isdisjoint(expr.args)
        if varies:
            found.add(expr)
    return found


def axes_by_locality(loop: Loop) -> list[int]:
    """The axes, ending in the one along which memory is walked most nearly in order.

    It looks at strides and never at sizes, so that a new size needs no new kernel.
    """
    loads = [expr for expr in walk(roots(loop.stores)) if expr.kind == "load" and expr.access]

    def rank(axis: int) -> tuple[int, int, int]:
        varies = varying(loop, axis)
        reads = [(load.access.strides[axis], not varies.isdisjoint(load.args)) for load in loads if load.access]
        writes = [(store.access.strides[axis], store.index in varies) for store in loop.stores]
        # A scattered write costs more than a scattered read.
        jumps = sum(indexed or stride not in (0, 1, -1) for stride, indexed in reads + 2 * writes)
        return -jumps, sum(stride in (1, -1) for stride, _ in reads + writes), axis

    return sorted(range(len(loop.shape)), key=rank)


@dataclass
class Stage:
    """What is done once for a row, and then one pass along it. Lists are in an order that can be computed.

    Constants appear in no list: each use of one is an argument of its own.
    """

    # Values that are the same all along the row, among them the reductions of the pass before.
    row_values: list[Expr] = field(default_factory=list)
    row_stores: list[Store] = field(default_factory=list)
    # At each point: fetch `recalled`, compute `values`, set `kept` aside, feed `reductions`, and write `stores`.
    recalled: list[Expr] = field(default_factory=list)
    values: list[Expr] = field(default_factory=list)
    kept: list[Expr] = field(default_factory=list)
    reductions: list[Expr] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)

    @property
    def has_pass(self) -> bool:
        return bool(self.reductions or self.stores)

    @property
    def scans(self) -> list[Expr]:
        return [expr for expr in self.values if expr.kind == "scan"]


def stages(loop: Loop, axis: int, keep_costly: bool) -> list[Stage]:
    """The passes along `axis`, which is the loop's own if it has one. Each waits for the reductions that it needs."""
    exprs = [expr for expr in walk(roots(loop.stores)) if expr.kind != "constant"]
    varies = varying(loop, axis)
    depth: dict[Expr | None, int] = {}
    for expr in exprs:
        depth[expr] = max((depth.get(arg, 0) for arg in expr.args), default=0) + (expr.kind == "reduce")
    found = [Stage() for _ in range(max(depth.values(), default=0) + 1)]
    for expr in exprs:
        if expr not in varies:
            found[depth[expr]].row_values.append(expr)
        if expr.kind == "reduce":
            found[depth[expr] - 1].reductions.append(expr)
    for store in loop.stores:
        stage = found[max(depth.get(store.value, 0), depth.get(store.index, 0))]
        each_point = store.index is not None or store.access.strides[axis] != 0
        (stage.stores if each_point else stage.row_stores).append(store)

    computed_in: dict[Expr, Stage] = {}

    def need(expr: Expr, stage: Stage) -> None:
        if expr not in varies or computed_in.get(expr) is stage or expr in stage.recalled:
            return
        if keep_costly and expr in computed_in and is_costly(expr):
            stage.recalled.append(expr)
            if expr not in computed_in[expr].kept:
                computed_in[expr].kept.append(expr)
            return
        for arg in expr.args:
            need(arg, stage)
        computed_in[expr] = stage
        stage.values.append(expr)

    for stage in found:
        for expr in [reduction.args[0] for reduction in stage.reductions] + roots(stage.stores):
            need(expr, stage)
    return found


def formula(expr: Expr, operands: Sequence[str]) -> str:
    """An `apply` as source. Each target's library has the scalar functions under these names."""
    if expr.detail == "cast":
        return f'cast({operands[0]}, "{expr.dtype}")'
    return f"{expr.detail}({', '.join(operands)})"


def total_dtype(expr: Expr) -> DType:
    """What a reduction or scan carries from block to block."""
    return accumulated(expr.dtype) if expr.detail in ("add", "mul") else expr.dtype


class SizeAsFloat(NamedTuple):
    """Stands for `bits(size, dtype)` until the size is known."""

    size: Sym
    dtype: DType


# One int64 argument of a kernel.
Word = Dim | SizeAsFloat


def bits(number: float, dtype: DType) -> int:
    """An int64 whose low bytes are `number` as `dtype`."""
    if dtype in FLOATS:
        rounded = round_to(np.array([number], np.float64), dtype)
        return int(rounded.view(f"i{NUMPY[dtype].itemsize}")[0])
    return int(bool(number)) if dtype == "bool" else (int(number) + (1 << 63)) % (1 << 64) - (1 << 63)


def constant_word(expr: Expr) -> Word:
    if not isinstance(expr.detail, Sym):
        return bits(expr.detail, expr.dtype)
    return SizeAsFloat(expr.detail, expr.dtype) if expr.dtype in FLOATS else expr.detail
