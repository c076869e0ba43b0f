"""What every section is given: the engine, the options, and a fair way to time."""

import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from anyshape_kernels.runtime.engine import Engine

# Longer than a scheduler tick, which is how often the time of other threads is counted.
QUIET_SECONDS = 0.005


@dataclass(frozen=True)
class Bench:
    engine: Engine
    threads: int
    seed: int
    ops: list[str] | None
    quick: bool

    @property
    def is_recorded(self) -> bool:
        """Whether the figures go into the docs."""
        return not self.ops and not self.quick

    def wants(self, op: str) -> bool:
        return not self.ops or op in self.ops

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that a filtered run draws the shapes that the whole one did."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def race(self, calls: Mapping[str, Callable[[], object]], rounds: int = 7, batch: float = 0.05) -> dict[str, float]:
        """Seconds for one call of each, in its best batch. They take turns, so that drift touches all alike."""
        best = {name: seconds_each(call, 1) for name, call in calls.items()}
        if self.quick:
            return best
        for _ in range(rounds):
            for name, call in calls.items():
                settle()
                count = int(batch / best[name])
                # Untimed, to wake the threads and refill the caches. A call longer than the batch needs neither.
                if count:
                    seconds_each(call, 1 + count // 4)
                best[name] = min(best[name], seconds_each(call, count or 1))
        return best


def seconds_each(call: Callable[[], object], count: int) -> float:
    """The garbage collector stays on, unlike in `timeit`, as it is part of what a long graph costs."""
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def settle() -> None:
    """Waits until the last contender's threads stop spinning, or they would take cores from the next."""
    for _ in range(60):
        before = time.process_time()
        time.sleep(QUIET_SECONDS)
        if time.process_time() - before < QUIET_SECONDS / 5:
            return


def near(rng: np.random.Generator, *sizes: int) -> list[int]:
    """Sizes within an eighth of these, so that no contender is timed on round numbers alone."""
    return [int(rng.integers(size - size // 8, size + size // 8, endpoint=True)) for size in sizes]
