"""Primitives that contract an axis: the matrix product, and attention with its gradient."""

from collections.abc import Hashable, Sequence
from typing import NoReturn

from anyshape_kernels import primitives as p
from anyshape_kernels.errors import Invalid
from anyshape_kernels.ir import Factors, Node, Primitive
from anyshape_kernels.primitives.views import unstretched
from anyshape_kernels.tensor import Spec
from anyshape_kernels.value import Value, emit, emit_all


def swap_last(x: Value) -> Value:
    return p.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _matmul_gradient(node: Node, _: Sequence[bool], grad: Value) -> list[Value]:
    a, b = node.inputs
    return [matmul(grad, swap_last(b)), matmul(swap_last(a), grad)]


def _matmul_factors(node: Node) -> Factors:
    batch = range(node.outputs[0].rank - 2)
    return Factors([(*batch, "M", "K"), (*batch, "K", "N")], [(*batch, "M", "N")], [(0,), (1,)])


MATMUL = Primitive(
    "matmul", lambda a, b: Spec(a.dtype, (*a.shape[:-1], b.shape[-1])), _matmul_gradient, _matmul_factors
)


def matmul(a: Value, b: Value) -> Value:
    """[..., M, K] by [..., K, N], with equal batch axes."""
    return emit(MATMUL, a, b)


def _attention_spec(q: Value, k: Value, v: Value, *mask: Value, causal: bool) -> Spec:
    return Spec(q.dtype, (*q.shape[:-1], v.shape[-1]))


def _attention_gradient(node: Node, needed: Sequence[bool], grad: Value) -> Sequence[Value | None]:
    q, k, v, *mask = node.inputs
    params = {"causal": node.params["causal"], "mask_grad": any(needed[3:])}
    return (*emit_all(ATTENTION_GRAD, (q, k, v, grad, *mask), params), None)[: len(node.inputs)]


def _attention_labels(node: Node, masks: Sequence[Value]) -> list[Sequence[Hashable]]:
    """Of q, k, v, the output and the mask. A causal mask counts from the first query, so its queries stay whole."""
    rows = None if node.params["causal"] else "Q"
    (batch, queries, heads, group, _), keys = node.inputs[0].shape, node.inputs[1].shape[1]
    return [
        ("B", rows, "H", "G", None),
        ("B", None, "H", None),
        ("B", None, "H", "E"),
        ("B", rows, "H", "G", "E"),
        *(unstretched(x.shape, (batch, heads, group, queries, keys), ("B", "H", "G", rows, None)) for x in masks),
    ]


def _attention_factors(node: Node) -> Factors:
    q, k, v, out, *mask = _attention_labels(node, node.inputs[3:])
    return Factors([q, k, v, *mask], [out], [(2,)])


ATTENTION = Primitive("attention", _attention_spec, _attention_gradient, _attention_factors)


def attention(q: Value, k: Value, v: Value, mask: Value | None, causal: bool) -> Value:
    """Scaled queries [B,Q,H,G,D], keys [B,K,H,D] and values [B,K,H,E] give [B,Q,H,G,E].

    The mask is bool or additive, and each of its five sizes is 1 or that of [B,H,G,Q,K].
    """
    return emit(ATTENTION, q, k, v, *([mask] if mask else []), causal=causal)


def _attention_grad_spec(
    q: Value, k: Value, v: Value, out_grad: Value, *mask: Value, causal: bool, mask_grad: bool
) -> list[Spec]:
    return [Spec(x.dtype, x.shape) for x in (q, k, v, *(mask if mask_grad else ()))]


def _no_second_gradient(*_: object) -> NoReturn:
    raise Invalid("the gradient of attention cannot be differentiated again; compose it of matmul and softmax instead")


def _attention_grad_factors(node: Node) -> Factors:
    q, k, v, out, *mask = _attention_labels(node, node.inputs[4:])
    return Factors([q, k, v, out, *mask], [q, k, v, *mask][: len(node.outputs)], [(3,)])


ATTENTION_GRAD = Primitive("attention_grad", _attention_grad_spec, _no_second_gradient, _attention_grad_factors)
