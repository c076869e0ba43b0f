"""Rows of the ops that rearrange elements."""

import math

import numpy as np

from tests.ops.table.rows import Row, T, call


def reshape(x, shape):
    return x.reshape([x.shape[axis] if size == 0 and x.size else size for axis, size in enumerate(shape)])


def squeeze(x, axis=None):
    return x.squeeze(None if axis is None else tuple(a for a in np.ravel(axis) if x.shape[a] == 1))


def unsqueeze(x, axis):
    for a in np.ravel(axis):
        x = np.expand_dims(x, a)
    return x


def flatten(x, start_axis=0, stop_axis=-1):
    x = np.atleast_1d(x)
    stop = stop_axis % x.ndim + 1
    return x.reshape(*x.shape[:start_axis], math.prod(x.shape[start_axis:stop]), *x.shape[stop:])


def expand(x, shape):
    return np.broadcast_to(x, [x.shape[a - len(shape)] if size == -1 else size for a, size in enumerate(shape)])


def split(x, num_or_sections, axis=0):
    if isinstance(num_or_sections, int):
        return np.split(x, num_or_sections, axis)
    rest = x.shape[axis] - sum(num_or_sections) - 1
    return np.split(x, np.cumsum([rest if size == -1 else size for size in num_or_sections[:-1]]), axis)


def sliced(x, axes, starts, ends, strides=None):
    cuts = dict(zip(axes, map(slice, starts, ends, strides or [1] * len(axes))))
    return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]


def pad(x, pad, value=0, mode="constant"):
    pairs = list(zip(pad[::2], pad[1::2]))
    widths = pairs if len(pairs) == x.ndim else [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
    if mode == "constant":
        return np.pad(x, widths, constant_values=value)
    return np.pad(x, widths, {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode])


ROWS = [
    Row(
        "reshape",
        reshape,
        lambda m, n: call(x=T(m, n), shape=[n, m]),
        lambda m, n: call(x=T(m, n, 6), shape=[-1, 3]),
        lambda m, n: call(x=T(m + 1, n + 1, 2), shape=[0, 2, -1]),
    ),
    Row(
        "transpose",
        lambda x, perm: x.transpose(perm),
        lambda m, n: call(x=T(m, n), perm=[1, 0]),
        lambda b, m, n: call(x=T(b, m, 2, n), perm=[2, 0, 1, 3]),
    ),
    Row(
        "reshard",
        lambda x, dist: x,
        lambda m, n: call(x=T(m, n), dist={"mesh": {"shape": [2, 3]}, "dims_mapping": [-1, 1], "partial": [0]}),
    ),
    Row("squeeze", squeeze, lambda m, n: call(x=T(m, 1, n), axis=1), lambda m: call(x=T(1, m, 3), axis=[0, -1])),
    Row("unsqueeze", unsqueeze, lambda m, n: call(x=T(m, n), axis=1), lambda: call(x=T(), axis=[0, -1])),
    Row(
        "flatten",
        flatten,
        lambda m, n: call(x=T(m, n)),
        lambda b, m, n: call(x=T(b, m, n, 2), start_axis=1, stop_axis=2),
        lambda: call(x=T()),
    ),
    Row(
        "flip",
        lambda x, axis: np.flip(x, axis),
        lambda m, n: call(x=T(m, n), axis=[1]),
        lambda b, m, n: call(x=T(b, m, n), axis=[0, -2]),
    ),
    Row(
        "expand",
        expand,
        lambda m, n: call(x=T(1, n), shape=[m, n]),
        lambda m, n: call(x=T(m, 1), shape=[2, -1, n]),
    ),
    Row(
        "tile",
        lambda x, repeat_times: np.tile(x, repeat_times),
        lambda m, n: call(x=T(m, n), repeat_times=[2, 1]),
        lambda n, k: call(x=T(n), repeat_times=[k, 3]),
    ),
    Row(
        "concat",
        lambda x, axis=0: np.concatenate(x, axis),
        lambda m, n, k: call(x=[T(m, n), T(m, k)], axis=-1),
        lambda m, n, k: call(x=[T(m, n), T(0, n), T(k, n)]),
    ),
    Row(
        "stack",
        lambda x, axis=0: np.stack(x, axis),
        lambda m, n: call(x=[T(m, n), T(m, n)]),
        lambda n: call(x=[T(n), T(n), T(n)], axis=-1),
    ),
    Row(
        "split",
        split,
        lambda m, n: call(x=T(m, 2 * n), num_or_sections=2, axis=1),
        lambda m, n: call(x=T(m + 4, n), num_or_sections=[1, -1, 0, 2]),
    ),
    Row(
        "slice",
        sliced,
        lambda m, n: call(x=T(m, n), axes=[0, 1], starts=[1, 2], ends=[2**31, -1]),
        lambda m, n: call(x=T(m, n), axes=[1], starts=[-5], ends=[40]),
    ),
    Row(
        "strided_slice",
        sliced,
        lambda m, n: call(x=T(m, n), axes=[1], starts=[1], ends=[2**31], strides=[2]),
        lambda m, n: call(x=T(m, n), axes=[0, 1], starts=[-2, 50], ends=[0, -100], strides=[-3, -1]),
    ),
    Row(
        "tril",
        lambda x, diagonal=0: np.tril(x, diagonal),
        lambda m, n: call(x=T(m, n)),
        lambda b, m, n: call(x=T(b, m, n), diagonal=-2),
    ),
    Row("triu", lambda x, diagonal: np.triu(x, diagonal), lambda m, n: call(x=T(m, n), diagonal=1)),
    Row(
        "pad",
        pad,
        lambda m, n: call(x=T(m, n), pad=[1, 2, 3, 0]),
        lambda b, m, n: call(x=T(b, m, n), pad=[0, 5], value=1),
        lambda m, n: call(x=T(m, n + 3), pad=[2, 1], mode="reflect"),
        lambda m, n: call(x=T(m + 1, n), pad=[4, 2, 0, 0], mode="replicate"),
        lambda n: call(x=T(n + 2), pad=[2, 1], mode="circular"),
    ),
]
