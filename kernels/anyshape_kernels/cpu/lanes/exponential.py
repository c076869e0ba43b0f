"""The exponential and the functions that level off like it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from anyshape_kernels.cpu.lanes.arithmetic import copysign
from anyshape_kernels.cpu.lanes.features import AVX512
from anyshape_kernels.cpu.lanes.floats import (
    BIAS,
    LN2,
    MANTISSA,
    look_up,
    nearest_multiple,
    pieces,
    polynomial,
    power_of_two,
    scale,
    subtract_multiple,
)
from anyshape_kernels.cpu.lanes.vector import Vec, at_least, at_most, fma, select, unless

# The first piece is short enough that its product with any exponent is exact.
LN2_PIECES = {32: pieces(LN2, (15, 24)), 64: pieces(LN2, (41, 53))}
# Beyond this exp is far past overflow or underflow, yet within what `scale` takes.
EXP_LIMIT = {bits: 1.25 * bias for bits, bias in BIAS.items()}

# fmt: off
# (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2.
_EXP = {
    32: (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646),
    64: (
        0.5000000000000006, 0.16666666666666646, 0.04166666666657612, 0.008333333333361854, 0.0013888888931455616,
        0.00019841269766888344, 2.4801505523041788e-05, 2.755737218999556e-06, 2.762592504800396e-07,
        2.5063262887451045e-08,
    ),
}
# erf(x) / x - 1 in terms of x^2, for |x| <= 1.
_ERF_NEAR = {
    32: (0.12837912, -0.37612325, 0.11280175, -0.026711227, 0.004917484, -0.00056312163),
    64: (
        0.12837916709551256, -0.3761263890318335, 0.11283791670937163, -0.026866170641983916, 0.005223977596839299,
        -0.0008548325484462007, 0.00012055280302554429, -1.4924458321705782e-05, 1.6444014633916577e-06,
        -1.6182594890701384e-07, 1.360911431839169e-08, -7.590776436849659e-10,
    ),
}
# The eighth root of 1 - erf(x) in terms of x - 1, for x from 1 to where erf rounds to 1. The root is smooth enough
# for a short polynomial, and three squarings cost less than an exponential.
_ERF_FAR = {
    32: (0.7935802, -0.26177913, -0.040449485, 0.01865537, 0.0027885244, -0.0015477844, 0.00014468507),
    64: (
        0.7935801874438461, -0.2617790418255828, -0.04045750261182322, 0.018718144279265242, 0.002603547045593627,
        -0.001293594974418412, -2.531630530616576e-05, 5.0861628737707487e-05, -4.5236462222288305e-06,
        -3.972854912700239e-08, -1.3442645006662688e-07, 1.9447235456438362e-08, 1.2626680134623855e-08,
        -5.500192445423574e-09, 1.1167321386944978e-09, -1.4094673614451845e-10, 1.0857531465268396e-11,
        -3.9293130234319635e-13,
    ),
}
# fmt: on
_ERF_LIMIT = {32: 4.0, 64: 6.0}
# Sixteen pieces of this width reach the limit for float32, and its multiples are exact.
_ERF_PIECE = Fraction(17, 64)


def _reduce(x: Vec) -> tuple[Vec, Vec, Vec]:
    """(r, n, n as an integer) with x = r + n ln(2)."""
    n, whole = nearest_multiple(x, LN2)
    return subtract_multiple(x, n, LN2_PIECES[x.bits]), n, whole


def _clamp(x: Vec) -> Vec:
    return at_most(at_least(x, -EXP_LIMIT[x.bits]), EXP_LIMIT[x.bits])


def exp(x: Vec) -> Vec:
    def parts(x: Vec) -> tuple[Vec, Vec, Vec]:
        r, n, whole = _reduce(x)
        return fma(fma(polynomial(r, _EXP), r, 1), r, 1), n, whole

    def anywhere() -> Vec:
        return scale(*parts(_clamp(x)))

    def among_normal_numbers() -> Vec:
        power, _, whole = parts(x)
        return (power.as_int() + (whole << MANTISSA[x.bits])).view(x.dtype)

    if AVX512:
        return anywhere()
    # Without an instruction that scales, adding to the exponent's bits saves a third, and gives the same result.
    return unless(~(abs(x) < (BIAS[x.bits] - 3) * math.log(2)), anywhere, among_normal_numbers)


def exp_of_sum(x: Vec, extra: Vec) -> Vec:
    """exp(x + extra) for an `extra` below the last place of x, close enough that representable results are exact."""
    n, whole = nearest_multiple(_clamp(x), LN2)
    head, tail = LN2_PIECES[x.bits]
    high = fma(n, -head, _clamp(x))
    low = fma(n, -tail, select(abs(x) < EXP_LIMIT[x.bits], extra, 0))
    r = high + low
    return scale(1 + (high + fma(r * r, polynomial(r, _EXP), low)), n, whole)


def _expm1_parts(x: Vec) -> tuple[Vec, Vec]:
    """(q, n) with e^x = 2^n (1 + q)."""
    r, _, whole = _reduce(x)
    return fma(r * r, polynomial(r, _EXP), r), whole


def expm1(x: Vec) -> Vec:
    mantissa = MANTISSA[x.bits]
    q, whole = _expm1_parts(at_most(at_least(x, -mantissa), (BIAS[x.bits] + 1.25) * math.log(2)))
    # Working at half size keeps 2^n finite for every x whose result is.
    half = power_of_two(whole - 1)
    return select(abs(x) < 2.0 ** -(mantissa + 1), x, 2 * fma(half, q, half - 0.5))


def tanh(x: Vec) -> Vec:
    q, whole = _expm1_parts(at_most(2 * abs(x), MANTISSA[x.bits]))
    power = power_of_two(whole)
    grown = fma(power, q, power - 1)
    return copysign(grown / (grown + 2), x)


@functools.cache
def _erf_pieces() -> list[list[float]]:
    """For each power from 0 to 5, its coefficient in the polynomial about each multiple of `_ERF_PIECE`."""
    exact, step = np.vectorize(math.erf), float(_ERF_PIECE)

    def fit(function: Callable[[np.ndarray], np.ndarray], degree: int, start: float) -> list[float]:
        return list(Chebyshev.interpolate(function, degree, (start, step / 2)).convert(kind=Polynomial).coef)

    def about(centre: float) -> list[float]:
        return fit(lambda t: exact(centre + t), 5, -step / 2)

    # The first piece must be accurate relative to a small result, and the last must be 1 itself.
    first, last = [0.0, *fit(lambda t: exact(t) / t, 4, 0)], [1.0, *[0.0] * 5]
    return np.transpose([first, *(about(k * step) for k in range(1, 15)), last]).tolist()


def _erf_by_pieces(size: Vec) -> Vec:
    """Looking coefficients up in registers leaves half the multiplications."""
    n, piece = nearest_multiple(size, _ERF_PIECE)
    offset = subtract_multiple(size, n, [float(_ERF_PIECE)])
    coefficients = [look_up(table, piece) for table in reversed(_erf_pieces())]
    return functools.reduce(lambda total, coefficient: fma(total, offset, coefficient), coefficients)


def erf(x: Vec) -> Vec:
    size = at_most(abs(x), _ERF_LIMIT[x.bits])
    if AVX512 and x.bits == 32:
        return copysign(_erf_by_pieces(size), x)
    near = fma(size, polynomial(size * size, _ERF_NEAR), size)
    root = polynomial(size - 1, _ERF_FAR)
    for _ in range(2):
        root = root * root
    return copysign(select(size < 1, near, fma(-root, root, 1)), x)
