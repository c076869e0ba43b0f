"""The way in: programs and inputs to jobs, by way of cached plans."""

from __future__ import annotations

import gc
import threading
from collections.abc import Hashable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from anyshape_kernels import cuda
from anyshape_kernels.cpu.target import CpuTarget
from anyshape_kernels.dims import Dim, Sizes, hint
from anyshape_kernels.errors import DeviceUnavailable, Invalid, TooLarge
from anyshape_kernels.program import Inputs, Program
from anyshape_kernels.runtime import machine
from anyshape_kernels.runtime.cache import KernelCache
from anyshape_kernels.runtime.family import Family, Member, Pattern
from anyshape_kernels.runtime.job import Binder, Job, Outputs
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.runtime.plan import Plan
from anyshape_kernels.runtime.recent import Recent
from anyshape_kernels.runtime.target import Accelerator, Target
from anyshape_kernels.tensor import Device, Spec, Tensor
from anyshape_kernels.untyped import Untyped

# Both caches weigh an entry by its kernel launches and inputs.
PLAN_LIMIT = 40_000
JOB_LIMIT = 20_000
MEMORY_SHARE = 0.75

Updates = Mapping[str, str] | None


class Engine:
    def __init__(
        self,
        device: str = "auto",
        threads: int | None = None,
        memory: int | None = None,
        cache_dir: Path | str | None = None,
    ):
        self.host_pool = Pool(memory or int(machine.memory() * MEMORY_SHARE))
        self._cache = KernelCache(cache_dir)
        self._cpu = CpuTarget(self.host_pool, self._cache, threads or machine.cores())
        self._gpu: Accelerator | None = None
        self._starting_gpu = threading.Lock()
        self._families: Recent[Family] = Recent(PLAN_LIMIT)
        self._jobs: Recent[Job] = Recent(JOB_LIMIT)
        self.device: Device = "cuda" if device == "cuda" or (device == "auto" and not cuda.available()) else "cpu"
        self.pool = self._target(self.device).pool

    def describe(self) -> dict[str, Any]:
        return {"default": self.device, "devices": [target.describe() for target in (self._cpu, self._gpu) if target]}

    def warm_up(self) -> None:
        """Pays what the first kernel of a process costs."""
        x = Tensor.from_numpy(np.ones((2, 2), np.float32))
        self.execute(Program.of_op("swiglu", {"x": "x", "y": "y"}, {}), {"x": x, "y": x})
        # A full collection would otherwise walk all of Numba's objects, and hold every request up meanwhile.
        gc.freeze()

    def close(self) -> None:
        self._cpu.close()

    def cached(
        self, program: Program, inputs: Inputs, device: str | None = None, updates: Updates = None
    ) -> Job | None:
        """The job, if it needs no tracing or compiling."""
        kinds: list[Hashable] = [program, device or self.device, updates and tuple(updates.items())]
        shapes = []
        for name, given in inputs.items():
            kinds += name, given.dtype if type(given) is Tensor else kind_of(given)
            shapes.append(given.shape)
        key = (*kinds, *shapes)
        if job := self._jobs.get(key):
            return job
        family = self._families.get((*kinds, *map(len, shapes)))
        if family and (job := family.job(flat_dims(inputs))):
            self._jobs.put(key, job, job.weight)
        return job

    def prepare(self, program: Program, inputs: Inputs, device: str | None = None, updates: Updates = None) -> Job:
        return self.cached(program, inputs, device, updates) or self._new_job(program, inputs, device, updates)

    def execute(self, program: Program, inputs: Inputs, device: str | None = None) -> Outputs:
        """The outputs, on the CPU."""
        outputs = self.prepare(program, inputs, device).run(inputs)
        return (
            outputs if (device or self.device) == "cpu" else {name: self._to_host(out) for name, out in outputs.items()}
        )

    def explain(self, program: Program, inputs: Inputs, device: str | None = None) -> dict[str, Any]:
        with Sizes.planning() as sizes:
            plan = Plan(program, described(inputs, flat_dims(inputs)), (), {}, self._target(device), sizes)
        return {"kernels": plan.kernels(), "peak_memory": sum(plan.allocations)}

    def move(self, tensor: Tensor, device: str) -> Tensor:
        if tensor.device == device:
            return tensor
        gpu, target = self._accelerator(), self._target(device)
        block = target.pool.take(tensor.nbytes)
        if tensor.nbytes:
            (gpu.copy_in if target is gpu else gpu.copy_out)(block.address, tensor.address, tensor.nbytes)
        return Tensor(tensor.dtype, tensor.shape, block.address, block, target.name)

    def _to_host(self, output: Any) -> Any:
        if isinstance(output, list):
            return [self._to_host(item) for item in output]
        return self.move(output, "cpu") if isinstance(output, Tensor) else output

    def _target(self, device: str | None) -> Target:
        return self._cpu if (device or self.device) == "cpu" else self._accelerator()

    def _accelerator(self) -> Accelerator:
        with self._starting_gpu:
            if not self._gpu:
                if reason := cuda.available():
                    raise DeviceUnavailable(f"the device cuda is not available: {reason}", field="device")
                from anyshape_kernels.cuda.target import CudaTarget

                self._gpu = CudaTarget(self.host_pool, self._cache)
            return self._gpu

    def _new_job(self, program: Program, inputs: Inputs, device: str | None, updates: Updates) -> Job:
        kinds = [part for name, given in inputs.items() for part in (name, kind_of(given))]
        ranks = (len(given.shape) for given in inputs.values())
        key = (program, device or self.device, updates and tuple(updates.items()), *kinds, *ranks)
        dims = flat_dims(inputs)
        family = self._families.get(key) or Family(dims, named_dims(program, inputs))
        pattern = family.pattern(dims)
        try:
            member = self._member(program, inputs, device, updates, pattern)
        except Invalid:
            if not pattern.firsts:
                raise
            # The refusal speaks of symbols. Planning for these very sizes words it with the numbers received.
            member = self._member(program, inputs, device, updates, Pattern.of(dims, set()))
        family.add(member)
        self._families.put(key, family, family.weight)
        return Job(member.binder, [dims[k] for k in member.pattern.firsts])

    def _member(
        self, program: Program, inputs: Inputs, device: str | None, updates: Updates, pattern: Pattern
    ) -> Member:
        target, dims = self._target(device), flat_dims(inputs)
        uninitialised = [name for name, given in inputs.items() if isinstance(given, Spec) and 0 not in given.shape]
        with Sizes.planning() as sizes:
            specs = described(inputs, pattern.symbolic(dims, sizes))
            plan = Plan(program, specs, uninitialised, updates or {}, target, sizes)
            # Refused before anything is compiled for it.
            if (needed := sum(map(hint, plan.allocations))) > target.pool.limit:
                limit = target.pool.limit
                raise TooLarge(f"outputs and temporaries need {needed} bytes, and the memory budget is {limit}")
            plan.link()
            return Member(pattern, sizes.guards(), Binder(plan, self.move))


def kind_of(given: Tensor | Spec | Untyped) -> Hashable:
    if isinstance(given, Untyped):
        return "untyped", given.kind
    return given.dtype if isinstance(given, Tensor) else ("uninitialised", given.dtype)


def flat_dims(inputs: Inputs) -> list[Any]:
    return [size for given in inputs.values() for size in given.shape]


def named_dims(program: Program, inputs: Inputs) -> set[int]:
    """Where, among the inputs' dimensions laid end to end, the program declares that sizes will vary."""
    named, start = set(), 0
    for name, given in inputs.items():
        declared = program.declared.get(name, (None, None))[1] or ()
        named |= {start + k for k, size in enumerate(declared[: len(given.shape)]) if isinstance(size, str) or size < 0}
        start += len(given.shape)
    return named


def described(inputs: Inputs, dims: list[Dim]) -> dict[str, Spec | Untyped]:
    """The inputs without their data, and with `dims` for their sizes."""
    rest = iter(dims)
    specs: dict[str, Spec | Untyped] = {}
    for name, given in inputs.items():
        shape = tuple(islice(rest, len(given.shape)))
        specs[name] = given.with_shape(shape) if isinstance(given, Untyped) else Spec(given.dtype, shape)
    return specs
