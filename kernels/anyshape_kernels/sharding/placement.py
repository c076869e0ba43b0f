"""Gives every value of a marked trace its layout, unit by unit in the order of the calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from anyshape_kernels.errors import Invalid
from anyshape_kernels.interrupts import checkpoint
from anyshape_kernels.sharding.layout import Layout, Mesh
from anyshape_kernels.sharding.strategy import COPIES, Strategy, cheapest, layout_in
from anyshape_kernels.sharding.units import Unit, exit_of, port_of
from anyshape_kernels.tracing import Traced
from anyshape_kernels.tracing.declared import blaming_input
from anyshape_kernels.value import Value


class Need(NamedTuple):
    """A port is `source`, moved from the layout `old` to `new`."""

    source: Value
    old: Layout
    new: Layout


class Placed(NamedTuple):
    unit: Unit
    strategy: Strategy
    needs: list[Need]


def check_layouts(inputs: Mapping[str, Any], layouts: Mapping[str, Layout]) -> None:
    for name, layout in layouts.items():
        with blaming_input(name):
            layout.check(inputs[name].shape)


def common_mesh(traced: Traced, layouts: Mapping[str, Layout]) -> Mesh:
    owners = {layout.mesh: f"the input {name!r}" for name, layout in layouts.items()}
    for node in traced.trace.nodes.values():
        if layout := node.params.get("layout"):
            owners.setdefault(layout.mesh, "reshard" if node.origin.node is None else f"node {node.origin.node!r}")
    if len(owners) > 1:
        first, second, *_ = (f"{owner} has the mesh {list(mesh)}" for mesh, owner in owners.items())
        raise Invalid(f"a request can use only one mesh, but {first} and {second}", field="dist")
    return next(iter(owners), ())


class Placement:
    def __init__(self, traced: Traced, given: Mapping[str, Layout]):
        self.mesh = common_mesh(traced, given)
        self.units: list[Placed] = []
        # Inputs, and the results of units.
        self._settled: dict[Value, Layout] = {}
        self._ports: dict[Value, Layout] = {}

        exits: dict[Hashable, list[Value]] = defaultdict(list)
        for node in traced.trace.nodes.values():
            if mark := exit_of(node):
                exits[mark.unit].append(node.outputs[0])
        for node in traced.trace.nodes.values():
            out = node.outputs[0]
            if node.primitive.name == "input":
                self._settled[out] = given.get(node.params["key"]) or Layout.replicated(self.mesh, out.rank)
            elif port_of(node):
                self._ports[out] = self.layout(node.inputs[0])
            elif (mark := exit_of(node)) and out is exits[mark.unit][-1]:
                self._place(exits[mark.unit], mark.unit)

    def layout(self, value: Value) -> Layout:
        """What no call marks, such as the sum of several terms of a gradient, is a unit of its own."""
        if value not in self._settled:
            self._place([value], value)
        return self._settled[value]

    def required(self, port: Value) -> Layout:
        return self._ports[port]

    def _place(self, results: Sequence[Value], name: Hashable) -> None:
        checkpoint()
        unit = Unit.behind(results, self._settled)
        olds = [self._ports.get(port) or self._settled[port] for port in unit.ports]
        if target := next((node.params["layout"] for node in unit.nodes if "layout" in node.params), None):
            strategy: Strategy = [COPIES] * len(self.mesh)
            news, outs = [target], [target]
        else:
            strategy = cheapest(unit, olds, self.mesh)
            news, outs = ([layout_in(strategy, x, self.mesh) for x in values] for values in (unit.ports, results))
        self._settled.update(zip(results, outs))
        needs = []
        for port, old, new in zip(unit.ports, olds, news):
            mark = port_of(port.node)
            needs.append(Need(port.node.inputs[0] if mark else port, old, new))
            # A backward unit starts from where the forward one moved its ports.
            if mark and mark.unit == name:
                self._ports[port] = new
        self.units.append(Placed(unit, strategy, needs))
