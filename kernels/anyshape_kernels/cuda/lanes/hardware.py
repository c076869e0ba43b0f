"""The lanes' functions on a card: the only module that extends Numba's CUDA compiler."""

import inspect
from collections.abc import Callable
from functools import wraps
from itertools import accumulate
from typing import Any, NamedTuple

from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic, models, register_model

from anyshape_kernels.cuda.lanes import access, scalar
from anyshape_kernels.cuda.lanes.access import Values
from anyshape_kernels.cuda.lanes.scalar import COMPARISONS, I1, I8, I32, I64, SCALAR, Builder
from anyshape_kernels.cuda.step import STARTS_EARLY_FROM, WARP
from anyshape_kernels.dtypes import HALVES, ITEMSIZE, DType

device = cuda.jit(device=True, forceinline=True)
barrier = cuda.syncthreads


class LanesType(types.Type):
    def __init__(self, dtype: DType, n: int):
        self.dtype, self.n = dtype, n
        super().__init__(f"lanes_{dtype}_{n}")


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType):
        super().__init__(manager, lanes, ir.ArrayType(scalar.lane_type(lanes.dtype), lanes.n))


class Lanes(NamedTuple):
    dtype: DType
    values: Values


class Starts(list[ir.Value]):
    """Given as one int64, or as a lane for each of several vectors."""


def vectors_at(starts: Any) -> int:
    return starts.n if isinstance(starts, LanesType) else 1


def primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Makes an intrinsic of a function that emits instructions.

    It gets a builder, then each argument as its annotation says: Lanes, Starts, an int64 ir.Value, or else a literal.
    `result` gives its type from the same arguments, with lanes as their LanesType.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        kinds = [parameter.annotation for parameter in inspect.signature(emit).parameters.values()][1:]

        @wraps(emit)
        def typer(_: Any, *given: Any) -> Any:
            literal = [kind not in (Lanes, Starts, ir.Value) for kind in kinds]
            if any(wanted and not isinstance(t, types.Literal) for wanted, t in zip(literal, given)):
                return None  # Numba asks again, with literals
            accepted = [t if wanted or isinstance(t, LanesType) else types.int64 for wanted, t in zip(literal, given)]
            known = [getattr(t, "literal_value", t) for t in accepted]
            returned = result(*known)

            def generate(context: Any, b: Builder, _: Any, args: Values) -> ir.Value:
                for i, t in enumerate(accepted):
                    if isinstance(t, LanesType):
                        values = [b.extract_value(args[i], lane) for lane in range(t.n)]
                        known[i] = Starts(values) if kinds[i] is Starts else Lanes(t.dtype, values)
                    elif not literal[i]:
                        known[i] = Starts([args[i]]) if kinds[i] is Starts else args[i]
                value = emit(b, *known)
                if isinstance(value, list):
                    return cgutils.pack_array(b, value)
                return context.get_dummy_value() if value is None else value

            return returned(*accepted), generate

        return intrinsic(typer)

    return decorate


def nothing(*_: Any) -> Any:
    return types.void


def integer(*_: Any) -> Any:
    return types.int64


def same(v: LanesType, *_: Any) -> LanesType:
    return v


def register(name: str) -> Any:
    @primitive(integer)
    def read(b: Builder) -> ir.Value:
        return b.zext(scalar.call(b, f"llvm.nvvm.read.ptx.sreg.{name}.x", I32), I64)

    return read


thread, threads, block, blocks = map(register, ("tid", "ntid", "ctaid", "nctaid"))


