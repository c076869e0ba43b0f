"""Chooses how one unit runs: what each mesh axis cuts, and what is partial along it."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from anyshape_kernels.interrupts import checkpoint
from anyshape_kernels.sharding.cost import cost
from anyshape_kernels.sharding.cuts import NAMED_SIZE, Cut, Factor, Structure, Sums, counted
from anyshape_kernels.sharding.layout import Layout, Mesh
from anyshape_kernels.sharding.units import Unit, port_of
from anyshape_kernels.value import Value

# How many layouts of ports a search of all combinations may cost. Past it, the axes are improved one at a time.
FULL_SEARCH = 20_000
UNCUT = Factor({}, {})


class Use(NamedTuple):
    """What one mesh axis does in a unit."""

    factor: Factor
    sums: Sums


COPIES = Use(UNCUT, Sums(set(), set()))
# One use for each mesh axis.
Strategy = Sequence[Use]


def layout_in(strategy: Strategy, value: Value, mesh: Mesh) -> Layout:
    """Of a port or a result."""
    mapping = [-1] * value.rank
    for axis, use in enumerate(strategy):
        if cut := use.factor.values.get(value):
            mapping[cut.dim] = axis
    return Layout(mesh, tuple(mapping), tuple(axis for axis, use in enumerate(strategy) if value in use.sums.values))


def cheapest(unit: Unit, layouts: Sequence[Layout], mesh: Mesh) -> Strategy:
    """The strategy that costs least when the ports have `layouts`. A tie keeps as many in place as it can."""
    if all(layout == Layout.replicated(mesh, len(layout.dims_mapping)) for layout in layouts):
        return [COPIES] * len(mesh)
    search = Search(unit, layouts, mesh)
    return search.in_place() or search.best()


class Search:
    def __init__(self, unit: Unit, layouts: Sequence[Layout], mesh: Mesh):
        self._unit, self._mesh = unit, mesh
        self._layouts = dict(zip(unit.ports, layouts))
        # An empty dimension is planned as one that every axis divides.
        self._structure = Structure(unit, NAMED_SIZE * math.prod(mesh))

    def in_place(self) -> Strategy | None:
        strategy = []
        for axis, parts in enumerate(self._mesh):
            cuts = [(port, dim) for port, old in self._layouts.items() if (dim := old.dim_cut_by(axis)) is not None]
            factor = self._structure.factor(*cuts[0], parts, set()) if cuts else UNCUT
            if not factor or not (sums := self._structure.sums(factor, self._partial(axis))):
                return None
            strategy.append(Use(factor, sums))
        stays = all(layout_in(strategy, port, self._mesh) == old for port, old in self._layouts.items())
        return (
            strategy if stays and not any(self._clash(*pair) for pair in itertools.combinations(strategy, 2)) else None
        )

    def best(self) -> Strategy:
        uses = [list(self._uses(axis)) for axis in range(len(self._mesh))]

        @functools.cache
        def clash(first: tuple[int, int], second: tuple[int, int]) -> bool:
            return self._clash(uses[first[0]][first[1]], uses[second[0]][second[1]])

        def score(picks: tuple[int, ...]) -> tuple[float, ...]:
            if any(clash(*pair) for pair in itertools.combinations(enumerate(picks), 2)):
                return (math.inf,)
            return self._score([own[pick] for own, pick in zip(uses, picks)])

        choices = [range(len(own)) for own in uses]
        few = math.prod(map(len, choices)) * len(self._layouts) <= FULL_SEARCH
        picks = min(itertools.product(*choices), key=score) if few else descend(choices, score)
        return [own[pick] for own, pick in zip(uses, picks)]

    def _partial(self, axis: int) -> list[Value]:
        return [port for port, old in self._layouts.items() if axis in old.partial]

    def _factors(self, axis: int) -> Iterator[Factor]:
        yield UNCUT
        parts = self._mesh[axis]
        seen: set[tuple[Value, Cut]] = set()
        for port, old in self._layouts.items():
            sizes = self._structure.sizes(port)
            for dim, size in enumerate(sizes):
                # A new cut of a size of 1 would be cheap only because it leaves all the work to one rank.
                if (size == 1 and old.dims_mapping[dim] < 0) or (port, Cut.plain(sizes, dim, parts)) in seen:
                    continue
                if factor := self._structure.factor(port, dim, parts, seen):
                    yield factor

    def _uses(self, axis: int) -> Iterator[Use]:
        """The first is to hold copies. The items of a list are partial all together or not at all."""
        groups: dict[str | None, list[Value]] = defaultdict(list)
        for port in self._layouts:
            groups[mark.name if (mark := port_of(port.node)) else None].append(port)
        subsets = [
            [port for group in chosen for port in group]
            for count in range(1, len(groups) + 1)
            for chosen in itertools.combinations(groups.values(), count)
        ]
        partial = set(self._partial(axis))
        for factor in self._factors(axis):
            if alone := self._structure.sums(factor, ()):
                yield Use(factor, alone)
            # Making ports partial gains nothing unless one is so already, or the factor needs it.
            for ports in subsets:
                if (not alone or not partial.isdisjoint(ports)) and (sums := self._structure.sums(factor, ports)):
                    yield Use(factor, sums)

    def _clash(self, first: Use, second: Use) -> bool:
        a, b = first.factor, second.factor
        for value in (*self._unit.ports, *self._unit.results):
            if value in a.values and value in b.values and a.values[value].dim == b.values[value].dim:
                return True
        shared = a.nodes.keys() & b.nodes.keys()
        return any(x and y and x.crosses(y) for node in shared for x, y in zip(a.nodes[node], b.nodes[node]))

    def _score(self, strategy: Strategy) -> tuple[int, ...]:
        """The cost; then what it would be if no tensor were empty; then the ports and the dimensions that change."""
        checkpoint()
        real = filled = ports = changes = 0
        for port, old in self._layouts.items():
            if (new := layout_in(strategy, port, self._mesh)) != old:
                real += cost(tuple(map(counted, port.shape)), old, new)
                filled += cost(self._structure.sizes(port), old, new)
                ports += 1
                changes += sum(a != b for a, b in zip(old.dims_mapping, new.dims_mapping)) + len(new.partial)
        return real, filled, ports, changes


def descend(choices: Sequence[range], score: Callable[[tuple[int, ...]], tuple[float, ...]]) -> tuple[int, ...]:
    """From the first of all choices, makes the one change that lowers the score most, for as long as there is one."""
    picks = (0,) * len(choices)
    while True:
        nearby = [(*picks[:axis], pick, *picks[axis + 1 :]) for axis, own in enumerate(choices) for pick in own]
        if (better := min(picks, *nearby, key=score)) == picks:
            return picks
        picks = better
