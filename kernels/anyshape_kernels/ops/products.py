"""Matrix products and attention."""

from typing import Annotated

from anyshape_kernels import dims
from anyshape_kernels import primitives as p
from anyshape_kernels.dims import all_of, eq, require, show
from anyshape_kernels.dtypes import FLOATS, INDICES
from anyshape_kernels.ops import shapes
from anyshape_kernels.ops.attributes import Number
from anyshape_kernels.ops.binary import scaled
from anyshape_kernels.ops.registry import op
from anyshape_kernels.tensor import Shape
from anyshape_kernels.value import Value

Mask = Annotated[Value, ("bool", *FLOATS)]


def _stretched(x: Value, batch: Shape) -> Value:
    return p.broadcast(x, (*batch, *x.shape[-2:]))


def _summed_product(a: Value, b: Value, shape: Shape) -> Value:
    """The product of `a` transposed and `b`, which have one batch, summed to the batch of `shape`.

    Batch axes that are summed join the contracted axis, so the separate products are never held.
    """
    batch = a.shape[:-2]
    summed = [axis for axis, size in enumerate(batch) if shape[axis] == 1 and size != 1]
    kept = [axis for axis in range(len(batch)) if axis not in summed]

    def merged(x: Value) -> Value:
        moved = p.transpose(x, [*kept, *summed, x.rank - 2, x.rank - 1])
        return p.reshape(moved, [*moved.shape[: len(kept)], dims.product(moved.shape[len(kept) : -1]), x.shape[-1]])

    product = p.matmul(p.swap_last(merged(a)), merged(b))
    sizes = [1 if axis in summed else size for axis, size in enumerate(batch)]
    return p.unbroadcast(p.reshape(product, [*sizes, *product.shape[-2:]]), shape)


def _batched_gradient(grad: Value, out: Value, a: Value, b: Value, batch: Shape) -> list[Value]:
    return [
        _summed_product(p.swap_last(grad), p.swap_last(_stretched(b, batch)), a.shape),
        _summed_product(_stretched(a, batch), grad, b.shape),
    ]


@p.closed_form(_batched_gradient)
def _batched(a: Value, b: Value, *, batch: Shape) -> Value:
    return p.matmul(_stretched(a, batch), _stretched(b, batch))


def _product(a: Value, b: Value, batch: Shape) -> Value:
    """[..., M, K] by [..., K, N], whose batch axes broadcast to `batch`."""
    a, b = (p.reshape(x, (1,) * (len(batch) + 2 - x.rank) + x.shape) for x in (a, b))
    # The last batch axes, as far as `b` is the same all along them, are just more rows of `a`.
    kept = len(batch)
    while kept and b.shape[kept - 1] == 1:
        kept -= 1
    rows = p.reshape(a, [*a.shape[:kept], dims.product(a.shape[kept:-1]), a.shape[-1]])
    columns = p.reshape(b, [*b.shape[:kept], *b.shape[-2:]])
    product = _batched(rows, columns, batch=batch[:kept]) if kept else p.matmul(rows, columns)
    return p.reshape(product, [*batch, a.shape[-2], b.shape[-1]])


