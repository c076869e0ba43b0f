"""The threads that share large steps."""

from __future__ import annotations

import ctypes
import threading
import time
from typing import Any

import numpy as np

from anyshape_kernels.cpu import tape
from anyshape_kernels.runtime.cache import KernelCache
from anyshape_kernels.runtime.memory import allocate_on_host
from anyshape_kernels.tensor import Tensor

# Generated, so that the kernel cache keeps their machine code as it keeps any other.
ENTRY_POINTS = """\
from anyshape_kernels.cpu.jit import kernel
from anyshape_kernels.cpu.launcher import builtin, launch
from anyshape_kernels.cpu.tape import close_team, help_team


@builtin
def run(bound, arguments, count):
    return launch(bound, arguments[0], arguments[1])


@kernel
def help(words):
    help_team(words)


@kernel
def close(words):
    close_team(words)
"""

# ctypes releases the GIL for the length of the call.
EntryPoint = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Team:
    def __init__(self, threads: int, cache: KernelCache):
        entry_points = cache.module(ENTRY_POINTS)
        self.entry: int = entry_points.run.address
        self._close = EntryPoint(entry_points.close.address)
        count = tape.HELPERS + threads * tape.HELPER_WORDS
        self.address, owner = allocate_on_host(8 * count)
        words: np.ndarray = Tensor("int64", (count,), self.address, owner).numpy()
        self.words = words
        words[:] = 0
        # Python's own locks are portable, and need no GIL.
        python = ctypes.pythonapi
        words[tape.THREADS] = threads
        words[tape.ACQUIRE] = address_of(python.PyThread_acquire_lock)
        words[tape.RELEASE] = address_of(python.PyThread_release_lock)
        libc = ctypes.CDLL(None)
        words[tape.YIELD] = address_of(libc.sched_yield)
        if hasattr(libc, "sched_getcpu"):
            libc.sched_getaffinity(0, 8 * tape.CPU_WORDS, ctypes.c_void_p(self.address + 8 * tape.CPUS))
            words[tape.GET_CPU], words[tape.SET_CPUS] = (
                address_of(libc.sched_getcpu),
                address_of(libc.sched_setaffinity),
            )
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", python))
        for helper in range(threads - 1):
            words[tape.HELPERS + helper * tape.HELPER_WORDS + tape.LOCK] = lock = new_lock()
            python.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)

        def help_team() -> None:
            EntryPoint(entry_points.help.address)(self.address)

        self._helpers = [
            threading.Thread(target=help_team, name="anyshape-helper", daemon=True) for _ in range(threads - 1)
        ]
        for helper, thread in enumerate(self._helpers):
            thread.start()
            words[tape.HELPERS + helper * tape.HELPER_WORDS + tape.THREAD_ID] = thread.native_id
            while words[tape.STARTED] <= helper:  # each takes its number as it starts
                time.sleep(0.0001)

    def close(self) -> None:
        """Later runs go on without helpers."""
        self.words[tape.GET_CPU] = 0  # the helpers' ids may pass to other threads
        self._close(self.address)
        for thread in self._helpers:
            thread.join()
