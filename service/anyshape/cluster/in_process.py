"""The ranks of a server that has no cluster: they take turns in its own process."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from typing import cast

import numpy as np

from anyshape.cluster.sharded import Order, Results, Sharded
from anyshape.store import own_copy, stands_alone
from anyshape_kernels.dtypes import DType
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.sharding.in_process import require_room, run_in_process
from anyshape_kernels.sharding.plan import ShardedPlan
from anyshape_kernels.sharding.sharder import Sharder
from anyshape_kernels.sharding.shards import shard
from anyshape_kernels.tensor import Tensor


class OwnPieces:
    lost = False

    def __init__(self, engine: Engine, tensors: list[Tensor]):
        self._engine, self.tensors = engine, tensors

    def fetch(self, shapes: Mapping[int, tuple[int, ...]], dtype: DType) -> dict[int, Tensor]:
        return {rank: self._engine.move(self.tensors[rank], "cpu") for rank in shapes}


class InProcessRanks:
    share_budget = True

    def __init__(self, engine: Engine, sharder: Sharder):
        self._engine, self._sharder = engine, sharder

    def check(self, plan: ShardedPlan) -> None:
        require_room(plan)

    def run(self, order: Order, feeds: Sequence[Tensor | Sharded], stop: np.ndarray) -> Results:
        plan, engine = order.plan, self._engine
        pieces = [
            [
                cast(OwnPieces, given.owner).tensors[rank]
                if isinstance(given, Sharded)
                else shard(given, feed.layout, rank, engine.host_pool)
                for feed, given in zip(plan.feeds, feeds)
            ]
            for rank in range(math.prod(plan.mesh))
        ]
        outputs = run_in_process(self._sharder, plan, pieces, order.device, stop)
        # The store may later overwrite an unsharded tensor in place, so no piece can share its memory.
        borrowed = {id(given.owner) for given in feeds}
        return (
            {name: self._keep([held[name] for held in outputs], borrowed) for name in order.kept},
            {
                name: {rank: engine.move(outputs[rank][name], "cpu") for rank in plan.outputs[name].layout.holders()}
                for name in order.sent
            },
        )

    def _keep(self, pieces: list[Tensor], borrowed: Container[int]) -> OwnPieces:
        def fit(piece: Tensor) -> Tensor:
            fits = piece.device == self._engine.device and stands_alone(piece) and id(piece.owner) not in borrowed
            return piece if fits else own_copy(self._engine, piece)

        # Ranks that hold one and the same memory go on sharing it.
        distinct = {(piece.address, piece.shape): piece for piece in pieces}
        fitted = {key: fit(piece) for key, piece in distinct.items()}
        return OwnPieces(self._engine, [fitted[piece.address, piece.shape] for piece in pieces])
