"""What each name in a graph stands for: an input, a node, or one of a node's results."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain, count, islice, takewhile

from anyshape_kernels.errors import Invalid
from anyshape_kernels.program import Argument, Program
from anyshape_kernels.value import Value, Weak
from anyshape_kernels.wording import brief, nearest

Result = Value | list[Value]
Operand = Value | Weak


class Scope:
    def __init__(self, program: Program, inputs: Mapping[str, Operand]):
        self._program = program
        self._inputs = inputs
        self._named: dict[str, Operand | list[Value] | list[Operand]] = dict(inputs)
        # For a node with several results, their full names.
        self._several: dict[str, list[str]] = {}

    def define(self, node: str, results: Mapping[str, Result]) -> dict[str, Result]:
        """Names a node's results. Gives each once, under its shortest name."""
        if node in self._named or node in self._several or f"{node}.0" in self._inputs:
            raise self._taken(node)
        named = {f"{node}.{key}": result for key, result in results.items()}
        if len(named) == 1:
            shortest = {node: next(iter(named.values()))}
            named |= shortest
        else:
            shortest = named
            self._several[node] = list(named)
        for name, result in named.items():
            self._add(name, result)
            if isinstance(result, list):
                for index, item in enumerate(result):
                    self._add(f"{name}.{index}", item)
        return shortest

    def _add(self, name: str, result: Result) -> None:
        if name in self._named or name in self._several:
            raise self._taken(name)
        self._named[name] = result

    def _taken(self, name: str) -> Invalid:
        owner = "an input" if name in self._inputs or f"{name}.0" in self._inputs else "an earlier node or its result"
        return Invalid(f"the name {brief(name)} already belongs to {owner}", field="name")

    def expand(self, name: str) -> list[str]:
        """The names of a node's several results, or else the name itself."""
        return self._several.get(name, [name])

    def get(self, name: str) -> Operand | list[Value] | list[Operand] | None:
        if name not in self._named and f"{name}.0" in self._inputs:
            items = takewhile(self._inputs.__contains__, (f"{name}.{index}" for index in count()))
            self._named[name] = [self._inputs[item] for item in items]
        return self._named.get(name)

    def resolve(self, argument: Argument, field: str) -> Operand | list[Value] | list[Operand]:
        if isinstance(argument, str):
            found = self.get(argument)
            if found is None:
                raise Invalid(self._unknown(argument), field=field)
            return found
        if not isinstance(argument, list):
            return Weak.of(argument)
        items = []
        for index, item in enumerate(argument):
            operand = self.resolve(item, f"{field}.{index}")
            if isinstance(operand, list):
                raise Invalid(f"{field}.{index} must be one tensor, but {brief(item)} is a list", field=field)
            items.append(operand)
        return items

    def _unknown(self, name: str) -> str:
        owner = name if name in self._several else name.rpartition(".")[0]
        if owner in self._several:
            results = ", ".join(map(brief, self._several[owner]))
            return f"{brief(name)} does not name a result: node {brief(owner)} gives {results}"
        if isinstance(items := self.get(owner), list):
            return f"{brief(name)} does not name an item: {brief(owner)} is a list of {len(items)}, counted from 0"
        if owner in self._named:
            return f"{brief(name)} does not name a result: {brief(owner)} is a single tensor"
        if any(call.name in (name, owner) for call in self._program.calls):
            return f"{brief(name)} is not defined yet: a node may only use the nodes before it"
        recent = (known for known in reversed(self._named) if not known.endswith(".out"))
        return f"{brief(name)} is neither an input nor a node{nearest(name, chain(islice(self._inputs, 500), recent))}"
