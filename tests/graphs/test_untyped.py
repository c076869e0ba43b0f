import math

import numpy as np
import pytest

from anyshape_kernels.dtypes import FLOATS, HALVES, NUMPY
from anyshape_kernels.errors import Invalid
from anyshape_kernels.untyped import Untyped, round_to, to_array


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1.0, -128, 127, True], "int8", [1, -128, 127, 1]),
        ([2**53 + 1, 1.0, str(-(2**63))], "int64", [2**53 + 1, 1, -(2**63)]),
        ([True, 0, 1.0], "bool", [True, False, True]),
        ([], "uint8", []),
        ([1e39, -(10**400), "Infinity", 2], "float32", [math.inf, -math.inf, math.inf, 2]),
        ([65519.99, 65520], "float16", [65504, math.inf]),
        # Each of these is a tie only after it has been rounded to float64 or float32.
        ([2**60 + 2**36 + 1], "float32", [2**60 + 2**37]),
        ([2**60 + 2**52 + 1], "bfloat16", [2**60 + 2**53]),
        ([1 + 2**-8 + 2**-40], "bfloat16", [1 + 2**-7]),
        ([7.038531e-26], "float32", [7.038530691851209e-26]),
        ([1 + 2**-24, 2**24 + 1], "float32", [1, 2**24]),
    ],
)
def test_values_that_fit(values, dtype, expected):
    array = to_array(values, dtype)
    assert array.dtype == NUMPY[dtype]
    assert array.tolist() == expected


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, "int8"),
        (300, "uint8"),
        (-1, "uint8"),
        (2, "bool"),
        (2**63, "int64"),
        (2.0**63, "int64"),
        pytest.param(10**5000, "int64", id="huge"),
        ("NaN", "int32"),
        (math.inf, "int64"),
        (None, "float32"),
        ("1.5", "float32"),
        ("false", "bool"),
        ([1], "float32"),
        ({}, "int32"),
    ],
)
def test_values_that_do_not_fit_are_refused_with_their_position(value, dtype):
    with pytest.raises(Invalid, match="at position 1"):
        to_array([0, value], dtype)


@pytest.mark.parametrize("dtype", HALVES)
def test_every_half_midpoint_rounds_to_the_nearer_side(dtype):
    with np.errstate(invalid="ignore"):
        halves = np.arange(0x8000, dtype=np.uint16).view(NUMPY[dtype]).astype(np.float64)
    halves = halves[np.isfinite(halves)]
    below, above = halves[:-1], halves[1:]
    middle = (below + above) / 2
    even = np.where(np.arange(len(middle)) % 2, above, below)
    for numbers, expected in ((np.nextafter(middle, 0), below), (np.nextafter(middle, np.inf), above), (middle, even)):
        for sign in (1, -1):
            np.testing.assert_array_equal(round_to(sign * numbers, dtype).astype(np.float64), sign * expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_signed_zero_survive(dtype):
    nan, zero, tiny = to_array(["NaN", -0.0, -5e-324], dtype).astype(np.float64)
    assert np.isnan(nan) and np.signbit(zero) and np.signbit(tiny)


@pytest.mark.parametrize(
    ("values", "kind"),
    [([True], "bool"), ([True, 2], "int"), (["9007199254740993"], "int"), ([1, "NaN"], "float"), ([], "float")],
)
def test_the_data_decides_the_kind(values, kind):
    assert Untyped(values, (len(values),)).kind == kind
