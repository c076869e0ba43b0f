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
from anyshape_kernels.dims import MAX_SIZE, Dim, Sizes, hint
from anyshape_kernels.errors import DeviceUnavailable, Invalid, TooLarge
from anyshape_kernels.program import Inputs, Program
from anyshape_kernels.runtime import machine
from anyshape_kernels.runtime.cache import KernelCache
from anyshape_kernels.runtime.family import Family, Member, Pattern
from anyshape_kernels.runtime.job import Binder, Job, Outputs
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.runtime.plan import Plan, refuse_uninitialised
from anyshape_kernels.runtime.recent import Recent
from anyshape_kernels.runtime.target import Accelerator, Target
from anyshape_kernels.runtime.unrolled import Unrolled
from anyshape_kernels.tensor import Device, Shape, Spec, Tensor
from anyshape_kernels.tracing import Traced, trace
from anyshape_kernels.untyped import Untyped

# Both caches weigh an entry by its kernel launches and inputs, and a little for each node.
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
        self.cache = KernelCache(cache_dir)
        self._cpu = CpuTarget(self.host_pool, self.cache, threads or machine.cores())
        self._gpu: Accelerator | None = None
        self._starting_gpu = threading.Lock()
        self._families: Recent[Family] = Recent(PLAN_LIMIT)
        self._jobs: Recent[Job] = Recent(JOB_LIMIT)
        self._last_calls: dict[Program, tuple[Job, str | None, Updates, list[tuple[str, Hashable, Shape]]]] = {}
        self._last_unrolled: dict[Program, Unrolled | None] = {}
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
        # Comparing with the program's last call is several times quicker than making a key.
        if last := self._last_calls.get(program):
            job, last_device, last_updates, last_inputs = last
            if len(inputs) == len(last_inputs) and device == last_device and updates == last_updates:
                for name, dtype, shape in last_inputs:
                    given = inputs.get(name)
                    if type(given) is not Tensor or given.shape != shape or given.dtype != dtype:
                        break
                else:
                    return job
        kinds = self._kinds(program, inputs, device, updates)
        shapes = [given.shape for given in inputs.values()]
        if found := self._jobs.get((*kinds, *shapes)):
            self._last_calls[program] = found, device, updates, list(zip(inputs, kinds[4::2], shapes))
        elif (family := self._families.get((*kinds, *map(len, shapes)))) and (found := family.job(flat_dims(inputs))):
            self._jobs.put((*kinds, *shapes), found, found.weight)
            # These must keep no job which the cache has dropped.
            self._last_calls.clear()
            self._last_unrolled.clear()
        return found

    def prepare(self, program: Program, inputs: Inputs, device: str | None = None, updates: Updates = None) -> Job:
        return self.cached(program, inputs, device, updates) or self._new_job(program, inputs, device, updates)

    def execute(self, program: Program, inputs: Inputs, device: str | None = None) -> Outputs:
        """The outputs, on the CPU."""
        run = self._last_unrolled.get(program)
        if run and (device or self.device) == "cpu" and (outputs := run(inputs)):
            return outputs
        job = self.cached(program, inputs, device)
        # Only from its third use is a job among the last calls, and likely to repay unrolling.
        if job and program in self._last_calls:
            self._last_unrolled[program] = job.unrolled(inputs)
        outputs = (job or self._new_job(program, inputs, device, None)).run(inputs)
        return {name: self._to_host(out) for name, out in outputs.items()} if self._gpu else outputs

    def explain(self, program: Program, inputs: Inputs, device: str | None = None) -> dict[str, Any]:
        plan = self.fixed_plan(trace(program, described(inputs, flat_dims(inputs))), device)
        return {"kernels": plan.kernels(), "peak_memory": sum(plan.allocations)}

    def fixed_plan(self, traced: Traced, device: str | None = None) -> Plan:
        """For a trace with no symbols in it. Compiles nothing."""
        with Sizes.planning() as sizes:
            plan = Plan(traced, {}, self._target(device), sizes)
        if (needed := sum(map(hint, plan.allocations))) > MAX_SIZE:
            raise TooLarge(f"outputs and temporaries need {needed} bytes, which does not fit in 64 bits")
        return plan

    def fixed_job(self, traced: Traced, device: str | None = None) -> Job:
        """For a trace with no symbols in it. The caller keeps the job: it is not cached."""
        return Job(self._linked(self.fixed_plan(traced, device)), ())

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

                self._gpu = CudaTarget(self.host_pool, self.cache)
            return self._gpu

    def _kinds(self, program: Program, inputs: Inputs, device: str | None, updates: Updates) -> list[Hashable]:
        """All that a plan depends on but shapes: three items, and then each input's name and kind."""
        kinds: list[Hashable] = [program, device or self.device, tuple(updates.items()) if updates else None]
        for name, given in inputs.items():
            kinds += name, given.dtype if type(given) is Tensor else kind_of(given)
        return kinds

    def _new_job(self, program: Program, inputs: Inputs, device: str | None, updates: Updates) -> Job:
        key = (*self._kinds(program, inputs, device, updates), *(len(given.shape) for given in inputs.values()))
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
        target = self._target(device)
        with Sizes.planning() as sizes:
            traced = trace(program, described(inputs, pattern.symbolic(flat_dims(inputs), sizes)))
            refuse_uninitialised(program, uninitialised(inputs))
            binder = self._linked(Plan(traced, updates or {}, target, sizes))
            return Member(pattern, sizes.guards(), binder)

    def _linked(self, plan: Plan) -> Binder:
        # Refused before anything is compiled for it.
        if (needed := sum(map(hint, plan.allocations))) > (limit := plan.target.pool.limit):
            raise TooLarge(f"outputs and temporaries need {needed} bytes, and the memory budget is {limit}")
        plan.link()
        return Binder(plan, self.move)


def uninitialised(inputs: Inputs) -> list[str]:
    return [name for name, given in inputs.items() if isinstance(given, Spec) and 0 not in given.shape]


def kind_of(given: Tensor | Spec | Untyped) -> Hashable:
    return ("untyped", given.kind) if isinstance(given, Untyped) else ("uninitialised", given.dtype)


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
