"""A card, through the driver API."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from cuda.bindings import driver

from anyshape_kernels.cuda.blas import Blas, Gemm
from anyshape_kernels.cuda.compile import cached_cubin
from anyshape_kernels.cuda.step import STARTS_EARLY_FROM, Launch
from anyshape_kernels.errors import Busy
from anyshape_kernels.runtime.memory import Pool

if TYPE_CHECKING:
    from anyshape_kernels.runtime.cache import KernelCache

OLDEST_CAPABILITY = (8, 0)
# The extra's compiler makes cubins that only a driver for CUDA 13 can load.
OLDEST_DRIVER = 13000
# Of the memory that is free at the start. The rest is for kernels, tables, graphs and cuBLAS.
POOLED_SHARE = 0.9
# Every card gives a block this much shared memory, but more than 48 KiB only on request.
MOST_SHARED = 96 << 10


def call(function: Callable[..., Any], *args: Any) -> Any:
    """The bindings give an error code, then any results."""
    code, *results = function(*args)
    if code == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Busy("the card is out of memory")
    if code != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed with {code.name}")
    return results[0] if len(results) == 1 else results


def call_in_context(enter: Callable[[], object], function: Callable[..., Any], *args: Any) -> Any:
    """A context is current per thread, and any thread may call or collect."""
    enter()
    return call(function, *args)


def capability_of(card: Any) -> tuple[int, int]:
    names = driver.CUdevice_attribute
    major = call(driver.cuDeviceGetAttribute, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card)
    return major, call(driver.cuDeviceGetAttribute, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card)


def unusable() -> str | None:
    try:
        version = call(driver.cuDriverGetVersion)
    except RuntimeError:
        return "no NVIDIA driver is installed"
    if version < OLDEST_DRIVER:
        return f"the driver supports CUDA {version // 1000}.{version % 1000 // 10}, and 13.0 is needed"
    try:
        call(driver.cuInit, 0)
        capability = capability_of(call(driver.cuDeviceGet, 0))
    except (RuntimeError, Busy) as error:
        return f"the driver offers no card ({error})"
    if capability < OLDEST_CAPABILITY:
        return "the card has compute capability {}.{}, and 8.0 is needed".format(*capability)
    return None


class Owned:
    """A handle of the driver's, released when the last reference to this ends."""

    def __init__(self, handle: Any, release: Callable[..., object], *args: Any, needs: object = None):
        self.handle = handle
        # The collector finalises all of a dead cycle, even an allocation that its block then hands back to the pool.
        # It does not track arrays, so this one ends only when it is really freed.
        self._life = np.empty(0)
        # The finaliser holds `needs` until it has run. At exit the driver may be gone, and it frees everything anyway.
        weakref.finalize(self._life, lambda _: release(*args), needs).atexit = False


class Parameters:
    """A kernel's one argument as the driver takes it: `address` is that of a pointer to the value."""

    def __init__(self, frame: int):
        self._cells = np.array([frame, 0], np.int64)
        self._cells[1] = self._cells.ctypes.data
        self.address = self._cells.ctypes.data + 8


