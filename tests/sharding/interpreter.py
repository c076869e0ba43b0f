"""An engine that runs primitives in NumPy. It compiles nothing, so it can try far more layouts than kernels could."""

import math
from functools import partial

import numpy as np

from anyshape_kernels.compiler.lower import data_inputs, gives_nothing
from anyshape_kernels.dtypes import FROM_NUMPY, NUMPY, identity
from anyshape_kernels.errors import InvalidData
from anyshape_kernels.runtime.engine import described, flat_dims
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.tensor import Tensor
from anyshape_kernels.tracing import trace
from tests.ops.case import flatten

RENAMED = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative", "abs_": "abs", "rem": "fmod"}
RENAMED |= {"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor", "not_": "invert", "shl": "left_shift"}
RENAMED |= {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "select": "where"}
FUNCTIONS = {
    "cast": lambda x: x,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "pow_": lambda x, y: x ** (y if x.dtype.kind == "f" else np.maximum(y, 0)),
    "quot": lambda x, y: (x - np.fmod(x, y)) // y,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "shr": lambda x, y: x.astype(np.uint64) >> y.astype(np.uint64),
}


def function(name):
    return FUNCTIONS.get(name) or getattr(np, RENAMED.get(name, name))


def window(starts, steps, shape):
    return np.ix_(*(start + step * np.arange(size) for start, step, size in zip(starts, steps, shape)))


def pad(x, starts, steps, shape, value):
    out = np.full(shape, value, x.dtype)
    out[window(starts, steps, x.shape)] = x
    return out


def check(value, ok, message, sizes):
    if not ok.all():
        raise InvalidData(message.format(*sizes, value=value[~ok][0]))
    return value


def scatter(base, index, updates, axis, combine):
    out = base.copy()
    for at in np.ndindex(index.shape):
        place = (*at[:axis], index[at], *at[axis + 1 :])
        out[place] = function(combine)(out[place], updates[at]) if combine else updates[at]
    return out


def gather_tree(ids, parents, **_):
    out, beams = np.empty_like(ids), np.broadcast_to(np.arange(ids.shape[2]), ids.shape[1:])
    for step in reversed(range(len(ids))):
        out[step], beams = (np.take_along_axis(x[step], beams, 1) for x in (ids, parents))
    return out


def attention_weights(q, k, masks, causal):
    scores = np.einsum("bqhgd,bkhd->bhgqk", q, k)
    for mask in (*masks, *[np.tri(*scores.shape[3:], dtype=bool)] * causal):
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return np.nan_to_num(weights / weights.sum(-1, keepdims=True))


def attention_grad(q, k, v, grad, *masks, causal, mask_grad):
    weights, pull = attention_weights(q, k, masks, causal), np.einsum("bqhge,bkhe->bhgqk", grad, v)
    scores = weights * (pull - (weights * pull).sum(-1, keepdims=True))
    return [
        np.einsum("bhgqk,bkhd->bqhgd", scores, k),
        np.einsum("bhgqk,bqhgd->bkhd", scores, q),
        np.einsum("bhgqk,bqhge->bkhe", weights, grad),
        *(scores.sum(tuple(np.flatnonzero(np.equal(mask.shape, 1))), keepdims=True) for mask in masks if mask_grad),
    ]


def map_(*operands, fn, dtype):
    assert len({x.shape for x in operands}) == 1
    return function(fn)(*operands)


def first_true(x, axes):
    counted = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    count = np.prod(counted)
    return np.where(x, np.arange(count).reshape(counted), count).min(axes, keepdims=True, initial=count)


PRIMITIVES = {
    "constant": lambda value, dtype, shape: np.full(shape, value),
    "iota": lambda shape, axis: np.indices(shape)[axis],
    "map": map_,
    "check": check,
    "with_gradient": lambda x, **_: x,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.transpose(perm),
    "broadcast": lambda x, shape: np.broadcast_to(x, shape),
    "slice": lambda x, **params: x[window(**params)],
    "pad": pad,
    "concat": lambda *xs, axis: np.concatenate(xs, axis),
    "split": lambda x, axis, sizes: np.split(x, np.cumsum(sizes[:-1]), axis),
    "reduce": lambda x, combine, axes: function(combine).reduce(
        x, axes, keepdims=True, initial=identity(combine, FROM_NUMPY[x.dtype])
    ),
    "first_true": first_true,
    "scan": lambda x, combine, axis: x.cumsum(axis),
    "gather": lambda x, index, axis: np.take_along_axis(x, index, axis) if x.size else np.zeros(index.shape),
    "scatter": scatter,
    "argsort": lambda x, k, descending: np.argsort(x.astype(float) * (-1) ** descending, stable=True)[..., :k],
    "gather_tree": gather_tree,
    "matmul": np.matmul,
    "attention": lambda q, k, v, *masks, causal: np.einsum(
        "bhgqk,bkhe->bqhge", attention_weights(q, k, masks, causal), v
    ),
    "attention_grad": attention_grad,
}


def interpret(traced, inputs, stop=None):
    outputs, arrays = flatten(traced.outputs), {}
    for node in traced.trace.live(outputs.values(), lambda node: () if gives_nothing(node) else data_inputs(node)):
        with np.errstate(all="ignore"):
            if gives_nothing(node):
                results = [np.zeros(value.shape) for value in node.outputs]
            elif node.primitive.name == "input":
                results = inputs[node.params["key"]].numpy()
            else:
                results = PRIMITIVES[node.primitive.name](*map(arrays.get, data_inputs(node)), **node.params)
            for value, result in zip(node.outputs, results if isinstance(results, list) else [results], strict=True):
                arrays[value] = np.asarray(result).astype(NUMPY[value.dtype])
                assert arrays[value].shape == value.shape
    return {name: Tensor.from_numpy(arrays[value]) for name, value in outputs.items()}


class Job:
    weight = 1

    def __init__(self, traced):
        self.run = partial(interpret, traced)


class Interpreter:
    device = "cpu"

    def __init__(self):
        self.host_pool = Pool(1 << 30)

    def execute(self, program, inputs):
        return interpret(trace(program, described(inputs, flat_dims(inputs))), inputs)

    def fixed_job(self, traced, device):
        return Job(traced)

    def move(self, tensor, device):
        return tensor
