"""The plans of one program whose inputs differ only in their sizes.

A dimension is a plain number in a plan, until the program names it or it is seen to change. From then on it is a
symbol, and one plan serves all its sizes that meet the plan's guards. Sizes 0 and 1 always get plans of their own.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from anyshape_kernels.dims import Dim
from anyshape_kernels.dims.sizes import Planning
from anyshape_kernels.runtime.job import Binder, Job

MOST_PLANS = 24


class Pattern(NamedTuple):
    """Which of the inputs' dimensions, laid end to end, a plan takes as given and which as symbols."""

    # For each dimension, its place in `fixed` followed by the symbols' sizes. Equal sizes share a symbol.
    places: list[int]
    fixed: list[int]
    # For each symbol, the first dimension that it stands for.
    firsts: list[int]

    @staticmethod
    def of(dims: Sequence[int], changing: set[int]) -> Pattern:
        firsts: dict[int, int] = {}
        for k in sorted(changing):
            if dims[k] > 1:
                firsts.setdefault(dims[k], k)
        fixed = list(set(dims))
        as_fixed = {size: place for place, size in enumerate(fixed)}
        as_symbol = {size: len(fixed) + place for place, size in enumerate(firsts)}
        places = [(as_symbol if k in changing and size > 1 else as_fixed)[size] for k, size in enumerate(dims)]
        return Pattern(places, fixed, list(firsts.values()))

    def sizes(self, dims: list[int]) -> list[int] | None:
        """The size of each symbol, if `dims` fit."""
        sizes = [dims[k] for k in self.firsts]
        table = self.fixed + sizes
        return sizes if min(sizes, default=2) > 1 and [table[place] for place in self.places] == dims else None

    def symbolic(self, dims: Sequence[int], env: Planning) -> list[Dim]:
        table: list[Dim] = [*self.fixed, *(env.symbol(dims[k]) for k in self.firsts)]
        return [table[place] for place in self.places]


class Member(NamedTuple):
    pattern: Pattern
    guards: Callable[[Sequence[int]], bool]
    binder: Binder


class Family:
    def __init__(self, dims: list[int], named: set[int]):
        self._first, self._changing = dims, named
        self._members: deque[Member] = deque(maxlen=MOST_PLANS)

    @property
    def weight(self) -> int:
        return sum(member.binder.plan.weight + len(member.pattern.places) + 1 for member in list(self._members))

    def job(self, dims: list[int]) -> Job | None:
        for pattern, guards, binder in list(self._members):
            if (sizes := pattern.sizes(dims)) is not None and guards(sizes):
                return Job(binder, sizes)
        return None

    def pattern(self, dims: list[int]) -> Pattern:
        self._changing = self._changing | {k for k, size in enumerate(dims) if size != self._first[k]}
        return Pattern.of(dims, self._changing)

    def add(self, member: Member) -> None:
        self._members.appendleft(member)
