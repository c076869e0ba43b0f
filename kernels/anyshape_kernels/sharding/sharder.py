"""The way in for sharded requests: cached plans, and cached programs for their ranks."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from anyshape_kernels.dims import hint, product
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.program import Inputs, Program
from anyshape_kernels.runtime.engine import Engine, described, flat_dims, kind_of, uninitialised
from anyshape_kernels.runtime.plan import Output
from anyshape_kernels.runtime.recent import Recent
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.sharding.local import LocalTrace
from anyshape_kernels.sharding.plan import ShardedPlan
from anyshape_kernels.sharding.rank import RankProgram
from anyshape_kernels.sharding.segments import key, segments
from anyshape_kernels.tensor import Tensor
from anyshape_kernels.value import Value

# Plans are weighed by their primitives, and ranks' programs by their kernel launches and inputs.
PLAN_LIMIT = 200_000
RANK_LIMIT = 40_000


class Sharder:
    """Inputs have the shapes of whole tensors. Their data is not looked at, and may lie elsewhere."""

    def __init__(self, engine: Engine):
        self.engine = engine
        self._plans: Recent[ShardedPlan] = Recent(PLAN_LIMIT)
        self._ranks: Recent[RankProgram] = Recent(RANK_LIMIT)

    def cached(self, program: Program, inputs: Inputs, layouts: Mapping[str, Layout]) -> ShardedPlan | None:
        return self._plans.get(_plan_key(program, inputs, layouts))

    def plan(self, program: Program, inputs: Inputs, layouts: Mapping[str, Layout]) -> ShardedPlan:
        """An input that `layouts` leaves out is replicated. Compiles nothing."""
        if not (plan := self.cached(program, inputs, layouts)):
            plan = ShardedPlan(program, described(inputs, flat_dims(inputs)), uninitialised(inputs), layouts)
            self._plans.put(_plan_key(program, inputs, layouts), plan, plan.weight + len(inputs) + 1)
        return plan

    def rank(self, plan: ShardedPlan, rank: int, device: str | None = None) -> RankProgram:
        cache_key = plan.token, rank, device or self.engine.device
        if not (program := self._ranks.get(cache_key)):
            program = RankProgram(self.engine, plan, rank, device)
            self._ranks.put(cache_key, program, program.weight)
        return program

    def explain(self, plan: ShardedPlan, device: str | None = None) -> dict[str, Any]:
        """Kernels and memory are those of the first rank, whose shards are the largest. Compiles nothing."""
        local = LocalTrace(plan, 0)
        kernels: list[dict[str, Any]] = []
        held: dict[str, int] = {}
        peak = 0
        for (traced, ended), gap in zip(segments(local), [*local.gaps, None]):
            fused = self.engine.fixed_plan(traced, device)
            kernels += fused.kernels()
            peak = max(peak, sum(held.values()) + sum(map(hint, fused.allocations)))
            if gap:
                held |= {out.name: _nbytes(out) for out in fused.outputs if out.base >= len(fused.feeds)}
                held[key(gap.received)] = _nbytes(gap.received)
                peak = max(peak, sum(held.values()))
                for name in ended:
                    held.pop(name, None)
        return {"kernels": kernels, "peak_memory": peak, "collectives": plan.collectives}


def _nbytes(x: Value | Output) -> int:
    return hint(product(x.shape)) * ITEMSIZE[x.dtype]


def _plan_key(program: Program, inputs: Inputs, layouts: Mapping[str, Layout]) -> Hashable:
    parts: list[Hashable] = [program]
    for name, given in inputs.items():
        parts += name, given.dtype if isinstance(given, Tensor) else kind_of(given), given.shape, layouts.get(name)
    return tuple(parts)
