"""Shortens forms by taking a condition as true, then as false. It keeps a deep graph's dimensions from growing."""

from __future__ import annotations

from typing import Any

from anyshape_kernels.dims import algebra
from anyshape_kernels.dims.algebra import add, compare, junction, memoised, negate, shortest
from anyshape_kernels.dims.facts import Facts
from anyshape_kernels.dims.terms import FORKS, Atom, Cond, Condition, Dim, Overgrown, Sym

MAX_FORKS = 4
MAX_PARTS = 6

NOTHING = Facts()


@memoised
def _given(cond: Condition) -> Facts | None:
    return NOTHING.given(cond)


def choose(cond: Cond, a: Dim, b: Dim, facts: Facts = NOTHING) -> Dim:
    """`a if cond else b`, wherever `facts` hold."""
    opposite = negate(cond)
    yes, no = _given(cond), _given(opposite)
    if yes is None or no is None:
        return a if yes else b
    then, otherwise = shortest(a, yes.reduce(a)), shortest(b, no.reduce(b))
    for where, taken, others in ((cond, then, (otherwise, b)), (opposite, otherwise, (then, a))):
        for other in dict.fromkeys(others):
            if facts.refutes(junction("and", [where, negate(compare("==", add(taken, other, -1)))])):
                return other
    # The choice may be a min or a max in disguise.
    at_most, at_least = compare("<=", add(then, otherwise, -1)), compare("<=", add(otherwise, then, -1))
    for kind, if_so, if_not in (("min", at_most, at_least), ("max", at_least, at_most)):
        if yes.reduce(if_so) is True and no.reduce(if_not) is True:
            return algebra.extreme(kind, then, otherwise)
    return algebra.choice(cond, then, otherwise)


@memoised
def join(kind: str, *conds: Condition) -> Condition:
    """The `and` or the `or` of the conditions, without what the other parts make needless."""
    if kind == "or":
        return negate(join("and", *map(negate, conds)))
    whole = junction(kind, conds)
    if isinstance(whole, bool) or whole.kind != "and" or len(whole.args) > MAX_PARTS:
        return whole
    if NOTHING.refutes(whole):
        return False
    parts: list[Condition] = [*sorted(whole.args, key=lambda part: -len(part.text))]
    for i, part in enumerate(parts):
        others = _given(junction("and", parts[:i] + parts[i + 1 :]))
        parts[i] = shortest(part, others.reduce(part)) if others else False
    return junction("and", parts)


@memoised
def unfork(x: Any, budget: int = MAX_FORKS) -> Any:
    """A dimension or a condition, rewritten case by case over its `min`, `max` and `if` if that is shorter."""
    forks = [atom for atom in x.atoms if atom.kind in FORKS] if isinstance(x, Sym | Cond) else []
    if not 0 < len(forks) <= budget:
        return x
    if isinstance(x, Sym) and len(forks) == 1 and sum(len(monomial) for monomial, _ in x.terms) == 1:
        return x
    try:
        cond = _question(min(forks, key=lambda atom: (atom.depth, atom.text)))
        yes, no = _given(cond), _given(negate(cond))
        if isinstance(cond, bool) or yes is None or no is None:
            return x
        a, b = unfork(yes.reduce(x), budget - 1), unfork(no.reduce(x), budget - 1)
        return shortest(choose(cond, a, b) if isinstance(x, Sym) else _either(cond, a, b), x)
    except Overgrown:
        return x


def _question(fork: Atom) -> Condition:
    return fork.args[0] if fork.kind == "if" else compare("<=", add(fork.args[0], fork.args[1], -1))


def _either(cond: Cond, a: Condition, b: Condition) -> Condition:
    """The condition `a if cond else b`."""
    return a if a is b else join("or", join("and", cond, a), join("and", negate(cond), b))
