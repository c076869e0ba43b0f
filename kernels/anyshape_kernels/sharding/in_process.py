"""Runs every rank of a mesh in this process, in step with one another, so that any mesh can be tried."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from anyshape_kernels.errors import Cancelled, TooLarge
from anyshape_kernels.program import Inputs, Program
from anyshape_kernels.runtime.job import Outputs
from anyshape_kernels.sharding.layout import Layout, peers
from anyshape_kernels.sharding.plan import ShardedPlan
from anyshape_kernels.sharding.rank import Exchange
from anyshape_kernels.sharding.sharder import Sharder
from anyshape_kernels.sharding.shards import assemble, feed_tensor, shard
from anyshape_kernels.tensor import Spec, Tensor

# Every rank has a program of its own, which takes time to make and memory that no budget counts.
MAX_RANKS = 4096
MAX_PRIMITIVES = 1_000_000


def require_room(plan: ShardedPlan) -> None:
    ranks = math.prod(plan.mesh)
    if ranks > MAX_RANKS or ranks * plan.weight > MAX_PRIMITIVES:
        raise TooLarge(
            f"one process can run {MAX_RANKS} ranks and {MAX_PRIMITIVES} primitives in all, "
            f"but the mesh {list(plan.mesh)} has {ranks} ranks with {plan.weight} each"
        )


def execute(
    sharder: Sharder, program: Program, inputs: Inputs, layouts: Mapping[str, Layout], device: str | None = None
) -> Outputs:
    """From whole inputs to whole outputs, on the CPU."""
    engine, plan = sharder.engine, sharder.plan(program, inputs, layouts)
    require_room(plan)
    given: Mapping[str, Any] = inputs
    wholes = [(engine.move(feed_tensor(feed, given[feed.name]), "cpu"), feed.layout) for feed in plan.feeds]
    pieces = [[shard(*whole, rank, engine.host_pool) for whole in wholes] for rank in range(math.prod(plan.mesh))]
    results = run_in_process(sharder, plan, pieces, device)
    outputs: dict[str, Tensor | Spec] = {}
    for name, (dtype, shape, layout, initialised) in plan.outputs.items():
        if initialised:
            held = {rank: engine.move(results[rank][name], "cpu") for rank in layout.holders()}
            outputs[name] = assemble(held, shape, layout, engine.host_pool)
        else:
            outputs[name] = Spec(dtype, shape)
    return plan.grouped(outputs)


def run_in_process(
    sharder: Sharder,
    plan: ShardedPlan,
    pieces: Sequence[Sequence[Tensor]],
    device: str | None = None,
    stop: np.ndarray | None = None,
) -> list[dict[str, Tensor]]:
    """From each rank's shards of the plan's feeds to its shards of the outputs."""
    require_room(plan)
    runs = []
    for rank, own in enumerate(pieces):
        if stop is not None and stop[0]:
            raise Cancelled("the request was stopped")
        runs.append(sharder.rank(plan, rank, device).run(own, stop))
    while True:
        exchanges, results = [], []
        for run in runs:
            try:
                exchanges.append(next(run))
            except StopIteration as end:
                results.append(end.value)
        if results:
            return results
        for rank in range(len(runs)):
            if (group := peers(plan.mesh, rank, exchanges[0].axis))[0] == rank:
                carry_out([exchanges[peer] for peer in group])


def carry_out(group: Sequence[Exchange]) -> None:
    kind, counts = group[0].kind, group[0].send_counts
    sent, received = [each.send.numpy() for each in group], [each.receive.numpy() for each in group]
    if kind == "all_to_all":
        bounds = [[0, *accumulate(each.send_counts)] for each in group]
        for k, out in enumerate(received):
            if out.size:
                np.concatenate([x[at[k] : at[k + 1]] for x, at in zip(sent, bounds)], out=out)
    elif kind == "reduce_scatter":
        for out, end in zip(received, accumulate(counts)):
            if out.size:
                add_up([x[end - out.size : end] for x in sent], out)
    else:
        if kind == "all_gather":
            np.concatenate(sent, out=received[0])
        else:
            add_up(sent, received[0])
        for out in received[1:]:
            out[...] = received[0]


def add_up(terms: Sequence[np.ndarray], out: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        np.add(terms[0], terms[1], out=out)
        for term in terms[2:]:
            out += term
