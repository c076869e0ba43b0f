"""What the engine asks of a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from anyshape_kernels.compiler.body import Word
from anyshape_kernels.compiler.exprs import Exprs
from anyshape_kernels.compiler.loops import Buffer, Fault, Work
from anyshape_kernels.dims import Dim
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.tensor import Device


class Step(Protocol):
    """One kernel launch."""

    @property
    def source(self) -> str: ...

    @property
    def buffers(self) -> Sequence[Buffer]:
        """All that it reads or writes, temporaries of its own included."""

    @property
    def cost(self) -> Dim:
        """Roughly the bytes that it moves, or work of like duration."""


class Failure(NamedTuple):
    fault: Fault
    value: int


class Launcher(Protocol):
    """Compiled steps at one set of sizes. Several threads may call it at once."""

    def __call__(self, addresses: list[int], stop: np.ndarray | None, /) -> Failure | None:
        """Runs to the end, to the first failed check, or until `stop[0]` is set, and waits for the device."""


class Place(NamedTuple):
    """Where a buffer lies: `offset` bytes past `addresses[base]`."""

    base: int
    offset: Dim


# Takes a list of words once, and gives a quick function from a plan's sizes to their int64 values.
Evaluator = Callable[[Sequence[Word]], Callable[[Sequence[int]], np.ndarray]]


class Target(Protocol):
    name: Device
    pool: Pool

    def describe(self) -> dict[str, Any]: ...

    def adapt(self, works: list[Work], outputs: list[Buffer], exprs: Exprs) -> list[Work]:
        """The same work in the form that suits the device, before its loops are fused."""

    def fuse(self, works: list[Work], exprs: Exprs) -> list[Work]:
        """`compiler.fuse`, and any joins that only this device can run."""

    def schedule(self, work: Work) -> Sequence[Step]:
        """Chooses kernels and writes their source. Compiles nothing."""

    def link(
        self, steps: Sequence[Any], places: dict[Buffer, Place], evaluator: Evaluator
    ) -> Callable[[Sequence[int]], Launcher]:
        """Compiles what `steps` need, and gives a quick function from a plan's sizes to a launcher."""


class Accelerator(Target, Protocol):
    """A target with memory of its own."""

    def copy_in(self, address: int, host_address: int, nbytes: int) -> None: ...

    def copy_out(self, host_address: int, address: int, nbytes: int) -> None: ...
