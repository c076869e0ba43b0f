"""From a kernel's source to a cubin. This needs no card and no driver."""

from __future__ import annotations

import functools
import re
import threading
from importlib.metadata import version
from types import SimpleNamespace
from typing import TYPE_CHECKING

from anyshape_kernels.cuda.step import MOST_THREADS, Kernel

if TYPE_CHECKING:
    from anyshape_kernels.runtime.cache import KernelCache

Capability = tuple[int, int]

# For each thread. The largest block must fit in the 65,536 of a multiprocessor.
MOST_REGISTERS = (1 << 16) // MOST_THREADS

_compiling = threading.Lock()


def to_ptx(kernel: Kernel, capability: Capability) -> str:
    from numba import cuda
    from numba.cuda import dispatcher

    with _compiling:
        # Numba asks the current card for the capability of each device function, and would make a context to do so.
        original = dispatcher.get_current_device
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
        try:
            return cuda.compile_ptx(kernel, (cuda.types.int64,), cc=capability)[0]
        finally:
            dispatcher.get_current_device = original


def to_cubin(ptx: str, capability: Capability) -> bytes:
    """The bound on registers is given only where it is needed, as the assembler spends more once it knows of one."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    architecture = "sm_{}{}".format(*capability)
    for bound in (None, MOST_REGISTERS):
        # The count is read from the assembler's log, so it must run, whatever the driver's own cache holds.
        options = LinkerOptions(arch=architecture, max_register_count=bound, verbose=True, no_cache=True)
        linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
        cubin = bytes(linker.link("cubin").code)
        if max(map(int, re.findall(r"[Uu]sed (\d+) registers", linker.get_info_log()))) <= MOST_REGISTERS:
            break
    return cubin


@functools.cache
def toolchain() -> str:
    from cuda.bindings import nvjitlink, nvvm

    return f"{version('numba-cuda')} {nvvm.version()} {nvjitlink.version()}"


def cached_cubin(cache: KernelCache, source: str, capability: Capability) -> tuple[bytes, bytes]:
    """The name of the kernel's entry, and its cubin."""
    name = cache.name(f"{source}# {capability} {MOST_REGISTERS} {toolchain()}") + ".cubin"
    if not (stored := cache.read(name)):
        ptx = to_ptx(cache.module(source).kernel, capability)
        (entry,) = re.findall(r"\.entry ([\w$]+)", ptx)
        cache.write(name, stored := entry.encode() + b"\n" + to_cubin(ptx, capability))
    entry, _, cubin = stored.partition(b"\n")
    return entry, cubin
