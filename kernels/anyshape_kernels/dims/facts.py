"""Conditions taken as true, and what follows from them. The reasoning is sound, incomplete and bounded."""

from __future__ import annotations

from typing import Any, TypeVar

from anyshape_kernels.dims import algebra
from anyshape_kernels.dims.algebra import add, alone, compare, multiply, negate, relation
from anyshape_kernels.dims.terms import (
    VARIABLES,
    Atom,
    Cond,
    Condition,
    Dim,
    Overgrown,
    Span,
    Sym,
    Terms,
    lone_atom,
    polynomial,
    span_of,
    terms_of,
    terms_span,
)
from anyshape_kernels.interrupts import checkpoint

T = TypeVar("T")

# Forgetting a fact, or not following it up, only ever costs a simplification.
MAX_FACTS = 1024
MAX_STEPS = 64
MAX_REVISITS = 16
MAX_BRANCHES = 24
MAX_ARMS = 8
MAX_TEXT = 400


class Facts:
    def __init__(self) -> None:
        self._solved: dict[Atom, Dim] = {}
        self._held: dict[Cond, None] = {}
        self._comparisons: dict[Terms, tuple[Cond, ...]] = {}
        self._reduced: dict[object, Any] = {}

    def given(self, cond: Condition) -> Facts | None:
        """These facts and `cond`, or None if they plainly contradict each other."""
        checkpoint()
        facts = Facts()
        facts._solved, facts._held = dict(self._solved), dict(self._held)
        facts._comparisons, facts._reduced = dict(self._comparisons), self._reduced
        try:
            return facts if facts._assume(cond) else None
        except Overgrown:
            return self

    def refutes(self, cond: Condition) -> bool:
        """Whether `cond` cannot be true, trying each arm of the alternatives that bear on it."""
        if isinstance(cond, bool):
            return not cond
        reduced = self.reduce(cond)
        atoms = cond.atoms | reduced.atoms if isinstance(reduced, Cond) else cond.atoms
        branches: list[tuple[Facts, Condition]] = [(self, cond)]
        for _ in range(MAX_BRANCHES):
            facts, arm = branches.pop()
            if deeper := facts.given(arm):
                clauses = [held for held in deeper._held if held.kind == "or" and not atoms.isdisjoint(held.atoms)]
                if not clauses:
                    return False
                branches += [(deeper, arm) for arm in min(clauses, key=lambda clause: len(clause.text)).args]
            if not branches:
                return True
        return False

    def reduce(self, x: T) -> T:
        """A dimension or a condition that equals `x` wherever the facts hold."""
        if not isinstance(x, Sym | Cond) or not (self._held or self._solved) or len(x.text) > MAX_TEXT:
            return x
        if x not in self._reduced:
            try:
                self._reduced[x] = self._reduce_dim(x) if isinstance(x, Sym) else self._reduce_condition(x)
            except Overgrown:
                self._reduced[x] = x
        return self._reduced[x]

    def _assume(self, cond: Condition) -> bool:
        pending = [cond]
        for _ in range(MAX_STEPS):
            if not pending:
                break
            fact = self.reduce(pending.pop())
            if isinstance(fact, bool):
                if not fact:
                    return False
            elif fact.kind == "and":
                pending += fact.args
            elif len(self._held) + len(self._solved) < MAX_FACTS and _is_tractable(fact):
                related = [held for held in self._held if not fact.atoms.isdisjoint(held.atoms)]
                pending += self._learn(fact)
                for held in related[-MAX_REVISITS:]:
                    self._drop(held)
                    if self.reduce(held) is held:
                        self._hold(held)
                    else:
                        pending.append(held)
        return True

    def _learn(self, fact: Cond) -> list[Condition]:
        """Takes in one fact, and gives any others that it brings with it."""
        found = _solve(*fact.args) if fact.kind == "==" else None
        if found is None:
            self._hold(fact)
            return []
        name, value = found
        self._solved[name], self._reduced = value, {}
        for other, old in self._solved.items():
            if isinstance(old, Sym) and name in old.atoms:
                self._solved[other] = self.reduce(old)
        return [relation(">=", value, name.span[0])]

    def _hold(self, fact: Cond) -> None:
        self._held[fact], self._reduced = None, {}
        if fact.kind != "or":
            terms = fact.args[0].terms
            self._comparisons[terms] = (*self._comparisons.get(terms, ()), fact)

    def _drop(self, fact: Cond) -> None:
        del self._held[fact]
        self._reduced = {}
        if fact.kind != "or":
            terms = fact.args[0].terms
            self._comparisons[terms] = tuple(held for held in self._comparisons[terms] if held is not fact)

    def _span(self, terms: Terms) -> Span:
        return self._narrowed(terms, terms_span(terms, self._atom_span))

    def _atom_span(self, atom: Atom) -> Span:
        return self._narrowed((((atom,), 1),), atom.span)

    def _narrowed(self, terms: Terms, span: Span) -> Span:
        low, high = span
        excluded = set()
        for held in self._comparisons.get(terms, ()):
            bound = held.args[1]
            if held.kind == "!=":
                excluded.add(bound)
            else:
                low = low if held.kind == "<=" else max(low, bound)
                high = high if held.kind == ">=" else min(high, bound)
        while low in excluded:
            low += 1
        while high in excluded:
            high -= 1
        return low, high

    def _reduce_condition(self, cond: Cond) -> Condition:
        outcome = self._outcome(cond)
        if outcome is not None:
            return outcome
        if cond.kind in ("and", "or"):
            rebuilt = algebra.junction(cond.kind, map(self.reduce, cond.args))
        else:
            rebuilt = relation(cond.kind, self.reduce(cond.args[0]), cond.args[1])
        return self._with_outcomes(rebuilt)

    def _with_outcomes(self, cond: Condition) -> Condition:
        outcome = cond if isinstance(cond, bool) else self._outcome(cond)
        if outcome is None and isinstance(cond, Cond) and cond.kind in ("and", "or"):
            return algebra.junction(cond.kind, map(self._with_outcomes, cond.args))
        return cond if outcome is None else outcome

    def _outcome(self, cond: Cond) -> bool | None:
        if cond in self._held or negate(cond) in self._held:
            return cond in self._held
        if cond.kind in ("and", "or"):
            return None
        return algebra.settled(cond.kind, self._span(cond.args[0].terms), cond.args[1])

    def _reduce_dim(self, dim: Sym) -> Dim:
        result = algebra.substitute(dim, self._reduce_atom)
        # d*(n//d) is n where d divides n.
        for quotient in dict.fromkeys(a for monomial, _ in terms_of(result) for a in monomial if a.kind == "//"):
            n, d = quotient.args
            if self._with_outcomes(compare("==", algebra.divide(n, d)[1])) is True:
                rest = polynomial({monomial: c for monomial, c in terms_of(result) if quotient not in monomial})
                times = algebra.exact_quotient(add(result, rest, -1), multiply(alone(quotient), d))
                result = result if times is None else add(rest, multiply(times, n))
        return result

    def _reduce_atom(self, atom: Atom) -> Dim:
        low, high = self._atom_span(atom)
        if low == high:
            return low
        if atom.kind in VARIABLES:
            return self._solved.get(atom, alone(atom))
        args = [self.reduce(arg) for arg in atom.args]
        if atom.kind == "if":
            return algebra.choice(*args)
        if atom.kind in ("min", "max"):
            sign = 1 if atom.kind == "min" else -1
            for arg in list(args):
                others = list(args)
                others.remove(arg)
                if any(self._with_outcomes(compare("<=", multiply(add(x, arg, -1), sign))) is True for x in others):
                    args = others
            return algebra.extreme(atom.kind, *args)
        n, d, common = algebra.cancel(*args)
        # The result may be printed where these facts do not hold, so it must not gain a divisor that could be 0.
        if span_of(d)[0] <= 0 <= span_of(d)[1]:
            n, d, common = algebra.cancel(args[0], atom.args[1])
        quotient, remainder = algebra.divide(n, d)
        return quotient if atom.kind == "//" else multiply(self._residue(remainder), common)

    def _residue(self, remainder: Dim) -> Dim:
        """`n % 2` is known once `n % 4` is."""
        atom = lone_atom(remainder)
        if atom and atom.kind == "%" and isinstance(atom.args[1], int):
            for held in self._held:
                other = lone_atom(held.args[0]) if held.kind == "==" else None
                same = other and other.kind == "%" and other.args[0] is atom.args[0]
                if other and same and isinstance(other.args[1], int) and other.args[1] % atom.args[1] == 0:
                    return held.args[1] % atom.args[1]
        return remainder


def _is_tractable(fact: Cond) -> bool:
    return len(fact.text) <= MAX_TEXT and len(fact.args) <= MAX_ARMS


def _solve(form: Sym, bound: int) -> tuple[Atom, Dim] | None:
    """A variable that `form == bound` determines, a -1 for preference, and its value."""
    for monomial, sign in sorted(form.terms, key=lambda term: term[0][0].kind == "unknown")[::-1]:
        name = monomial[0]
        if len(monomial) == 1 and abs(sign) == 1 and name.kind in VARIABLES:
            value = add(alone(name), add(form, -bound), -sign)
            if isinstance(value, int) or name not in value.atoms:
                return name, value
    return None
