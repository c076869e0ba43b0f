"""Loads and stores. Addresses need only an element's alignment, and memory past `count` lanes is never touched."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir
from numba.core import cgutils

from anyshape_kernels.cpu.lanes.across import by_count, keep, leading, lowest_bit
from anyshape_kernels.cpu.lanes.arithmetic import COMBINE
from anyshape_kernels.cpu.lanes.binding import Word
from anyshape_kernels.cpu.lanes.features import AVX2, AVX512
from anyshape_kernels.cpu.lanes.vector import (
    ELEMENTS,
    SCALAR,
    Vec,
    branch,
    builder,
    call,
    constant,
    each_lane,
    llvm_type,
    select,
    unless,
)

CACHE_LINE = 64
STREAMS = 4
_LONG_ROW_BYTES = 1024
_INT32 = ir.IntType(32)
_BYTES = ir.IntType(8).as_pointer()


def _size(dtype: str) -> int:
    return max(ELEMENTS[dtype].bits // 8, 1)


def _has_masked_loads(dtype: str) -> bool:
    return AVX512 or (AVX2 and _size(dtype) >= 4)


def _pointer(address: Word, dtype: str = "uint8", n: int = SCALAR) -> ir.Value:
    return builder().inttoptr(address.value, llvm_type(dtype, n).as_pointer())


def _read(address: Word, dtype: str, n: int = SCALAR) -> Vec:
    return Vec(builder().load(_pointer(address, dtype, n), align=_size(dtype)), dtype)


def _write(address: Word, v: Vec) -> None:
    builder().store(v.value, _pointer(address, v.dtype, v.n), align=_size(v.dtype))


def _spill(v: Vec) -> Word:
    """The address of a copy on the stack."""
    slot = cgutils.alloca_once(builder(), v.value.type)
    builder().store(v.value, slot)
    return Vec(builder().ptrtoint(slot, ir.IntType(64)), "int64")


def copy(target: Word, source: Word, nbytes: Word) -> None:
    cgutils.raw_memcpy(builder(), _pointer(target), _pointer(source), nbytes.value, 1)


def _decoded(dtype: str, read: Callable[[str], Vec]) -> Vec:
    return read("uint8").ne(0) if dtype == "bool" else read(dtype)


def _encoded(v: Vec) -> Vec:
    return v.to("uint8") if v.dtype == "bool" else v


def _masked_load(address: Word, dtype: str, mask: Vec) -> Vec:
    zeros = constant(0, dtype, mask.n)
    arguments = _pointer(address), _INT32(_size(dtype)), mask.value, zeros.value
    return Vec(call(f"llvm.masked.load.{zeros.suffix}.p0", zeros.value.type, *arguments), dtype)


def _read_in_pieces(read: Callable[[Word, int], Vec], dtype: str, n: int, some: Word) -> Vec:
    """One `read(first lane, lanes)` for each bit of the count. A vector put together in memory is slow to load."""

    def doubled(rest: Vec) -> Vec:
        both = range(2 * rest.n)
        piece = branch(
            (some & rest.n).ne(0),
            lambda: read(some & -2 * rest.n, rest.n).shuffle(both, rest),
            lambda: rest.shuffle(both, rest.like(0)),
            odds=1,
        )
        assert piece is not None
        return piece

    v = constant(0, dtype, 1)
    while v.n < n:
        v = doubled(v)
    return v


def _write_in_pieces(write: Callable[[Word, Vec], None], v: Vec, some: Word) -> None:
    """One `write(first lane, lanes)` for each bit of the count."""
    if v.n == 1:
        return
    low, high = v.shuffle(range(v.n // 2)), v.shuffle(range(v.n // 2, v.n))

    def after_writing() -> Vec:
        write(some & -v.n, low)
        return high

    rest = branch((some & low.n).ne(0), after_writing, lambda: low, odds=1)
    assert rest is not None
    _write_in_pieces(write, rest, some)


def load(address: Word, dtype: str, n: int, count: Word | None = None) -> Vec:
    """Lanes past `count` are 0."""
    if dtype == "bool":
        return load(address, "uint8", n, count).ne(0)

    def partial(some: Word) -> Vec:
        if _has_masked_loads(dtype):
            return _masked_load(address, dtype, leading(some, n, ELEMENTS[dtype].bits))
        return _read_in_pieces(lambda lane, lanes: _read(address + lane * _size(dtype), dtype, lanes), dtype, n, some)

    return by_count(count, n, partial, lambda: _read(address, dtype, n))


def _store_some(address: Word, v: Vec, some: Word) -> None:
    """AVX2 has masked stores too, but on AMD's CPUs one takes as long as a dozen plain ones."""
    if AVX512:
        arguments = v.value, _pointer(address), _INT32(_size(v.dtype)), leading(some, v.n, v.bits).value
        call(f"llvm.masked.store.{v.suffix}.p0", ir.VoidType(), *arguments)
    else:
        _write_in_pieces(lambda lane, piece: _write(address + lane * _size(v.dtype), piece), v, some)


