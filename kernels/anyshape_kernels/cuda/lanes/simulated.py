"""The lanes' functions in Numba's simulator, where lanes are NumPy arrays and every access is checked."""

import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from anyshape_kernels.cuda.step import WARP, Launch
from anyshape_kernels.dtypes import FLOATS, FROM_NUMPY, HALVES, INTEGERS, NUMPY, DType
from anyshape_kernels.untyped import round_to

Lanes = np.ndarray
# One int64, or a lane for each of several vectors.
Starts = int | Lanes
Lanewise = Callable[..., Lanes]
# The first byte of some memory, and the byte after its last.
Extent = tuple[int, int]


class _Launch(NamedTuple):
    extents: Sequence[Extent]
    shared: np.ndarray
    offered: dict[int, Lanes]
    status_lock: threading.Lock


_own = threading.local()


def run(launch: Launch, extents: Sequence[Extent]) -> None:
    """Runs a kernel that may touch only `extents`. The simulator takes one launch at a time."""
    state = _Launch(extents, np.full(launch.shared_bytes, 0xFF, np.uint8), {}, threading.Lock())

    def each_thread() -> None:
        _own.launch, _own.has_waited = state, False
        with np.errstate(all="ignore"):
            launch.kernel(launch.frame)

    cuda.jit(each_thread)[launch.blocks, launch.threads]()


