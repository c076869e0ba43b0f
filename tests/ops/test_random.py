"""The distributions and streams of `uniform` and `normal`. The table pins their exact values."""

import math

import numpy as np
import pytest

from anyshape_kernels.dtypes import FLOATS
from anyshape_kernels.errors import Invalid
from tests.ops.case import run
from tests.ops.table.elementwise import erf

COUNT = 200_000
# Five standard errors of a mean or a correlation.
NOISE = 5 / math.sqrt(COUNT)


def drawn(engine, op, shape=(COUNT,), **attrs):
    return run(engine, op, {}, shape=list(shape), **attrs).astype(np.float64)


@pytest.mark.parametrize(
    ("op", "attrs", "cdf"),
    [
        ("uniform", {"min": -2, "max": 6}, lambda x: (x + 2) / 8),
        ("normal", {"mean": 3, "std": 2}, lambda x: (1 + erf((x - 3) / 2 / math.sqrt(2))) / 2),
    ],
)
def test_draws_follow_their_distribution(engine, op, attrs, cdf):
    quantiles = cdf(np.sort(drawn(engine, op, seed=1, **attrs)))
    # Kolmogorov and Smirnov's bound, which a true sample passes 999 times in 1000.
    assert abs(quantiles - np.arange(COUNT) / COUNT).max() < 1.95 / math.sqrt(COUNT)


def test_normal_has_its_tails(engine):
    x = drawn(engine, "normal", [20 * COUNT], seed=2)
    expected = x.size * math.erfc(4 / math.sqrt(2))
    assert np.isfinite(x).all()
    assert abs((abs(x) > 4).sum() - expected) < 5 * math.sqrt(expected)


@pytest.mark.parametrize("op", ["uniform", "normal"])
def test_neighbouring_draws_and_seeds_are_unrelated(engine, op):
    streams = [drawn(engine, op, [COUNT + 16], seed=seed) for seed in (0, 1, 2, 2**32, -1)]
    shifted = [stream[lag : lag + COUNT] for stream in streams for lag in (0, 1, 2, 16)]
    assert abs(np.corrcoef(shifted) - np.eye(len(shifted))).max() < NOISE


@pytest.mark.parametrize("op", ["uniform", "normal"])
def test_a_draw_depends_only_on_its_seed_and_position(engine, op):
    stream = drawn(engine, op, seed=3)
    for shape in ([], [1], [37], [7, 33, 5], [COUNT]):
        assert drawn(engine, op, shape, seed=3).ravel().tolist() == stream[: math.prod(shape)].tolist()


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_never_takes_uniform_outside_its_range(engine, dtype):
    for low, high in ((0, 1), (100.1, 102), (-6e4, 6e4)):
        x = drawn(engine, "uniform", min=low, max=high, dtype=dtype)
        assert low <= x.min() < x.max() < high


@pytest.mark.parametrize(
    ("op", "attrs"),
    [("uniform", {"min": 2, "max": 1}), ("uniform", {"max": math.inf}), ("normal", {"std": -1})],
)
def test_an_impossible_distribution_is_refused(engine, op, attrs):
    with pytest.raises(Invalid, match=f"^{op}"):
        drawn(engine, op, **attrs)
