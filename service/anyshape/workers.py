"""Threads that keep slow work off the event loop. Each kind has its own, so that none waits behind a slower kind."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from anyshape.errors import TooSlow
from anyshape_kernels.errors import Cancelled
from anyshape_kernels.interrupts import interruptible, seconds_tracing
from anyshape_kernels.runtime.memory import Block

T = TypeVar("T")

# A cost is about the bytes that a kernel would move in the same time.
INLINE_COST = 200_000  # below this, the hop to a thread takes longer than the work
SHORT_COST = 32 << 20
ON_RANKS = 1 << 70  # stands for work on the ranks of a mesh, which take one request at a time


class Caller:
    """Whom a piece of work is for."""

    def __init__(self) -> None:
        self.stop = np.zeros(1, np.int64)  # read between kernels
        self.held: list[Block] = []  # reserved memory, until the reply has gone
        self.set_aside: Block | None = None  # reserved for the run, and given up as that takes its memory
        self.is_alone = False  # no one else seems to be using the server

    def watch(self) -> None:
        """Called before any wait. From then on `stop` is set if the caller leaves."""

    def check(self) -> None:
        if self.stop[0]:
            raise Cancelled("the caller has left")


class Workers:
    def __init__(self, trace_seconds: float):
        self._trace_seconds = trace_seconds
        self._short = ThreadPoolExecutor(4, "short")
        self._long = ThreadPoolExecutor(8, "long")
        self._ranks = ThreadPoolExecutor(1, "ranks")
        self._tracing = ThreadPoolExecutor(2, "tracing")
        self._compiling = ThreadPoolExecutor(4, "compiling")

    async def run(self, caller: Caller, cost: int, work: Callable[[], T]) -> T:
        """For kernels, copies and text."""
        if cost < INLINE_COST:
            return work()
        threads = self._short if cost < SHORT_COST else self._ranks if cost == ON_RANKS else self._long
        return await _on(threads, caller, work)

    async def trace(self, caller: Caller, work: Callable[[], T]) -> T:
        """A few kilobytes of dimension expressions can take seconds, so this has a time limit, as a run has."""

        def timed() -> T:
            started = time.monotonic()
            return interruptible(work, lambda: self._check(caller, time.monotonic() - started))

        return await _on(self._tracing, caller, timed)

    async def compile(self, caller: Caller, work: Callable[[], T]) -> T:
        """Only the trace within it is timed: a request must not fail because the cache is cold."""
        return await _on(
            self._compiling, caller, lambda: interruptible(work, lambda: self._check(caller, seconds_tracing()))
        )

    def _check(self, caller: Caller, seconds_traced: float) -> None:
        caller.check()
        if seconds_traced > self._trace_seconds:
            raise TooSlow(f"the request was stopped after tracing for the limit of {self._trace_seconds:g} s")

    def close(self) -> None:
        for threads in (self._short, self._long, self._ranks, self._tracing, self._compiling):
            threads.shutdown(cancel_futures=True)


async def _on(threads: ThreadPoolExecutor, caller: Caller, work: Callable[[], T]) -> T:
    caller.watch()
    return await asyncio.get_running_loop().run_in_executor(threads, work)
