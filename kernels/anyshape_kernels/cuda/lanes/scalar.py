"""The scalar functions, as LLVM instructions on one lane. Nothing here widens its operands, as Numba's operators do."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from llvmlite import ir

from anyshape_kernels.dtypes import FLOATS, HALVES, ITEMSIZE, DType

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

# What inline assembly calls a register of each type.
CONSTRAINTS = {"i16": "h", "i32": "r", "i64": "l", "float": "f"}
HALF_NAMES = {"float16": "f16", "bfloat16": "bf16"}

Builder: TypeAlias = ir.IRBuilder
# (builder, the operands' dtype, *operands) -> result
Emit = Callable[..., ir.Value]


def bits_type(dtype: DType) -> ir.IntType:
    return ir.IntType(8 * ITEMSIZE[dtype])


def lane_type(dtype: DType) -> ir.Type:
    """Halves are held as their bits."""
    return {"bool": I1, "float32": F32, "float64": F64}.get(dtype) or bits_type(dtype)


def to_bits(b: Builder, dtype: DType, x: ir.Value) -> ir.Value:
    return b.zext(x, I8) if dtype == "bool" else b.bitcast(x, bits_type(dtype))


def of_bits(b: Builder, dtype: DType, bits: ir.Value) -> ir.Value:
    return b.icmp_unsigned("!=", bits, I8(0)) if dtype == "bool" else b.bitcast(bits, lane_type(dtype))


def call(b: Builder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return b.call(b.module.globals.get(name) or ir.Function(b.module, signature, name), args)


def instruction(b: Builder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """One PTX instruction that LLVM has no name for."""
    kinds, operands = [arg.type for arg in args], ", ".join(f"${i}" for i in range(1 + len(args)))
    constraints = "=" + ",".join(CONSTRAINTS[str(kind)] for kind in (result, *kinds))
    return b.asm(ir.FunctionType(result, kinds), f"{name} {operands};", constraints, args, side_effect=False)


def libdevice(name: str, b: Builder, dtype: DType, *args: ir.Value) -> ir.Value:
    return call(b, f"__nv_{name}{'f' if dtype == 'float32' else ''}", args[0].type, *args)


def signed(dtype: DType) -> bool:
    return dtype not in ("bool", "uint8")


def compare(operator: str, b: Builder, dtype: DType, x: ir.Value, y: ir.Value) -> ir.Value:
    if dtype in FLOATS:
        return (b.fcmp_unordered if operator == "!=" else b.fcmp_ordered)(operator, x, y)
    return (b.icmp_signed if signed(dtype) else b.icmp_unsigned)(operator, x, y)


def extreme(operator: str, b: Builder, dtype: DType, x: ir.Value, y: ir.Value) -> ir.Value:
    if dtype == "float32":
        return instruction(b, "max.NaN.f32" if operator == ">" else "min.NaN.f32", F32, x, y)
    wins = compare(operator, b, dtype, x, y)
    return b.select(b.or_(wins, compare("!=", b, dtype, x, x)) if dtype in FLOATS else wins, x, y)


def mul(b: Builder, dtype: DType, x: ir.Value, y: ir.Value) -> ir.Value:
    if dtype not in FLOATS:
        return b.mul(x, y)
    # A plain product would fuse with a later sum, and then `x * s - max(x * s)` could be far above 0.
    return call(b, "__nv_fmul_rn" if dtype == "float32" else "__nv_dmul_rn", x.type, x, y)


def fma(b: Builder, dtype: DType, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    return libdevice("fma", b, dtype, x, y, z) if dtype in FLOATS else b.add(b.mul(x, y), z)


def neg(b: Builder, dtype: DType, x: ir.Value) -> ir.Value:
    return b.fsub(x.type(-0.0), x) if dtype in FLOATS else b.neg(x)


def abs_(b: Builder, dtype: DType, x: ir.Value) -> ir.Value:
    if dtype in FLOATS:
        return libdevice("fabs", b, dtype, x)
    return b.select(compare("<", b, dtype, x, x.type(0)), b.neg(x), x)


def quot(b: Builder, dtype: DType, x: ir.Value, y: ir.Value) -> ir.Value:
    # LLVM leaves a zero divisor and INT_MIN / -1 undefined, so neither reaches the division.
    zero, one = x.type(0), x.type(1)
    by_zero = b.icmp_unsigned("==", y, zero)
    if not signed(dtype):
        return b.select(by_zero, zero, b.udiv(x, b.select(by_zero, one, y)))
    flips = b.icmp_signed("==", y, x.type(-1))
    quotient = b.sdiv(x, b.select(b.or_(by_zero, flips), one, y))
    return b.select(by_zero, zero, b.select(flips, b.neg(x), quotient))


def rem(b: Builder, dtype: DType, x: ir.Value, y: ir.Value) -> ir.Value:
    return b.select(b.icmp_unsigned("==", y, y.type(0)), y, b.sub(x, b.mul(quot(b, dtype, x, y), y)))


def pow_(b: Builder, dtype: DType, x: ir.Value, y: ir.Value) -> ir.Value:
    if dtype in FLOATS:
        return libdevice("pow", b, dtype, x, y)
    zero, one = x.type(0), x.type(1)
    entry, step, done = b.block, b.append_basic_block(), b.append_basic_block()
    b.branch(step)
    b.position_at_end(step)
    state = power, square, rest = [b.phi(x.type) for _ in range(3)]
    following = b.select(b.trunc(rest, I1), b.mul(power, square), power), b.mul(square, square), b.lshr(rest, one)
    for phi, start, value in zip(state, (one, x, y), following):
        phi.add_incoming(start, entry)
        phi.add_incoming(value, step)
    b.cbranch(b.icmp_unsigned("!=", following[2], zero), step, done)
    b.position_at_end(done)
    # Only 1 and -1 survive a negative exponent, and for those its bits gave the right parity.
    vanishes = b.and_(compare("<", b, dtype, y, zero), b.icmp_unsigned("!=", abs_(b, dtype, x), one))
    return b.select(vanishes, zero, following[0])


def narrow_pair(b: Builder, low: ir.Value, high: ir.Value, dtype: DType) -> list[ir.Value]:
    """Two float32 as halves, by one instruction."""
    word = instruction(b, f"cvt.rn.{HALF_NAMES[dtype]}x2.f32", I32, high, low)
    return [b.trunc(word, I16), b.trunc(b.lshr(word, I32(16)), I16)]


def round_to_odd(b: Builder, x: ir.Value) -> ir.Value:
    """A float32 that rounds to a half as the float64 or the integer `x` would, so that it is rounded only once."""
    if x.type == F64:
        near = call(b, "__nv_double2float_rz", F32, x)
        inexact = b.fcmp_ordered("!=", b.fpext(near, F64), x)
    else:
        near = call(b, "__nv_ll2float_rz", F32, x)
        inexact = b.icmp_signed("!=", b.fptosi(near, I64), x)
    return b.bitcast(b.or_(b.bitcast(near, I32), b.zext(inexact, I32)), F32)


def saturate(b: Builder, source: DType, x: ir.Value, dtype: DType) -> ir.Value:
    # The instruction behind these saturates at the ends of int64.
    whole = call(b, "__nv_float2ll_rz" if source == "float32" else "__nv_double2ll_rz", I64, x)
    limits = np.iinfo(dtype)
    whole = extreme("<", b, "int64", extreme(">", b, "int64", whole, I64(int(limits.min))), I64(int(limits.max)))
    return b.trunc(b.select(compare("!=", b, source, x, x), I64(0), whole), lane_type(dtype))


def cast(b: Builder, source: DType, x: ir.Value, dtype: DType) -> ir.Value:
    target = lane_type(dtype)
    if source == dtype:
        return x
    if source == "bfloat16":
        return cast(b, "float32", b.bitcast(b.shl(b.zext(x, I32), I32(16)), F32), dtype)
    if source == "float16":
        return cast(b, "float32", instruction(b, "cvt.f32.f16", F32, x), dtype)
    if dtype == "bool":
        return compare("!=", b, source, x, x.type(0))
    if dtype in HALVES:
        if source in ("int32", "int64", "float64"):
            single = round_to_odd(b, x if source == "float64" else b.sext(x, I64))
        else:
            single = cast(b, source, x, "float32")
        return instruction(b, f"cvt.rn.{HALF_NAMES[dtype]}.f32", I16, single)
    if source in FLOATS:
        if dtype in FLOATS:
            return (b.fpext if dtype == "float64" else b.fptrunc)(x, target)
        return saturate(b, source, x, dtype)
    if dtype in FLOATS:
        return (b.sitofp if signed(source) else b.uitofp)(x, target)
    if target.width < x.type.width:
        return b.trunc(x, target)
    return (b.sext if signed(source) else b.zext)(x, target)


COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
ELEMENTARY = (
    "floor",
    "ceil",
    "rint",
    "trunc",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "sin",
    "cos",
    "tanh",
    "erf",
)
UNARY = (*ELEMENTARY, "rsqrt", "neg", "abs_", "not_")

SCALAR: dict[str, Emit] = {
    "add": lambda b, dtype, x, y: (b.fadd if dtype in FLOATS else b.add)(x, y),
    "sub": lambda b, dtype, x, y: (b.fsub if dtype in FLOATS else b.sub)(x, y),
    "div": lambda b, _, x, y: b.fdiv(x, y),
    "rsqrt": lambda b, dtype, x: b.fdiv(x.type(1), libdevice("sqrt", b, dtype, x)),
    "shl": lambda b, _, x, y: b.shl(x, y),
    "shr": lambda b, _, x, y: b.lshr(x, y),
    "and_": lambda b, _, x, y: b.and_(x, y),
    "or_": lambda b, _, x, y: b.or_(x, y),
    "xor": lambda b, _, x, y: b.xor(x, y),
    "not_": lambda b, _, x: b.not_(x),
    "select": lambda b, _, condition, x, y: b.select(condition, x, y),
    "maximum": partial(extreme, ">"),
    "minimum": partial(extreme, "<"),
    **{function.__name__: function for function in (mul, fma, neg, abs_, quot, rem, pow_)},
    **{name: partial(compare, operator) for name, operator in COMPARISONS.items()},
    **{name: partial(libdevice, name) for name in (*ELEMENTARY, "fmod", "copysign")},
}
