"""The libraries that we are timed against. Each is a module with the same few names; see `pytorch`."""

import ctypes
import functools
import gc
import logging
import mmap
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tests.ops.case import Case, flatten, is_float, map_items

M_TRIM_THRESHOLD, M_MMAP_MAX, NEVER = -1, -4, -1


@functools.cache
def keep_pages() -> None:
    """Left alone, malloc unmaps each large result and faults the next one in, and we would win on that alone.

    Our pool also asks for huge pages, so the heap is grown by half of the memory, untouched, and asks for them too.
    """
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallopt"):
        return
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, NEVER)
    libc.malloc.restype = ctypes.c_void_p
    nbytes = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE)
    if heap := libc.malloc(nbytes):
        libc.madvise(ctypes.c_void_p(heap - heap % mmap.PAGESIZE), nbytes, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(heap))


@functools.cache
def load(threads: int) -> dict[str, ModuleType]:
    keep_pages()
    # Intel's OpenMP would spin for 200 ms after each batch. 5 ms outlasts any gap within one.
    os.environ |= {"OMP_NUM_THREADS": str(threads), "KMP_BLOCKTIME": "5"}
    # Paddle would warn of each kernel that it lacks.
    os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112
    from benchmarks.peers import paddlepaddle, pytorch

    # Paddle turns every library's log on.
    logging.getLogger().setLevel(logging.WARNING)
    # Or each full collection would walk the peers' objects too, in whoever's batch it fell.
    gc.freeze()
    for peer in (pytorch, paddlepaddle):
        peer.set_threads(threads)
    return {"PyTorch": pytorch, "Paddle": paddlepaddle}


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


class Positional(NamedTuple):
    """A peer's function, and its arguments from ours. They are put in order once, outside the timed call."""

    function: Callable[..., Any]
    arguments: Callable[..., tuple[Any, ...]]


def prepared(op: Callable[..., Any] | Positional, **named: Any) -> Callable[[], Any]:
    if isinstance(op, Positional):
        return functools.partial(op.function, *op.arguments(**named))
    return functools.partial(op, **named)


class Bound(NamedTuple):
    call: Callable[[], Any]
    results: list[np.ndarray]


def bind(peer: ModuleType, case: Case, cotangents: dict[str, np.ndarray] | None) -> Bound | None:
    """The peer's call of the op, or of its gradient when there are cotangents. None if it has no such op."""
    if case.op not in peer.OPS:
        return None
    if cotangents and (gradient := case.gradient(cotangents)).op in peer.OPS:
        return bind(peer, gradient, None)

    def convert(x: Any) -> Any:
        return peer.tensor(x, traced=bool(cotangents) and is_float(x)) if isinstance(x, np.ndarray) else x

    inputs = map_items(convert, case.inputs)
    call = forward = prepared(peer.OPS[case.op], **inputs, **case.attrs)
    if cotangents:
        leaves = [flatten(inputs)[name] for name, x in case.arrays.items() if is_float(x)]
        seeds = [peer.tensor(x, traced=False) for x in cotangents.values()]
        call = lambda: peer.gradients(as_list(forward())[: len(seeds)], leaves, seeds)  # noqa: E731
    results = as_list(call())
    # We return row-major data, so a strided view is not yet the result.
    is_whole = all(result.is_contiguous() for result in results)
    timed = call if is_whole else lambda: [result.contiguous() for result in as_list(call())]
    return Bound(timed, [peer.array(result.contiguous()) for result in results])
