"""The values of forms at given sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from anyshape_kernels.dims.terms import Dim, Form, Sym
from anyshape_kernels.errors import TooLarge

Values = Callable[[Sequence[int]], list[Any]]

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "if": lambda cond, a, b: a if cond else b,
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "and": lambda *parts: all(parts),
    "or": lambda *parts: any(parts),
}


def value(x: Any, known: dict[Form, int]) -> int:
    """`known` starts with the values of the variables, and gains that of every form met."""
    if not isinstance(x, Form):
        return x
    if x not in known:
        if isinstance(x, Sym):
            known[x] = sum(n * math.prod(value(atom, known) for atom in monomial) for monomial, n in x.terms)
        else:
            known[x] = _FUNCTIONS[x.kind](*(value(arg, known) for arg in x.args))  # type: ignore[attr-defined]
    return known[x]


def compiled(symbols: Sequence[Sym], abbreviations: Mapping[Sym, Sym], forms: Sequence[Form]) -> Values:
    """A function from the symbols' sizes to the forms' values, which works out each shared part once.

    Its source is made of numbered locals, operators and integers alone.
    """
    local: dict[Form, str] = {symbol.terms[0][0][0]: f"sizes[{i}]" for i, symbol in enumerate(symbols)}
    lines: list[str] = []

    def emit(x: Any) -> str:
        if isinstance(x, int):
            return f"({x:d})"
        if x not in local:
            if isinstance(x, Sym):
                source = " + ".join("*".join(map(emit, m if m and n == 1 else (n, *m))) for m, n in x.terms)
            elif x.kind in ("min", "max"):
                source = f"{x.kind}({', '.join(map(emit, x.args))})"
            elif x.kind == "if":
                source = "{1} if {0} else {2}".format(*map(emit, x.args))
            else:
                assert x.kind in _FUNCTIONS, f"{x.text} is not a symbol of this plan"
                source = f" {x.kind} ".join(map(emit, x.args))
            local[x] = f"v{len(lines)}"
            lines.append(f"{local[x]} = {source}")
        return local[x]

    for long, short in abbreviations.items():
        local[short.terms[0][0][0]] = emit(long)
    lines.append(f"return [{', '.join([emit(form) for form in forms])}]")
    scope: dict[str, Any] = {}
    exec("\n    ".join(["def values(sizes):", *lines]), scope)
    return scope["values"]


def as_array(
    dims: Sequence[Dim], compile_forms: Callable[[list[Sym]], Values]
) -> Callable[[Sequence[int]], np.ndarray]:
    distinct: dict[Sym, int] = {}
    moving = [(i, distinct.setdefault(dim, len(distinct))) for i, dim in enumerate(dims) if isinstance(dim, Sym)]
    positions, picks = np.array(moving, np.intp).reshape(-1, 2).T.copy()
    fixed = _int64([0 if isinstance(dim, Sym) else dim for dim in dims])
    values = compile_forms(list(distinct))

    def evaluate(sizes: Sequence[int]) -> np.ndarray:
        result = fixed.copy()
        result[positions] = _int64(values(sizes))[picks]
        return result

    return evaluate


def _int64(numbers: list[int]) -> np.ndarray:
    try:
        return np.array(numbers, np.int64)
    except OverflowError:
        raise overflow() from None


def overflow() -> TooLarge:
    return TooLarge("a size that these shapes lead to does not fit in 64 bits")
