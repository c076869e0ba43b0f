"""Rows of matmul and the neural-network layers."""

import numpy as np

from tests.ops.table.reductions import logsumexp, mean
from tests.ops.table.rows import Row, T, call, index
from tests.ops.table.values import between, positive, probabilities


def matmul(x, y, transpose_x=False, transpose_y=False):
    return (x.mT if transpose_x and x.ndim > 1 else x) @ (y.mT if transpose_y and y.ndim > 1 else y)


def log_softmax(x, axis=-1, dtype=None):
    total = logsumexp(x, axis, keepdims=True)
    return np.where(np.isfinite(total), x - total, np.nan)


def softmax(x, axis=-1, dtype=None):
    return np.exp(log_softmax(x, axis))


def rms_norm(x, normalized_shape, weight=None, eps=1e-5):
    out = x / np.sqrt(mean(x * x, tuple(range(-len(normalized_shape), 0)), keepdims=True) + eps)
    return out if weight is None else out * weight.reshape(normalized_shape)


def layer_norm(x, normalized_shape, weight=None, bias=None, epsilon=1e-5):
    centred = x - mean(x, tuple(range(-len(normalized_shape), 0)), keepdims=True)
    out = rms_norm(centred, normalized_shape, weight, epsilon)
    return out if bias is None else out + bias.reshape(normalized_shape)


def attention(query, key, value, attn_mask=None, is_causal=False, scale=None):
    q, k, v = (x.swapaxes(-2, -3) for x in (query, key, value))
    k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = np.tri(*scores.shape[-2:], dtype=bool)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    return (np.nan_to_num(softmax(scores)) @ v).swapaxes(-2, -3)


def cross_entropy(
    x, label, weight=None, ignore_index=-100, reduction="mean", soft_label=False, axis=-1, use_softmax=True,
    label_smoothing=0.0,
):  # fmt: skip
    keeps_axis = label.ndim == x.ndim
    logs = np.moveaxis(log_softmax(x, axis) if use_softmax else np.log(x), axis, -1)
    label = np.moveaxis(label, axis, -1) if keeps_axis else label[..., None]
    classes = logs.shape[-1]
    target = label if soft_label else label == np.arange(classes)
    counted = np.ones(logs.shape[:-1]) if soft_label else (label[..., 0] != ignore_index) * 1.0
    if weight is not None:
        counted = counted * (target @ weight)
    losses = -counted * ((target * (1 - label_smoothing) + label_smoothing / classes) * logs).sum(-1)
    if reduction == "none":
        return np.expand_dims(losses, axis) if keeps_axis else losses
    if reduction == "sum" or (losses.size and not counted.any()):
        return losses.sum()
    return losses.sum() / counted.sum()


def heads(batch, q, k, dim, query_heads=2, key_heads=2):
    key = T(*batch, k, key_heads, dim)
    return call(query=T(*batch, q, query_heads, dim), key=key, value=key)


ROWS = [
    Row(
        "matmul",
        matmul,
        lambda m, k, n: call(x=T(m, k), y=T(k, n)),
        lambda m, k, n: call(x=T(2, 1, k, m), y=T(3, n, k), transpose_x=True, transpose_y=True),
        lambda b, k, n: call(x=T(k), y=T(b, k, n), transpose_x=True),
        lambda b, m, k: call(x=T(b, m, k), y=T(k)),
    ),
    Row(
        "linear",
        lambda x, weight, bias=0: x @ weight + bias,
        lambda m, k, n: call(x=T(m, k), weight=T(k, n), bias=T(n)),
        lambda m, k, n: call(x=T(2, m, k), weight=T(k, n)),
    ),
    Row("softmax", softmax, lambda m, n: call(x=T(m, n)), lambda b, m, n: call(x=T(b, m, n), axis=1, dtype="float64")),
    Row("log_softmax", log_softmax, lambda m, n: call(x=T(m, n)), lambda m, n: call(x=T(m, n), axis=0)),
    Row(
        "layer_norm",
        layer_norm,
        lambda m, n: call(x=T(m, n + 1), weight=T(n + 1), bias=T(n + 1), normalized_shape=[n + 1]),
        lambda b, m: call(x=T(b, m, 3, 7), weight=T(21), normalized_shape=[3, 7], epsilon=0.25),
    ),
    Row(
        "rms_norm",
        rms_norm,
        lambda m, n: call(x=T(m, n + 1), weight=T(n + 1), normalized_shape=[n + 1]),
        lambda m: call(x=T(m, 3, 11), normalized_shape=[3, 11], eps=0.25),
    ),
    Row(
        "scaled_dot_product_attention",
        attention,
        lambda q, k: heads([2], q, k, 32) | call(is_causal=True),
        lambda b, q, k: heads([b], q, k, 5, query_heads=4) | call(attn_mask=T(b, 1, q, k, dtype="bool"), scale=0.25),
        lambda q, k, d: heads([], q, k, d + 1, key_heads=1) | call(attn_mask=T(q, k)),
        finite=True,
    ),
    Row(
        "cross_entropy",
        cross_entropy,
        lambda m, n: call(x=T(m, n + 1), label=index(m, into=n + 1)),
        lambda m: call(
            x=T(m, 4), label=T(m, values=between(-1, 4), dtype="int32"), weight=T(4, values=positive), ignore_index=-1
        ),
        lambda b, m: call(x=T(b, 5, m), label=index(b, 1, m, into=5), axis=1, reduction="none", label_smoothing=0.25),
        lambda m, n: call(x=T(m, n + 1), label=T(m, n + 1, values=probabilities), soft_label=True, reduction="sum"),
        lambda m: call(x=T(m, 3, values=probabilities), label=index(m, into=3), use_softmax=False),
        finite=True,
    ),
]
