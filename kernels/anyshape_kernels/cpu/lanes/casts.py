"""Conversions between all dtypes, each with at most one rounding."""

from __future__ import annotations

from llvmlite import ir

from anyshape_kernels.cpu.lanes.features import AVX512, BFLOAT16, F16C, REGISTER_BYTES
from anyshape_kernels.cpu.lanes.floats import by_registers, is_over_51_bits, small_to_float64
from anyshape_kernels.cpu.lanes.vector import (
    ELEMENTS,
    BFloat16Type,
    Vec,
    at_most,
    builder,
    call,
    constant,
    llvm_type,
    select,
    unless,
)

_SUBNORMALS = ir.IntType(32)(0x20)


def cast(v: Vec, dtype: str) -> Vec:
    kind = ELEMENTS[dtype].kind
    if v.dtype == dtype:
        return v
    if v.kind == "half":
        return cast(_from_float16(v) if v.dtype == "float16" else _from_bfloat16(v), dtype)
    if kind == "half":
        return (_to_float16 if dtype == "float16" else _to_bfloat16)(_to_odd_float32(v)).view(dtype)
    if kind == "bool":
        return v.ne(0)
    if v.kind == "bool" and kind == "float":
        return select(v, constant(1, dtype, v.n), 0)
    if v.dtype == "int64" and kind == "float" and v.n > 1 and not AVX512:
        return unless(is_over_51_bits(v), lambda: v.to(dtype), lambda: small_to_float64(v).to(dtype))
    return _saturate(v, dtype) if v.kind == "float" and kind != "float" else v.to(dtype)


def reinterpret(v: Vec, dtype: str) -> Vec:
    """The same bits as another dtype; the lane count follows from the widths."""
    return v.view(dtype)


def _saturate(x: Vec, dtype: str) -> Vec:
    """Written out because LLVM converts lane by lane for `llvm.fptosi.sat`."""
    lowest, highest = ELEMENTS[dtype].limits
    wide = dtype if ELEMENTS[dtype].bits >= 32 else "int32"
    whole = select(x.is_nan, 0, select(x > lowest, x, lowest)).to(wide)
    return select(x >= highest + 1, highest, whole).to(dtype)


def _to_odd_float32(v: Vec) -> Vec:
    """Truncates and sets the last bit if that lost anything, so that a later, coarser rounding is as good as direct."""
    if v.dtype == "float32" or v.bits <= 16:
        return v.to("float32")
    if v.kind != "float" and v.bits == 64:
        odd = (v | (v & 0x7FF) + 0x7FF) & ~0x7FF
        v = select(abs(v.to("float64")) < 2.0**53, v, odd)
    exact = v.to("float64")
    nearest = exact.to("float32")
    back = nearest.to("float64")
    truncated = nearest.as_uint() - (abs(back) > abs(exact)).to("uint32")
    return (truncated | back.ne(exact).to("uint32")).view("float32")


def _from_bfloat16(v: Vec) -> Vec:
    if REGISTER_BYTES != 32 or v.n < 32:
        return (v.as_uint().to("uint32") << 16).view("float32")
    # With the middle quarters of a register exchanged, one unpacking of zeros gives each half. That takes fewer steps,
    # but longer, so it is for vectors of several registers. The fence keeps LLVM from undoing it.
    quarters = v.view("float64")
    exchanged = quarters.shuffle([start + k for start in range(0, quarters.n, 4) for k in (0, 2, 1, 3)]).fenced()
    places = [start + 4 * k + lane for start in range(0, v.n, 16) for k in (0, 2, 1, 3) for lane in range(4)]
    bits = exchanged.view("uint16")
    return bits.shuffle([k for place in places for k in (v.n + place, place)], bits.like(0)).view("float32")


def _to_bfloat16(x: Vec) -> Vec:
    if not BFLOAT16 or x.n < 8:
        return _round_to_bfloat16(x)

    def is_subnormal(part: Vec) -> Vec:
        return Vec(call("llvm.x86.avx512.fpclass.ps.512", llvm_type("bool", 16), part.value, _SUBNORMALS), "bool")

    def instruction(part: Vec) -> Vec:
        rounded = call("llvm.x86.avx512bf16.cvtneps2bf16.512", ir.VectorType(BFloat16Type(), 16), part.value)
        return Vec(builder().bitcast(rounded, llvm_type("bfloat16", 16)), "bfloat16")

    # The instruction reads subnormals as zeros.
    return unless(by_registers(is_subnormal, x), lambda: _round_to_bfloat16(x), lambda: by_registers(instruction, x))


def _round_to_bfloat16(x: Vec) -> Vec:
    bits = x.as_uint()
    rounded = bits + 0x7FFF + (bits >> 16 & 1)

    def keeping_nans() -> Vec:
        return select(x.is_nan, bits | 0x40_0000, rounded)

    if x.n < 16:
        return upper_half(keeping_nans())
    # One comparison finds a NaN in either of two registers.
    low, high = x.shuffle(range(x.n // 2)), x.shuffle(range(x.n // 2, x.n))
    return upper_half(unless(low.is_nan | high.is_nan, keeping_nans, lambda: rounded))


def upper_half(x: Vec) -> Vec:
    """The bfloat16 in the leading bits of a float32."""
    return (x.as_uint() >> 16).to("uint16").view("bfloat16")


def _half_type(n: int) -> ir.Type:
    return ir.VectorType(ir.HalfType(), n) if n else ir.HalfType()


# Without F16C, LLVM converts `half` by calling a library that the JIT does not have.
def _from_float16(v: Vec) -> Vec:
    if F16C:
        half = builder().bitcast(v.value, _half_type(v.n))
        # Unfenced, a rounding such as floor moves to `half`, where it is done lane by lane.
        return Vec(builder().fpext(half, llvm_type("float32", v.n)), "float32").fenced()
    bits = v.as_uint().to("int32")
    size = bits & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, size.like(255 - 31 << 23), 127 - 15 << 23)
    subnormal = (size.to("float32") * 2.0**-24).as_int()
    return (select(size < 0x400, subnormal, normal) | (bits ^ size) << 16).view("float32")


def _to_float16(x: Vec) -> Vec:
    if F16C:
        half = builder().fptrunc(x.value, _half_type(x.n))
        return Vec(builder().bitcast(half, llvm_type("uint16", x.n)), "uint16")
    size = at_most(abs(x), 65536.0)
    bits = size.as_int()
    normal = bits - (127 - 15 << 23) + 0xFFF + (bits >> 13 & 1) >> 13
    # Adding 0.5 leaves a last place worth 2^-24, that of a float16 subnormal.
    subnormal = (size + 0.5).as_int() - size.like(0.5).as_int()
    magnitude = select(x.is_nan, 0x7E00, select(size < 2.0**-14, subnormal, normal))
    return (magnitude | x.as_int() >> 16 & 0x8000).to("uint16")