class Card:
    """The first visible card. Work goes to one stream and transfers to another, so an upload holds up no kernel."""

    def __init__(self, cache: KernelCache):
        self._cache = cache
        self._kernels: weakref.WeakValueDictionary[str, Owned] = weakref.WeakValueDictionary()
        self._blas: Blas | None = None
        call(driver.cuInit, 0)
        card = call(driver.cuDeviceGet, 0)
        self.capability = capability_of(card)
        self.name = call(driver.cuDeviceGetName, 256, card).split(b"\0")[0].decode()
        self._enter = partial(call, driver.cuCtxSetCurrent, call(driver.cuDevicePrimaryCtxRetain, card))
        # Not a method: finalisers hold it, and would keep the card and its pool alive.
        self._call = partial(call_in_context, self._enter)
        self.pool = Pool(int(self._call(driver.cuMemGetInfo)[0] * POOLED_SHARE), self.allocate)
        flags = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self.stream, self._transfers = call(driver.cuStreamCreate, flags), call(driver.cuStreamCreate, flags)

    def describe(self) -> dict[str, Any]:
        return {"card": self.name, "capability": "{}.{}".format(*self.capability), "simulated": False}

    def allocate(self, nbytes: int) -> tuple[int, Owned]:
        pointer = self._call(driver.cuMemAlloc, nbytes)
        return int(pointer), Owned(pointer, self._call, driver.cuMemFree, pointer)

    def copy_in(self, address: int, host_address: int, nbytes: int) -> None:
        self._call(driver.cuMemcpyHtoDAsync, address, host_address, nbytes, self._transfers)
        call(driver.cuStreamSynchronize, self._transfers)

    def copy_out(self, host_address: int, address: int, nbytes: int) -> None:
        self._call(driver.cuMemcpyDtoHAsync, host_address, address, nbytes, self._transfers)
        call(driver.cuStreamSynchronize, self._transfers)

    def kernel(self, source: str) -> Owned:
        """It stays loaded for as long as a plan holds it."""
        if not (kernel := self._kernels.get(source)):
            entry, cubin = cached_cubin(self._cache, source, self.capability)
            module = self._call(driver.cuModuleLoadData, cubin)
            function = call(driver.cuModuleGetFunction, module, entry)
            names = driver.CUfunction_attribute
            call(
                driver.cuFuncSetAttribute, function, names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, MOST_SHARED
            )
            kernel = self._kernels[source] = Owned(function, self._call, driver.cuModuleUnload, module)
        return kernel

    def gemm(self, step: Gemm, words: Sequence[int]) -> None:
        self._enter()
        self._blas = self._blas or Blas(int(self.stream))
        self._blas.gemm(step, words)

    def write(self, address: int, words: np.ndarray) -> None:
        """Queues a copy ahead of the next launch. `words` must live until `wait`."""
        self._call(driver.cuMemcpyHtoDAsync, address, words.ctypes.data, words.nbytes, self.stream)

    def read(self, address: int, words: np.ndarray) -> None:
        """Queues a copy behind the last launch. `words` holds it after `wait`."""
        self._call(driver.cuMemcpyDtoHAsync, words.ctypes.data, address, words.nbytes, self.stream)

    def wait(self) -> None:
        self._call(driver.cuStreamSynchronize, self.stream)

    def record(self, launches: Sequence[Launch]) -> Callable[[], object]:
        """Gives a function that queues these launches in order, with one call to the driver."""
        if len(launches) > 1:
            graph = self._graph(launches)
            return lambda: self._call(driver.cuGraphLaunch, graph.handle, self.stream)
        kernel, blocks, threads, shared_bytes, frame = launches[0]
        parameters, geometry = Parameters(frame), (blocks, 1, 1, threads, 1, 1, shared_bytes)
        return lambda: self._call(driver.cuLaunchKernel, kernel.handle, *geometry, self.stream, parameters.address, 0)

    def _graph(self, launches: Sequence[Launch]) -> Owned:
        # Built node by node: capturing a stream would forbid other threads to free memory meanwhile.
        graph = self._call(driver.cuGraphCreate, 0)
        try:
            nodes = []
            for kernel, blocks, threads, shared_bytes, frame in launches:
                node, parameters = driver.CUDA_KERNEL_NODE_PARAMS(), Parameters(frame)
                node.func, node.sharedMemBytes, node.kernelParams = kernel.handle, shared_bytes, parameters.address
                node.gridDimX, node.gridDimY, node.gridDimZ = blocks, 1, 1
                node.blockDimX, node.blockDimY, node.blockDimZ = threads, 1, 1
                nodes.append(call(driver.cuGraphAddKernelNode, graph, [], 0, node))
            edge, edges = driver.CUgraphEdgeData(), len(nodes) - 1
            if self.capability[0] >= STARTS_EARLY_FROM:
                edge.type = int(driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
                edge.from_port = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
            call(driver.cuGraphAddDependencies, graph, nodes[:-1], nodes[1:], [edge] * edges, edges)
            executable = call(driver.cuGraphInstantiate, graph, 0)
        finally:
            call(driver.cuGraphDestroy, graph)
        return Owned(executable, self._call, driver.cuGraphExecDestroy, executable, needs=launches)
