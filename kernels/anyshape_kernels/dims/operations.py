"""What ops and the compiler do with dimensions. All of it works on plain integers too, with no `Sizes` context."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from numbers import Integral
from typing import Any, TypeGuard

from anyshape_kernels.dims import algebra, cases
from anyshape_kernels.dims.algebra import add, compare, memoised, multiply
from anyshape_kernels.dims.sizes import Planning, current, too_long
from anyshape_kernels.dims.terms import Cond, Condition, Dim, Overgrown, Sym
from anyshape_kernels.errors import InvalidShape

# True while `require` writes its message, when a Sym reads as the caller knows it.
explaining = ContextVar("explaining", default=False)

_RULES: dict[str, Callable[[Dim, Dim], Any]] = {
    "+": add,
    "-": lambda a, b: add(a, b, -1),
    "*": multiply,
    "==": lambda a, b: compare("==", add(a, b, -1)),
    "<=": lambda a, b: compare("<=", add(a, b, -1)),
    "<": lambda a, b: compare("<=", add(add(a, b, -1), 1)),
    "min": lambda a, b: algebra.extreme("min", a, b),
    "max": lambda a, b: algebra.extreme("max", a, b),
    "//": lambda a, b: algebra.divide(a, b)[0],
    "%": lambda a, b: algebra.divide(a, b)[1],
}


@memoised
def _apply(operator: str, a: Any, b: Any) -> Any:
    a, b = (x if isinstance(x, Sym) else int(x) for x in (a, b))
    return cases.unfork(_RULES[operator](a, b))


def calculate(operator: str, a: Any, b: Any) -> Any:
    """`a operator b`, where at least one is a Sym."""
    other = b if type(a) is Sym else a
    if type(other) is not int and type(other) is not Sym and not isinstance(other, Integral):
        return NotImplemented
    try:
        return _divide(operator, a, b) if type(b) is Sym and operator in ("//", "%") else _apply(operator, a, b)
    except Overgrown:
        short = [current.get().abbreviate(x) if isinstance(x, Sym) and len(x.text) > 16 else x for x in (a, b)]
        if short == [a, b]:
            raise too_long() from None
        return calculate(operator, *short)


def _divide(operator: str, n: Dim, d: Dim) -> Dim:
    """Where the divisor is 0 the result means nothing, but working it out never fails."""
    nonzero = known(ne(d, 0))
    n, d, common = algebra.cancel(n, d)
    if not nonzero:
        d = maximum(d, 1) if known(d >= 0) else algebra.choice(eq(d, 0), 1, d)
    result = _apply(operator, n, d)
    return result if operator == "//" else result * common


def is_dim(x: object) -> TypeGuard[Dim]:
    return type(x) is int or type(x) is Sym


def eq(a: Dim, b: Dim) -> Condition:
    return calculate("==", a, b) if type(a) is Sym or type(b) is Sym else bool(a == b)


def ne(a: Dim, b: Dim) -> Condition:
    return negate(eq(a, b))


def negate(cond: Condition) -> Condition:
    return algebra.negate(cond) if type(cond) is Cond else not cond


def all_of(*conds: Condition) -> Condition:
    return _join("and", conds)


def any_of(*conds: Condition) -> Condition:
    return _join("or", conds)


def _join(kind: str, conds: Iterable[Condition]) -> Condition:
    decisive = kind == "or"
    undecided = []
    for cond in conds:
        if type(cond) is Cond:
            undecided.append(cond)
        elif bool(cond) is decisive:
            return decisive
    return cases.join(kind, *undecided) if undecided else not decisive


def same_shape(s: Sequence[Dim], t: Sequence[Dim]) -> Condition:
    return s == t or (len(s) == len(t) and _join("and", map(eq, s, t)))


def known(cond: Condition) -> bool:
    """Whether `cond` is provably true. Nothing is recorded."""
    return current.get().knows(cond) if type(cond) is Cond else bool(cond)


def decide(cond: Cond) -> bool:
    return current.get().decide(cond)


def require(cond: Condition, message: Callable[[], str]) -> None:
    """Raises InvalidShape if `cond` is false, and otherwise takes it as true from here on."""
    if cond is True:
        return
    sizes = current.get()
    if sizes.assume(cond) if type(cond) is Cond else cond:
        return
    token = explaining.set(True)
    try:
        raise InvalidShape(message() + sizes.conflict(cond))
    finally:
        explaining.reset(token)


def select(cond: Condition, a: Dim, b: Dim) -> Dim:
    if type(cond) is not Cond:
        return a if cond else b
    if a == b:
        return a
    try:
        return current.get().select(cond, a, b)
    except Overgrown:
        raise too_long() from None


def minimum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Sym) or isinstance(b, Sym):
        return a if known(a <= b) else b if known(b <= a) else calculate("min", a, b)
    return min(a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Sym) or isinstance(b, Sym):
        return a if known(b <= a) else b if known(a <= b) else calculate("max", a, b)
    return max(a, b)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up."""
    return (a + b - 1) // b if known(b >= 0) else -(-a // b)


def rounded_up(size: Dim, multiple: int) -> Dim:
    return ceil_div(size, multiple) * multiple


def hint(dim: Dim) -> int:
    """The value of `dim` at the sizes being planned for. No guard is recorded, so no result may depend on it."""
    if not isinstance(dim, Sym):
        return dim
    sizes = current.get()
    assert isinstance(sizes, Planning)
    return sizes.hint(dim)


def show(shape: Iterable[Dim]) -> str:
    """A shape for a message, such as "[B, 8]"."""
    return f"[{', '.join(current.get().spell(dim) if isinstance(dim, Sym) else str(dim) for dim in shape)}]"


def spell(dim: Sym) -> str:
    return current.get().spell(dim) if explaining.get() else dim.text
