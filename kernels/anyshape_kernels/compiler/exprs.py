"""Making, walking and rewriting the expressions of a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from anyshape_kernels.compiler.loops import Access, Buffer, Expr, Loop, Store, Work
from anyshape_kernels.dtypes import HALVES, DType
from anyshape_kernels.tensor import Shape

Move = Callable[[Access], Access | None]


class Unmovable(Exception):
    """Strides cannot express the move."""


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every expression under `roots`, once, each after its arguments."""
    seen: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in seen:
            for arg in expr.args:
                visit(arg)
            seen[expr] = None

    for root in roots:
        visit(root)
    return list(seen)


def roots(stores: Iterable[Store]) -> list[Expr]:
    return [expr for store in stores for expr in (store.value, store.index) if expr]


def accesses(loop: Loop) -> list[Access]:
    return [expr.access for expr in walk(roots(loop.stores)) if expr.access] + [store.access for store in loop.stores]


def has_kind(loop: Loop, kind: str) -> bool:
    return any(expr.kind == kind for expr in walk(roots(loop.stores)))


def reads(work: Work) -> set[Buffer]:
    if isinstance(work, Loop):
        return {expr.detail for expr in walk(roots(work.stores)) if expr.kind == "load"}
    return {view.buffer for view in work.operands}


def writes(work: Work) -> set[Buffer]:
    return {each.buffer for each in (work.stores if isinstance(work, Loop) else work.results)}


def half_behind(expr: Expr) -> Expr | None:
    """The half that `expr` widens to float32, if it does."""
    widens = expr.kind == "apply" and expr.detail == "cast" and expr.dtype == "float32" and expr.args[0].dtype in HALVES
    return expr.args[0] if widens else None


class Exprs:
    """Makes each distinct expression once, so that equal work in loops that are fused becomes one value."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, ...], Expr] = {}

    def make(
        self, kind: Any, dtype: DType, args: tuple[Expr, ...] = (), detail: Any = None, access: Access | None = None
    ) -> Expr:
        # As keys, 0.0 would equal -0.0, and NaN would equal nothing.
        key = (kind, dtype, args, detail.hex() if isinstance(detail, float) else detail, access)
        if not (expr := self._made.get(key)):
            expr = self._made[key] = Expr(kind, dtype, args, detail, access)
        return expr

    def rewrite(self, exprs: list[Expr], change: Callable[[Expr, tuple[Expr, ...]], Expr]) -> dict[Expr, Expr]:
        """What each expression becomes, where `change` is given it and its arguments already changed."""
        changed: dict[Expr, Expr] = {}
        for expr in walk(exprs):
            changed[expr] = change(expr, tuple(changed[arg] for arg in expr.args))
        return changed

    def moved(self, exprs: list[Expr], move: Move) -> dict[Expr, Expr]:
        """A view of an expression is the same view of everything that it reads."""

        def change(expr: Expr, args: tuple[Expr, ...]) -> Expr:
            return self.make(expr.kind, expr.dtype, args, expr.detail, expr.access and must(move(expr.access)))

        return self.rewrite(exprs, change)

    def moved_loop(self, loop: Loop, shape: Shape, axis: int | None, move: Move) -> Loop:
        new = self.moved(roots(loop.stores), move)
        stores = [
            Store(old.buffer, must(move(old.access)), new[old.value], old.index and new[old.index], old.combine)
            for old in loop.stores
        ]
        return Loop(shape, axis, stores, loop.origins)


def must(access: Access | None) -> Access:
    if access is None:
        raise Unmovable
    return access
