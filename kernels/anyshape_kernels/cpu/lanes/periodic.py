"""Functions of what is left of an argument after whole periods."""

from __future__ import annotations

from anyshape_kernels.cpu.lanes.arithmetic import copysign, trunc
from anyshape_kernels.cpu.lanes.features import FMA
from anyshape_kernels.cpu.lanes.floats import MANTISSA, PI, nearest_multiple, pieces, polynomial, subtract_multiple
from anyshape_kernels.cpu.lanes.memory import through_libm
from anyshape_kernels.cpu.lanes.vector import Vec, fma, select, unless

# By width: the largest argument reduced in lanes, and the widths of the pieces of pi / 2 that this takes.
# Without a fused multiply-add, each piece but the last must leave room for an exact product.
_REDUCTION = (
    {32: (2.0**20, (24, 24, 24)), 64: (2.0**40, (53, 53, 53))}
    if FMA
    else {32: (2.0**12, (12, 12, 12, 24)), 64: (2.0**20, (33, 33, 33, 53))}
)

# fmt: off
# (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2 in terms of r^2, for |r| <= 0.83: pi / 4, and the slack of a large x.
_SIN = {
    32: (-0.16666651, 0.008331911, -0.00019481334),
    64: (
        -0.166666666666666, 0.008333333333314319, -0.00019841269823422448, 2.7557311516805547e-06,
        -2.505042465162113e-08, 1.5877910340361994e-10,
    ),
}
_COS = {
    32: (-0.5, 0.041666638, -0.0013886951, 2.4392235e-05),
    64: (
        -0.5, 0.04166666666666652, -0.001388888888886068, 2.480158728141228e-05, -2.7557312109836045e-07,
        2.0875429895553543e-09, -1.1345020343284624e-11,
    ),
}
# fmt: on


def _sine(size: Vec, quarter_turns: int) -> Vec:
    """sin(size + quarter_turns * pi / 2)."""
    n, whole = nearest_multiple(size, PI / 2)
    r = subtract_multiple(size, n, pieces(PI / 2, _REDUCTION[size.bits][1]))
    z = r * r
    quadrant = whole + quarter_turns
    wave = select((quadrant & 1).eq(0), fma(r * z, polynomial(z, _SIN), r), fma(z, polynomial(z, _COS), 1))
    return _flip(wave, quadrant << size.bits - 2)


def _flip(x: Vec, sign: Vec) -> Vec:
    """Negates x where the integer `sign` is negative."""
    return (x.as_int() ^ sign & -(1 << x.bits - 1)).view(x.dtype)


def _mend_large(name: str, x: Vec, result: Vec) -> Vec:
    """Only the large lanes change, so that no result depends on its neighbours."""
    large = abs(x) > _REDUCTION[x.bits][0]
    return unless(large, lambda: select(large, through_libm(name, x), result), lambda: result)


def sin(x: Vec) -> Vec:
    return _mend_large("sin", x, _flip(_sine(abs(x), 0), x.as_int()))


def cos(x: Vec) -> Vec:
    return _mend_large("cos", x, _sine(abs(x), 1))


def fmod(a: Vec, b: Vec) -> Vec:
    if not FMA:
        return through_libm("fmod", a, b)
    size, period = abs(a), abs(b)
    periods = trunc(size / period)

    def exact() -> Vec:
        # The division may have rounded up to one period too many. Either way the remainder fits, so nothing rounds.
        left = (-periods).apply("fma", period, size)
        return select(size < period, a, copysign(select(left < 0, left + period, left), a))

    return unless(periods >= 2.0 ** MANTISSA[a.bits], lambda: through_libm("fmod", a, b), exact)
