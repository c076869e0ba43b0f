"""Logarithms and powers.

With x = 2^e * m and s = (m - 1) / (m + 1), log(x) = e ln(2) + 2 atanh(s), and s lies in [-1/7, 1/5].
"""

from __future__ import annotations

import math

from anyshape_kernels.cpu.lanes.arithmetic import integer_power, trunc
from anyshape_kernels.cpu.lanes.exponential import LN2_PIECES, exp, exp_of_sum
from anyshape_kernels.cpu.lanes.features import FMA
from anyshape_kernels.cpu.lanes.floats import LN2, decompose, polynomial
from anyshape_kernels.cpu.lanes.memory import through_libm
from anyshape_kernels.cpu.lanes.vector import Vec, fma, select

# fmt: off
# (2 atanh(s) - 2 s) / s^3 in terms of s^2, for |s| <= 1/5.
_ATANH = {
    32: (0.6666695, 0.3995772, 0.3036235),
    64: (
        0.6666666666667271, 0.3999999999616057, 0.285714293954435, 0.22222138491352675, 0.18186356421620933,
        0.15250182485434655, 0.1536823280378136,
    ),
}
# (2 atanh(s) - 2 s - 2 s^3 / 3) / s^5, likewise.
_ATANH_TAIL = {
    64: (
        0.39999999999999725, 0.2857142857157728, 0.22222222191259677, 0.18181821524711578, 0.1538440672105665,
        0.1334114245819871, 0.1159238739401036, 0.1257126484072913,
    ),
}
# fmt: on


def _log_near_one(m: Vec) -> Vec:
    f = m - 1
    s = f / (m + 1)
    z = s * s
    # 2 s = f - s f, and f is exact, so only a small correction carries the error of s.
    return fma(s, fma(z, polynomial(z, _ATANH), -f), f)


def log(x: Vec) -> Vec:
    e, m = decompose(x)
    return fma(e, math.log(2), _log_near_one(m))


def log2(x: Vec) -> Vec:
    e, m = decompose(x)
    return fma(_log_near_one(m), float(1 / LN2), e)


def log1p(x: Vec) -> Vec:
    total = x + 1
    lost = (x - (total - 1)) / total
    return select(x.eq(0), x, log(total) + select(lost.is_nan, 0, lost))


def _product(a: Vec, b: Vec | float) -> tuple[Vec, Vec]:
    """The rounded product and exactly what the rounding lost."""
    high = a * b
    return high, a.apply("fma", b, -high)


def _sum(larger: Vec, smaller: Vec) -> tuple[Vec, Vec]:
    high = larger + smaller
    return high, smaller - (high - larger)


def _long_log(x: Vec) -> tuple[Vec, Vec]:
    """log(x) as the sum of two float64, good to 63 bits: a power multiplies its error by up to 745."""
    e, m = decompose(x)
    f, (divisor, divisor_low) = m - 1, _sum(m.like(1), m)
    inverse = 1 / divisor
    s = f * inverse
    s_low = fma(-s, divisor_low, (-s).apply("fma", divisor, f)) * inverse

    square, square_low = _product(s, s)
    cube, cube_low = _product(square, s)
    two_thirds, two_thirds_low = 2 / 3, 2.0**-53 / 3
    third, low = _product(cube, two_thirds)
    low = fma(cube, two_thirds_low, fma(fma(square_low, s, cube_low), two_thirds, low))
    low = fma(2 * s_low, fma(square, square + 1, 1), low)
    low = fma(cube * square, polynomial(square, _ATANH_TAIL), low)

    ln2, ln2_low = LN2_PIECES[64]
    high, first_loss = _sum(e * ln2, 2 * s)
    high, second_loss = _sum(high, third)
    high, low = _sum(high, fma(e, ln2_low, first_loss + second_loss) + low)
    return select(abs(e) < math.inf, high, e), low


def pow_(base: Vec, exponent: Vec) -> Vec:
    if base.kind != "float":
        return integer_power(base, exponent)
    size = abs(base)
    if base.bits == 32:
        result = exp(exponent.to("float64") * log(size.to("float64"))).to("float32")
    elif FMA:
        logarithm, logarithm_low = _long_log(size)
        high, low = _product(exponent, logarithm)
        result = exp_of_sum(high, fma(exponent, logarithm_low, low))
    else:
        return through_libm("pow", base, exponent)

    whole = trunc(exponent).eq(exponent)
    odd = whole & trunc(exponent * 0.5).ne(exponent * 0.5)
    result = select(exponent.eq(0) | base.eq(1) | (base.eq(-1) & whole), 1, result)
    result = select(odd & (base.as_int() < 0), -result, result)
    return select(~whole & (base < 0) & (base > -math.inf), math.nan, result)