def store(address: Word, v: Vec, count: Word | None = None) -> None:
    v = _encoded(v)
    by_count(count, v.n, lambda some: _store_some(address, v, some), lambda: _write(address, v))


def stream(address: Word, v: Vec, count: Word, wanted: Word) -> None:
    """A store that, if wanted and if it fills whole cache lines, goes past the caches and so reads nothing first.

    The locked instruction with which a thread ends its task makes such stores visible to the others.
    """

    def past_the_caches() -> None:
        write = builder().store(v.value, _pointer(address, v.dtype, v.n), align=CACHE_LINE)
        write.set_metadata("nontemporal", builder().module.add_metadata([_INT32(1)]))

    def full() -> None:
        branch(wanted.ne(0) & (address & CACHE_LINE - 1).eq(0), past_the_caches, lambda: _write(address, v), odds=1)

    if AVX2 and v.n * v.bits >= 8 * CACHE_LINE:
        by_count(count, v.n, lambda some: _store_some(address, v, some), full)
    else:
        store(address, v, count)


def if_in_lines(pitch: Word, wanted: Word) -> Vec:
    """Whether to stream rows that are not aligned first. Ragged ones would share lines with ordinary stores."""
    return select((pitch & CACHE_LINE - 1).eq(0), wanted, 0)


