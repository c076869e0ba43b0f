"""The reciprocal of a square root, without the divider where that is the slower way."""

from __future__ import annotations

from anyshape_kernels.cpu.lanes.arithmetic import sqrt
from anyshape_kernels.cpu.lanes.features import AVX2, AVX512, FMA
from anyshape_kernels.cpu.lanes.floats import by_registers
from anyshape_kernels.cpu.lanes.vector import Vec, call, fma, select, unless

# Within this factor of 1, the square of an estimate is a normal number.
_REACH = 2.0**120


def _estimate(x: Vec) -> Vec:
    return Vec(call("llvm.x86.avx.rsqrt.ps.256", x.value.type, x.value), x.dtype)


def rsqrt(x: Vec) -> Vec:
    if x.dtype != "float32" or AVX512 or not (AVX2 and FMA):
        return 1 / sqrt(x)
    # Cut to twelve bits, the estimate has an exact square.
    rough = (by_registers(_estimate, x).as_int() & -(1 << 12)).view(x.dtype)
    error = fma(-x, rough * rough, 1)
    refined = fma(rough * error, fma(error, 3 / 8, 1 / 2), rough)
    is_far = ~((x > 1 / _REACH) & (x < _REACH))
    return unless(is_far, lambda: select(is_far, 1 / sqrt(x), refined), lambda: refined)
