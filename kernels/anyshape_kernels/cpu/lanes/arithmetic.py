"""The scalar functions that need no approximation."""

from __future__ import annotations

from anyshape_kernels.cpu.lanes.floats import is_over_51_bits, small_to_float64, small_to_int64
from anyshape_kernels.cpu.lanes.vector import Vec, repeat, select, unless

_HALF_SIGN = 1 << 15


def add(a: Vec, b: Vec) -> Vec:
    return a | b if a.kind == "bool" else a + b


def sub(a: Vec, b: Vec) -> Vec:
    return a - b


def mul(a: Vec, b: Vec) -> Vec:
    return a * b


def div(a: Vec, b: Vec) -> Vec:
    return a / b


def neg(a: Vec) -> Vec:
    return (a.as_uint() ^ _HALF_SIGN).view(a.dtype) if a.kind == "half" else -a


def abs_(a: Vec) -> Vec:
    return (a.as_uint() & _HALF_SIGN - 1).view(a.dtype) if a.kind == "half" else abs(a)


def _unless_nan(a: Vec, chosen: Vec) -> Vec:
    """The fence keeps the choice one instruction, which passes on a NaN in its second operand only."""
    return select(a.is_nan, a, chosen.fenced()) if a.kind == "float" else chosen


def maximum(a: Vec, b: Vec) -> Vec:
    return _unless_nan(a, select(a > b, a, b))


def minimum(a: Vec, b: Vec) -> Vec:
    return _unless_nan(a, select(a < b, a, b))


COMBINE = {"add": add, "mul": mul, "maximum": maximum, "minimum": minimum}


def copysign(a: Vec, b: Vec) -> Vec:
    return a.apply("copysign", b)


def floor(a: Vec) -> Vec:
    return a.apply("floor")


def ceil(a: Vec) -> Vec:
    return a.apply("ceil")


def rint(a: Vec) -> Vec:
    return a.apply("rint")


def trunc(a: Vec) -> Vec:
    return a.apply("trunc")


def sqrt(a: Vec) -> Vec:
    return a.apply("sqrt")


def quot(a: Vec, b: Vec) -> Vec:
    # The two divisors that can trap are also the two for which the product is the answer.
    traps = b.eq(0) | b.eq(-1) if a.kind == "int" else b.eq(0)
    divisor = select(traps, 1, b)

    # No CPU divides integer vectors, but a float with bits to spare never rounds up to the next whole number.
    if a.bits == 64:
        quotient = unless(
            is_over_51_bits(a) | is_over_51_bits(divisor),
            lambda: a // divisor,
            lambda: small_to_int64(trunc(small_to_float64(a) / small_to_float64(divisor))),
        )
    else:
        real, whole = ("float64", a.dtype) if a.bits == 32 else ("float32", "int32")
        quotient = (a.to(real) / divisor.to(real)).to(whole).to(a.dtype)
    return select(traps, a * b, quotient)


def rem(a: Vec, b: Vec) -> Vec:
    return select(b.eq(0), 0, a - quot(a, b) * b)


def integer_power(base: Vec, exponent: Vec) -> Vec:
    def square(result: Vec, factor: Vec, left: Vec) -> tuple[Vec, Vec, Vec]:
        return select((left & 1).ne(0), result * factor, result), factor * factor, left >> 1

    # With a negative exponent only the bases 1 and -1 survive truncation, and for them only its parity counts.
    negative = exponent < 0
    start = select(negative & abs(base).ne(1), 0, base.like(1))
    bits = select(negative, exponent & 1, exponent).as_uint()
    return repeat(lambda _result, _factor, left: left.ne(0).any(), square, start, base, bits)[0]


def shl(a: Vec, b: Vec) -> Vec:
    return a << (b & a.bits - 1)


def shr(a: Vec, b: Vec) -> Vec:
    return (a.as_uint() >> (b.as_uint() & a.bits - 1)).view(a.dtype)


def and_(a: Vec, b: Vec) -> Vec:
    return a & b


def or_(a: Vec, b: Vec) -> Vec:
    return a | b


def xor(a: Vec, b: Vec) -> Vec:
    return a ^ b


def not_(a: Vec) -> Vec:
    return ~a


def eq(a: Vec, b: Vec) -> Vec:
    return a.eq(b)


def ne(a: Vec, b: Vec) -> Vec:
    return a.ne(b)


def lt(a: Vec, b: Vec) -> Vec:
    return a < b


def le(a: Vec, b: Vec) -> Vec:
    return a <= b
