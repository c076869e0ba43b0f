"""The fastest that this machine reads, writes and multiplies, found with loops that do nothing else."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from numba import njit

from anyshape_kernels.compiler import arena
from anyshape_kernels.compiler.exprs import reads, writes
from anyshape_kernels.cpu.lanes import REGISTER_BYTES, add, first, fma, fold, load, splat, store, stream
from anyshape_kernels.cpu.lanes.memory import CACHE_LINE
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.program import Program
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.tracing import trace
from benchmarks.bench import Bench

LANES, LINE_LANES = REGISTER_BYTES // 4, CACHE_LINE // 4
# Enough independent chains to fill two FMA units whose latency is up to five cycles, within 16 registers.
CHAINS = 12
BYTES_IN_A_RUN = 1 << 28

Call = Callable[[], object]
# Takes an address, the bytes from there, and the number of passes over them.
PlainLoop = Callable[[int, int, int], object]


@njit(nogil=True)
def read(start: int, nbytes: int, passes: int) -> float:
    """Four streams far apart keep more requests in flight than one does."""
    part = nbytes // 4
    a = b = c = d = splat(0, "float32", LANES)
    for _ in range(passes):
        for at in range(start, start + part, REGISTER_BYTES):
            a = add(a, load(at, "float32", LANES))
            b = add(b, load(at + part, "float32", LANES))
            c = add(c, load(at + 2 * part, "float32", LANES))
            d = add(d, load(at + 3 * part, "float32", LANES))
    return first(fold(add(add(a, b), add(c, d)), "add"))


@njit(nogil=True)
def read_two_write_one(start: int, nbytes: int, passes: int) -> None:
    part = nbytes // 3
    for _ in range(passes):
        for at in range(start, start + part, REGISTER_BYTES):
            store(at + 2 * part, add(load(at, "float32", LANES), load(at + part, "float32", LANES)))


@njit(nogil=True)
def write(past_the_caches: int, start: int, nbytes: int, passes: int) -> None:
    ones = splat(1, "float32", LINE_LANES)
    for _ in range(passes):
        for at in range(start, start + nbytes, CACHE_LINE):
            stream(at, ones, LINE_LANES, past_the_caches)


WRITERS = partial(write, 0), partial(write, 1)


@njit(nogil=True)
def multiply_add(factor: float, steps: int) -> float:
    x = splat(factor, "float32", LANES)
    # Each chain starts from another value, or the compiler would merge them.
    a, b, c = add(x, x), splat(1, "float32", LANES), splat(2, "float32", LANES)
    d, e, f = fma(a, a, x), fma(b, a, x), fma(c, a, x)
    g, h, i = fma(d, a, x), fma(e, a, x), fma(f, a, x)
    j, k, m = fma(g, a, x), fma(h, a, x), fma(i, a, x)
    for _ in range(steps):
        a, b, c, d, e, f = fma(a, x, x), fma(b, x, x), fma(c, x, x), fma(d, x, x), fma(e, x, x), fma(f, x, x)
        g, h, i, j, k, m = fma(g, x, x), fma(h, x, x), fma(i, x, x), fma(j, x, x), fma(k, x, x), fma(m, x, x)
    return first(fold(fma(fma(a, b, c), fma(d, e, f), add(fma(g, h, i), fma(j, k, m))), "add"))


@contextmanager
def on_threads(threads: int, work: Callable[[int], object]) -> Iterator[Call]:
    work(0)  # compiles it
    with ThreadPoolExecutor(threads) as pool:
        yield lambda: list(pool.map(work, range(threads)))


@contextmanager
def passing(bench: Bench, loop: PlainLoop, footprint: int, threads: int) -> Iterator[tuple[Call, int]]:
    """A call in which threads pass over `footprint` bytes between them, and the bytes that it reads and writes."""
    # An odd number of lines in each stream keeps the streams out of each other's cache sets.
    share = (footprint // threads // (12 * 64) | 1) * 12 * 64
    memory = bench.engine.host_pool.take(share * threads)
    Tensor("uint8", (share * threads,), memory.address, memory).raw().fill(0)
    passes = max(1, BYTES_IN_A_RUN // share)
    with on_threads(threads, lambda k: loop(memory.address + k * share, share, passes)) as call:
        yield call, share * passes * threads


def bandwidth(bench: Bench, loop: PlainLoop, footprint: int, threads: int) -> float:
    """Bytes read and written in a second."""
    with passing(bench, loop, footprint, threads) as (call, moved):
        return moved / bench.race({"loop": call}, rounds=7)["loop"]


def share_of_bandwidth(bench: Bench, call: Call, read_bytes: int, written_bytes: int, rounds: int) -> float:
    """How near a call comes to a plain loop over as many bytes. They take turns, as a host's bandwidth drifts.

    A CPU may write more slowly than it reads, so a call that writes more than it reads is held to the slower of that
    loop and the best one that only writes its results.
    """

    def share(loop: PlainLoop, needed: int) -> float:
        with passing(bench, loop, needed, bench.threads) as (plain, moved):
            seconds = bench.race({"call": call, "loop": plain}, rounds, batch=0.01)
        return needed / seconds["call"] / (moved / seconds["loop"])

    of_all = share(read if written_bytes < read_bytes / 100 else read_two_write_one, read_bytes + written_bytes)
    return max(of_all, min(share(loop, written_bytes) for loop in WRITERS)) if written_bytes > read_bytes else of_all


def bytes_to_move(bench: Bench, program: Program, specs: Mapping[str, Spec]) -> tuple[int, int]:
    """What a program must read and write. An input that is unused or only handed on counts as neither."""
    plan = bench.engine.fixed_plan(trace(program, specs))
    works = [work for section in plan.sections for work in section.works]
    inputs = set().union(*map(reads, works)) - set().union(*map(writes, works))
    fresh = {out.base: nbytes(Spec(out.dtype, out.shape)) for out in plan.outputs if out.base >= len(plan.feeds)}
    return sum(map(arena.nbytes, inputs)), sum(fresh.values())


def nbytes(spec: Spec) -> int:
    return math.prod(spec.shape) * ITEMSIZE[spec.dtype]


def peak_flops(bench: Bench, threads: int) -> float:
    """In float32, with a multiply-add counted as two."""
    steps = 20_000_000
    with on_threads(threads, lambda _: multiply_add(0.3, steps)) as call:
        return 2 * LANES * CHAINS * steps * threads / bench.race({"loop": call}, rounds=5)["loop"]
