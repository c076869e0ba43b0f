"""Runs plans on the ranks of an MPI job, sending each rank only what it does not hold yet."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from anyshape.cluster.crew import Crew, Held, Traffic
from anyshape.cluster.link import Message
from anyshape.cluster.messages import write_inputs, write_program
from anyshape.cluster.sharded import Order, RankFull, Results, Sharded, spread_bytes
from anyshape.cluster.supervisor import Supervisor
from anyshape.errors import WorkerLost
from anyshape_kernels.errors import Busy, Invalid
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.sharding.layout import Mesh
from anyshape_kernels.sharding.plan import Feed, Output, ShardedPlan
from anyshape_kernels.sharding.shards import allocated, shard
from anyshape_kernels.tensor import Tensor


class MpiRanks:
    def __init__(self, supervisor: Supervisor, pool: Pool):
        self._supervisor, self._pool = supervisor, pool
        self.share_budget = supervisor.is_local
        # The programs and plans that the ranks have, and how many of the ranks. They last as long as the server's own.
        self._taught: WeakKeyDictionary[Any, tuple[Held, int]] = WeakKeyDictionary()

    def check(self, plan: ShardedPlan) -> None:
        self._crew_for(plan.mesh)

    def run(self, order: Order, feeds: Sequence[Tensor | Sharded], stop: np.ndarray) -> Results:
        plan, pool = order.plan, self._pool
        crew, size = self._crew_for(plan.mesh), math.prod(plan.mesh)
        command, lessons = self._lessons(crew, order, size)

        # All the memory is taken first, since a command cannot be given up once part of it has been sent.
        sources: list[Message] = []
        uploads, copied = [], {}
        for feed, given in zip(plan.feeds, feeds):
            if isinstance(given, Sharded):
                if given.owner.lost:
                    raise WorkerLost(f"the cluster was lost while this request waited, and its input {feed.name!r} too")
                sources.append({"from": cast(Held, given.owner).key})
                continue
            uploads.append([shard(given, feed.layout, rank, pool) for rank in range(size)])
            sources.append({"dtype": feed.dtype, "shape": feed.shape, "dist": feed.layout.as_json()})
            if feed.name in order.copies:
                held = self._hold(crew, feed)
                copied[feed.name] = Sharded(feed.dtype, feed.shape, feed.layout, spread_bytes(feed), held)
                sources[-1]["keep"] = held.key
        kept = {name: self._hold(crew, plan.outputs[name]) for name in order.kept}
        sent = {name: self._room_for_holders(plan.outputs[name]) for name in order.sent}
        command |= {"feeds": sources, "keep": {name: held.key for name, held in kept.items()}, "send": list(sent)}
        traffic = {
            rank: Traffic([each[rank] for each in uploads], [each[rank] for each in sent.values() if rank in each])
            for rank in range(size)
        }
        try:
            crew.call(command, traffic, stop)
        except Busy as error:
            raise RankFull(error.detail) from None

        self._taught.update(lessons)
        for name, sharded in copied.items():
            order.copies[name].sharded = sharded
        return dict(kept), sent

    def _crew_for(self, mesh: Mesh) -> Crew:
        crew = self._supervisor.crew
        if not crew or crew.loss:
            waiting = "it is starting again" if self._supervisor.is_local else "start `anyshape worker` under mpiexec"
            raise WorkerLost(f"the cluster has no ranks now: {waiting}")
        if (size := math.prod(mesh)) > len(crew.members):
            raise Invalid(
                f"the mesh {list(mesh)} has {size} ranks, and the cluster has {len(crew.members)}", field="dist"
            )
        return crew

    def _lessons(self, crew: Crew, order: Order, size: int) -> tuple[Message, dict[Any, tuple[Held, int]]]:
        """The start of a command, with the program and the plan's inputs where the ranks lack them."""
        command: Message = {"do": "run", "size": size, "device": order.device}
        lessons = {}
        for part, subject, write in (
            ("program", order.program, lambda: write_program(order.program)),
            ("plan", order.plan, lambda: write_inputs(order.specs, order.layouts)),
        ):
            held, ranks = self._taught.get(subject, (None, 0))
            if held and held.crew is crew and ranks >= size:
                command[part] = {"key": held.key}
            else:
                lessons[subject] = (held := Held(crew)), size
                command[part] = {"key": held.key, "is": write()}
        return command, lessons

    def _hold(self, crew: Crew, spec: Feed | Output) -> Held:
        return Held(crew, self._pool.reserve(spread_bytes(spec)) if self.share_budget else None)

    def _room_for_holders(self, output: Output) -> dict[int, Tensor]:
        layout = output.layout
        return {
            rank: allocated(output.dtype, layout.local_shape(output.shape, rank), self._pool)
            for rank in layout.holders()
        }
