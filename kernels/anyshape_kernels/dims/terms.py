"""The forms that dimensions and conditions take. Equal forms are one object, so comparing and hashing cost nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from weakref import WeakValueDictionary

# The operators call into `operations`, which the package imports first and which in turn imports this module.
from anyshape_kernels.dims import operations, text

MAX_SIZE = 2**63 - 1
MAX_LENGTH = 2000
MAX_DEPTH = 24

VARIABLES = ("name", "unknown", "symbol")
FORKS = ("min", "max", "if")


class Overgrown(Exception):
    """An expression would be longer than MAX_LENGTH characters, or nested deeper than MAX_DEPTH."""


class Form:
    __slots__ = ("__weakref__", "atoms", "depth", "text")

    def __init__(self, written: str, parts: Iterable[object]):
        self.text = written
        self.depth = 0
        atoms: set[Atom] = set()
        for part in parts:
            if isinstance(part, Form):
                self.depth = max(self.depth, part.depth + isinstance(part, Atom))
                atoms.update(part.atoms, [part] if isinstance(part, Atom) else [])
        # Every atom inside, at any depth.
        self.atoms: frozenset[Atom] = frozenset(atoms)

    @property
    def is_unknown(self) -> bool:
        """Whether it depends on a -1."""
        return any(atom.kind == "unknown" for atom in self.atoms)

    def __repr__(self) -> str:
        return self.text


class Atom(Form):
    """What a polynomial cannot express: a variable (with its label and span), `//`, `%`, `min`, `max` or `if`."""

    __slots__ = ("args", "kind", "span")

    def __init__(self, kind: str, args: tuple[Any, ...]):
        super().__init__(text.of_atom(kind, args), args)
        self.kind, self.args = kind, args
        self.span = _atom_span(kind, args)


class Sym(Form):
    """A polynomial over atoms that is not constant. Terms go from the highest degree down."""

    __slots__ = ("span", "terms")

    def __init__(self, terms: Terms):
        if any(coefficient.bit_length() > MAX_LENGTH for _, coefficient in terms):
            raise Overgrown
        super().__init__(text.of_terms(terms), (atom for monomial, _ in terms for atom in monomial))
        if len(self.text) > MAX_LENGTH or self.depth > MAX_DEPTH:
            raise Overgrown
        self.terms = terms
        self.span = terms_span(terms, lambda atom: atom.span)

    def __repr__(self) -> str:
        return operations.spell(self)

    def __bool__(self) -> bool:
        return bool(operations.ne(self, 0))

    def __neg__(self) -> Dim:
        return self * -1

    def __add__(self, other: Dim) -> Dim:
        return operations.calculate("+", self, other)

    def __sub__(self, other: Dim) -> Dim:
        return operations.calculate("-", self, other)

    def __rsub__(self, other: Dim) -> Dim:
        return operations.calculate("-", other, self)

    def __mul__(self, other: Dim) -> Dim:
        return operations.calculate("*", self, other)

    def __floordiv__(self, other: Dim) -> Dim:
        return operations.calculate("//", self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return operations.calculate("//", other, self)

    def __mod__(self, other: Dim) -> Dim:
        return operations.calculate("%", self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return operations.calculate("%", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __lt__(self, other: Dim) -> Condition:
        return operations.calculate("<", self, other)

    def __le__(self, other: Dim) -> Condition:
        return operations.calculate("<=", self, other)

    def __gt__(self, other: Dim) -> Condition:
        return operations.calculate("<", other, self)

    def __ge__(self, other: Dim) -> Condition:
        return operations.calculate("<=", other, self)


class Cond(Form):
    """`and` or `or` of conditions, or a comparison (`==`, `!=`, `<=`, `>=`) of a Sym with an integer.

    A compared Sym has no constant term and no common factor, and its first coefficient is positive.
    """

    __slots__ = ("args", "kind")

    def __init__(self, kind: str, args: tuple[Any, ...]):
        super().__init__(text.of_condition(kind, args), args)
        self.kind, self.args = kind, args

    def __bool__(self) -> bool:
        return operations.decide(self)


Dim = int | Sym
Condition = bool | Cond
Monomial = tuple[Atom, ...]
Terms = tuple[tuple[Monomial, int], ...]
Span = tuple[int, int]

F = TypeVar("F", bound=Form)
_forms: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_forms_lock = threading.Lock()


def interned(make: Callable[..., F], *args: object) -> F:
    key = (make, *args)
    found = _forms.get(key)
    if found is None:
        made = make(*args)
        with _forms_lock:
            found = _forms.setdefault(key, made)
    return found


def polynomial(coefficients: Mapping[Monomial, int]) -> Dim:
    terms = [term for term in coefficients.items() if term[1]]
    if len(terms) > 1:
        terms.sort(key=lambda term: (-len(term[0]), [atom.text for atom in term[0]]))
    return interned(Sym, tuple(terms)) if terms and terms[0][0] else coefficients.get((), 0)


def atomic(kind: str, *args: object) -> Dim:
    atom = interned(Atom, kind, args)
    low, high = atom.span
    return low if low == high else interned(Sym, (((atom,), 1),))


def variable(kind: str, label: str, span: Span = (0, MAX_SIZE)) -> Sym:
    return interned(Sym, (((interned(Atom, kind, (label, span)),), 1),))


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Sym) else (((), dim),) if dim else ()


def lone_atom(dim: Dim) -> Atom | None:
    match terms_of(dim):
        case (((atom,), 1),):
            return atom
    return None


def span_of(dim: Dim) -> Span:
    """The least and greatest values that `dim` could have."""
    return dim.span if isinstance(dim, Sym) else (dim, dim)


def terms_span(terms: Terms, atom_span: Callable[[Atom], Span]) -> Span:
    total_low = total_high = 0
    for monomial, coefficient in terms:
        corners = [coefficient]
        for atom in monomial:
            corners = [a * b for a in (min(corners), max(corners)) for b in atom_span(atom)]
        total_low += min(corners)
        total_high += max(corners)
    return total_low, total_high


def _atom_span(kind: str, args: tuple[Any, ...]) -> Span:
    if kind in VARIABLES:
        return args[1]
    lows, highs = zip(*map(span_of, args[1:] if kind == "if" else args))
    if kind in FORKS:
        return (max if kind == "max" else min)(lows), (min if kind == "min" else max)(highs)
    if lows[1] < 0:
        operand = 0 if kind == "//" else 1
        reach = max(-lows[operand], highs[operand])
        return -reach, reach
    divisors = max(lows[1], 1), max(highs[1], 1)
    if kind == "%":
        return 0, (divisors[1] - 1 if lows[0] < 0 else min(divisors[1] - 1, highs[0]))
    corners = [a // b for a in (lows[0], highs[0]) for b in divisors]
    return min(corners), max(corners)
