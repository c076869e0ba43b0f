"""Moving lanes to and from memory, as LLVM instructions."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from anyshape_kernels.cuda.lanes.scalar import (
    CONSTRAINTS,
    I8,
    I32,
    I64,
    SCALAR,
    Builder,
    bits_type,
    extreme,
    of_bits,
    to_bits,
)
from anyshape_kernels.cuda.step import WARP
from anyshape_kernels.dtypes import ITEMSIZE, DType

GLOBAL, SHARED = 1, 3
MOST_LANES = 32
Values = list[ir.Value]


def pack(b: Builder, dtype: DType, lanes: Values) -> Values:
    """The lanes' bytes as 32-bit words."""
    bits, width = [to_bits(b, dtype, lane) for lane in lanes], 8 * ITEMSIZE[dtype]
    if width == 64:
        return [b.trunc(half, I32) for x in bits for half in (x, b.lshr(x, I64(32)))]
    words: Values = []
    for i, x in enumerate(bits):
        shift, x = i * width % 32, b.zext(x, I32)
        words.append(b.or_(words.pop(), b.shl(x, I32(shift))) if shift else x)
    return words


def unpack(b: Builder, dtype: DType, n: int, words: Values) -> Values:
    width = 8 * ITEMSIZE[dtype]
    if width == 64:
        bits = [
            b.or_(b.zext(low, I64), b.shl(b.zext(high, I64), I64(32))) for low, high in zip(words[::2], words[1::2])
        ]
    else:
        bits = [b.trunc(b.lshr(words[i * width // 32], I32(i * width % 32)), bits_type(dtype)) for i in range(n)]
    return [of_bits(b, dtype, x) for x in bits]


def at_global(b: Builder, address: ir.Value, element: ir.Type = I8) -> ir.Value:
    return b.inttoptr(address, element.as_pointer(GLOBAL))


def at_shared(b: Builder, offset: ir.Value) -> ir.Value:
    """A pointer into the block's shared memory, whose size is given at launch."""
    memory = b.module.globals.get("shared_memory")
    if memory is None:
        memory = ir.GlobalVariable(b.module, ir.ArrayType(I8, 0), "shared_memory", addrspace=SHARED)
        memory.linkage, memory.align = "external", 16
    return b.gep(b.bitcast(memory, I8.as_pointer(SHARED)), [offset])


def vectors(b: Builder, start: ir.Value, words: int) -> list[tuple[ir.Value, int]]:
    """Pointers to the widest vectors that cover `words`, each with its width in words."""
    width = min(words, 4)
    pointer = b.bitcast(start, ir.VectorType(I32, width).as_pointer(start.type.addrspace))
    return [(b.gep(pointer, [I32(i)]), width) for i in range(words // width)]


def read_words(b: Builder, start: ir.Value, count: int) -> Values:
    loaded = [(b.load(pointer, align=4 * width), width) for pointer, width in vectors(b, start, count)]
    return [b.extract_element(vector, I32(i)) for vector, width in loaded for i in range(width)]


def write_words(b: Builder, start: ir.Value, words: Values) -> None:
    for j, (pointer, width) in enumerate(vectors(b, start, len(words))):
        vector = ir.VectorType(I32, width)(ir.Undefined)
        for i in range(width):
            vector = b.insert_element(vector, words[j * width + i], I32(i))
        b.store(vector, pointer, align=4 * width)


def read(b: Builder, dtype: DType, address: ir.Value) -> ir.Value:
    return of_bits(b, dtype, b.load(at_global(b, address, bits_type(dtype)), align=ITEMSIZE[dtype]))


def write(b: Builder, dtype: DType, address: ir.Value, x: ir.Value) -> None:
    b.store(to_bits(b, dtype, x), at_global(b, address, bits_type(dtype)), align=ITEMSIZE[dtype])


def clamped(b: Builder, count: ir.Value) -> ir.Value:
    """As 32 bits, so that each lane costs one comparison."""
    return b.trunc(extreme("<", b, "int64", extreme(">", b, "int64", count, I64(0)), I64(MOST_LANES)), I32)


def active(b: Builder, n: int, count: ir.Value) -> Values:
    count = clamped(b, count)
    return [b.icmp_signed("<", I32(lane), count) for lane in range(n)]


def if_active(
    b: Builder,
    lane: int,
    count: ir.Value,
    text: str,
    address: ir.Value,
    given: Sequence[ir.Value] = (),
    results: Sequence[ir.Type] = (),
) -> Values:
    """One access, if `lane` is below a clamped `count`; else the results are 0. Branches would be slow to compile."""
    kinds = [*results, *(value.type for value in given)]
    names = [f"${i}" for i in range(len(kinds) + 2)]
    zeros = "".join(f"mov.b{kind.width} {name}, 0; " for name, kind in zip(names, results))
    registers = "{" + ", ".join(names[:-2]) + "}" if len(kinds) > 1 else names[0]
    access = text.format(registers=registers, address=names[-2])
    code = f"{{ .reg .pred p; setp.gt.s32 p, {names[-1]}, {lane}; {zeros}@p {access}; }}"
    constraints = ["=" * (i < len(results)) + CONSTRAINTS[str(kind)] for i, kind in enumerate([*kinds, I64, I32])]
    returned = ir.LiteralStructType(results) if len(results) > 1 else results[0] if results else ir.VoidType()
    signature = ir.FunctionType(returned, [*kinds[len(results) :], I64, I32])
    value = b.asm(signature, code, ",".join([*constraints, "~{memory}"]), [*given, address, count], side_effect=True)
    return [b.extract_value(value, i) for i in range(len(results))] if len(results) > 1 else [value]


def register_type(dtype: DType) -> ir.IntType:
    return I64 if ITEMSIZE[dtype] == 8 else I32


def read_lane(b: Builder, dtype: DType, lane: int, count: ir.Value, address: ir.Value) -> ir.Value:
    text = f"ld.global.u{8 * ITEMSIZE[dtype]} {{registers}}, [{{address}}]"
    (bits,) = if_active(b, lane, count, text, address, results=[register_type(dtype)])
    return of_bits(b, dtype, b.trunc(bits, bits_type(dtype)))


def gather(b: Builder, dtype: DType, addresses: Values, count: ir.Value) -> Values:
    count = clamped(b, count)
    return [read_lane(b, dtype, lane, count, address) for lane, address in enumerate(addresses)]


def scatter(b: Builder, dtype: DType, addresses: Values, lanes: Values, count: ir.Value, combine: str = "") -> None:
    text, count = f"st.global.u{8 * ITEMSIZE[dtype]} [{{address}}], {{registers}}", clamped(b, count)
    for lane, (address, x) in enumerate(zip(addresses, lanes, strict=True)):
        value = SCALAR[combine](b, dtype, read_lane(b, dtype, lane, count, address), x) if combine else x
        if_active(b, lane, count, text, address, [b.zext(to_bits(b, dtype, value), register_type(dtype))])


def ramp(b: Builder, starts: Values, step: ir.Value, n: int) -> Values:
    return [b.add(start, b.mul(step, I64(i))) for start in starts for i in range(n)]


class Spacing(NamedTuple):
    """The bytes from lane to lane: `stride`, or a warp's width of them where `woven` is not 0."""

    stride: ir.Value
    woven: ir.Value = I64(0)


def by_best_way(
    b: Builder,
    dtype: DType,
    n: int,
    starts: Values,
    spacing: Spacing,
    count: ir.Value,
    by_pieces: Callable[[str, int, list[tuple[int, ir.Value]]], Values],
    by_lanes: Callable[[Values], Values],
) -> Values:
    """Branches to wide accesses where they can serve, else to one for each lane. Gives the words that the arm gave.

    `by_pieces` gets the PTX type of a piece, its words, and each piece's first lane and address.
    """
    nbytes = n * ITEMSIZE[dtype]
    width = min(nbytes // 4, 4)
    misaligned = b.and_(b.trunc(reduce(b.or_, starts), I32), I32(4 * width - 1))
    ragged = b.and_(clamped(b, count), I32(n - 1))
    adjacent = b.icmp_signed("==", spacing.stride, I64(ITEMSIZE[dtype]))
    whole = b.and_(adjacent, b.icmp_unsigned("==", b.or_(misaligned, ragged), I32(0)))
    arms = []
    # Each way has an arm of its own, so that its lanes' offsets are constants and take no registers.
    with b.if_else(b.icmp_unsigned("!=", spacing.woven, I64(0))) as (woven, plain):
        with woven:
            arms.append((by_lanes(ramp(b, starts, b.mul(spacing.stride, I64(WARP)), n)), b.block))
        with plain:
            with b.if_else(whole, likely=True) as (wide, narrow):
                with wide:
                    offsets = range(0, nbytes, 4 * width)
                    places = [(i * n, b.add(at, I64(offset))) for i, at in enumerate(starts) for offset in offsets]
                    inner = [(by_pieces(f"v{width}.u32" if width > 1 else "u32", width, places), b.block)]
                with narrow:
                    inner.append((by_lanes(ramp(b, starts, spacing.stride, n)), b.block))
            arms.append((joined(b, inner), b.block))
    return joined(b, arms)


def joined(b: Builder, arms: list[tuple[Values, ir.Block]]) -> Values:
    """The values of whichever arm of a branch was taken."""
    phis = [b.phi(value.type) for value in arms[0][0]]
    for values, block in arms:
        for phi, value in zip(phis, values):
            phi.add_incoming(value, block)
    return phis


def load(b: Builder, dtype: DType, n: int, starts: Values, spacing: Spacing, count: ir.Value) -> Values:
    if n < 4:
        return gather(b, dtype, ramp(b, starts, spacing.stride, n), count)

    def by_pieces(kind: str, width: int, places: list[tuple[int, ir.Value]]) -> Values:
        text, lanes = f"ld.global.{kind} {{registers}}, [{{address}}]", clamped(b, count)
        return [word for lane, at in places for word in if_active(b, lane, lanes, text, at, results=[I32] * width)]

    # The arms meet on packed words, so the fast one need not wait for its load before the next load starts.
    def by_lanes(addresses: Values) -> Values:
        return pack(b, dtype, gather(b, dtype, addresses, count))

    return unpack(b, dtype, n * len(starts), by_best_way(b, dtype, n, starts, spacing, count, by_pieces, by_lanes))


def store(b: Builder, dtype: DType, starts: Values, spacing: Spacing, lanes: Values, count: ir.Value) -> None:
    n = len(lanes) // len(starts)
    if n < 4:
        return scatter(b, dtype, ramp(b, starts, spacing.stride, n), lanes, count)

    def by_pieces(kind: str, width: int, places: list[tuple[int, ir.Value]]) -> Values:
        text, words = f"st.global.{kind} [{{address}}], {{registers}}", pack(b, dtype, lanes)
        for i, (lane, at) in enumerate(places):
            if_active(b, lane, clamped(b, count), text, at, words[i * width : (i + 1) * width])
        return []

    def by_lanes(addresses: Values) -> Values:
        scatter(b, dtype, addresses, lanes, count)
        return []

    by_best_way(b, dtype, n, starts, spacing, count, by_pieces, by_lanes)
