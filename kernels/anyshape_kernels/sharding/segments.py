"""Cuts a rank's trace at its collectives into segments, each of which is lowered and fused as one program."""

from __future__ import annotations

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from anyshape_kernels import primitives as p
from anyshape_kernels.dtypes import HALVES
from anyshape_kernels.ir import Node, Trace
from anyshape_kernels.sharding.local import LocalTrace
from anyshape_kernels.tracing import Traced
from anyshape_kernels.value import Value, emit_all

FREE = frozenset({"constant", "iota", "reshape", "transpose", "broadcast", "slice", "split"})


class Segment(NamedTuple):
    """The one before a collective gives what is sent under the key of that value. The last gives the outputs."""

    traced: Traced
    # The keys of its inputs and outputs that no later segment reads.
    ended: list[str]


def key(value: Value) -> str:
    return f"{value.node.position}:{value.node.outputs.index(value)}"


def is_free(node: Node) -> bool:
    """Whether its readers do its work for nothing, so that each segment does it again rather than store it."""
    return node.primitive.name in FREE or (node.params.get("fn") == "cast" and node.inputs[0].dtype in HALVES)


def segments(local: LocalTrace) -> list[Segment]:
    """Each node goes into the first segment that needs it, which is as late as it can run."""
    goals = [*({key(gap.sent): gap.sent} for gap in local.gaps), dict(local.outputs)]
    home: dict[Node, int] = {}
    last_use: dict[str, int] = {}
    contents = []
    for index, goal in enumerate(goals):
        last_use |= dict.fromkeys(goal if index < len(local.gaps) else (), index)
        nodes: set[Node] = set()
        reads: dict[Value, None] = {}
        pending = list(goal.values())
        while pending:
            value = pending.pop()
            node = value.node
            maker = index if is_free(node) else None if node.primitive.name == "input" else home.setdefault(node, index)
            if maker != index:
                reads[value], last_use[key(value)] = None, index
                if maker is not None:
                    goals[maker][key(value)] = value
            elif node not in nodes:
                nodes.add(node)
                pending += node.inputs
        contents.append((list(reads), sorted(nodes, key=attrgetter("position"))))

    ended: list[list[str]] = [[] for _ in goals]
    for name, index in last_use.items():
        ended[index].append(name)
    return [Segment(copied(*content, goal), names) for content, goal, names in zip(contents, goals, ended)]


def copied(reads: list[Value], nodes: list[Node], goal: Mapping[str, Value]) -> Traced:
    with Trace() as trace:
        copies = {value: p.input_value(key(value), value.dtype, value.shape) for value in reads}
        for node in nodes:
            trace.origin = node.origin
            inputs = tuple(copies[value] for value in node.inputs)
            copies.update(zip(node.outputs, emit_all(node.primitive, inputs, node.params)))
    return Traced(trace, {name: copies[value] for name, value in goal.items()}, {})
