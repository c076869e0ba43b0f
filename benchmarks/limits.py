"""The fastest that this machine reads, writes and multiplies, found with loops that do nothing else."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from numba import njit

from anyshape_kernels.cpu.lanes import REGISTER_BYTES, add, first, fma, fold, load, splat, store
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.program import Program
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.tracing import trace
from benchmarks.bench import Bench

LANES = REGISTER_BYTES // 4
# Enough independent chains to fill two FMA units whose latency is up to five cycles, within 16 registers.
CHAINS = 12
BYTES_IN_A_RUN = 1 << 30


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


def seconds_on_threads(bench: Bench, threads: int, work: Callable[[int], object], rounds: int = 5) -> float:
    work(0)  # compiles it
    with ThreadPoolExecutor(threads) as pool:
        return bench.race({"work": lambda: list(pool.map(work, range(threads)))}, rounds)["work"]


def bandwidth(
    bench: Bench, loop: Callable[[int, int, int], object], footprint: int, threads: int, rounds: int = 5
) -> float:
    """Bytes read and written in a second, by threads that pass over `footprint` bytes between them."""
    # An odd number of lines in each stream keeps the streams out of each other's cache sets.
    share = (footprint // threads // (12 * 64) | 1) * 12 * 64
    memory = bench.engine.host_pool.take(share * threads)
    Tensor("uint8", (share * threads,), memory.address, memory).raw().fill(0)
    passes = max(1, BYTES_IN_A_RUN // share)
    seconds = seconds_on_threads(bench, threads, lambda k: loop(memory.address + k * share, share, passes), rounds)
    return share * passes * threads / seconds


def seconds_to_move(bench: Bench, program: Program, specs: Mapping[str, Spec], rounds: int) -> float | None:
    """The time of a plain loop over as many bytes as the program must read and write. None if it writes none."""
    plan = bench.engine.fixed_plan(trace(program, specs))
    outputs = {out.base: nbytes(Spec(out.dtype, out.shape)) for out in plan.outputs}
    # An input that is unused is no feed, and one that is only handed on is an output too.
    read_bytes = sum(nbytes(specs[name]) for base, (name, _) in enumerate(plan.feeds) if base not in outputs)
    written_bytes = sum(count for base, count in outputs.items() if base >= len(plan.feeds))
    if not written_bytes:
        return None
    loop, moved = read if written_bytes < read_bytes / 100 else read_two_write_one, read_bytes + written_bytes
    return moved / bandwidth(bench, loop, moved, bench.threads, rounds)


def nbytes(spec: Spec) -> int:
    return math.prod(spec.shape) * ITEMSIZE[spec.dtype]


def peak_flops(bench: Bench, threads: int) -> float:
    """In float32, with a multiply-add counted as two."""
    steps = 20_000_000
    return 2 * LANES * CHAINS * steps * threads / seconds_on_threads(bench, threads, lambda _: multiply_add(0.3, steps))
