"""Admission to the memory budget: at once, after a bounded wait, or never."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import TypeVar

from anyshape.errors import StoreFull
from anyshape.workers import Caller
from anyshape_kernels.errors import Busy, TooLarge
from anyshape_kernels.runtime.memory import Pool

T = TypeVar("T")

_LARGE = 4 << 20


class Budget:
    def __init__(self, pool: Pool, wait_seconds: float, resident: Callable[[], int], relieve: Callable[[int], None]):
        """`resident` gives the bytes that no wait will free. `relieve` empties a cache, if that would make room."""
        self.pool, self._wait_seconds, self._resident, self._relieve = pool, wait_seconds, resident, relieve
        self._newcomers = asyncio.Lock()

    async def reserve(self, caller: Caller, nbytes: int) -> None:
        """Counts memory that Python objects will take, until the caller's reply has gone."""
        caller.held.append(await self.take(caller, nbytes, lambda: self.pool.reserve(nbytes)))

    async def take(self, caller: Caller, nbytes: int, allocate: Callable[[], T], *, to_keep: bool = False) -> T:
        """Calls `allocate`, which takes `nbytes` from the pool, as soon as they are free."""

        async def attempt() -> T:
            return allocate()

        if nbytes < _LARGE or _held(caller) >= _LARGE // 8:
            return await self.retry(caller, nbytes, attempt, to_keep=to_keep)
        # Large newcomers queue in order, or the largest would never find room. Those that already hold memory go
        # past them, since finishing is what frees it.
        self._check_possible(caller, nbytes, to_keep)
        since = time.monotonic()
        async with self._newcomers:
            return await self.retry(caller, nbytes, attempt, to_keep=to_keep, since=since)

    async def retry(
        self, caller: Caller, nbytes: int, attempt: Callable[[], Awaitable[T]], *, to_keep: bool, since: float = 0
    ) -> T:
        """Repeats an attempt that needs `nbytes` and changes nothing when it raises Busy."""
        pause = 0.002
        while True:
            try:
                return await attempt()
            except Busy as error:
                forget_frames(error)
                self._check_possible(caller, nbytes, to_keep)
                since = since or time.monotonic()
                waited = time.monotonic() - since
                if waited >= self._wait_seconds:
                    raise Busy(f"waited {self._wait_seconds:g} s for memory: {error.detail}") from None
                if waited > self._wait_seconds / 4:
                    self._relieve(nbytes)
            # Blocks come back when their last reference ends, on any thread, so there is no event to wait for.
            caller.watch()
            await asyncio.sleep(pause)
            caller.check()
            pause = min(2 * pause, 0.02)

    def _check_possible(self, caller: Caller, nbytes: int, to_keep: bool) -> None:
        needed = nbytes + _held(caller)
        limit, resident = self.pool.limit, self._resident()
        if needed > limit:
            raise TooLarge(f"this request needs {needed} bytes of memory, and the budget is {limit}")
        if needed > limit - resident:
            raise (StoreFull if to_keep else TooLarge)(
                f"this request needs {needed} bytes of memory, and resident tensors hold {resident} of the budget's "
                f"{limit}: delete some, or raise --memory"
            )


def _held(caller: Caller) -> int:
    return sum(block.nbytes for block in caller.held)


def forget_frames(error: BaseException | None) -> None:
    """Frees the tensors that a traceback holds. A cycle through a future would keep them until a collection."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        error = error.__context__
