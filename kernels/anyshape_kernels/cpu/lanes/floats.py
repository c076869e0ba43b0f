"""What the approximations share: polynomials, long constants, and taking floats apart and putting them together."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from llvmlite import ir

from anyshape_kernels.cpu.lanes.features import AVX512, REGISTER_BYTES
from anyshape_kernels.cpu.lanes.vector import Vec, call, constant, fma, numbers, select

# By width: the stored bits of the mantissa, and the exponent's bias.
MANTISSA = {32: 23, 64: 52}
BIAS = {32: 127, 64: 1023}
# With this added, a float that is not too large is rounded, and holds its whole part in the low bits.
_SHIFTER = {bits: 1.5 * 2.0**mantissa for bits, mantissa in MANTISSA.items()}

PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944592")
LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680009")


def polynomial(x: Vec, coefficients: Mapping[int, Sequence[float]]) -> Vec:
    """`coefficients` has those for each width, lowest power first. All are minimax fits."""
    *lower, highest = coefficients[x.bits]
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total


def pieces(number: Fraction, widths: Sequence[int]) -> list[float]:
    """Floats with so many significant bits each, whose sum is `number` to the sum of the widths."""
    found = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(number)[1] - width)
        piece = round(number / unit) * unit
        found.append(float(piece))
        number -= piece
    return found


def nearest_multiple(x: Vec, step: Fraction) -> tuple[Vec, Vec]:
    """x / step rounded to a whole number, both as a float and in the low bits of an integer."""
    shifter = _SHIFTER[x.bits]
    shifted = fma(x, float(1 / step), shifter)
    return shifted - shifter, shifted.as_int()


def is_over_51_bits(whole: Vec) -> Vec:
    """Only AVX-512 converts vectors of int64, but smaller ones can go by way of the shifter."""
    return ((whole + (1 << 51)).as_uint() >> 52).ne(0)


def small_to_float64(whole: Vec) -> Vec:
    shifter = constant(_SHIFTER[64], "float64", whole.n)
    return (whole + shifter.as_int()).view("float64") - shifter


def small_to_int64(whole: Vec) -> Vec:
    return (whole + _SHIFTER[64]).as_int() - whole.like(_SHIFTER[64]).as_int()


def subtract_multiple(x: Vec, n: Vec, step: Sequence[float]) -> Vec:
    for piece in step:
        x = fma(n, -piece, x)
    return x


def power_of_two(whole: Vec) -> Vec:
    """Reads only the low bits of the integer `whole`, which must give a normal number."""
    return (whole + BIAS[whole.bits] << MANTISSA[whole.bits]).view(f"float{whole.bits}")


def scale(x: Vec, n: Vec, whole: Vec) -> Vec:
    """x * 2^n for an n from `nearest_multiple` of up to twice the bias; rounds once into subnormals and infinity."""
    if AVX512:
        return _avx512("scalef", x, n)
    half = whole.as_uint() >> 1
    return x * power_of_two(half) * power_of_two(whole.as_uint() - half)


def decompose(x: Vec) -> tuple[Vec, Vec]:
    """(e, m) with x = 2^e * m and m in [0.75, 1.5). For 0 and infinity e is log(x); below 0, e or m is NaN."""
    if AVX512:
        m = _avx512("getmant", x, mode=0b1111)
        return _avx512("getexp", x) - _avx512("getexp", m), m
    mantissa = MANTISSA[x.bits]
    subnormal = x < 2.0 ** (1 - BIAS[x.bits])
    bits = select(subnormal, x * 2.0**mantissa, x).as_int()
    whole = bits - x.like(0.75).as_int() >> mantissa
    e = whole.to("int32").to(x.dtype) - select(subnormal, x.like(mantissa), 0)
    unusual = select(x.eq(0), -math.inf, select(x > 0, x, math.nan))
    return select((x > 0) & (x < math.inf), e, unusual), (bits - (whole << mantissa)).view(x.dtype)


def look_up(table: Sequence[float], index: Vec) -> Vec:
    """One of 16 float32 numbers for each lane, by the low bits of its int32 `index`. Needs AVX-512."""
    entries = numbers(table, "float32").value
    return by_registers(
        lambda part: Vec(call("llvm.x86.avx512.permvar.sf.512", entries.type, entries, part.value), "float32"), index
    )


def _avx512(instruction: str, *operands: Vec, mode: int | None = None) -> Vec:
    def apply(x: Vec, *others: Vec) -> Vec:
        arguments = [v.value for v in (x, *others)] + ([] if mode is None else [ir.IntType(32)(mode)])
        every_lane, usual_rounding = ir.IntType(x.n)(-1), ir.IntType(32)(4)
        name = f"llvm.x86.avx512.mask.{instruction}.{'ps' if x.bits == 32 else 'pd'}.512"
        return Vec(call(name, x.value.type, *arguments, x.value, every_lane, usual_rounding), x.dtype)

    return by_registers(apply, *operands)


def by_registers(instruction: Callable[..., Vec], *operands: Vec) -> Vec:
    """Applies an instruction on whole registers to any number of lanes."""
    n, width = operands[0].n, 8 * REGISTER_BYTES // operands[0].bits
    if n > width:
        low, high = (
            by_registers(instruction, *(v.shuffle(range(start, start + n // 2)) for v in operands))
            for start in (0, n // 2)
        )
        return low.shuffle(range(n), high)
    if n < width:
        return instruction(*(v.shuffle([lane % n for lane in range(width)]) for v in operands)).shuffle(range(n))
    return instruction(*operands)
