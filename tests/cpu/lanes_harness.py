"""Compiles a few lines over lanes, and makes data that covers a dtype."""

import textwrap

import ml_dtypes
import numpy as np

from anyshape_kernels.cpu import lanes
from anyshape_kernels.cpu.jit import kernel
from anyshape_kernels.dtypes import FLOATS, FROM_NUMPY, ITEMSIZE, NUMPY


def compiled(body):
    """A function of the frame's words, in which an array stands for its address."""
    scope = dict(vars(lanes))
    exec("def function(frame):\n" + textwrap.indent(textwrap.dedent(body), "    "), scope)
    function = kernel(scope["function"]).ctypes

    def run(*words):
        frame = np.array([word.ctypes.data if isinstance(word, np.ndarray) else word for word in words], np.int64)
        function(frame.ctypes.data_as(function.argtypes[0]))

    return run


def pointwise(formulas, dtype, n=16):
    """One kernel for all of `formulas`, a dict from text over `a` and `b` to the dtype of its result."""
    lines = ["at = 0", "while at < frame[0]:", "    count = frame[0] - at"]
    for word, name in enumerate("ab", 1):
        lines.append(f'    {name} = load(frame[{word}] + at * {ITEMSIZE[dtype]}, "{dtype}", {n}, count)')
    for word, (formula, result) in enumerate(formulas.items(), 3):
        lines.append(f"    store(frame[{word}] + at * {ITEMSIZE[result]}, {formula}, count)")
    run = compiled("\n".join([*lines, f"    at += {n}"]))

    def apply(a, b=None):
        results = {formula: np.empty(len(a), NUMPY[result]) for formula, result in formulas.items()}
        run(len(a), a, a if b is None else b, *results.values())
        return results

    return apply


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in FLOATS:
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 3, 7, -1, -2, -7, info.min, info.min + 1, info.max - 1, info.max]).astype(dtype)
    info = ml_dtypes.finfo(NUMPY[dtype])
    sizes = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, np.inf, np.nan, info.smallest_subnormal, info.tiny, info.max])
    return np.concatenate([sizes, -sizes]).astype(NUMPY[dtype])


def patterns(dtype, count, rng):
    """Uniform over bit patterns."""
    if dtype == "bool":
        return rng.random(count) < 0.5
    return rng.integers(0, 256, count * ITEMSIZE[dtype], np.uint8).view(NUMPY[dtype])


def pairs(dtype, count, rng):
    """Each edge with each edge, then random patterns."""
    grid = np.meshgrid(edges(dtype), edges(dtype))
    return [np.concatenate([side.ravel(), patterns(dtype, count, rng)]) for side in grid]


def assert_same(got, want, label=""):
    """Bit for bit, except that all NaNs are alike."""
    assert got.dtype == want.dtype, label
    if FROM_NUMPY[want.dtype] in FLOATS:
        got, want = (np.where(np.isnan(x), -1, x.view(f"i{x.itemsize}")) for x in (got, want))
    np.testing.assert_array_equal(got, want, err_msg=label)