@op((*INDICES, *FLOATS), example={"transpose_y": True})
def matmul(x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    """The matrix product over the last two axes; the others broadcast. A vector ignores its transpose flag."""
    shapes.require_rank(x, "x", 1)
    shapes.require_rank(y, "y", 1)

    def cannot(reason: str) -> str:
        notes = [" transposed" * (flag and z.rank > 1) for z, flag in ((x, transpose_x), (y, transpose_y))]
        return f"cannot multiply {show(x.shape)}{notes[0]} by {show(y.shape)}{notes[1]}: {reason}"

    a = p.reshape(x, [1, *x.shape]) if x.rank == 1 else p.swap_last(x) if transpose_x else x
    b = p.reshape(y, [*y.shape, 1]) if y.rank == 1 else p.swap_last(y) if transpose_y else y
    require(eq(a.shape[-1], b.shape[-2]), lambda: cannot(f"the inner sizes are {a.shape[-1]} and {b.shape[-2]}"))
    batch = shapes.broadcast_shape(a.shape[:-2], b.shape[:-2], lambda: cannot("the batch axes do not broadcast"))
    rows, columns = a.shape[-2:-1] if x.rank > 1 else (), b.shape[-1:] if y.rank > 1 else ()
    return p.reshape(_product(a, b, batch), [*batch, *rows, *columns])


@op(FLOATS, example={"weight": [[1, 0], [0, 1], [1, 1]], "bias": [10, 20]})
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """`x @ weight + bias`, with `weight` as [in, out] and `bias` as [out]."""
    shapes.require_rank(weight, "weight", 2, 2)
    out = matmul(x, weight)
    return out + shapes.require_shape(bias, "bias", weight.shape[1:]) if bias else out


def _grouped_mask(mask: Value, scores: Shape, heads: Shape) -> Value:
    """The mask with five axes, its heads split into key heads and the queries that share each."""
    shapes.require_stretch(
        mask.shape, scores, lambda: f"attn_mask {show(mask.shape)} does not broadcast to the scores {show(scores)}"
    )
    shape = (1,) * (4 - mask.rank) + mask.shape
    return p.reshape(mask, shapes.replaced(shape, 1, *[dims.select(eq(shape[1], 1), 1, size) for size in heads]))


_SEQUENCE = [[[1, 0]], [[0, 1]], [[1, 1]]]


@op(FLOATS, example={"query": _SEQUENCE, "key": _SEQUENCE, "value": _SEQUENCE, "is_causal": True})
def scaled_dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Mask | None = None,
    *,
    is_causal: bool = False,
    scale: Number | None = None,
    enable_gqa: bool = True,
) -> Value:
    """`softmax(scale * query @ key.T + attn_mask) @ value` for each head, over [batch, seq, heads, dim] or no batch.

    Neighbouring query heads may share a key head. The mask broadcasts to [batch, heads, query seq, key seq], and if it
    is bool, true means attend. `is_causal` lets query i see keys 0 to i. `scale` defaults to `1 / sqrt(dim)`.
    """

    def need(condition: bool | dims.Cond, rule: str) -> None:
        require(
            condition, lambda: f"{rule}: query is {show(query.shape)}, key {show(key.shape)}, value {show(value.shape)}"
        )

    need(query.rank == key.rank == value.rank and query.rank in (3, 4), "all three must have rank 3, or rank 4")
    q, k, v = (p.reshape(x, (1, *x.shape)[-4:]) for x in (query, key, value))
    (batch, queries, query_heads, width), (key_batch, keys, heads, key_width) = q.shape, k.shape
    need(all_of(eq(batch, key_batch), eq(width, key_width)), "query and key must agree in batch and head size")
    need(dims.same_shape(k.shape[:3], v.shape[:3]), "key and value must agree in batch, length and heads")
    group = query_heads // dims.select(eq(heads, 0), 1, heads) if query_heads != heads else 1
    need(eq(query_heads, heads * group), "the query heads must be a multiple of the key heads")
    need(enable_gqa or eq(query_heads, heads), "without enable_gqa the heads must be equal")

    q = q * (1 / p.apply("sqrt", p.constant(width, q.dtype))) if scale is None else scaled(q, scale)
    if attn_mask:
        attn_mask = attn_mask if attn_mask.dtype == "bool" else p.cast(attn_mask, q.dtype)
        attn_mask = _grouped_mask(attn_mask, (batch, query_heads, queries, keys), (heads, group))
    out = p.attention(p.reshape(q, [batch, queries, heads, group, width]), k, v, attn_mask, is_causal)
    return p.reshape(out, [*query.shape[:-1], value.shape[-1]])
