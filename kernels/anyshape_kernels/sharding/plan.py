"""What all ranks do for a program at given sizes and layouts. Making it takes no work for each rank."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from anyshape_kernels.dims import hint
from anyshape_kernels.dtypes import ITEMSIZE, DType, widened
from anyshape_kernels.ir import Origin
from anyshape_kernels.program import Program, flatten
from anyshape_kernels.runtime.plan import refuse_uninitialised
from anyshape_kernels.sharding.cost import cost
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.sharding.placement import Placed, Placement, check_layouts
from anyshape_kernels.sharding.steps import Step, steps_between
from anyshape_kernels.sharding.units import Marker
from anyshape_kernels.tensor import Spec
from anyshape_kernels.tracing import trace
from anyshape_kernels.untyped import Untyped
from anyshape_kernels.value import Value

Item = TypeVar("Item")
# A value in one of the layouts that it takes.
Slot = tuple[Value, Layout]


class Feed(NamedTuple):
    """An input that is read."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    layout: Layout


class Output(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    layout: Layout
    initialised: bool


class Move(NamedTuple):
    value: Value
    step: Step
    origin: Origin

    @property
    def communicates(self) -> bool:
        return self.step.communicates and 0 not in self.value.shape

    @property
    def dtype(self) -> DType:
        return widened(self.value.dtype) if self.step.widens else self.value.dtype


class Run(NamedTuple):
    placed: Placed
    results: list[Slot]


class ShardedPlan:
    """It depends only on its arguments, so that processes which each make their own agree on every collective."""

    def __init__(
        self,
        program: Program,
        inputs: Mapping[str, Spec | Untyped],
        uninitialised: Sequence[str],
        layouts: Mapping[str, Layout],
    ):
        check_layouts(inputs, layouts)
        traced = trace(program, inputs, Marker())
        refuse_uninitialised(program, uninitialised)
        placement = Placement(traced, layouts)
        self.mesh, self.weight = placement.mesh, len(traced.trace.nodes)
        # Stands for the plan in keys that may outlive it.
        self.token = object()
        self._lists = {name: len(out) if isinstance(out, list) else None for name, out in traced.outputs.items()}

        self.outputs: dict[str, Output] = {}
        self.results: dict[str, Slot] = {}
        for name, value in flatten(traced.outputs).items():
            layout, initialised = placement.layout(value), input_behind(value) not in uninitialised
            self.outputs[name] = Output(value.dtype, shape_of(value), layout, initialised)
            if initialised:
                self.results[name] = value, layout

        self.actions, missing = needed_actions(actions_of(placement), set(self.results.values()))
        self.inputs = sorted(missing, key=lambda slot: slot[0].node.position)
        self.feeds = [
            Feed(value.node.params["key"], value.dtype, shape_of(value), layout)
            for value, layout in self.inputs
            if 0 not in value.shape
        ]

    @property
    def collectives(self) -> list[dict[str, Any]]:
        """In order. `bytes` is the cost of the step, which counts what all ranks receive."""
        return [
            {
                "kind": move.step.kind,
                "mesh_axis": move.step.axis,
                "node": move.origin.node or move.origin.op,
                "dtype": move.dtype,
                "shape": list(move.value.shape),
                "bytes": cost(shape_of(move.value), move.step.old, move.step.new) * ITEMSIZE[move.dtype],
            }
            for move in self.actions
            if isinstance(move, Move) and move.communicates
        ]

    def grouped(self, flat: Mapping[str, Item]) -> dict[str, Item | list[Item]]:
        """Outputs under the program's names, with the items of each list together."""
        return {
            name: flat[name] if count is None else [flat[f"{name}.{k}"] for k in range(count)]
            for name, count in self._lists.items()
        }


def shape_of(value: Value) -> tuple[int, ...]:
    return tuple(map(hint, value.shape))


def input_behind(value: Value) -> str | None:
    """The name of the input that `value` merely hands on, if it does."""
    while value.node.primitive.name == "with_gradient":
        value = value.node.inputs[0]
    return value.node.params.get("key")


def actions_of(placement: Placement) -> list[Move | Run]:
    """The units in order, each after the moves that it needs. A value goes to any one layout once."""
    actions: list[Move | Run] = []
    reached: set[Slot] = set()
    for placed in placement.units:
        origin = placed.unit.results[0].node.origin
        for source, old, new in placed.needs:
            reached.add((source, old))
            for step in steps_between(old, new):
                if (source, step.new) not in reached:
                    reached.add((source, step.new))
                    actions.append(Move(source, step, origin))
        actions.append(Run(placed, [(value, placement.layout(value)) for value in placed.unit.results]))
    return actions


def needed_actions(actions: Sequence[Move | Run], wanted: set[Slot]) -> tuple[list[Move | Run], set[Slot]]:
    """The actions that lead to `wanted`, and what they read that none of them gives: the inputs."""
    needed: list[Move | Run] = []
    for action in reversed(actions):
        if isinstance(action, Move):
            gives, reads = [(action.value, action.step.new)], [(action.value, action.step.old)]
        else:
            gives, reads = action.results, [(need.source, need.new) for need in action.placed.needs]
        if not wanted.isdisjoint(gives):
            needed.append(action)
            wanted.difference_update(gives)
            wanted.update(reads)
    return needed[::-1], wanted
