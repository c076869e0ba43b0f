"""The CPU as a target: chooses each work's steps, and writes them onto a tape."""

from __future__ import annotations

import platform
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from anyshape_kernels.compiler.body import Word
from anyshape_kernels.compiler.exprs import Exprs
from anyshape_kernels.compiler.fuse import fuse
from anyshape_kernels.compiler.loops import Buffer, Loop, Routine, Work
from anyshape_kernels.cpu import attention, gather_tree, loop, matmul, sort, tape
from anyshape_kernels.cpu.bands import with_bands
from anyshape_kernels.cpu.lanes import REGISTER_BYTES
from anyshape_kernels.cpu.launcher import launcher
from anyshape_kernels.cpu.step import OWN_SCRATCH, Step
from anyshape_kernels.cpu.team import Team
from anyshape_kernels.dims import Dim, ceil_div, maximum, minimum, product, rounded_up
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.runtime.cache import KernelCache
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.runtime.target import Evaluator, Launcher, Place
from anyshape_kernels.tensor import ALIGNMENT, Device

ROUTINES: dict[str, Callable[[Routine], list[Step]]] = {
    "matmul": matmul.schedule,
    "attention": attention.schedule,
    "attention_grad": attention.schedule_grad,
    "argsort": sort.schedule,
    "gather_tree": gather_tree.schedule,
}


@dataclass(frozen=True)
class TeamStep:
    """A step, with scratch for as many threads as can work on it at once."""

    step: Step
    scratch: Buffer
    scratch_for_a_thread: Dim

    @property
    def source(self) -> str:
        return self.step.source

    @property
    def cost(self) -> Dim:
        return self.step.cost

    @property
    def buffers(self) -> list[Buffer]:
        return self.step.buffers + ([self.scratch] if self.scratch_for_a_thread != 0 else [])


class CpuTarget:
    name: Device = "cpu"

    def __init__(self, pool: Pool, cache: KernelCache, threads: int):
        self.pool, self.threads, self._cache = pool, threads, cache
        self._team: Team | None = None
        self._starting = threading.Lock()

    def describe(self) -> dict[str, Any]:
        return {
            "name": "cpu",
            "machine": platform.machine(),
            "threads": self.threads,
            "vector_bits": 8 * REGISTER_BYTES,
        }

    def close(self) -> None:
        if self._team:
            self._team.close()

    def adapt(self, works: list[Work], outputs: list[Buffer], exprs: Exprs) -> list[Work]:
        return works

    def fuse(self, works: list[Work], exprs: Exprs) -> list[Work]:
        return with_bands(fuse(works, exprs), exprs)

    def schedule(self, work: Work) -> list[TeamStep]:
        steps = loop.schedule(work) if isinstance(work, Loop) else ROUTINES[work.name](work)
        return [self._with_scratch(step) for step in steps]

    def _with_scratch(self, step: Step) -> TeamStep:
        each = rounded_up(step.scratch, ALIGNMENT)
        if each == 0:
            return TeamStep(step, OWN_SCRATCH, 0)
        tiles = product((*step.shape[:-2], *map(ceil_div, step.shape[-2:], tile_of(step))))
        return TeamStep(step, Buffer("uint8", each * minimum(self.threads, tiles)), each)

    def link(
        self, steps: Sequence[TeamStep], places: dict[Buffer, Place], evaluator: Evaluator
    ) -> Callable[[Sequence[int]], Launcher]:
        with self._starting:
            team = self._team = self._team or Team(self.threads, self._cache)
        words: list[Word] = []
        for step in steps:
            kernels = [self._cache.module(source).kernel.address for source in (step.source, *step.step.helpers)]
            words += record(step, kernels, places)
        evaluate = evaluator([*words, 0])
        faults = [step.step.faults for step in steps]
        return lambda sizes: launcher(team.entry, team.words, evaluate(sizes), faults)


def tile_of(step: Step) -> tuple[Dim, Dim]:
    return maximum(step.tile[0], 1), maximum(step.tile[1], 1)


def record(team_step: TeamStep, kernels: list[int], places: dict[Buffer, Place]) -> list[Word]:
    step = team_step.step
    params = [*step.params, *kernels[1:]]
    words: list[Word] = [0, kernels[0], len(step.shape), len(step.operands), len(params), step.cost, *tile_of(step)]
    words += [*places.get(team_step.scratch, (0, 0)), team_step.scratch_for_a_thread, *step.shape]
    for buffer, offset, strides in step.operands:
        if buffer is None or buffer is OWN_SCRATCH:
            words += [tape.NO_BASE if buffer is None else tape.SCRATCH_OF_THREAD, offset, *strides]
        else:
            (base, start), itemsize = places[buffer], ITEMSIZE[buffer.dtype]
            words += [base, start + offset * itemsize, *(stride * itemsize for stride in strides)]
    words += params
    words[tape.LENGTH] = len(words)
    return words
