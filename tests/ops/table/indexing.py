"""Rows of the ops that read or write by index, and of the sorts."""

import numpy as np

from anyshape_kernels.dtypes import FLOATS
from tests.ops.table.rows import Row, T, call, forward_only, index
from tests.ops.table.values import between, distinct, few, near_one

COMBINES = {"add": np.add, "mean": np.add, "mul": np.multiply, "amin": np.minimum, "amax": np.maximum}


def places(x, indices, axis, broadcast):
    """A NumPy index of the places that `indices` names along the axis."""
    grid = list(np.indices(x.shape if broadcast else indices.shape, sparse=True))
    grid[axis] = indices
    return tuple(np.broadcast_arrays(*grid))


def put_along_axis(x, indices, values, axis, reduce="assign", include_self=True, broadcast=True):
    at, out = places(x, indices, axis, broadcast), x.copy()
    if reduce == "assign":
        out[at] = values
        return out
    if not include_self:
        out[at] = {"add": 0, "mean": 0, "mul": 1}.get(reduce, values)
    COMBINES[reduce].at(out, at, values)
    if reduce == "mean":
        counts = np.full(x.shape, int(include_self))
        np.add.at(counts, at, 1)
        return out / np.maximum(counts, 1)
    return out


def index_add(x, index, value, axis, alpha=1):
    out = x.copy()
    np.add.at(np.moveaxis(out, axis, 0), index, np.moveaxis(alpha * value, axis, 0))
    return out


def embedding(x, weight, padding_idx=None):
    table = weight.copy()
    if padding_idx is not None:
        table[padding_idx] = 0
    return table[x]


def gather_tree(ids, parents):
    out, beams = np.empty_like(ids), np.indices(ids.shape[1:])[1]
    for step in reversed(range(len(ids))):
        out[step] = np.take_along_axis(ids[step], beams, 1)
        beams = np.take_along_axis(parents[step], beams, 1)
    return out


def argsort(x, axis=-1, descending=False):
    """Sorts ranks, which can be negated whatever the dtype. NaN ranks highest."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def topk(x, k, axis=-1, largest=True):
    indices = argsort(x, axis, largest).take(range(k), axis)
    return {"values": np.take_along_axis(x, indices, axis), "indices": indices}


def reducing(reduce, include_self, dtypes=None):
    def build(m, k):
        values = T(k, m, values=near_one)
        attrs = call(axis=0, reduce=reduce, include_self=include_self)
        return call(x=T(5, m), indices=index(k, m, into=5), values=values, **attrs)

    return forward_only(build, dtypes)


ROWS = [
    Row(
        "gather",
        lambda x, index, axis=0: x.take(index, axis),
        lambda m, n, k: call(x=T(m + 1, n), index=index(k, into=m + 1)),
        lambda b, m, k: call(x=T(b, m + 1, 3), index=index(k, into=m + 1, negative=True, dtype="int32"), axis=1),
        lambda m, n: call(x=T(m, n + 1), index=index(into=n + 1), axis=-1),
    ),
    Row(
        "gather_nd",
        lambda x, index: x[tuple(np.moveaxis(index, -1, 0))],
        lambda m, n, k: call(x=T(m + 1, 3, n), index=T(k, 2, values=between(0, [m + 1, 3]), dtype="int64")),
        lambda m, k: call(x=T(m + 1, 4), index=T(k, 3, 2, values=between([-m - 1, -4], [m + 1, 4]), dtype="int32")),
    ),
    Row(
        "take_along_axis",
        lambda x, indices, axis, broadcast=True: x[places(x, indices, axis, broadcast)],
        lambda m, n, k: call(x=T(m, n + 1), indices=index(m, k, into=n + 1), axis=1),
        lambda m, n, k: call(x=T(m + 1, n), indices=index(k, 1, into=m + 1, negative=True), axis=0),
        lambda m, n, k: call(x=T(m + 2, n + 1), indices=index(m, k, into=n + 1), axis=-1, broadcast=False),
    ),
    Row(
        "put_along_axis",
        put_along_axis,
        lambda m, n, k: call(x=T(m, n + 1), indices=index(m, k, into=n + 1), values=T(m, k), axis=1, reduce="add"),
        lambda m, k: call(x=T(m, k + 2), indices=T(m, k, values=distinct(k + 2), dtype="int32"), values=T(k), axis=-1),
        lambda m, n: call(x=T(m + 1, n), indices=index(1, 1, into=m + 1, negative=True), values=7, axis=0),
        reducing("mul", include_self=True),
        reducing("amax", include_self=False),
        reducing("amin", include_self=True),
        reducing("mean", include_self=False, dtypes=FLOATS),
    ),
    Row(
        "index_select",
        lambda x, index, axis=0: x.take(index, axis),
        lambda m, n, k: call(x=T(m, n + 1), index=index(k, into=n + 1), axis=1),
        lambda m, n: call(x=T(m, n), index=index(0, into=m)),
    ),
    Row(
        "index_add",
        index_add,
        lambda m, n, k: call(x=T(m + 1, n), index=index(k, into=m + 1), value=T(k, n), axis=0),
        lambda m, k: call(x=T(m, 4), index=index(k, into=4, negative=True), value=T(m, k), axis=-1, alpha=3),
    ),
    Row(
        "embedding",
        embedding,
        lambda m, n, k: call(x=index(k, into=m + 1), weight=T(m + 1, n)),
        lambda b, k, n: call(x=index(b, k, into=5, dtype="int32"), weight=T(5, n), padding_idx=-2),
    ),
    Row(
        "one_hot",
        lambda x, num_classes: (x[..., None] == np.arange(num_classes)).astype(np.float32),
        lambda m, n: call(x=index(m, into=n + 1, dtype=None), num_classes=n + 1),
        lambda b, m: call(x=index(b, m, into=5, dtype=None), num_classes=5),
    ),
    Row(
        "gather_tree",
        gather_tree,
        lambda t, b: call(ids=T(t, b, 4), parents=index(t, b, 4, into=4, dtype=None)),
        lambda t, b, w: call(ids=T(t, b, w), parents=index(t, b, w, into=w, dtype=None)),
    ),
    Row(
        "topk",
        topk,
        lambda m, n: call(x=T(m, n + 5), k=5),
        lambda m, n: call(x=T(m + 1, n, values=few), k=m + 1, axis=0, largest=False),
    ),
    Row("sort", sort, lambda m, n: call(x=T(m, n)), lambda m, n: call(x=T(m, n), axis=0, descending=True)),
    Row(
        "argsort",
        argsort,
        lambda m, n: call(x=T(m, n)),
        lambda b, m, n: call(x=T(b, m, n, values=few), axis=1, descending=True),
    ),
]
