"""Rows of the ops that make a tensor from attributes alone."""

import math

import numpy as np

from anyshape_kernels.dtypes import FLOATS
from tests.ops.table.rows import Row, call, floats


def made(array, dtype):
    return array.astype(np.float64 if dtype in FLOATS else dtype)


def splitmix64(state):
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
    state = (state ^ state >> 27) * 0x94D049BB133111EB
    return state ^ state >> 31


def draws(count, seed):
    """The stream is pinned here, as callers rely on a seed giving the same numbers in every release."""
    start = splitmix64(np.array([seed % 2**64], np.uint64))
    return splitmix64(start + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15)


def uniform(shape, seed, dtype, min=-1, max=1):
    return (min + (max - min) * (draws(math.prod(shape), seed) / 2.0**64)).reshape(shape)


def normal(shape, seed, dtype, mean=0, std=1):
    radius, angle = (draws(2 * math.prod(shape), seed) / 2.0**64).reshape(-1, 2).T
    return (mean + std * np.sqrt(-2 * np.log(radius)) * np.cos(math.tau * angle)).reshape(shape)


ROWS = [
    Row(
        "full",
        lambda shape, fill_value, dtype="float32": made(np.full(shape, fill_value), dtype),
        lambda m, n: call(shape=[m, n], fill_value=1, dtype=...),
        lambda: call(shape=[], fill_value=-math.inf),
    ),
    Row(
        "arange",
        lambda start, end, step=1, dtype="int64": made(np.arange(start, end, step), dtype),
        lambda m, n: call(start=m, end=m * n),
        floats(lambda: call(start=9, end=40, step=0.25, dtype=...)),
        lambda n: call(start=n, end=5, step=-3, dtype=...),
    ),
    Row(
        "uniform",
        uniform,
        lambda m, n: call(shape=[m, n], seed=11, dtype=...),
        lambda n: call(shape=[n], seed=-(2**63), min=2, max=5.5, dtype=...),
    ),
    Row(
        "normal",
        normal,
        lambda m, n: call(shape=[m, n], seed=11, dtype=...),
        lambda n: call(shape=[n], seed=2**63 - 1, mean=-3, std=0.5, dtype=...),
    ),
]
