"""Pooled blocks of memory, counted against one budget."""

from __future__ import annotations

import contextlib
import functools
import mmap
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape_kernels.errors import Busy, TooLarge
from anyshape_kernels.tensor import ALIGNMENT

# Idle blocks beyond this many bytes go back to the system, so that one burst does not pin the whole budget.
IDLE_LIMIT = 2 << 30
MAPPED_FROM = 1 << 17
SETTLE_EVERY = 64

# An address, and the object whose end frees it.
Allocation = tuple[int, object]


def allocate_on_host(nbytes: int) -> Allocation:
    if nbytes < MAPPED_FROM:
        array = np.empty(nbytes + ALIGNMENT, np.uint8)
        return array.ctypes.data + -array.ctypes.data % ALIGNMENT, array
    # A mapping of its own really goes back to the system when it is dropped; a piece of the heap may not.
    pages = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # the system may have been built without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(pages, np.uint8)
    return array.ctypes.data, array


@functools.lru_cache(1024)
def size_class(nbytes: int) -> int:
    """Rounds up by at most a sixteenth, so that nearby sizes share blocks."""
    step = 1 << (nbytes.bit_length() - 5) if nbytes > 16 * ALIGNMENT else ALIGNMENT
    return -(-nbytes // step) * step or ALIGNMENT


class Block:
    """Memory that goes back to its pool when the last reference to it ends.

    Only a pool makes one, and fills its fields: calling an `__init__` would add a twentieth to a small op.
    """

    __slots__ = ("_home", "_memory", "_ticket", "address", "nbytes")
    address: int
    nbytes: int
    # At its end the ticket joins that list: its allocation the idle ones, or its size those to take off the count.
    _home: list[Any]
    _ticket: Allocation | int
    _memory: object

    def __del__(self) -> None:
        self._home.append(self._ticket)


class Pool:
    """Reusing a block, and giving one back, are single list operations that take no lock.

    That keeps small requests quick, and the collector may end a block while its own thread holds the lock.
    """

    def __init__(self, limit: int, allocate: Callable[[int], Allocation] = allocate_on_host):
        self.limit = limit
        self._allocate = allocate
        self._lock = threading.Lock()
        # By size class, the one that was longest not allocated first.
        self._idle: dict[int, list[Allocation]] = {}
        # The sizes of ended blocks that are not kept, still to be taken off `_held`.
        self._ended: list[int] = []
        # In use, reserved or idle.
        self._held = 0

    @property
    def used(self) -> int:
        with self._lock:
            return self._settle()

    def take(self, nbytes: int) -> Block:
        """Aligned memory with whatever was in it. Raises TooLarge or Busy rather than pass the limit."""
        return self.take_class(size_class(nbytes))

    def take_class(self, size: int) -> Block:
        """As `take`, for a size that `size_class` gave."""
        try:
            idle = self._idle[size]
            allocation = idle.pop()
        except LookupError:
            idle = None
        if idle is None:
            with self._lock:
                allocation = self._new_allocation(size)
                if size > IDLE_LIMIT:
                    return self._counted(size, allocation)
                # Popping and setting leave a moment with no entry, in which a taker just comes here too.
                idle = self._idle[size] = self._idle.pop(size, [])
        block = Block()
        block._home, block._ticket = idle, allocation
        block.address, block.nbytes = allocation[0], size
        return block

    def reserve(self, nbytes: int) -> Block:
        """Counts memory that is allocated elsewhere, for as long as the block lives."""
        with self._lock:
            if self._held + nbytes > self.limit or len(self._ended) > SETTLE_EVERY:
                self._make_room(nbytes)
            self._held += nbytes
            return self._counted(nbytes, (0, None))

    def trim(self) -> None:
        """Gives every idle block back to the system."""
        with self._lock:
            self._shrink_to(0)

    def _new_allocation(self, size: int) -> Allocation:
        self._make_room(size)
        try:
            allocation = self._allocate(size)
        except (MemoryError, OSError) as error:
            raise Busy(f"the system could not give {size} bytes of memory") from error
        self._held += size
        return allocation

    def _counted(self, nbytes: int, allocation: Allocation) -> Block:
        """A block whose memory is not kept for another."""
        block = Block()
        block._home, block._ticket = self._ended, nbytes
        (block.address, block._memory), block.nbytes = allocation, nbytes
        return block

    def _settle(self) -> int:
        """The bytes in use."""
        while self._ended:
            self._held -= self._ended.pop()
        return self._held - sum(size * len(idle) for size, idle in self._idle.items())

    def _make_room(self, size: int) -> None:
        if size > self.limit:
            raise TooLarge(f"this needs {size} bytes of memory, and the budget is {self.limit}")
        used = self._settle()
        if used + size <= self.limit:
            self._shrink_to(min(self.limit - size, used + IDLE_LIMIT))
        if self._held + size > self.limit:
            raise Busy(f"this needs {size} bytes of memory, and {used} of the budget's {self.limit} are in use")

    def _shrink_to(self, held: int) -> None:
        for size, idle in self._idle.items():
            with contextlib.suppress(IndexError):
                while self._held > held:
                    idle.pop()
                    self._held -= size
            if self._held <= held:
                return
