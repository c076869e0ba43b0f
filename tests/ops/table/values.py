"""Ways to fill a tensor. Each takes a generator, a shape and a dtype, and gives numbers that suit the dtype."""

import numpy as np

from anyshape_kernels.dtypes import FLOATS


def small(rng, shape, dtype):
    if dtype in FLOATS:
        return rng.normal(0, 1.5, shape)
    return rng.integers(0 if dtype in ("bool", "uint8") else -9, 2 if dtype == "bool" else 10, shape)


def anything(rng, shape, dtype):
    """Mostly small, with integers from the whole range among them, so that arithmetic wraps."""
    if dtype in FLOATS or dtype == "bool":
        return small(rng, shape, dtype)
    limits = np.iinfo(dtype)
    wide = rng.integers(limits.min, limits.max, shape, endpoint=True)
    return np.where(rng.random(shape) < 0.1, wide, small(rng, shape, dtype))


def few(rng, shape, dtype):
    """Three values, so that ties and zeros are common."""
    return rng.integers(0, 3, shape)


def positive(rng, shape, dtype):
    return rng.uniform(0.25, 4, shape) if dtype in FLOATS else rng.integers(1, 10, shape)


def nonzero(rng, shape, dtype):
    return positive(rng, shape, dtype) * (1 if dtype == "uint8" else rng.choice([-1, 1], shape))


def near_one(rng, shape, dtype):
    """Factors whose long products neither overflow nor vanish."""
    size = np.exp(rng.normal(0, 0.05, shape)) if dtype in FLOATS else rng.choice([1, 1, 3], shape)
    return size * rng.choice([-1, 1], shape)


def probabilities(rng, shape, dtype):
    weights = rng.uniform(0.1, 1, shape)
    return weights / weights.sum(-1, keepdims=True)


def between(low, high):
    """Integers from `low` up to but not including `high`. Either may be a list along the last axis."""
    return lambda rng, shape, dtype: rng.integers(low, high, shape) if np.prod(shape) else np.zeros(shape)


def distinct(length):
    """Indices into `length` places that do not repeat along the last axis."""
    return lambda rng, shape, dtype: rng.random((*shape[:-1], length)).argsort()[..., : shape[-1]]


def with_extremes(rng, array):
    """Puts NaN, infinities and zeros in a few places: few enough that some rows of a reduction stay finite."""
    extremes = rng.choice([np.nan, np.inf, -np.inf, -np.inf, 0.0, -0.0], array.shape)
    return np.where(rng.random(array.shape) < 6 / (array.size + 6), extremes, array)