def until_aligned(address: Word, itemsize: int, columns: Word) -> Vec:
    """Where a long row's first vector should end for the later ones to start on cache lines, or else `columns`."""
    ahead = (-address & CACHE_LINE - 1) // itemsize
    return select(ahead.ne(0) & (columns >= _LONG_ROW_BYTES // itemsize), ahead, columns)


def load_splat(address: Word, dtype: str, n: int) -> Vec:
    return _decoded(dtype, lambda stored: _read(address, stored)).broadcast(n)


def _collect(address_of: Callable[[Word], Word], dtype: str, n: int, count: Word) -> Vec:
    slot = _spill(constant(0, dtype, n))
    each_lane(count, lambda lane: _write(slot + lane * _size(dtype), _read(address_of(lane), dtype)))
    return _read(slot, dtype, n)


def _collect_all(address_of: Callable[[Word], Word], dtype: str, n: int) -> Vec:
    v = constant(0, dtype, n)
    for lane in range(n):
        v = v.insert(lane, _read(address_of(constant(lane, "int64", SCALAR)), dtype))
    return v


def _lane_of(v: Vec) -> Callable[[Word], Vec]:
    """Lanes come back from the stack quicker than out of a 512-bit register. LLVM would undo that for plain loads."""
    if not AVX512:
        return v.__getitem__
    slot, size = _spill(v), _size(v.dtype)
    return lambda lane: Vec(builder().load_atomic(_pointer(slot + lane * size, v.dtype), "monotonic", size), v.dtype)


def _distribute(address_of: Callable[[Word], Word], v: Vec, count: Word | None, combine: str) -> None:
    """Lane by lane and in order, so that repeated addresses see one another's writes."""
    value_of = _lane_of(_encoded(v))

    def put(lane: Word) -> None:
        address, value = address_of(lane), value_of(lane)
        if combine:
            present = _decoded(v.dtype, lambda dtype: _read(address, dtype))
            value = _encoded(COMBINE[combine](present, value.to(v.dtype)))
        _write(address, value)

    def full() -> None:
        for lane in range(v.n):
            put(constant(lane, "int64", SCALAR))

    by_count(count, v.n, lambda some: each_lane(some, put), full)


def load_strided(address: Word, stride: Word, dtype: str, n: int, count: Word | None = None) -> Vec:
    """`stride` counts bytes."""
    if dtype == "bool":
        return load_strided(address, stride, "uint8", n, count).ne(0)

    if stride.literal == -_size(dtype):
        return _load_backwards(address, dtype, n, count)

    def address_of(lane: Word) -> Word:
        return address + stride * lane

    return by_count(
        count, n, lambda some: _collect(address_of, dtype, n, some), lambda: _collect_all(address_of, dtype, n)
    )


def _reversed(v: Vec) -> Vec:
    return v.shuffle(range(v.n)[::-1])


def _load_backwards(address: Word, dtype: str, n: int, count: Word | None) -> Vec:
    def read(lane: Word, lanes: int) -> Vec:
        return _reversed(_read(address - (lane + (lanes - 1)) * _size(dtype), dtype, lanes))

    def partial(some: Word) -> Vec:
        if not _has_masked_loads(dtype):
            return _read_in_pieces(read, dtype, n, some)
        trailing = ~leading(n - some, n, ELEMENTS[dtype].bits)
        return _reversed(_masked_load(address - (n - 1) * _size(dtype), dtype, trailing))

    return by_count(count, n, partial, lambda: read(address.like(0), n))


def store_strided(address: Word, stride: Word, v: Vec, count: Word | None = None, combine: str = "") -> None:
    if combine or stride.literal != -_size(v.dtype):
        return _distribute(lambda lane: address + stride * lane, v, count, combine)

    def write(lane: Word, piece: Vec) -> None:
        _write(address + stride * (lane + (piece.n - 1)), _reversed(piece))

    v = _encoded(v)
    by_count(count, v.n, lambda some: _write_in_pieces(write, v, some), lambda: write(address.like(0), v))


def gather(addresses: Vec, dtype: str, count: Word) -> Vec:
    """By plain loads: the gather instructions take longer on AMD's CPUs, and on many of Intel's."""
    if dtype == "bool":
        return gather(addresses, "uint8", count).ne(0)
    addresses = keep(addresses, count, _spill(constant(0, dtype, 1)).broadcast(addresses.n))
    return _collect_all(lambda lane: addresses[lane], dtype, addresses.n)


def scatter(addresses: Vec, v: Vec, count: Word, combine: str = "") -> None:
    _distribute(_lane_of(addresses), v, count, combine)


def _prefetch(address: Word, to_write: bool) -> None:
    into_every_cache, as_data = _INT32(3), _INT32(1)
    call("llvm.prefetch.p0", ir.VoidType(), _pointer(address), _INT32(int(to_write)), into_every_cache, as_data)


def prefetch(address: Word) -> None:
    _prefetch(address, to_write=False)


def prefetch_to_write(address: Word) -> None:
    """Also takes the line from another core, whose own prefetcher may have run on into it."""
    _prefetch(address, to_write=True)


def staggered(address: Word, block: int) -> Vec:
    """A line of the next block of so many bytes. As the address walks its block, the results walk `STREAMS` parts of
    the next in turn. The CPU's own prefetcher runs only so far ahead of each stream, too little for memory's latency.
    """
    stream_number, step = address & (STREAMS - 1) * CACHE_LINE, address & block - STREAMS * CACHE_LINE
    within = stream_number * (block // STREAMS // CACHE_LINE) + (step >> STREAMS.bit_length() - 1)
    return (address & -block) + block + within


def call_kernel(address: Word, a: Word, b: Word, c: Word, d: Word, e: Word) -> None:
    """Calls the kernel at `address` with a frame of five words."""
    frame = _spill(constant(0, "int64", 8))
    for place, word in enumerate((a, b, c, d, e)):
        _write(frame + 8 * place, word)
    signature = ir.FunctionType(ir.VoidType(), [_BYTES])
    builder().call(builder().inttoptr(address.value, signature.as_pointer()), [_pointer(frame)])


def report(status: Word, fault: Word, offender: Word) -> None:
    """Fills the status with the `fault`, which is never 0, and the offender, unless another failure got there first."""
    swap = builder().cmpxchg(_pointer(status, "int64"), fault.like(0).value, fault.value, "monotonic")
    won = Vec(builder().extract_value(swap, 1), "bool")
    branch(won, lambda: _write(status + 8, offender), lambda: None)


def check(v: Vec, ok: Vec, count: Word, status: Word, fault: Word) -> Vec:
    """v where ok, else 0. Reports the first of the `count` lanes that is not ok."""

    def fail() -> Vec:
        lane = lowest_bit((~ok).bitmask())
        branch(lane < count, lambda: report(status, fault, v[lane].to("int64")), lambda: None)
        return select(ok, v, 0)

    # Only a failure selects, so that what follows need not wait for the comparisons.
    return unless(~ok, fail, lambda: v)


def through_libm(name: str, *operands: Vec) -> Vec:
    """Calls the C library's double function on each lane."""
    model = operands[0]
    slots = [_spill(operand.to("float64")) for operand in operands]

    def visit(lane: Word) -> None:
        arguments = [_read(slot + lane * 8, "float64").value for slot in slots]
        _write(slots[0] + lane * 8, Vec(call(name, ir.DoubleType(), *arguments), "float64"))

    each_lane(constant(model.n, "int64", SCALAR), visit)
    return _read(slots[0], "float64", model.n).to(model.dtype)
