"""Exponentials."""

from __future__ import annotations

import math

from anyshape_kernels.cpu.lanes.arithmetic import integer_power
from anyshape_kernels.cpu.lanes.memory import through_libm
from anyshape_kernels.cpu.lanes.vector import Vec, at_least, at_most, fma


def exp(x: Vec) -> Vec:
    if x.bits == 64:
        return through_libm("exp", x)
    x = at_most(at_least(x, -104.0), 89.0)
    shifted = fma(x, math.log2(math.e), 1.5 * 2**23)
    n = shifted - 1.5 * 2**23
    r = fma(n, 0.693359375 - math.log(2), fma(n, -0.693359375, x))
    p = r.like(1 / 5040)
    for k in range(6, -1, -1):
        p = fma(p, r, 1 / math.factorial(k))
    whole = shifted.as_int() - 0x4B40_0000
    half = whole >> 1
    return p * (half + 127 << 23).view(x.dtype) * (whole - half + 127 << 23).view(x.dtype)


def pow_(a: Vec, b: Vec) -> Vec:
    return through_libm("pow", a, b) if a.kind == "float" else integer_power(a, b)


def fmod(a: Vec, b: Vec) -> Vec:
    return through_libm("fmod", a, b)


def expm1(x: Vec) -> Vec:
    return through_libm("expm1", x)


def log(x: Vec) -> Vec:
    return through_libm("log", x)


def log1p(x: Vec) -> Vec:
    return through_libm("log1p", x)


def log2(x: Vec) -> Vec:
    return through_libm("log2", x)


def sin(x: Vec) -> Vec:
    return through_libm("sin", x)


def cos(x: Vec) -> Vec:
    return through_libm("cos", x)


def tanh(x: Vec) -> Vec:
    return through_libm("tanh", x)


def erf(x: Vec) -> Vec:
    return through_libm("erf", x)
