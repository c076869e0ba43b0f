"""Follows a cut from one value through a unit, by the sharding rules of its primitives."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from anyshape_kernels.compiler.lower import data_inputs
from anyshape_kernels.dims import Dim, Sym, any_of, eq, evaluate, known
from anyshape_kernels.interrupts import checkpoint
from anyshape_kernels.ir import Factors, Node
from anyshape_kernels.sharding.layout import block_size
from anyshape_kernels.sharding.units import Unit, is_made
from anyshape_kernels.value import Value

NAMED_SIZE = 1024

Sizes = tuple[int, ...]


class Cut(NamedTuple):
    """Dimension `dim` is a row of runs of `span` indices, and each run is dealt out `block` at a time.

    A layout can state only the plain cut. Others arise inside a unit, as when matmul folds batch axes into rows.
    """

    dim: int
    span: int
    block: int

    @staticmethod
    def plain(sizes: Sizes, dim: int, parts: int) -> Cut:
        return Cut(dim, sizes[dim], block_size(sizes[dim], parts))

    def crosses(self, other: Cut) -> bool:
        """Whether two mesh axes cannot make both cuts. They can if one lies inside the blocks of the other."""
        outer, inner = (self, other) if (self.span, self.block) >= (other.span, other.block) else (other, self)
        return self.dim == other.dim and bool(outer.span % inner.span or outer.block % inner.span)


class Factor(NamedTuple):
    """All that one mesh axis cuts in a unit. It is empty if the axis cuts nothing."""

    values: dict[Value, Cut]
    # For each node that it reaches, the cuts of its inputs and then of its outputs.
    nodes: dict[Node, list[Cut | None]]


class Sums(NamedTuple):
    """All that is partial along one mesh axis in a unit."""

    values: set[Value]
    # Operands that no port feeds, such as a number added to a partial value. Only the first rank keeps them.
    kept_once: set[tuple[Node, int]]


def counted(dim: Dim) -> int:
    """A size as it counts in a cost."""
    if not isinstance(dim, Sym):
        return dim
    return max(evaluate.value(dim, {atom: NAMED_SIZE for atom in dim.atoms if atom.kind in ("name", "unknown")}), 1)


class Structure:
    """What the rules say of one unit. Names have numbers in their place, and empty dimensions `filled`."""

    def __init__(self, unit: Unit, filled: int):
        self._unit, self._filled = unit, filled
        self._sizes: dict[Value, Sizes] = {}
        self._rules: dict[Node, Factors] = {}
        # Each node's inputs and then its outputs, and their labels.
        self._slots: dict[Node, tuple[list[Value], list[Sequence[Hashable]]]] = {}
        self._touching: dict[Value, list[tuple[Node, int]]] = defaultdict(list)
        self._fed = set(unit.ports)
        for node in unit.nodes:
            if node.primitive.sharding:
                rule = self._rules[node] = node.primitive.sharding(node)
                self._slots[node] = [*data_inputs(node), *node.outputs], [*rule.inputs, *rule.outputs]
                for slot, value in enumerate(self._slots[node][0]):
                    self._touching[value].append((node, slot))
                if not self._fed.isdisjoint(data_inputs(node)):
                    self._fed.update(node.outputs)
                self._fill(node)

    def sizes(self, value: Value) -> Sizes:
        if value not in self._sizes:
            self._sizes[value] = tuple(counted(dim) or self._filled for dim in value.shape)
        return self._sizes[value]

    def _fill(self, node: Node) -> None:
        """Gives the empty dimensions of a node's outputs the sizes that follow from those of its inputs."""
        rule = self._rules[node]
        for k, out in enumerate(node.outputs):
            if 0 not in out.shape:
                continue
            sizes = list(self.sizes(out))
            if node.primitive.name == "reshape":
                first = out.shape.index(0)
                share, rest = divmod(math.prod(self.sizes(node.inputs[0])) * sizes[first], math.prod(sizes))
                sizes[first] = sizes[first] if rest else share
            else:
                given = [(x, labels) for x, labels in zip(node.inputs, rule.inputs) if not is_made(x)]
                found = {label: size for x, labels in given for label, size in zip(labels, self.sizes(x))}
                for dim, label in enumerate(rule.outputs[k]):
                    if out.shape[dim] == 0 and label is not None:
                        sizes[dim] = found.get(label, sizes[dim])
            self._sizes[out] = tuple(sizes)

    def factor(self, port: Value, dim: int, parts: int, seen: set[tuple[Value, Cut]]) -> Factor | None:
        """What follows from cutting a port into `parts`, if the unit can run so. Each cut tried is added to `seen`."""
        cuts: dict[Value, Cut | None] = {port: Cut.plain(self.sizes(port), dim, parts)}
        nodes: dict[Node, list[Cut | None]] = {}
        pending = [port]
        while pending:
            value = pending.pop()
            cut = cuts[value]
            assert cut
            for node, slot in self._touching[value]:
                if node in nodes:
                    continue
                if not (found := self._across(node, slot, cut, parts)):
                    return None
                nodes[node] = found
                for other, wanted in zip(self._slots[node][0], found):
                    if is_made(other):
                        if wanted and not self._is_one_run(other.node, other, wanted):
                            return None
                        continue
                    if wanted and other not in cuts:
                        pending.append(other)
                        seen.add((other, wanted))
                    if cuts.setdefault(other, wanted) != wanted:
                        return None
        factor = Factor({value: cut for value, cut in cuts.items() if cut}, nodes)
        return factor if self._can_be_stated(factor, parts) else None

    def _across(self, node: Node, slot: int, cut: Cut, parts: int) -> list[Cut | None] | None:
        """The cuts of all of a node's inputs and outputs, given one of them."""
        values, labels = self._slots[node]
        sizes = self.sizes(values[slot])
        if node.primitive.name == "reshape":
            other = reshaped(cut, sizes, self.sizes(values[1 - slot]), parts)
            return None if other is None else [other, cut] if slot else [cut, other]
        if (label := labels[slot][cut.dim]) is None:
            return None
        cuts: list[Cut | None] = []
        for value, own in zip(values, labels):
            if label not in own:
                cuts.append(None)
            elif self.sizes(value)[dim := own.index(label)] == sizes[cut.dim]:
                cuts.append(cut._replace(dim=dim))
            elif cut == Cut.plain(sizes, cut.dim, parts):
                # One size may have two stand-ins, such as a name that a constraint makes equal to a number.
                cuts.append(Cut.plain(self.sizes(value), dim, parts))
            else:
                return None
        return None if node.primitive.on_part and cuts[0] and not self._is_one_run(node, values[0], cuts[0]) else cuts

    def _is_one_run(self, node: Node, value: Value, cut: Cut) -> bool:
        """A node that counts or indexes along its `axis` needs a rank's indices there to be consecutive."""
        return cut.dim != node.params.get("axis") or cut.span == self.sizes(value)[cut.dim]

    def _can_be_stated(self, factor: Factor, parts: int) -> bool:
        """Whether the cuts of the ports and results are plain ones, whatever the values of the names."""
        cut_sizes: set[Dim] = set()
        for value in (*self._unit.ports, *self._unit.results):
            if cut := factor.values.get(value):
                if cut != Cut.plain(self.sizes(value), cut.dim, parts):
                    return False
                cut_sizes.add(value.shape[cut.dim])
        if not any(isinstance(size, Sym) for size in cut_sizes):
            return True
        first = min(cut_sizes, key=lambda size: (len(str(size)), str(size)))
        # Sizes that differ only where one is empty or is broadcast count as equal.
        alike = all(known(any_of(eq(size, first), size <= 1, first <= 1)) for size in cut_sizes)
        return alike or all(known(eq(size % parts, 0)) for size in cut_sizes)

    def sums(self, factor: Factor, ports: Collection[Value]) -> Sums | None:
        """What is partial if `ports` are, and `factor` is cut, provided that the unit is then still right."""
        checkpoint()
        sums = Sums(set(ports), set())
        if not sums.values.isdisjoint(factor.values):
            return None
        for node, rule in self._rules.items():
            inputs, cuts = data_inputs(node), factor.nodes.get(node)
            terms = {k for k, value in enumerate(inputs) if value in sums.values}
            if cuts:
                summed = [value for value, cut in zip(node.outputs, cuts[len(inputs) :]) if not cut]
                # An operand that is added to a sum over the factor must be counted once, and so be partial.
                groups = [group for group in rule.linear if summed and any(cuts[k] for k in group)]
                needed = {k for group in groups for k in group if not cuts[k]}
            elif terms:
                summed = list(node.outputs)
                needed = next((set(group) for group in rule.linear if terms.issubset(group)), set())
            else:
                continue
            if not terms <= needed or any(inputs[k] in self._fed for k in needed - terms):
                return None
            sums.values.update(summed)
            sums.kept_once.update((node, k) for k in needed - terms)
        return sums


def reshaped(cut: Cut, old: Sizes, new: Sizes, parts: int) -> Cut | None:
    """The cut of a reshaped tensor that gives every rank the same elements, if there is one."""
    runs, rest = divmod(math.prod(old[: cut.dim + 1]), cut.span)
    found, before = [], 1
    for dim, size in enumerate(new):
        span, uneven = divmod(before * size, runs or 1)
        if not (rest or uneven or runs % before or span * cut.block % cut.span):
            found.append(Cut(dim, span, span * cut.block // cut.span))
        before *= size
    # There are several only where the first rank holds everything.
    return next((each for each in found if each == Cut.plain(new, each.dim, parts)), found[0] if found else None)
