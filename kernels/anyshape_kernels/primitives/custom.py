"""The with_gradient primitive: its first input to everything but differentiation, which follows its rule."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec

from anyshape_kernels.ir import FIRST, Factors, Node, Primitive
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.tensor import Spec
from anyshape_kernels.value import Value, emit

P = ParamSpec("P")
# (output gradient, output, *inputs, **options) -> a gradient or None for each input
Rule = Callable[..., Sequence[Value | None]]


def _follow_rule(node: Node, _: Sequence[bool], grad: Value) -> list[Value | None]:
    options = dict(node.params)
    return [None, *options.pop("rule")(grad, *node.outputs, *node.inputs[1:], **options)]


def _result_factors(node: Node) -> Factors:
    labels = range(node.outputs[0].rank)
    return Factors([labels], [labels], FIRST)


WITH_GRADIENT = Primitive(
    "with_gradient", lambda result, *_, **__: Spec(result.dtype, result.shape), _follow_rule, _result_factors
)


def closed_form(rule: Rule) -> Callable[[Callable[P, Value]], Callable[P, Value]]:
    """Differentiates a function by `rule`. It takes values by position and hashable options by keyword.

    A rule that needs one of the function's intermediates just computes it again: equal nodes are made once.
    """

    def decorate(function: Callable[P, Value]) -> Callable[P, Value]:
        @functools.wraps(function)
        def with_rule(*inputs: Any, **options: Any) -> Value:
            return emit(WITH_GRADIENT, function(*inputs, **options), *inputs, rule=rule, **options)

        return with_rule

    return decorate


@closed_form(lambda grad, out, x: [None])
def stop_gradient(x: Value) -> Value:
    return x


@closed_form(lambda grad, out, x, label: [grad])
def alias(x: Value, *, label: Hashable) -> Value:
    """`x` as a value of its own, so that the gradient for its uses is told apart from that for other uses of `x`."""
    return x


@closed_form(lambda grad, out, x, layout: [grad])
def reshard(x: Value, *, layout: Layout) -> Value:
    """`x`, which a sharded plan must move to `layout`."""
    return x
