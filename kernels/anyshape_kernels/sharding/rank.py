"""One rank's compiled program. It stops at each collective, and leaves the carrying out to whoever drives it."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from anyshape_kernels.dtypes import DType
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.sharding.local import LocalTrace
from anyshape_kernels.sharding.plan import ShardedPlan, shape_of
from anyshape_kernels.sharding.segments import key, segments
from anyshape_kernels.sharding.shards import allocated
from anyshape_kernels.sharding.steps import Kind
from anyshape_kernels.tensor import Tensor


class Exchange(NamedTuple):
    """A collective among the peers along a mesh axis. The two buffers are flat, apart, and on the CPU.

    Counts are of elements, one for each peer, and empty on a side that has a single block.
    """

    kind: Kind
    axis: int
    send: Tensor
    receive: Tensor
    send_counts: tuple[int, ...]
    receive_counts: tuple[int, ...]


class _Pause(NamedTuple):
    """An exchange without its buffers."""

    kind: Kind
    axis: int
    counts: tuple[tuple[int, ...], tuple[int, ...]]
    sent: str
    received: str
    dtype: DType
    size: int


class RankProgram:
    def __init__(self, engine: Engine, plan: ShardedPlan, rank: int, device: str | None):
        local = LocalTrace(plan, rank)
        self._engine = engine
        self._keys = [key(value) for value in local.inputs]
        self._specs = [(value.dtype, value.shape) for value in local.inputs]
        *self._stages, (self._last, _) = [
            (engine.fixed_job(traced, device), ended) for traced, ended in segments(local)
        ]
        self._pauses = [
            _Pause(kind, axis, (out, back), key(sent), key(received), received.dtype, math.prod(shape_of(received)))
            for kind, axis, sent, received, out, back in local.gaps
        ]
        self.weight = self._last.weight + sum(job.weight for job, _ in self._stages)

    def run(
        self, pieces: Sequence[Tensor], stop: np.ndarray | None = None
    ) -> Generator[Exchange, None, dict[str, Tensor]]:
        """Takes this rank's shard of each of the plan's feeds, and returns its shard of each initialised output.

        The driver fills `receive` before it resumes. All ranks yield the same kinds and axes in the same order, and no
        input is ever written to. So if ranks agree before each exchange that none has raised, none waits in vain.
        """
        # Kernels trust their shapes.
        assert [(piece.dtype, piece.shape) for piece in pieces] == self._specs
        held = dict(zip(self._keys, pieces))
        for (job, ended), (kind, axis, counts, sent, received, dtype, size) in zip(self._stages, self._pauses):
            held |= job.run(held, stop)
            send = self._engine.move(held[sent], "cpu")
            for name in ended:
                del held[name]
            held[received] = allocated(dtype, (size,), self._engine.host_pool)
            yield Exchange(kind, axis, send, held[received], *counts)
            del send
        return self._last.run(held, stop)
