"""Rows of the ops that combine elements along axes."""

import numpy as np

from tests.ops.table.elementwise import real
from tests.ops.table.rows import Row, T, call, forward_only
from tests.ops.table.values import few, near_one, small


def reduced(function):
    """Gives a NumPy reduction our attributes. Axis 0 or -1 of a 0-d tensor means all of it."""

    def reference(x, axis=None, keepdim=False, **attrs):
        axes = None if axis in (None, []) or not x.ndim else tuple(axis) if isinstance(axis, list) else axis
        return function(x, axis=axes, keepdims=keepdim, **attrs)

    return reference


def accumulated(function):
    """Integers and bool accumulate as int64, unless a float dtype is asked for."""

    def reference(x, dtype=None, **attrs):
        return function(x.astype(np.float64 if dtype or x.dtype == np.float64 else np.int64), **attrs)

    return reference


def position(function):
    return reduced(lambda x, dtype="int64", **attrs: function(x, **attrs).astype(dtype))


def mean(x, axis, keepdims=False):
    return x.sum(axis, keepdims=keepdims) / np.ones_like(x).sum(axis, keepdims=keepdims)


def var(x, axis, keepdims, unbiased=True, correction=1):
    count = np.ones_like(x).sum(axis, keepdims=keepdims)
    squares = np.square(x - mean(x, axis, keepdims=True)).sum(axis, keepdims=keepdims)
    return squares / np.maximum(count - (correction if unbiased else 0), 0)


def logsumexp(x, axis, keepdims=False):
    peak = np.nan_to_num(x.max(axis, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
    total = np.log(np.exp(x - peak).sum(axis, keepdims=keepdims))
    return total + peak.reshape(total.shape)


def inner(m, n):
    return call(x=T(m, n), axis=-1)


def outer(m, n):
    return call(x=T(m, n), axis=0, keepdim=True)


def apart(b, m, n):
    return call(x=T(b, m, n), axis=[0, 2])


ROWS = [
    Row(
        "sum",
        reduced(accumulated(np.sum)),
        inner,
        outer,
        apart,
        lambda b, m, n: call(x=T(b, m, n), axis=1),
        lambda m, n: call(x=T(m, n, values=small), dtype="float32"),
        lambda: call(x=T(), axis=-1),
    ),
    Row("mean", reduced(accumulated(mean)), inner, apart, lambda m, n: call(x=T(m, n), axis=[], dtype="float64")),
    Row(
        "prod",
        reduced(accumulated(np.prod)),
        lambda m, n: call(x=T(m, n, values=near_one), axis=1),
        lambda n: call(x=T(3, n, values=few), axis=0),
    ),
    Row(
        "max",
        reduced(np.max),
        lambda m, n: call(x=T(m, n + 1), axis=1),
        lambda b, m, n: call(x=T(b + 1, m, n + 1), axis=[0, -1], keepdim=True),
    ),
    Row("min", reduced(np.min), lambda m, n: call(x=T(m + 1, n), axis=0), lambda n: call(x=T(n + 1))),
    Row("all", reduced(np.all), inner, lambda n: call(x=T(3, n, values=few), axis=0)),
    Row("any", reduced(np.any), outer, lambda n: call(x=T(n, 2, values=few), axis=1)),
    Row(
        "argmax",
        position(np.argmax),
        lambda m, n: call(x=T(m, n + 1), axis=-1),
        lambda m, n: call(x=T(m + 1, n, values=few), axis=0, keepdim=True, dtype="int32"),
    ),
    Row(
        "argmin",
        position(np.argmin),
        lambda m, n: call(x=T(m + 1, n), axis=0),
        lambda m, n: call(x=T(m + 1, n + 1, values=few)),
    ),
    Row("logsumexp", reduced(lambda x, **attrs: logsumexp(real(x), **attrs)), inner, apart),
    Row(
        "var",
        reduced(var),
        lambda m, n: call(x=T(m, n + 2), axis=1),
        lambda m, n: call(x=T(m, n), axis=0, unbiased=False, keepdim=True),
        forward_only(lambda n: call(x=T(n), correction=2)),
    ),
    Row(
        "cumsum",
        accumulated(np.cumsum),
        inner,
        lambda b, m, n: call(x=T(b, m, n), axis=1),
        lambda n: call(x=T(2, n, values=small), dtype="float64"),
    ),
]
