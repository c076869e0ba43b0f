"""The primitive graph: what tracing an op function leaves behind."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from anyshape_kernels.tensor import Shape, Spec

if TYPE_CHECKING:
    from anyshape_kernels.value import Value


class Factors(NamedTuple):
    """A sharding rule. As in einsum, dimensions with one label are cut alike, and an output that lacks it is a sum.

    A dimension whose label is None must be whole.
    """

    inputs: Sequence[Sequence[Hashable]]
    outputs: Sequence[Sequence[Hashable]]
    # Groups of inputs. The node is linear in each group as a whole, so partial sums may pass through it.
    linear: Sequence[Sequence[int]] = ()

    @staticmethod
    def aligned(node: Node, whole: Collection[int] = (), linear: Sequence[Sequence[int]] = ()) -> Factors:
        """For a node whose inputs and outputs all have the same axes."""
        labels = [None if axis in whole else axis for axis in range(node.outputs[0].rank)]
        return Factors([labels] * len(node.inputs), [labels] * len(node.outputs), linear)


# For a node that is linear in its first input.
FIRST = ((0,),)


@dataclass(frozen=True, eq=False)
class Primitive:
    """One kind of node. It trusts its inputs: ops validate."""

    name: str
    # (*inputs, **params) -> the Spec of the output, or a list of them
    spec: Callable[..., Spec | list[Spec]]
    # (node, whether each input needs one, *output gradients) -> a gradient for each input, or None for zeros.
    # A primitive that takes or gives no floats has no rule.
    gradient: Callable[..., Sequence[Value | None]] | None = None
    # A primitive with no inputs has no rule.
    sharding: Callable[[Node], Factors] | None = None
    # For one that indexes its first input along `axis`: (start, *inputs, **params) -> its output, when it is given
    # only the part of that input which begins at `start`.
    on_part: Callable[..., Value] | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Origin:
    """The call that a node was traced for, as its caller would name it."""

    op: str
    node: str | None
    # Of its inputs that are single tensors.
    shapes: tuple[tuple[str, Shape], ...] = ()


class Node:
    __slots__ = ("inputs", "origin", "outputs", "params", "position", "primitive")
    outputs: tuple[Value, ...]

    def __init__(
        self, primitive: Primitive, inputs: tuple[Value, ...], params: dict[str, Any], origin: Origin, position: int
    ):
        self.primitive, self.inputs, self.params, self.origin = primitive, inputs, params, origin
        self.position = position  # in its trace, so always past those of its inputs


class Trace:
    """Collects nodes in the order they were made. An equal node is made only once."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[Any, ...], Node] = {}
        self.origin = Origin("", None)

    def __enter__(self) -> Trace:
        self._token = current_trace.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current_trace.reset(self._token)

    def live(self, outputs: Iterable[Value], inputs_of: Callable[[Node], Iterable[Value]]) -> list[Node]:
        """The nodes that `outputs` depend on, each after its inputs."""
        needed = {value.node for value in outputs}
        order = []
        for node in reversed(self.nodes.values()):
            if node in needed:
                order.append(node)
                needed.update(value.node for value in inputs_of(node))
        return order[::-1]


current_trace: ContextVar[Trace] = ContextVar("trace")