@primitive(nothing)
def wait_for_earlier(b: Builder) -> None:
    """It also lets the next kernel start. Older cards start none early."""
    name = b.module.globals.get("architecture")
    if name is None:
        text = ir.Constant(ir.ArrayType(I8, 12), bytearray(b"__CUDA_ARCH\0"))
        name = ir.GlobalVariable(b.module, text.type, "architecture")
        name.linkage, name.global_constant, name.initializer = "private", True, text
    architecture = scalar.call(b, "__nvvm_reflect", I32, b.bitcast(name, I8.as_pointer()))
    with b.if_then(b.icmp_signed(">=", architecture, I32(100 * STARTS_EARLY_FROM))):
        code = "griddepcontrol.wait; griddepcontrol.launch_dependents;"
        b.asm(ir.FunctionType(ir.VoidType(), []), code, "~{memory}", [], side_effect=True)


@primitive(lambda address, n: types.UniTuple(types.int64, n))
def words(b: Builder, address: ir.Value, n: int) -> Values:
    return [access.read(b, "int64", at) for at in access.ramp(b, [address], I64(8), n)]


@primitive(integer)
def quotient(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    return b.udiv(x, y)


@primitive(lambda address, stride, dtype, n, count: LanesType(dtype, n))
def load(b: Builder, address: ir.Value, stride: ir.Value, dtype: DType, n: int, count: ir.Value) -> Values:
    return access.load(b, dtype, n, [address], access.Spacing(stride), count)


@primitive(nothing)
def store(b: Builder, address: ir.Value, stride: ir.Value, v: Lanes, count: ir.Value) -> None:
    access.store(b, v.dtype, [address], access.Spacing(stride), v.values, count)


@primitive(lambda starts, woven, dtype, n, count: LanesType(dtype, n * starts.n))
def load_row(b: Builder, starts: Lanes, woven: ir.Value, dtype: DType, n: int, count: ir.Value) -> Values:
    return access.load(b, dtype, n, starts.values, access.Spacing(I64(ITEMSIZE[dtype]), woven), count)


@primitive(nothing)
def store_row(b: Builder, starts: Lanes, woven: ir.Value, v: Lanes, count: ir.Value) -> None:
    access.store(b, v.dtype, starts.values, access.Spacing(I64(ITEMSIZE[v.dtype]), woven), v.values, count)


@primitive(nothing)
def prefetch(b: Builder, starts: Starts, n: int, count: ir.Value) -> None:
    for i, start in enumerate(starts):
        access.if_active(b, i * n, access.clamped(b, count), "prefetch.global.L2 [{address}]", start)


@primitive(lambda addresses, dtype, count: LanesType(dtype, addresses.n))
def gather(b: Builder, addresses: Lanes, dtype: DType, count: ir.Value) -> Values:
    return access.gather(b, dtype, addresses.values, count)


@primitive(nothing)
def scatter(b: Builder, addresses: Lanes, v: Lanes, count: ir.Value, combine: str) -> None:
    access.scatter(b, v.dtype, addresses.values, v.values, count, combine)


@primitive(integer)
def footprint(b: Builder, v: Lanes) -> ir.Value:
    return I64(max(len(v.values) * ITEMSIZE[v.dtype], 4))


@primitive(nothing)
def share(b: Builder, offset: ir.Value, v: Lanes) -> None:
    access.write_words(b, access.at_shared(b, offset), access.pack(b, *v))


@primitive(lambda offset, like: like)
def shared(b: Builder, offset: ir.Value, like: Lanes) -> Values:
    n = len(like.values)
    packed = access.read_words(b, access.at_shared(b, offset), max(n * ITEMSIZE[like.dtype] // 4, 1))
    return access.unpack(b, like.dtype, n, packed)


@primitive(same)
def shuffle(b: Builder, v: Lanes, source: ir.Value) -> Values:
    every_lane, by_index, last = I32(-1), I32(0), I32(WARP - 1)
    lane, pair = b.and_(b.trunc(source, I32), last), ir.LiteralStructType([I32, I1])
    moved = [
        b.extract_value(scalar.call(b, "llvm.nvvm.shfl.sync.i32", pair, every_lane, by_index, x, lane, last), 0)
        for x in access.pack(b, *v)
    ]
    return access.unpack(b, v.dtype, len(v.values), moved)


@primitive(lambda bits, dtype, n: LanesType(dtype, n))
def from_bits(b: Builder, bits: ir.Value, dtype: DType, n: int) -> Values:
    return [scalar.of_bits(b, dtype, b.trunc(bits, scalar.bits_type(dtype)))] * n


@primitive(lambda starts, step, n: LanesType("int64", n * vectors_at(starts)))
def ramp(b: Builder, starts: Starts, step: ir.Value, n: int) -> Values:
    return access.ramp(b, starts, step, n)


@primitive(integer)
def first(b: Builder, v: Lanes) -> ir.Value:
    return scalar.cast(b, v.dtype, v.values[0], "int64")


@primitive(lambda v, lane, n: LanesType(v.dtype, n))
def pick(b: Builder, v: Lanes, lane: int, n: int) -> Values:
    return [v.values[lane]] * n


@primitive(lambda v, n: LanesType(v.dtype, n))
def resize(b: Builder, v: Lanes, n: int) -> Values:
    return v.values[:1] * n


@primitive(same)
def keep(b: Builder, v: Lanes, count: ir.Value, other: Lanes) -> Values:
    return list(map(b.select, access.active(b, len(v.values), count), v.values, other.values))


@primitive(lambda v, combine: LanesType(v.dtype, 1))
def fold(b: Builder, v: Lanes, combine: str) -> Values:
    values = v.values
    while len(values) > 1:
        values = [SCALAR[combine](b, v.dtype, x, y) for x, y in zip(values[::2], values[1::2])]
    return values


@primitive(same)
def prefix(b: Builder, v: Lanes, combine: str) -> Values:
    return list(accumulate(v.values, lambda x, y: SCALAR[combine](b, v.dtype, x, y)))


@primitive(same)
def check(b: Builder, v: Lanes, ok: Lanes, count: ir.Value, status: ir.Value, fault: ir.Value) -> Values:
    failed, offender, active = I1(0), v.values[0], access.active(b, len(v.values), count)
    for i in reversed(range(len(v.values))):
        bad = b.and_(b.not_(ok.values[i]), active[i])
        failed, offender = b.or_(failed, bad), b.select(bad, v.values[i], offender)
    with b.if_then(failed, likely=False):
        swap = b.cmpxchg(access.at_global(b, status, I64), I64(0), b.add(fault, I64(1)), "monotonic", "monotonic")
        with b.if_then(b.extract_value(swap, 1)):
            access.write(b, "int64", b.add(status, I64(8)), scalar.cast(b, v.dtype, offender, "int64"))
    return [b.select(fine, x, x.type(0)) for fine, x in zip(ok.values, v.values)]


@primitive(lambda v, dtype: LanesType(dtype, v.n))
def cast(b: Builder, v: Lanes, dtype: DType) -> Values:
    if v.dtype == "float32" and dtype in HALVES and len(v.values) > 1:
        return [half for pair in zip(v.values[::2], v.values[1::2]) for half in scalar.narrow_pair(b, *pair, dtype)]
    return [scalar.cast(b, v.dtype, x, dtype) for x in v.values]


def lanewise(name: str) -> Any:
    def each(b: Builder, *operands: Lanes) -> Values:
        return [SCALAR[name](b, operands[-1].dtype, *lane) for lane in zip(*(v.values for v in operands), strict=True)]

    def unary(b: Builder, x: Lanes) -> Values:
        return each(b, x)

    def binary(b: Builder, x: Lanes, y: Lanes) -> Values:
        return each(b, x, y)

    def ternary(b: Builder, x: Lanes, y: Lanes, z: Lanes) -> Values:
        return each(b, x, y, z)

    emit = unary if name in scalar.UNARY else ternary if name in ("select", "fma") else binary
    emit.__name__ = name
    return primitive(lambda *v: LanesType("bool", v[0].n) if name in COMPARISONS else v[-1])(emit)


globals().update({name: lanewise(name) for name in SCALAR})
