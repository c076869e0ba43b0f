"""What a card offers, done by Numba's simulator on host memory."""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anyshape_kernels.cuda.lanes import simulated
from anyshape_kernels.cuda.step import HEADER, Kernel, Launch
from anyshape_kernels.runtime.cache import KernelCache
from anyshape_kernels.runtime.memory import Pool, allocate_on_host

# The simulator polls its threads without a pause, so each barrier costs a few of the interpreter's switch intervals.
SWITCH_INTERVAL = 1e-5

# The simulator keeps the running launch in globals.
_launching = threading.Lock()


def words_before(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address - 8 * count))


class Simulator:
    allocate = staticmethod(allocate_on_host)

    def __init__(self, pool: Pool, cache: KernelCache):
        self.pool, self._cache = pool, cache

    def describe(self) -> dict[str, Any]:
        return {"card": "Numba's CUDA simulator", "simulated": True}

    def copy_in(self, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)

    copy_out = copy_in

    def kernel(self, source: str) -> Kernel:
        return self._cache.module(source).kernel

    def write(self, address: int, words: np.ndarray) -> None:
        self.copy_in(address, words.ctypes.data, words.nbytes)

    def read(self, address: int, words: np.ndarray) -> None:
        self.copy_out(words.ctypes.data, address, words.nbytes)

    def wait(self) -> None:
        """Nothing is ever queued."""

    def record(self, launches: Sequence[Launch]) -> Callable[[], object]:
        def run() -> None:
            for launch in launches:
                self._run(launch)

        return run

    def _run(self, launch: Launch) -> None:
        header = launch.frame - 8 * HEADER
        ends = words_before(header - 8, words_before(header, 1)[0])
        extents = list(zip(ends[::2], ends[1::2]))
        with _launching:
            usual = sys.getswitchinterval()
            sys.setswitchinterval(SWITCH_INTERVAL)
            try:
                simulated.run(launch, extents)
            finally:
                sys.setswitchinterval(usual)
