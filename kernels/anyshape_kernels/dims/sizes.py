"""What one trace knows and assumes about its dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Self

import numpy as np

from anyshape_kernels.dims import cases, evaluate
from anyshape_kernels.dims.algebra import junction, negate, parts_of, shortest
from anyshape_kernels.dims.facts import Facts
from anyshape_kernels.dims.terms import (
    MAX_DEPTH,
    MAX_LENGTH,
    MAX_SIZE,
    Cond,
    Condition,
    Dim,
    Form,
    Sym,
    interned,
    variable,
)
from anyshape_kernels.errors import InvalidShape, TooLarge

MAX_CONSTRAINTS = 4096


def too_long() -> TooLarge:
    return TooLarge(f"a dimension's expression grows past the limit of {MAX_LENGTH} characters or {MAX_DEPTH} levels")


class Sizes:
    """A context in which symbolic dimensions are used. This one, the default, assumes nothing."""

    @staticmethod
    def inferring() -> Inferring:
        return Inferring()

    @staticmethod
    def planning() -> Planning:
        return Planning()

    def __enter__(self) -> Self:
        self._token = current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)

    def knows(self, cond: Cond) -> bool:
        return False

    def decide(self, cond: Cond) -> bool:
        if self.knows(cond):
            return True
        opposite = negate(cond)
        if isinstance(opposite, Cond) and self.knows(opposite):
            return False
        question = "the value of a -1 dimension" if cond.is_unknown else f"whether {cond.text}"
        raise InvalidShape(f"the result depends on {question}, so that size must be given as a number")

    def assume(self, cond: Cond) -> bool:
        """Takes `cond` as true from now on, unless it cannot be."""
        return self.decide(cond)

    def conflict(self, cond: Condition) -> str:
        """What to add to the message when `cond` could not be assumed."""
        return ""

    def select(self, cond: Cond, a: Dim, b: Dim) -> Dim:
        return cases.choose(cond, a, b)

    def abbreviate(self, dim: Sym) -> Sym:
        """Something short to stand for an operand whose result would be too long."""
        raise too_long()

    def spell(self, dim: Sym) -> str:
        """The dimension in a message."""
        return "-1" if dim.is_unknown else dim.text if len(dim.text) <= 80 else f"{dim.text[:77]}..."


class Inferring(Sizes):
    """Names may be 0, and what must hold of them is collected as constraints."""

    def __init__(self) -> None:
        self._facts = Facts()
        self._required: dict[Cond, None] = {}
        self._proved: set[Cond] = set()
        # Answers that may get better when more is assumed.
        self._unproved: set[Cond] = set()
        self._selected: dict[tuple[Cond, Dim, Dim], Dim] = {}
        self._abbreviations: dict[Sym, Sym] = {}
        self._unknowns = 0

    def name(self, name: str) -> Sym:
        return variable("name", name)

    def unknown(self) -> Sym:
        self._unknowns += 1
        return variable("unknown", f"?{self._unknowns}")

    def knows(self, cond: Cond) -> bool:
        if cond not in self._proved and cond not in self._unproved:
            (self._proved if self._facts.refutes(negate(cond)) else self._unproved).add(cond)
        return cond in self._proved

    def assume(self, cond: Cond) -> bool:
        if cond in self._proved:
            return True
        for part in parts_of("and", cond):
            if self.knows(part):
                continue
            facts = self._facts.given(part)
            if facts is None or self._facts.refutes(part):
                return False
            self._required.update(dict.fromkeys(self._stated(part)))
            if len(self._required) > MAX_CONSTRAINTS:
                raise TooLarge(f"the shapes need more than the limit of {MAX_CONSTRAINTS} constraints")
            self._facts = facts
            self._proved.add(part)
            self._unproved.clear()
            self._selected.clear()
        self._proved.add(cond)
        return True

    def _stated(self, cond: Cond) -> tuple[Cond, ...]:
        """A new requirement, as constraints for the caller to read."""
        # Constraints on a -1 are not reported, so say what this one means for the names, if it means anything.
        stated: Condition = self._facts.reduce(cond) if cond.is_unknown else cond
        if isinstance(stated, Cond) and stated.kind == "or":
            stated = junction("or", [arm for arm in stated.args if self._facts.reduce(arm) is not False])
        return parts_of("and", stated) if isinstance(stated, Cond) else ()

    def conflict(self, cond: Condition) -> str:
        atoms = set(cond.atoms if isinstance(cond, Cond) else ())
        causes = []
        for earlier in reversed(self._required):
            if not atoms.isdisjoint(earlier.atoms) and not earlier.is_unknown:
                causes.append(f"({earlier.text})" if earlier.kind == "or" else earlier.text)
                atoms |= earlier.atoms
        return f", given that {' and '.join(causes[:4][::-1])}" if causes else ""

    def select(self, cond: Cond, a: Dim, b: Dim) -> Dim:
        key = cond, a, b
        if key not in self._selected:
            chosen = cases.choose(cond, a, b, self._facts)
            # The reply will say -1 whichever way the choice goes, so there is no use in carrying it along.
            if isinstance(chosen, Sym) and chosen.is_unknown and chosen not in (a, b):
                chosen = self.abbreviate(chosen)
            self._selected[key] = chosen
        return self._selected[key]

    def abbreviate(self, dim: Sym) -> Sym:
        if not dim.is_unknown:
            raise too_long()
        if dim not in self._abbreviations:
            self._abbreviations[dim] = self.unknown()
        return self._abbreviations[dim]

    def describe(self, dim: Dim) -> int | str:
        """The dimension in a reply: as short as the constraints allow, or -1 if it depends on a -1."""
        forms = [x for x in (dim, self._facts.reduce(dim)) if not (isinstance(x, Sym) and x.is_unknown)]
        best = shortest(*forms) if forms else -1
        if isinstance(best, int) and best > MAX_SIZE:
            raise evaluate.overflow()
        return best.text if isinstance(best, Sym) else best

    @property
    def constraints(self) -> list[str]:
        """What was required, in order, less what later constraints imply."""
        kept = []
        later = Facts()
        for cond in reversed(self._required):
            if not cond.is_unknown and later.reduce(cond) is not True:
                kept.append(cond.text)
                # Whatever keeps a divisor from 0 must still come before the division.
                divides = any(atom.kind in ("//", "%") and isinstance(atom.args[1], Sym) for atom in cond.atoms)
                later = Facts() if divides else later.given(cond) or later
        return kept[::-1]


class Planning(Sizes):
    """Each symbol is at least 2 and has a hint. Questions are answered from the hints, and recorded as guards."""

    def __init__(self) -> None:
        self._symbols: list[Sym] = []
        self._hints: dict[Form, int] = {}
        self._abbreviations: dict[Sym, Sym] = {}
        self._answers: dict[Cond, bool] = {}

    def symbol(self, hint: int) -> Sym:
        assert hint >= 2
        symbol = variable("symbol", f"s{len(self._symbols)}", (2, MAX_SIZE))
        self._symbols.append(symbol)
        self._hints[symbol.terms[0][0][0]] = hint
        return symbol

    def hint(self, dim: Dim) -> int:
        return evaluate.value(dim, self._hints)

    def decide(self, cond: Cond) -> bool:
        answer = self._answers.get(cond)
        if answer is None:
            answer = self._answers[cond] = bool(evaluate.value(cond, self._hints))
        return answer

    def select(self, cond: Cond, a: Dim, b: Dim) -> Dim:
        return a if self.decide(cond) else b

    def abbreviate(self, dim: Sym) -> Sym:
        if dim not in self._abbreviations:
            if not (interned(Cond, "<=", (dim, MAX_SIZE)) and interned(Cond, ">=", (dim, -MAX_SIZE))):
                raise evaluate.overflow()
            span = max(dim.span[0], -MAX_SIZE), min(dim.span[1], MAX_SIZE)
            short = self._abbreviations[dim] = variable("symbol", f"t{len(self._abbreviations)}", span)
            self._hints[short.terms[0][0][0]] = self.hint(dim)
        return self._abbreviations[dim]

    def spell(self, dim: Sym) -> str:
        return str(self.hint(dim))

    def guards(self) -> Callable[[Sequence[int]], bool]:
        """Tells whether sizes for the symbols, in order, give every answer that the hints have given so far."""
        answers = list(self._answers.values())
        outcomes = self._compiled(list(self._answers))
        return lambda sizes: min(sizes, default=2) >= 2 and outcomes(sizes) == answers

    def evaluator(self, dims: Sequence[Dim]) -> Callable[[Sequence[int]], np.ndarray]:
        """Gives `dims` as a new int64 array, from sizes for the symbols."""
        return evaluate.as_array(dims, self._compiled)

    def _compiled(self, forms: Sequence[Form]) -> evaluate.Values:
        return evaluate.compiled(self._symbols, self._abbreviations, forms)


current: ContextVar[Sizes] = ContextVar("sizes", default=Sizes())  # noqa: B039 (it has no state)
