"""Reverse-mode differentiation. A gradient is more nodes in the same trace."""

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Sequence

from anyshape_kernels import primitives as p
from anyshape_kernels.dtypes import FLOATS
from anyshape_kernels.ir import Node
from anyshape_kernels.value import Value


def gradients(
    outputs: Sequence[Value], output_grads: Sequence[Value], wrt: Sequence[Value], *, independent: bool = False
) -> list[Value]:
    """The gradient for each of `wrt`, in its dtype and shape: zeros if no output depends on it.

    With `independent`, it does not count that one of `wrt` was computed from another.
    """
    if not wrt:
        return []
    nodes = _ancestors(outputs, min(value.node.position for value in wrt), set(wrt) if independent else ())
    varying = set(wrt)
    for node in nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(value for value in node.outputs if value.dtype in FLOATS)

    terms: dict[Value, list[Value]] = defaultdict(list)
    for value, grad in zip(outputs, output_grads):
        terms[value].append(grad)
    for node in reversed(nodes):
        needed = [value in varying for value in node.inputs]
        if any(needed) and any(value in terms for value in node.outputs):
            assert node.primitive.gradient
            grads = node.primitive.gradient(node, needed, *[_sum(terms[value], value) for value in node.outputs])
            for value, wanted, term in zip(node.inputs, needed, grads, strict=True):
                if wanted and term is not None:
                    terms[value].append(term)
    return [_sum(terms[value], value) for value in wrt]


def _ancestors(outputs: Sequence[Value], earliest: int, leaves: Collection[Value]) -> list[Node]:
    """In order, the nodes from position `earliest` on that reach `outputs` through floats other than `leaves`."""
    found: set[Node] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        node = value.node
        if node not in found and node.position >= earliest and value.dtype in FLOATS and value not in leaves:
            found.add(node)
            pending += node.inputs
    return sorted(found, key=operator.attrgetter("position"))


def _sum(terms: list[Value], like: Value) -> Value:
    if not terms:
        return p.zeros_like(like)
    # Sizes that are equal by a constraint may be written differently. A gradient takes those of its value.
    terms = [p.broadcast(term, like.shape) for term in terms]
    return terms[0] if len(terms) == 1 else p.cast(functools.reduce(operator.add, map(p.widen, terms)), like.dtype)
