"""Integer arithmetic and conversions, where an answer is either exact or wrong."""

import itertools
import operator

import numpy as np
import pytest

from anyshape_kernels.dtypes import NUMPY
from tests.ops.case import run
from tests.ops.judge import assert_close

INF, NAN = np.inf, np.nan


def wrapped(numbers, dtype):
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype).tolist()


def pairs(left, right, dtype):
    x, y = np.array(list(itertools.product(left, right)), dtype).T
    return {"x": x.copy(), "y": y.copy()}


def truncated(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
@pytest.mark.parametrize(
    ("op", "attrs", "python"),
    [
        ("floor_divide", {}, operator.floordiv),
        ("remainder", {}, operator.mod),
        ("divide", {"rounding_mode": "trunc"}, truncated),
    ],
)
def test_integer_division_is_python_s_at_every_sign_and_limit(engine, op, attrs, python, dtype):
    limits = np.iinfo(dtype)
    divisors = [limits.min, limits.min + 1, -11, -3, -1, 1, 3, 11, limits.max]
    inputs = pairs([0, -33, 33, *divisors], divisors, dtype)
    want = map(python, inputs["x"].tolist(), inputs["y"].tolist())
    assert run(engine, op, inputs, **attrs).tolist() == wrapped(want, dtype)


@pytest.mark.parametrize(("op", "python"), [("floor_divide", operator.floordiv), ("remainder", operator.mod)])
def test_float_division_is_python_s_at_every_sign_and_infinity(engine, op, python):
    inputs = pairs([-INF, -1e18, -7.5, -1, 0, 1, 6, 1e18, INF], [-INF, -2.5, -0.1, 0.1, 3, INF], "float64")
    assert_close(run(engine, op, inputs), list(map(python, inputs["x"].tolist(), inputs["y"].tolist())))


def test_integer_powers_keep_every_digit_and_wrap(engine):
    inputs = pairs([-5, -1, 0, 1, 3, 11, 3_037_000_499], [0, 1, 2, 18, 27, 64, 2**40 + 1], "int64")
    want = [pow(x, y, 2**64) for x, y in zip(inputs["x"].tolist(), inputs["y"].tolist())]
    assert run(engine, "pow", inputs).tolist() == wrapped(want, "int64")


BIG = 2**60 + 1


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "want"),
    [
        ("add", {"x": [BIG, -BIG], "y": BIG}, {"alpha": 2}, [3 * BIG, BIG]),
        ("scale", {"x": [BIG, 0]}, {"scale": 3, "bias": BIG}, [4 * BIG, BIG]),
        ("clip", {"x": [BIG + 1, BIG - 1]}, {"max": BIG}, [BIG, BIG - 1]),
        ("round", {"x": [BIG, -BIG]}, {}, [BIG, -BIG]),
        ("equal", {"x": [BIG, BIG - 1], "y": BIG}, {}, [True, False]),
        ("sum", {"x": [BIG, 2, 4]}, {}, BIG + 6),
        ("prod", {"x": [BIG, 3]}, {}, 3 * BIG),
        ("cumsum", {"x": [BIG, 2]}, {}, [BIG, BIG + 2]),
        ("argmax", {"x": [BIG, BIG + 1, BIG]}, {}, 1),
        ("argsort", {"x": [BIG + 1, BIG, BIG - 1]}, {}, [2, 1, 0]),
        ("matmul", {"x": [BIG, 1], "y": [3, 2]}, {}, 3 * BIG + 2),
        ("arange", {}, {"start": BIG, "end": BIG + 3}, [BIG, BIG + 1, BIG + 2]),
        ("full", {}, {"shape": [2], "fill_value": BIG, "dtype": "int64"}, [BIG, BIG]),
    ],
)
def test_int64_never_passes_through_a_float(engine, op, inputs, attrs, want):
    arrays = {name: np.array(x) if isinstance(x, list) else x for name, x in inputs.items()}
    assert run(engine, op, arrays, **attrs).tolist() == want


@pytest.mark.parametrize(("half", "other"), [("bfloat16", "float16"), ("float16", "bfloat16")])
def test_every_half_converts_by_value_and_not_by_bits(engine, half, other):
    x = np.arange(2**16, dtype=np.uint16).view(NUMPY[half])
    with np.errstate(all="ignore"):
        wide = x.astype(np.float32)
        midpoints = wide[:-1] / 2 + wide[1:] / 2
        for source, dtype in ((x, "float32"), (x, other), (midpoints, half)):
            got = run(engine, "cast", {"x": source}, dtype=dtype)
            want = source.astype(np.float32).astype(NUMPY[dtype])
            np.testing.assert_array_equal(got.astype(np.float32), want.astype(np.float32))


@pytest.mark.parametrize(
    ("source", "values", "dtype", "want"),
    [
        ("int32", [-3, 0, 257, 40_000_000], "bfloat16", [-3, 0, 256, 40_108_032]),
        ("bfloat16", [-2.75, 300, -300, NAN, INF], "int8", [-2, 127, -128, 0, 127]),
        ("float32", [2.0**63, -1e30, NAN, -0.9], "int64", [2**63 - 1, -(2**63), 0, 0]),
        ("int64", [257, -1, 2**40], "uint8", [1, 255, 0]),
        # Just past a tie, by less than float32 can see: going through float32 would round twice, and down.
        ("float64", [1 + 2**-8 + 2**-40, 1 + 2**-8], "bfloat16", [1 + 2**-7, 1]),
        ("float64", [1 + 2**-11 + 2**-40, 1 + 2**-11], "float16", [1 + 2**-10, 1]),
    ],
)
def test_a_cast_rounds_once_saturates_floats_and_wraps_integers(engine, source, values, dtype, want):
    assert run(engine, "cast", {"x": np.array(values, NUMPY[source])}, dtype=dtype).tolist() == want
