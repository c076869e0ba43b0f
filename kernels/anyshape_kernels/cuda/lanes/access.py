"""Moving lanes to and from memory, as LLVM instructions."""

from llvmlite import ir

from anyshape_kernels.cuda.lanes.scalar import I8, I32, I64, Builder, bits_type, extreme, lane_type, of_bits, to_bits
from anyshape_kernels.dtypes import ITEMSIZE, DType

GLOBAL, SHARED = 1, 3
MOST_LANES = 16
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


def active(b: Builder, lane: int, count: ir.Value) -> ir.Value:
    # Each lane then costs one comparison of 32 bits. The clamping is shared by all of them.
    clamped = extreme("<", b, "int64", extreme(">", b, "int64", count, I64(0)), I64(MOST_LANES))
    return b.icmp_signed("<", I32(lane), b.trunc(clamped, I32))


def joined(b: Builder, *arms: tuple[Values, ir.Block]) -> Values:
    """The values of whichever arm of a branch was taken."""
    phis = [b.phi(value.type) for value in arms[0][0]]
    for values, block in arms:
        for phi, value in zip(phis, values):
            phi.add_incoming(value, block)
    return phis


def gather(b: Builder, dtype: DType, addresses: Values, count: ir.Value) -> Values:
    # The assembler turns these branches into predicates, so the loads overlap.
    lanes = []
    for i, address in enumerate(addresses):
        skipped = [lane_type(dtype)(0)], b.block
        with b.if_then(active(b, i, count)):
            taken = [read(b, dtype, address)], b.block
        lanes += joined(b, taken, skipped)
    return lanes


def ramp(b: Builder, start: ir.Value, step: ir.Value, n: int) -> Values:
    return [b.add(start, b.mul(step, I64(i))) for i in range(n)]


def is_vector(b: Builder, dtype: DType, n: int, address: ir.Value, stride: ir.Value, count: ir.Value) -> ir.Value:
    aligned = b.icmp_unsigned("==", b.and_(address, I64(min(n * ITEMSIZE[dtype], 16) - 1)), I64(0))
    return b.and_(b.and_(aligned, b.icmp_signed("==", stride, I64(ITEMSIZE[dtype]))), active(b, n - 1, count))


def load(b: Builder, dtype: DType, n: int, address: ir.Value, stride: ir.Value, count: ir.Value) -> Values:
    if n < 4:
        return gather(b, dtype, ramp(b, address, stride, n), count)
    # The arms meet on packed words, so the fast one need not wait for its load before the next load starts.
    with b.if_else(is_vector(b, dtype, n, address, stride, count)) as (whole, by_lane):
        with whole:
            fast = read_words(b, at_global(b, address), n * ITEMSIZE[dtype] // 4), b.block
        with by_lane:
            slow = pack(b, dtype, gather(b, dtype, ramp(b, address, stride, n), count)), b.block
    return unpack(b, dtype, n, joined(b, fast, slow))


def store(b: Builder, dtype: DType, address: ir.Value, stride: ir.Value, lanes: Values, count: ir.Value) -> None:
    def each_lane() -> None:
        for i, (at, x) in enumerate(zip(ramp(b, address, stride, len(lanes)), lanes)):
            with b.if_then(active(b, i, count)):
                write(b, dtype, at, x)

    if len(lanes) < 4:
        return each_lane()
    with b.if_else(is_vector(b, dtype, len(lanes), address, stride, count)) as (whole, by_lane):
        with whole:
            write_words(b, at_global(b, address), pack(b, dtype, lanes))
        with by_lane:
            each_lane()