def device(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def thread() -> int:
    return cuda.threadIdx.x


def threads() -> int:
    return cuda.blockDim.x


def block() -> int:
    return cuda.blockIdx.x


def blocks() -> int:
    return cuda.gridDim.x


def barrier() -> None:
    """Every thread of the block must come to the same one."""
    cuda.syncthreads()


def wait_for_earlier() -> None:
    """A kernel may start before the last has ended. Until it has called this, it may read only its frame."""
    _own.has_waited = True


def quotient(x: int, y: int) -> int:
    """An unsigned division, which a card does faster than `//`."""
    assert x >= 0 and y > 0
    return x // y


def _memory(address: int, dtype: np.dtype, count: int = 1) -> np.ndarray:
    end = address + count * dtype.itemsize
    assert address % dtype.itemsize == 0, "misaligned access"
    assert any(low <= address and end <= high for low, high in _own.launch.extents), "access out of bounds"
    return np.frombuffer(memoryview((ctypes.c_char * (end - address)).from_address(address)), dtype)


def words(address: int, n: int) -> tuple[int, ...]:
    return tuple(_memory(address, NUMPY["int64"], n).tolist())


def load(address: int, stride: int, dtype: DType, n: int, count: int) -> Lanes:
    """Lanes past `count` are 0. A card moves 16 bytes at a time where the lanes are all there, adjacent and aligned."""
    return gather(ramp(address, stride, n), dtype, count)


def store(address: int, stride: int, v: Lanes, count: int) -> None:
    scatter(ramp(address, stride, len(v)), v, count, "")


def load_row(starts: Lanes, woven: int, dtype: DType, n: int, count: int) -> Lanes:
    """A vector of `n` lanes from each start. They are adjacent, or a warp's width apart if `woven`."""
    return gather(ramp(starts, NUMPY[dtype].itemsize * (WARP if woven else 1), n), dtype, count)


def store_row(starts: Lanes, woven: int, v: Lanes, count: int) -> None:
    scatter(ramp(starts, v.itemsize * (WARP if woven else 1), len(v) // len(starts)), v, count, "")


def prefetch(starts: Starts, n: int, count: int) -> None:
    """Says that vectors of `n` lanes will soon be loaded from here."""
    gather(ramp(starts, 0, n), "uint8", count)


def gather(addresses: Lanes, dtype: DType, count: int) -> Lanes:
    assert _own.has_waited
    v, stored = np.zeros(len(addresses), NUMPY[dtype]), NUMPY["uint8" if dtype == "bool" else dtype]
    for i, address in enumerate(addresses[: max(count, 0)].tolist()):
        v[i : i + 1] = _memory(address, stored)
    return v


def scatter(addresses: Lanes, v: Lanes, count: int, combine: str) -> None:
    """Lane by lane, in order. `combine` names the function that folds a lane into what is there, or is empty."""
    assert _own.has_waited
    for i, address in enumerate(addresses[: max(count, 0)].tolist()):
        place = _memory(address, v.dtype)
        place[:] = globals()[combine](place, v[i : i + 1]) if combine else v[i : i + 1]


def footprint(v: Lanes) -> int:
    """The bytes that `v` takes in shared memory."""
    return max(v.nbytes, 4)


def _shared(offset: int, v: Lanes) -> np.ndarray:
    assert offset % min(footprint(v), 16) == 0, "misaligned shared access"
    assert 0 <= offset <= len(_own.launch.shared) - footprint(v), "shared access out of bounds"
    return _own.launch.shared[offset : offset + v.nbytes].view(v.dtype)


def share(offset: int, v: Lanes) -> None:
    _shared(offset, v)[:] = v


def shared(offset: int, like: Lanes) -> Lanes:
    return _shared(offset, like).copy()


def shuffle(v: Lanes, source: int) -> Lanes:
    """The `v` of another thread of this warp. Every thread of the block must call it together."""
    assert source // WARP == thread() // WARP
    _own.launch.offered[thread()] = v
    barrier()
    taken = _own.launch.offered[source]
    barrier()
    return taken


def from_bits(bits: int, dtype: DType, n: int) -> Lanes:
    """The low bytes of `bits`, in every lane."""
    return np.full(n, bits, np.int64).astype(f"u{NUMPY[dtype].itemsize}").view(NUMPY[dtype])


def ramp(starts: Starts, step: int, n: int) -> Lanes:
    return np.array([start + step * i for start in np.ravel(starts).tolist() for i in range(n)], np.int64)


def first(v: Lanes) -> int:
    """Lane 0 of integers or bools, as a plain int64."""
    return int(v[0])


def pick(v: Lanes, lane: int, n: int) -> Lanes:
    return v[[lane] * n]


def resize(v: Lanes, n: int) -> Lanes:
    return pick(v, 0, n)


def keep(v: Lanes, count: int, other: Lanes) -> Lanes:
    return select(np.arange(len(v)) < count, v, other)


def fold(v: Lanes, combine: str) -> Lanes:
    """One lane: the total."""
    while len(v) > 1:
        v = globals()[combine](v[::2], v[1::2])
    return v


def prefix(v: Lanes, combine: str) -> Lanes:
    v = v.copy()
    for i in range(1, len(v)):
        v[i : i + 1] = globals()[combine](v[i - 1 : i], v[i : i + 1])
    return v


def check(v: Lanes, ok: Lanes, count: int, status: int, fault: int) -> Lanes:
    """Gives 0 where not `ok`. The first failure alone leaves 1 + `fault` and the offender in the status."""
    if (offenders := v[~ok & (np.arange(len(v)) < count)]).size:
        with _own.launch.status_lock:
            if not (report := _memory(status, NUMPY["int64"], 2))[0]:
                report[:] = fault + 1, offenders[0]
    return select(ok, v, np.zeros_like(v))


def cast(v: Lanes, dtype: DType) -> Lanes:
    source = FROM_NUMPY[v.dtype]
    if source == dtype:
        return v
    if source in HALVES:
        return cast(v.astype(np.float32), dtype)
    if dtype in HALVES:
        return round_to(np.array([_odd(x) for x in v.tolist()]), dtype)
    if source in FLOATS and dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return np.array([0 if x != x else int(max(min(x, limits.max), limits.min)) for x in v.tolist()], dtype)
    return v.astype(NUMPY[dtype])


def _odd(x: float) -> float:
    """A float64 that rounds to a half as `x` does, even if `x` is an integer that it cannot hold."""
    return float(x if isinstance(x, float) or abs(x) < 1 << 53 else x & -4096 | 2048 * bool(x & 4095))


def select(condition: Lanes, x: Lanes, y: Lanes) -> Lanes:
    assert condition.dtype == bool and condition.shape == x.shape == y.shape and x.dtype == y.dtype
    return np.where(condition, x, y)


def _lanewise(function: Callable[..., Any]) -> Lanewise:
    def apply(x: Lanes, *others: Lanes) -> Lanes:
        # NumPy would promote and broadcast, and the compiler would refuse.
        assert all(v.dtype == x.dtype and v.shape == x.shape for v in others), "operands differ in type"
        return function(x, *others)

    return apply


def _exactly(function: Callable[[int, int], int]) -> Lanewise:
    """Computes with Python's integers, then wraps."""
    return _lanewise(
        lambda x, y: np.array([function(*pair) % 2**64 for pair in zip(x.tolist(), y.tolist())], "u8").astype(x.dtype)
    )


def _truncated(x: int, y: int) -> int:
    return y and abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def _unsigned(x: Lanes) -> Lanes:
    return x.view(f"u{x.itemsize}")


_power = _exactly(lambda x, y: pow(x, abs(y), 2**64) if y >= 0 or abs(x) == 1 else 0)
pow_ = _lanewise(lambda x, y: np.power(x, y) if x.dtype.kind == "f" else _power(x, y))
quot, rem = _exactly(_truncated), _exactly(lambda x, y: y and x - _truncated(x, y) * y)
shl, shr = _lanewise(np.left_shift), _lanewise(lambda x, y: (_unsigned(x) >> _unsigned(y)).view(x.dtype))
fma = _lanewise(lambda x, y, z: x * y + z)
erf = _lanewise(lambda x: np.array([math.erf(value) for value in x.tolist()], x.dtype))
add, sub, mul, div, neg, abs_ = map(_lanewise, (np.add, np.subtract, np.multiply, np.divide, np.negative, np.abs))
maximum, minimum, fmod, copysign = map(_lanewise, (np.maximum, np.minimum, np.fmod, np.copysign))
floor, ceil, rint, trunc, sqrt = map(_lanewise, (np.floor, np.ceil, np.rint, np.trunc, np.sqrt))
rsqrt = _lanewise(lambda x: 1 / np.sqrt(x))
exp, expm1, log, log1p, log2 = map(_lanewise, (np.exp, np.expm1, np.log, np.log1p, np.log2))
sin, cos, tanh = map(_lanewise, (np.sin, np.cos, np.tanh))
and_, or_, xor, not_ = map(_lanewise, (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert))
eq, ne, lt, le = map(_lanewise, (np.equal, np.not_equal, np.less, np.less_equal))
