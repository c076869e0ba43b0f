"""A request with layouts, in the form of the engine's `Job`, so that it is admitted, run and stored like any other."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from anyshape.cluster.sharded import Assembled, Order, Placed, RankFull, Ranks, Sharded, spread_bytes
from anyshape.errors import StoreFull
from anyshape.wire.replies import nbytes_of
from anyshape.workers import ON_RANKS
from anyshape_kernels.errors import Busy, TooLarge
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.runtime.job import Outputs
from anyshape_kernels.sharding.plan import Feed
from anyshape_kernels.sharding.shards import assemble, feed_tensor
from anyshape_kernels.tensor import Tensor


class ShardedJob:
    cost = ON_RANKS
    # One rank may fail after another has finished, so none may overwrite its piece.
    in_place: frozenset[str] = frozenset()

    def __init__(self, engine: Engine, ranks: Ranks, order: Order, drop_other_copies: Callable[[], bool]):
        self._engine, self._ranks, self._order, self._drop_other_copies = engine, ranks, order, drop_other_copies
        self._placed = {
            name: Placed(out.dtype, out.shape, out.layout, spread_bytes(out) if ranks.share_budget else 0)
            for name, out in order.plan.outputs.items()
        }
        self.nbytes = sum(self._placed[name].nbytes for name in order.kept)
        self.nbytes += sum(nbytes_of(self._placed[name]) for name in order.sent)

    @property
    def outputs(self) -> Outputs:
        return self._order.plan.grouped(self._placed)

    def run(self, inputs: Mapping[str, Any], stop: np.ndarray, donated: Container[str] = ()) -> Outputs:
        order, outputs = self._order, dict[str, Any](self._placed)
        if not order.kept and not order.sent:  # only layouts are handed on
            return self.outputs
        try:
            kept, sent = self._ranks.run(
                order, [self._feed(feed, inputs[feed.name]) for feed in order.plan.feeds], stop
            )
        except RankFull as error:
            # A rank runs one request at a time, so waiting frees nothing there.
            retry_or_refuse = Busy if self._drop_other_copies() else StoreFull if order.kept else TooLarge
            raise retry_or_refuse(error.detail) from None
        for name, pieces in kept.items():
            out = outputs[name]
            outputs[name] = Sharded(out.dtype, out.shape, out.layout, out.nbytes, pieces)
        while sent:
            name, held = sent.popitem()
            out = outputs[name]
            outputs[name] = Assembled(assemble(held, out.shape, out.layout, self._engine.host_pool), out.layout)
        return order.plan.grouped(outputs)

    def _feed(self, feed: Feed, given: Any) -> Tensor | Sharded:
        if isinstance(given, Sharded):
            return given
        if copy := self._order.copy_of(feed):
            return copy
        return self._engine.move(feed_tensor(feed, given), "cpu")
