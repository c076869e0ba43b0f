"""Marks where each call lies in a trace, so that its primitives can be planned together, as one unit.

A call's tensor arguments pass through ports, and its results through exits. The gradient of a port is an exit and that
of an exit a port, so a backward pass falls into units as well: one for each call that it goes back through.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from anyshape_kernels import primitives as p
from anyshape_kernels.compiler.lower import data_inputs
from anyshape_kernels.dtypes import DType
from anyshape_kernels.ir import Node, current_trace
from anyshape_kernels.program import Call
from anyshape_kernels.tracing.tracer import Results
from anyshape_kernels.value import Value, Weak


class Mark(NamedTuple):
    unit: Hashable
    # The op's name for the input or output, and the place in it if it is a list.
    name: str
    item: int

    def backward(self) -> Mark:
        return Mark((self.unit, current_trace.get().origin), f"{self.name}_grad", self.item)


def _port_gradient(grad: Value, out: Value, x: Value, port: Mark) -> list[Value]:
    return [_through_exit(grad, exit=port.backward())]


def _exit_gradient(grad: Value, out: Value, x: Value, exit: Mark) -> list[Value]:
    return [_through_port(grad, port=exit.backward())]


@p.closed_form(_port_gradient)
def _through_port(x: Value, *, port: Mark) -> Value:
    return x


@p.closed_form(_exit_gradient)
def _through_exit(x: Value, *, exit: Mark) -> Value:
    return x


class Marker:
    """Goes around each call as it is traced."""

    def __init__(self) -> None:
        self.ports: dict[Mark, Value] = {}
        # By the name of each call, which is also that of its unit: what it was given.
        self.operands: dict[str | None, dict[str, Any]] = {}

    def __call__(self, call: Call, operands: dict[str, Any], apply: Callable[[dict[str, Any]], Results]) -> Results:
        if call.op == "grad":
            return apply(operands)
        self.operands[call.name] = operands

        def port(operand: Value | Weak, mark: Mark) -> Value | Weak:
            if isinstance(operand, Value):
                self.ports[mark] = _through_port(operand, port=mark)
                return self.ports[mark]
            # A bare number stays a constant, which ops can see through, unless it is to be given a layout.
            if operand.number is not None and call.op != "reshard":
                return operand

            def typed(dtype: DType) -> Any:
                return port(operand.typed(dtype), mark)

            return replace(operand, typed=typed)

        results = apply(marked(port, call.name, operands))
        return marked(lambda x, mark: _through_exit(x, exit=mark), call.name, results)


def marked(change: Callable[[Any, Mark], Any], unit: Hashable, named: dict[str, Any]) -> dict[str, Any]:
    return {
        name: [change(item, Mark(unit, name, k)) for k, item in enumerate(given)]
        if isinstance(given, list)
        else change(given, Mark(unit, name, 0))
        for name, given in named.items()
    }


def port_of(node: Node) -> Mark | None:
    return node.params.get("port")


def exit_of(node: Node) -> Mark | None:
    return node.params.get("exit")


def is_made(value: Value) -> bool:
    """Constants and iotas are made afresh at each use, in whatever part is wanted there."""
    return value.node.primitive.name in ("constant", "iota")


class Unit(NamedTuple):
    """Primitives that each rank runs with no communication, once the `ports` have the right layouts."""

    ports: list[Value]
    nodes: list[Node]
    results: Sequence[Value]

    @staticmethod
    def behind(results: Sequence[Value], settled: Container[Value]) -> Unit:
        """All that `results` need, back to ports and `settled` values.

        So a backward unit holds the forward primitives that it reads. A rank makes equal nodes once all the same.
        """
        ports: set[Value] = set()
        nodes = {value.node for value in results}
        pending = list(nodes)
        while pending:
            for value in data_inputs(pending.pop()):
                if is_made(value) or value.node in nodes:
                    continue
                if value in settled or port_of(value.node):
                    ports.add(value)
                else:
                    nodes.add(value.node)
                    pending.append(value.node)
        in_order = sorted(ports, key=lambda value: (value.node.position, value.node.outputs.index(value)))
        return Unit(in_order, sorted(nodes, key=attrgetter("position")), results)
