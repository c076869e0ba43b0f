"""Arithmetic and logic that keep forms canonical. Every rule here holds for all values of the variables."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, TypeVar, cast

from anyshape_kernels.dims.terms import (
    MAX_LENGTH,
    Atom,
    Cond,
    Condition,
    Dim,
    Form,
    Monomial,
    Overgrown,
    Span,
    Sym,
    atomic,
    interned,
    lone_atom,
    polynomial,
    span_of,
    terms_of,
)

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_OPPOSITE = {"==": "!=", "!=": "==", "and": "or", "or": "and"}


def memoised(function: Function) -> Function:
    return cast(Function, lru_cache(maxsize=4096, typed=True)(function))


def shortest(*candidates: T) -> T:
    """The first of the candidates that is quickest to read."""
    return min(candidates, key=lambda x: len(x.text) if isinstance(x, Form) else 1)


@memoised
def add(a: Dim, b: Dim, scale: int = 1) -> Dim:
    """`a + scale*b`."""
    total = dict(terms_of(a))
    for monomial, coefficient in terms_of(b):
        total[monomial] = total.get(monomial, 0) + scale * coefficient
    return polynomial(total)


@memoised
def multiply(a: Dim, b: Dim) -> Dim:
    if len(terms_of(a)) * len(terms_of(b)) > MAX_LENGTH:
        raise Overgrown
    total: dict[Monomial, int] = {}
    for left, m in terms_of(a):
        for right, n in terms_of(b):
            monomial = tuple(sorted(left + right, key=lambda atom: atom.text))
            total[monomial] = total.get(monomial, 0) + m * n
    return polynomial(total)


def substitute(dim: Dim, value_of: Callable[[Atom], Dim]) -> Dim:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms_of(dim):
        term: Dim = coefficient
        for atom in monomial:
            term = multiply(term, value_of(atom))
        for factors, n in terms_of(term):
            total[factors] = total.get(factors, 0) + n
    return polynomial(total)


def alone(atom: Atom) -> Sym:
    return interned(Sym, (((atom,), 1),))


def _without(monomial: Monomial, factors: Monomial) -> Monomial:
    return tuple((Counter(monomial) - Counter(factors)).elements())


def _common_atoms(*dims: Dim) -> Monomial:
    monomials = [monomial for dim in dims for monomial, _ in terms_of(dim)]
    common = monomials[0]
    for monomial in monomials[1:]:
        common = common and _without(common, _without(common, monomial))
    return common


def _divided(dim: Dim, factors: Monomial = (), by: int = 1) -> Dim:
    """Takes out of `dim` a factor that each of its terms has."""
    return polynomial({_without(m, factors) if factors else m: n // by for m, n in terms_of(dim)})


def _split_constant(dim: Dim) -> tuple[Dim, int]:
    constant = dict(terms_of(dim)).get((), 0)
    return add(dim, -constant), constant


def _content(dim: Dim) -> int:
    return math.gcd(*(coefficient for _, coefficient in terms_of(dim)))


def exact_quotient(n: Dim, d: Dim) -> Dim | None:
    """Long division, where it leaves nothing over."""
    quotient: Dim = 0
    lead, scale = terms_of(d)[0]
    while n != 0:
        monomial, coefficient = terms_of(n)[0]
        if coefficient % scale or _without(lead, monomial):
            return None
        step = polynomial({_without(monomial, lead): coefficient // scale})
        quotient, n = add(quotient, step), add(n, multiply(step, d), -1)
    return quotient


@memoised
def cancel(n: Dim, d: Dim) -> tuple[Dim, Dim, Dim]:
    """`n` and `d` without their common symbolic factor, and that factor."""
    if isinstance(d, int):
        return n, d, 1
    content = _content(d)
    whole = _divided(d, by=content)
    quotient = exact_quotient(n, whole)
    if quotient is not None:
        return quotient, content, whole
    common, content = _common_atoms(n, d), math.gcd(content, _content(n))
    return _divided(n, common, content), _divided(d, common, content), polynomial({common: content})


@memoised
def divide(n: Dim, d: Dim) -> tuple[Dim, Dim]:
    """The quotient, rounded down, and the remainder."""
    if isinstance(d, Sym):
        if span_of(n)[0] >= 0 and span_of(n)[1] < d.span[0]:
            return 0, n
        return atomic("//", n, d), atomic("%", n, d)
    if isinstance(n, int):
        return divmod(n, d)
    if d < 0:
        quotient, remainder = divide(multiply(n, -1), -d)
        return quotient, multiply(remainder, -1)
    whole = polynomial({m: c // d for m, c in n.terms if c % d == 0 or not m})
    rest = add(n, whole, -d)
    low, high = span_of(rest)
    if low // d == high // d:
        return add(whole, low // d), add(rest, low // d, -d)
    moving, constant = _split_constant(rest)
    common = math.gcd(d, _content(moving))
    if common > 1:
        quotient, remainder = divide(_divided(rest, by=common), d // common)
        return add(whole, quotient), add(constant % common, remainder, common)
    inner = lone_atom(moving)
    if inner and inner.kind == "//" and isinstance(inner.args[1], int):
        quotient = divide(add(inner.args[0], constant, inner.args[1]), inner.args[1] * d)[0]
    else:
        quotient = atomic("//", rest, d)
    return add(whole, quotient), atomic("%", polynomial({m: c % d for m, c in terms_of(rest)}), d)


@memoised
def extreme(kind: str, *args: Dim) -> Dim:
    """The `min` or `max` of the arguments."""
    sign = 1 if kind == "min" else -1
    kept: list[Dim] = []
    for candidate in (part for arg in args for part in _spread(kind, arg)):
        if not any(compare("<=", multiply(add(other, candidate, -1), sign)) is True for other in kept):
            kept = [other for other in kept if compare("<=", multiply(add(candidate, other, -1), sign)) is not True]
            kept.append(candidate)
    kept.sort(key=lambda dim: dim.text if isinstance(dim, Sym) else "~")
    return kept[0] if len(kept) == 1 else atomic(kind, *kept)


def _spread(kind: str, dim: Dim) -> list[Dim]:
    """Within a max, `max(a, b) + 1` is `a + 1` and `b + 1`."""
    moving, constant = _split_constant(dim)
    atom = lone_atom(moving)
    # Each pair of arguments is compared, so a long list stays whole.
    spreads = atom and atom.kind == kind and len(atom.args) < 6
    return [add(arg, constant) for arg in atom.args] if atom and spreads else [dim]


def choice(cond: Condition, a: Dim, b: Dim) -> Dim:
    if isinstance(cond, bool) or a == b:
        return b if cond is False else a
    # One of a condition and its opposite is preferred, so that both ways to write a choice give one atom.
    opposite = negate(cond)
    if isinstance(opposite, Cond) and _preference(opposite) < _preference(cond):
        return atomic("if", opposite, b, a)
    return atomic("if", cond, a, b)


def _preference(cond: Cond) -> tuple[int, bool, str]:
    return cond.text.count("!="), cond.kind == ">=", cond.text


def settled(kind: str, span: Span, bound: int) -> bool | None:
    """The outcome of comparing with `bound` a value within `span`, if it is always the same."""
    low, high = span
    if kind == "<=":
        return True if high <= bound else False if low > bound else None
    if kind == ">=":
        return True if low >= bound else False if high < bound else None
    return kind == "!=" if not low <= bound <= high else kind == "==" if low == high else None


@memoised
def compare(kind: str, difference: Dim) -> Condition:
    """`difference == 0` or `difference <= 0`."""
    outcome = settled(kind, span_of(difference), 0)
    if outcome is not None:
        return outcome
    assert isinstance(difference, Sym)
    form, constant = _split_constant(difference)
    scale = _content(form) * (1 if terms_of(form)[0][1] > 0 else -1)
    if kind == "==" and constant % scale:
        return False
    if kind == "<=" and scale < 0:
        plain = negate(_comparison("<=", _divided(form, by=scale), -(constant // scale) - 1))
    else:
        plain = _comparison(kind, _divided(form, by=scale), -constant // scale)
    # d*(n//d) is n - n % d, which often cancels the rest.
    for monomial, coefficient in difference.terms if 2 <= len(terms_of(form)) <= 4 else ():
        atom = monomial[0] if len(monomial) == 1 else None
        if atom and atom.kind == "//" and isinstance(atom.args[1], int):
            n, d = atom.args
            others = multiply(add(difference, alone(atom), -coefficient), d)
            return shortest(plain, compare(kind, add(others, add(n, divide(n, d)[1], -1), coefficient)))
    return plain


def _comparison(kind: str, form: Dim, bound: int) -> Condition:
    """`form == bound` or `form <= bound`, for a form that is as a Cond wants it."""
    assert isinstance(form, Sym)
    low = form.span[0]
    if kind == "<=" and bound == low:
        kind = "=="
    plain = interned(Cond, kind, (form, bound))
    atom = lone_atom(form)
    if atom is None:
        common = _common_atoms(form) if bound == 0 else ()
        if kind == "<=":
            positive = tuple(factor for factor in common if factor.span[0] > 0)
            return compare(kind, _divided(form, positive)) if positive else plain
        if common:
            return junction("or", [compare(kind, x) for x in (*map(alone, common), _divided(form, common))])
        factors = form.terms[0][0]
        if bound == 1 and len(form.terms) == 1 and all(factor.span[0] >= 0 for factor in factors):
            return junction("and", [compare(kind, add(alone(factor), -1)) for factor in factors])
    elif atom.kind == "//" and isinstance(atom.args[1], int) and (kind == "<=" or bound == low):
        return compare("<=", add(atom.args[0], (bound + 1) * atom.args[1] - 1, -1))
    elif atom.kind == "%" and isinstance(atom.args[1], int) and kind == "==":
        moving, constant = _split_constant(atom.args[0])
        if constant:
            return compare(kind, add(divide(moving, atom.args[1])[1], (bound - constant) % atom.args[1], -1))
    return plain


def relation(kind: str, form: Dim, bound: int) -> Condition:
    """`form` compared with `bound` in any of the four ways."""
    if kind in ("==", "<="):
        return compare(kind, add(form, -bound))
    return negate(relation("==", form, bound) if kind == "!=" else relation("<=", form, bound - 1))


@memoised
def negate(cond: Condition) -> Condition:
    if isinstance(cond, bool):
        return not cond
    if cond.kind in ("and", "or"):
        return junction(_OPPOSITE[cond.kind], map(negate, cond.args))
    form, bound = cond.args
    if cond.kind in _OPPOSITE:
        return interned(Cond, _OPPOSITE[cond.kind], cond.args)
    return interned(Cond, ">=", (form, bound + 1)) if cond.kind == "<=" else interned(Cond, "<=", (form, bound - 1))


def parts_of(kind: str, cond: Cond) -> tuple[Cond, ...]:
    """What `cond` joins with `and`, or with `or`: itself alone if it is anything else."""
    return cond.args if cond.kind == kind else (cond,)


def junction(kind: str, conds: Iterable[Condition]) -> Condition:
    """The `and` or the `or` of the conditions."""
    decisive = kind == "or"
    parts: set[Cond] = set()
    for cond in conds:
        if cond is decisive:
            return decisive
        if isinstance(cond, Cond):
            parts.update(parts_of(kind, cond))
    if len(parts) < 2:
        return parts.pop() if parts else not decisive
    return interned(Cond, kind, tuple(sorted(parts, key=lambda part: (-len(part.atoms), part.text))))
