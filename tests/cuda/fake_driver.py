"""As much of the driver API as the target uses, over host memory. Kernels are noted and not run."""

import ctypes
import threading
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as real

SUCCESS = real.CUresult.CUDA_SUCCESS
WITHOUT_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuCtx")


def word_at(address):
    return ctypes.c_int64.from_address(address)


class FakeDriver:
    """`cuName` is the method `Name`. As a card would, it refuses a thread that has not made the context current."""

    def __init__(self):
        self.version, self.capability, self.memory = 13000, (9, 0), 1 << 30
        self.allocations, self.failing, self.calls, self.launched = {}, {}, [], []
        self.on_launch = lambda frame: None
        self._thread = threading.local()

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)

        def function(*args):
            self.calls.append(name)
            if not (name.startswith(WITHOUT_CONTEXT) or getattr(self._thread, "context", None)):
                return (real.CUresult.CUDA_ERROR_INVALID_CONTEXT,)
            if name in self.failing:
                return (getattr(real.CUresult, self.failing[name]),)
            result = getattr(type(self), name[2:], lambda *_: None)(self, *args)
            return (SUCCESS, *(result if isinstance(result, tuple) else [result]))

        function.__name__ = getattr(real, name).__name__
        return function

    def DriverGetVersion(self):
        return self.version

    def DeviceGetAttribute(self, attribute, card):
        return self.capability[attribute.name.endswith("MINOR")]

    def DeviceGetName(self, length, card):
        return b"A fake card\0".ljust(length, b"?")

    def DevicePrimaryCtxRetain(self, card):
        return real.CUcontext(1)

    def CtxSetCurrent(self, context):
        self._thread.context = context

    def StreamCreate(self, flags):
        return real.CUstream(len(self.calls))

    def MemGetInfo(self):
        return self.memory, self.memory

    def MemAlloc(self, nbytes):
        assert nbytes
        memory = np.zeros(nbytes, np.uint8)
        self.allocations[memory.ctypes.data] = memory
        return real.CUdeviceptr(memory.ctypes.data)

    def MemFree(self, pointer):
        del self.allocations[int(pointer)]

    def MemcpyHtoDAsync(self, destination, source, nbytes, stream):
        ctypes.memmove(destination, source, nbytes)

    MemcpyDtoHAsync = MemcpyHtoDAsync

    def ModuleLoadData(self, cubin):
        assert cubin.startswith(b"\x7fELF")
        return cubin

    def ModuleGetFunction(self, cubin, name):
        assert b".text." + name + b"\0" in cubin
        return real.CUfunction(len(self.calls))

    def LaunchKernel(self, function, blocks, *rest):
        self.GraphLaunch([self._launch(blocks, rest[-2])], None)

    def GraphCreate(self, flags):
        return []

    def GraphAddKernelNode(self, graph, after, count, node):
        graph.append(self._launch(node.gridDimX, node.kernelParams))
        return graph[-1]

    def GraphAddDependencies(self, graph, earlier, later, edges, count):
        assert (earlier, later) == (graph[:-1], graph[1:]) and count == len(edges) == len(later)
        assert all(edge.type == edge.from_port == (self.capability >= (9, 0)) for edge in edges)

    def GraphInstantiate(self, graph, flags):
        return list(graph)

    def GraphLaunch(self, graph, stream):
        for launch in graph:
            self.launched.append(launch)
            self.on_launch(launch.frame)

    @staticmethod
    def _launch(blocks, parameters):
        assert blocks > 0
        return SimpleNamespace(blocks=blocks, frame=word_at(word_at(parameters).value).value)
