"""Pooled blocks of memory, counted against one budget."""

from __future__ import annotations

import mmap
import threading
from collections import deque
from collections.abc import Callable

import numpy as np

from anyshape_kernels.errors import Busy, TooLarge

ALIGNMENT = 64
# Idle blocks beyond this many bytes go back to the system, so that one burst does not pin the whole budget.
IDLE_LIMIT = 2 << 30
MAPPED_FROM = 1 << 17

# An address, and the object whose end frees it.
Allocation = tuple[int, object]


def allocate_on_host(nbytes: int) -> Allocation:
    if nbytes < MAPPED_FROM:
        array = np.empty(nbytes + ALIGNMENT, np.uint8)
        return array.ctypes.data + -array.ctypes.data % ALIGNMENT, array
    # A mapping of its own really goes back to the system when it is dropped; a piece of the heap may not.
    pages = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        try:  # noqa: SIM105
            pages.madvise(mmap.MADV_HUGEPAGE)
        except OSError:  # the kernel was built without huge pages
            pass
    array = np.frombuffer(pages, np.uint8)
    return array.ctypes.data, array


def size_class(nbytes: int) -> int:
    """Rounds up by at most a sixteenth, so that nearby sizes share blocks."""
    step = 1 << (nbytes.bit_length() - 5) if nbytes > 16 * ALIGNMENT else ALIGNMENT
    return -(-nbytes // step) * step or ALIGNMENT


class Block:
    """Memory that goes back to its pool when the last reference to it ends."""

    __slots__ = ("_allocation", "_returned", "address", "nbytes")

    def __init__(self, nbytes: int, allocation: Allocation | None, returned: deque[tuple[int, Allocation | None]]):
        self.nbytes, self._allocation, self._returned = nbytes, allocation, returned
        self.address = allocation[0] if allocation else 0

    def __del__(self) -> None:
        # The collector may run this while the pool's lock is held, so it only queues.
        self._returned.append((self.nbytes, self._allocation))


class Pool:
    def __init__(self, limit: int, allocate: Callable[[int], Allocation] = allocate_on_host):
        self.limit = limit
        self._allocate = allocate
        self._lock = threading.Lock()
        self._returned: deque[tuple[int, Allocation | None]] = deque()
        self._idle: dict[int, list[Allocation]] = {}
        self._idle_bytes = 0
        self._used = 0

    @property
    def used(self) -> int:
        with self._lock:
            self._collect()
            return self._used

    def take(self, nbytes: int) -> Block:
        """Aligned memory with whatever was in it. Raises TooLarge or Busy rather than pass the limit."""
        size = size_class(nbytes)
        with self._lock:
            self._collect()
            if idle := self._idle.get(size):
                self._idle_bytes -= size
                self._used += size
                return Block(size, idle.pop(), self._returned)
            self._make_room(size)
            try:
                allocation = self._allocate(size)
            except (MemoryError, OSError) as error:
                raise Busy(f"the system could not give {size} bytes of memory") from error
            self._used += size
            return Block(size, allocation, self._returned)

    def reserve(self, nbytes: int) -> Block:
        """Counts memory that is allocated elsewhere, for as long as the block lives."""
        with self._lock:
            self._collect()
            self._make_room(nbytes)
            self._used += nbytes
            return Block(nbytes, None, self._returned)

    def trim(self) -> None:
        """Gives every idle block back to the system."""
        with self._lock:
            self._collect()
            self._drop_idle(keep=0)

    def _collect(self) -> None:
        while self._returned:
            size, allocation = self._returned.popleft()
            self._used -= size
            if allocation and size <= IDLE_LIMIT:
                # Reinserted, so that the size longest unused comes first.
                self._idle[size] = idle = self._idle.pop(size, [])
                idle.append(allocation)
                self._idle_bytes += size
        if self._idle_bytes > IDLE_LIMIT:
            self._drop_idle(keep=IDLE_LIMIT)

    def _make_room(self, size: int) -> None:
        if size > self.limit:
            raise TooLarge(f"this needs {size} bytes of memory, and the budget is {self.limit}")
        if self._used + size > self.limit:
            raise Busy(f"this needs {size} bytes of memory, and {self._used} of the budget's {self.limit} are in use")
        self._drop_idle(keep=self.limit - self._used - size)

    def _drop_idle(self, keep: int) -> None:
        while self._idle_bytes > keep:
            size, idle = next(iter(self._idle.items()))
            if idle:
                idle.pop()
                self._idle_bytes -= size
            else:
                del self._idle[size]
