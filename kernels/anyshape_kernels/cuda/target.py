"""The CUDA target: picks the kernels for a plan, lays their frames out in one table, and runs them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anyshape_kernels.compiler.body import Word
from anyshape_kernels.compiler.fuse import fuse
from anyshape_kernels.compiler.loops import Buffer, Loop, Routine, Work
from anyshape_kernels.cuda import SIMULATED, attention, gather_tree, loop, matmul, products, sort
from anyshape_kernels.cuda.blas import Gemm
from anyshape_kernels.cuda.step import HEADER, Address, Launch, Step
from anyshape_kernels.dims import hint
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.errors import TooLarge
from anyshape_kernels.runtime.cache import KernelCache
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.runtime.recent import Recent
from anyshape_kernels.runtime.target import Evaluator, Failure, Launcher, Place
from anyshape_kernels.tensor import Device

ROUTINES: dict[str, Callable[[Routine], Sequence[Step]]] = {
    "matmul": matmul.schedule,
    "argsort": sort.schedule,
    "gather_tree": gather_tree.schedule,
    "attention": attention.schedule,
    "attention_grad": attention.schedule_grad,
}

# Broadcasts can ask for endless work on little memory.
WORK_LIMIT = 1 << 48
# A request to stop is noticed after at most this many steps.
STEPS_BETWEEN_STOPS = 1024
# Grids are rounded up to these, so that sizes which grow seldom need a new graph.
GRIDS = np.array(
    [*(1 << bit for bit in range(12)), *(eighths << bit for bit in range(9, 28) for eighths in range(8, 16))]
)
GRAPHS_KEPT = 8
# Two more bases after a run's own: the table's address, and 0 for words that are no address.
TABLE, PLAIN = -2, -1

# By the index of its first step: what launches a stretch of our own kernels, or None for a call of cuBLAS.
Recorded = dict[int, Callable[[], object] | None]


class Written(NamedTuple):
    offsets: np.ndarray
    bases: list[int]
    words: np.ndarray


class CudaTarget:
    name: Device = "cuda"
    adapt = staticmethod(products.adapt)
    fuse = staticmethod(fuse)

    def __init__(self, host_pool: Pool, cache: KernelCache):
        self.card: Any
        if SIMULATED:
            from anyshape_kernels.cuda.simulator import Simulator

            self.card = Simulator(host_pool, cache)
        else:
            from anyshape_kernels.cuda.card import Card

            self.card = Card(cache)
        self.pool: Pool = self.card.pool
        # One plan runs at a time, so each needs only one table on the card.
        self.turn = threading.Lock()

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, **self.card.describe(), "memory": self.pool.limit}

    def schedule(self, work: Work) -> Sequence[Step]:
        steps = loop.schedule(work) if isinstance(work, Loop) else ROUTINES[work.name](work)
        if steps[0].work > WORK_LIMIT:
            needed = hint(steps[0].work)
            raise TooLarge(
                f"a CUDA kernel cannot be stopped, so it may do {WORK_LIMIT} operations; this needs {needed}"
            )
        if steps[0].blocks > int(GRIDS[-1]):
            raise TooLarge(f"a CUDA kernel may have {GRIDS[-1]} blocks; this needs {hint(steps[0].blocks)}")
        return steps

    def link(
        self, steps: Sequence[Step], places: dict[Buffer, Place], evaluator: Evaluator
    ) -> Callable[[Sequence[int]], Launcher]:
        return Table(self, steps, places, evaluator).bind

    def copy_in(self, address: int, host_address: int, nbytes: int) -> None:
        if nbytes:
            self.card.copy_in(address, host_address, nbytes)

    def copy_out(self, host_address: int, address: int, nbytes: int) -> None:
        if nbytes:
            self.card.copy_out(host_address, address, nbytes)


class Table:
    """A plan's status and the frames of all its steps. The host fills it in, and copies it up when it changes."""

    def __init__(self, target: CudaTarget, steps: Sequence[Step], places: dict[Buffer, Place], evaluator: Evaluator):
        self._card, self._turn, self._steps = target.card, target.turn, steps
        self._kernels = [None if isinstance(step, Gemm) else self._card.kernel(step.source) for step in steps]
        self._faults = [fault for step in steps for fault in step.faults]
        self._frames: list[int] = []

        def entry(word: Word | Address) -> tuple[int, Word]:
            if not isinstance(word, Address):
                return PLAIN, word
            place = places[word.buffer]
            return place.base, place.offset + word.offset * ITEMSIZE[word.buffer.dtype]

        entries, faults_before = [entry(0), entry(0)], 0
        for step in steps:
            if SIMULATED:  # which checks every access against the ends of the step's buffers
                ends = [Address(buffer, end) for buffer in dict.fromkeys(step.buffers) for end in (0, buffer.size)]
                table = (TABLE, 0), (TABLE, 8 * (len(entries) + len(ends) + 3 + HEADER + len(step.words)))
                entries += *map(entry, ends), *table, entry(len(ends) + len(table))
            entries += (TABLE, 0), entry(faults_before)
            self._frames.append(len(entries))
            entries += map(entry, step.words)
            faults_before += len(step.faults)
        self._bases = np.array([base for base, _ in entries])
        geometry = [step.blocks for step in steps] + [step.threads for step in steps]
        self._evaluate = evaluator([word for _, word in entries] + geometry)
        self._address, self._memory = self._card.allocate(8 * len(entries))
        self._recorded: Recent[Recorded] = Recent(GRAPHS_KEPT)
        self._written: Written | None = None

    def bind(self, sizes: Sequence[int]) -> Launcher:
        offsets, geometry = np.split(self._evaluate(sizes), [len(self._bases)])
        blocks, threads = geometry.reshape(2, -1)
        return partial(self._run, offsets, np.stack([GRIDS[np.searchsorted(GRIDS, blocks)], threads], axis=1))

    def _run(
        self, offsets: np.ndarray, grids: np.ndarray, addresses: Sequence[int], stop: np.ndarray | None
    ) -> Failure | None:
        bases, status = [*addresses, self._address, 0], np.zeros(2, np.int64)
        with self._turn:
            # The pool tends to hand out the same blocks again, and then the card holds these very words.
            last, self._written = self._written, None
            try:
                if last and last.offsets is offsets and last.bases == bases:
                    words = last.words
                else:
                    self._card.write(self._address, words := offsets + np.array(bases, np.int64)[self._bases])
                self._queue(self._record(grids), words, stop)
                if self._faults:
                    self._card.read(self._address, status)
            finally:  # the caller is about to give its memory back
                self._card.wait()
            self._written = None if status[0] else Written(offsets, bases, words)
        return Failure(self._faults[status[0] - 1], int(status[1])) if status[0] else None

    def _queue(self, recorded: Recorded, words: np.ndarray, stop: np.ndarray | None) -> None:
        for index, launch in recorded.items():
            if stop is not None and index % STEPS_BETWEEN_STOPS == 0:
                if index:
                    self._card.wait()
                if stop[0]:
                    return
            if launch:
                launch()
            else:
                step, frame = self._steps[index], self._frames[index]
                self._card.gemm(step, words[frame : frame + len(step.words)].tolist())

    def _record(self, grids: np.ndarray) -> Recorded:
        """Calls of cuBLAS stay outside the graphs, which would otherwise hold their addresses and sizes."""
        key = grids.tobytes()
        if (recorded := self._recorded.get(key)) is None:
            stretches: dict[int, list[Launch]] = {}
            stretch: list[Launch] = []
            for index, (step, kernel, frame) in enumerate(zip(self._steps, self._kernels, self._frames)):
                if not (kernel and stretch and index % STEPS_BETWEEN_STOPS):
                    stretch = stretches[index] = []
                if kernel:
                    blocks, threads = grids[index].tolist()
                    stretch.append(Launch(kernel, blocks, threads, step.shared_bytes, self._address + 8 * frame))
            recorded = {index: self._card.record(each) if each else None for index, each in stretches.items()}
            self._recorded.put(key, recorded, 1)
        return recorded
