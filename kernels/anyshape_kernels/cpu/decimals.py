"""Reads one JSON number from text: an exact int64, or the nearest float64.

The rounding is Eisel and Lemire's method. For up to 19 digits, a power of five cut to 128 bits always decides it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, types, uint64
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic

from anyshape_kernels.cpu.jit import inlined, inner

DECLINED, FLOAT, INTEGER = -1, 0, 1
MOST_DIGITS = 19
# Beyond these powers of ten, no such number is a normal float64.
LEAST_POWER, GREATEST_POWER = -326, 308
MINUS, PLUS, POINT, ZERO, NINE, SMALL_E, CAPITAL_E = b"-+.09eE"
EACH_BYTE = 0x0101010101010101
ZEROS, PAST_NINE, TOP_BITS = (np.uint64(byte * EACH_BYTE) for byte in (ZERO, 0x80 - 10, 0x80))
TENS = np.array([10**power for power in range(9)], np.uint64)


def _leading_words(power: int) -> tuple[int, int]:
    """The first 128 bits of 5^power. They are rounded up for the divisors that fit a word, which can divide exactly."""
    five = 5 ** abs(power)
    bits = five.bit_length()
    leading = (five << 128) >> bits if power >= 0 else (1 << bits + 127) // five + (bits <= 64)
    return divmod(leading, 1 << 64)


FIVES = np.array([_leading_words(power) for power in range(LEAST_POWER, GREATEST_POWER + 1)], np.uint64)


@intrinsic
def eight_bytes(context: Any, text: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.gep(args[0], [args[1]]), typ=ir.IntType(64), align=1)

    return types.uint64(text, types.int64), generate


@intrinsic
def high_product(context: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(arg, wide) for arg in args))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate


@inner
def value_of(digits: Any) -> Any:
    """Of eight digits, one a byte with the first lowest. Neighbours join into twos, fours and then the whole."""
    twos = (digits * uint64(10 << 8 | 1) >> uint64(8)) & uint64(0x00FF00FF00FF00FF)
    fours = (twos * uint64(100 << 16 | 1) >> uint64(16)) & uint64(0x0000FFFF0000FFFF)
    return fours * uint64(10_000 << 32 | 1) >> uint64(32)


@inner
def append_digits(text: Any, at: int, number: Any) -> tuple[int, Any]:
    """Where the digits at `at` end, and `number` followed by them, modulo 2^64."""
    while True:
        digits = eight_bytes(text, at) ^ ZEROS
        others = (digits + PAST_NINE | digits) & TOP_BITS
        if others:
            count = int64(trailing_zeros(others)) >> 3
            return at + count, number * TENS[count] + value_of(digits << uint64(56 - 8 * count) << uint64(8))
        at, number = at + 8, number * TENS[8] + value_of(digits)


@inner
def nearest_bits(digits: Any, power: int) -> int:
    """The bits of the float64 nearest to digits * 10^power, if that is zero, or normal and below 2^1023."""
    if digits == 0:
        return 0
    if not LEAST_POWER <= power <= GREATEST_POWER:
        return DECLINED
    spare = leading_zeros(digits)
    digits <<= spare
    row = uint64(power - LEAST_POWER)
    high, low = high_product(digits, FIVES[row, 0]), digits * FIVES[row, 0]
    # The power's second word matters only if its carry can reach the bits that are kept.
    if high & uint64(0x1FF) == uint64(0x1FF):
        more = high_product(digits, FIVES[row, 1])
        low += more
        high += uint64(low < more)
    top = high >> uint64(63)
    dropped = top + uint64(9)
    halves = high >> dropped  # 53 bits, and one to round by
    # 217706 / 2^16 is log2(10). The leading bit of `halves` adds the last 1 to this exponent.
    exponent = (217706 * power >> 16) + 1085 + int64(top) - int64(spare)
    if not 0 <= exponent < 2045:
        return DECLINED
    # Only with these powers can the number lie just between two floats. It then goes to the even one.
    if low <= uint64(1) and -4 <= power <= 23 and halves << dropped == high and halves & uint64(3) == uint64(1):
        halves -= uint64(1)
    return (exponent << 52) + int64(halves + uint64(1) >> uint64(1))


@inner
def read_exponent(text: Any, at: int) -> tuple[int, int]:
    """Where the exponent after an `e` ends, and its value."""
    first = at + (text[at] == MINUS or text[at] == PLUS)
    end, size = append_digits(text, first, uint64(0))
    return end if 0 < end - first <= 4 else DECLINED, -int64(size) if text[at] == MINUS else int64(size)


@inlined
def read_number(text: Any, at: int) -> tuple[int, int, int]:
    """Where the number at `at` ends, its 64 bits, and its kind. Reads up to 8 bytes past its end.

    The kind is DECLINED for what is no number, has too many digits, or is out of range. The end does not depend on the
    bits, so the processor can start on the next number before it has rounded this one.
    """
    negative = int64(text[at] == MINUS)
    at = first = at + negative
    digits = uint64(0)
    while ZERO <= text[at] <= NINE:
        at, digits = at + 1, digits * uint64(10) + uint64(text[at] - ZERO)
    whole_end, count, power = at, at - first, 0
    if count == 0 or (count > 1 and text[first] == ZERO):
        return at, 0, DECLINED
    if text[at] == POINT:
        at, digits = append_digits(text, at + 1, digits)
        power = whole_end + 1 - at
        if power == 0:
            return at, 0, DECLINED
        count -= power
    while count > MOST_DIGITS:
        if text[first] != ZERO and text[first] != POINT:
            return at, 0, DECLINED
        first, count = first + 1, count - (text[first] == ZERO)
    if text[at] == SMALL_E or text[at] == CAPITAL_E:
        at, exponent = read_exponent(text, at + 1)
        if at == DECLINED:
            return at, 0, DECLINED
        power += exponent
    elif at == whole_end:
        return at, int64(digits) * (1 - 2 * negative), DECLINED if int64(digits) < 0 else INTEGER
    bits = nearest_bits(digits, power)
    return at, bits | negative << 63, DECLINED if bits == DECLINED else FLOAT
