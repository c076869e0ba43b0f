"""The approximated functions, against references in higher precision."""

import functools
import math

import numpy as np
import pytest

from tests.cpu.lanes_harness import assert_same, edges, pairs, patterns, pointwise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

UNARY = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "sin", "cos", "tanh")}
UNARY["rsqrt"] = lambda x: 1 / np.sqrt(x)
UNARY["erf"] = np.vectorize(math.erf, otypes=[float])
WIDER = {"float32": np.float64, "float64": np.longdouble}
each_dtype = pytest.mark.parametrize("dtype", WIDER)


@functools.cache
def functions(dtype):
    formulas = [f"{name}(a)" for name in UNARY] + ["pow_(a, b)"]
    return pointwise(dict.fromkeys(formulas, dtype), dtype, 8)


def ulps(got, exact):
    """The error of each value; infinite where a NaN, an infinity or the sign of a zero is wrong."""
    nearest = exact.astype(got.dtype)
    spacing = np.spacing(np.minimum(abs(nearest), np.finfo(got.dtype).max * 0.75))
    error = np.nan_to_num(abs(got - exact) / spacing, nan=np.inf)
    error[(got == nearest) & np.isinf(got) | np.isnan(got) & np.isnan(nearest)] = 0
    error[(nearest == 0) & (np.signbit(got) != np.signbit(nearest))] = np.inf
    return error


def arguments(dtype, count, rng):
    info = np.finfo(dtype)
    thresholds = np.log(np.array([info.max, info.tiny, info.smallest_subnormal], float))
    parts = [
        edges(dtype),
        patterns(dtype, count, rng),
        rng.uniform(-7, 7, count),
        rng.choice([-1, 1], count) * 2 ** rng.uniform(-60, 45, count),
        rng.choice([-1, 1], count) + rng.normal(size=count) * 2 ** rng.uniform(-50, 0, count),
        rng.choice(thresholds, count) + rng.normal(size=count) * 2 ** rng.uniform(-20, 2, count),
        np.rint(2 ** rng.uniform(0, 42, count)) * (np.pi / 2),
    ]
    return np.concatenate(parts, dtype=dtype)


def powers(dtype, count, rng):
    """Random pairs nearly all overflow, so most exponents here are chosen to land within range."""
    bases, exponents = pairs(dtype, count, rng)
    more = arguments(dtype, count, rng)
    reach = rng.uniform(-1.2, 1.02, len(more)) * np.finfo(dtype).maxexp / np.log2(abs(more.astype(float)))
    reach = np.where(rng.random(len(more)) < 0.5, np.rint(reach), reach)
    return np.concatenate([bases, more]), np.concatenate([exponents, reach], dtype=dtype)


@each_dtype
@pytest.mark.parametrize("name", UNARY)
def test_within_4_ulp(name, dtype):
    x = arguments(dtype, 10_000, np.random.default_rng(1))
    error = ulps(functions(dtype)(x)[f"{name}(a)"], UNARY[name](x.astype(WIDER[dtype])))
    assert error.max() <= 4, x[error.argmax()]


@each_dtype
def test_pow_within_2_ulp(dtype):
    a, b = powers(dtype, 10_000, np.random.default_rng(2))
    # Widening makes signalling NaNs quiet, as the C library needs for 1 ** NaN.
    error = ulps(functions(dtype)(a, b)["pow_(a, b)"], np.power(a.astype(WIDER[dtype]), b.astype(WIDER[dtype])))
    assert error.max() <= 2, (a[error.argmax()], b[error.argmax()])


@each_dtype
def test_representable_powers_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    whole = [(a, b, a**b) for a in range(-999, 1000) for b in range(54) if abs(a) ** b < limit]
    a, b, want = np.array(whole + [(a * a, 0.5, a) for a in range(4000)], dtype).T.copy()
    assert_same(functions(dtype)(a, b)["pow_(a, b)"], want)


@each_dtype
def test_landmarks_are_exact(dtype):
    at = functions(dtype)(np.array([0, 1, 30, np.inf], dtype))
    assert at["exp(a)"][0] == at["cos(a)"][0] == 1
    assert at["log(a)"][1] == 0
    roots = 2.0 ** np.arange(-70, 64)
    assert functions(dtype)((roots * roots).astype(dtype))["rsqrt(a)"].tolist() == (1 / roots).tolist()
    assert at["tanh(a)"][2:].tolist() == at["erf(a)"][2:].tolist() == [1, 1]
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_same(functions(dtype)(np.ldexp(1.0, exponents).astype(dtype))["log2(a)"], exponents.astype(dtype))


@each_dtype
def test_a_huge_angle_leaves_its_neighbours_alone(dtype):
    x = np.random.default_rng(3).uniform(-100, 100, 4000).astype(dtype)
    mixed = x.copy()
    mixed[::2] = 1e30
    for formula in ("sin(a)", "cos(a)"):
        assert_same(functions(dtype)(mixed)[formula][1::2], functions(dtype)(x)[formula][1::2])


@each_dtype
def test_fmod_is_exact(dtype):
    rng = np.random.default_rng(4)
    fmod = pointwise({"fmod(a, b)": dtype}, dtype, 1)
    b = patterns(dtype, 20_000, rng)
    multiples = b * np.rint(2 ** rng.uniform(0, np.finfo(dtype).nmant + 2, len(b))).astype(dtype)
    for x, y in (pairs(dtype, 20_000, rng), (multiples, b), (np.nextafter(multiples, 0), b)):
        assert_same(fmod(x, y)["fmod(a, b)"], np.fmod(x, y))


@pytest.mark.parametrize("n", [1, 64])
def test_every_lane_count_gives_the_same_bits(n):
    x = arguments("float32", 100, np.random.default_rng(5))
    for formula, got in pointwise({"exp(a)": "float32", "log(a)": "float32"}, "float32", n)(x).items():
        assert_same(got, functions("float32")(x)[formula])
