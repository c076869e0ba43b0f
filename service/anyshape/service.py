"""The server's state, and what the routes ask of it."""

from __future__ import annotations

import asyncio
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from typing import Any

import orjson

from anyshape import limits
from anyshape.budget import Budget
from anyshape.cluster import cluster
from anyshape.cluster.supervisor import Supervisor
from anyshape.execution import Executor
from anyshape.graphs import Graphs
from anyshape.monitoring import Metrics
from anyshape.names import check_name
from anyshape.requests import Request, Requests
from anyshape.residents import THE_TENSOR, Residents, describe, one_tensor
from anyshape.store import Store
from anyshape.uploads import Uploads
from anyshape.wire import replies
from anyshape.wire.body import Body
from anyshape.workers import Caller, Workers
from anyshape_kernels import tracing
from anyshape_kernels.dims.terms import MAX_DEPTH, MAX_LENGTH
from anyshape_kernels.program import Program
from anyshape_kernels.runtime import cache
from anyshape_kernels.runtime.engine import PLAN_LIMIT, Engine
from anyshape_kernels.sharding.layout import MAX_AXES, MAX_RANKS
from anyshape_kernels.untyped import Untyped

VERSION = version("anyshape")
_ASSIGN = Program.of_op("assign", {"x": THE_TENSOR}, {})


def _as_input(tensor: Any) -> dict[str, Any]:
    """A PUT's body as the one input of a request. A list is its data, and never a list of tensors."""
    return {"inputs": {THE_TENSOR: {"data": tensor} if isinstance(tensor, list) else tensor}}


class Service:
    def __init__(self, engine: Engine, settings: limits.Limits, supervisor: Supervisor | None = None):
        self.engine, self.limits, self._supervisor = engine, settings, supervisor
        self._warm = False
        self.metrics = Metrics()
        self.workers = workers = Workers(settings.run_seconds)
        self.store = Store(engine.pool.limit)
        self.graphs = Graphs(engine.host_pool)
        self.requests = Requests(self.graphs)
        budget = Budget(engine.host_pool, settings.wait_seconds, self._resident_on_host, self._relieve)
        self.uploads = Uploads(budget, workers, self.requests, engine.cache, settings.json_bytes)
        self.residents = Residents(engine, self.store, budget, workers, self.uploads)
        self.cluster = cluster.Cluster(engine, self.store, workers, supervisor)
        self.executor = Executor(
            engine, budget, workers, self.uploads, self.residents, self.cluster, settings.run_seconds
        )

    def _resident_on_host(self) -> int:
        return self.store.nbytes if self.engine.device == "cpu" else 0

    def _relieve(self, nbytes: int) -> None:
        self.uploads.forget_headers()
        self.graphs.free(nbytes)
        self.store.drop_copies()

    async def warm_up(self) -> None:
        if self._supervisor:
            self._supervisor.on_loss = partial(asyncio.get_running_loop().call_soon_threadsafe, self.store.drop_lost)
        await self.workers.compile(Caller(), self.engine.warm_up)
        self._warm = True

    def why_not_ready(self) -> str | None:
        if not self._warm:
            return "the server is still warming up"
        # A job of the user's own may be started only once the server is ready, so that is not waited for.
        if self._supervisor and self._supervisor.is_local and not self._supervisor.workers():
            return "the cluster's ranks are starting again"
        return None

    def release(self, caller: Caller) -> None:
        """Ends a request: stops what still runs for it, and frees what it held."""
        caller.stop[0] = 1
        caller.held.clear()
        caller.set_aside = None
        self.store.release(caller)

    def close(self) -> None:
        if self._supervisor:
            self._supervisor.close()
        self.workers.close()
        self.engine.close()

    async def put(self, caller: Caller, name: str, body: Body) -> bytes:
        check_name(name, "name")
        bindings = await self.uploads.json_with_data(
            caller, body, _as_input, lambda nested: one_tensor(nested["inputs"][THE_TENSOR])
        )
        if not bindings.layouts:
            return orjson.dumps(describe(await self.residents.put(caller, name, bindings))[name])
        reply = await self.executor.execute(caller, Request(_ASSIGN, bindings, None, store={"out": name}))
        return orjson.dumps(orjson.loads(b"".join(reply))["outputs"]["out"])

    async def infer(self, caller: Caller, request: Request) -> bytes:
        tensors = self._inputs(request)
        sharded = self.cluster.is_needed(request, tensors)
        inputs = {
            name: given if isinstance(given, Untyped) else tracing.Described(given.dtype, given.shape)
            for name, given in tensors.items()
        }

        def answer() -> bytes:
            if sharded:
                return orjson.dumps(cluster.infer(request, tensors, inputs) | request.echo)
            found = tracing.infer(request.program, inputs)
            reply = {"outputs": replies.describe(found.outputs), "constraints": found.constraints, **request.echo}
            if request.graph:
                reply["values"] = replies.describe(found.values)
            return orjson.dumps(reply)

        return await self.workers.trace(caller, answer)

    async def explain(self, caller: Caller, request: Request) -> bytes:
        inputs = self._inputs(request)
        sharded = self.cluster.is_needed(request, inputs)

        def answer() -> dict[str, Any]:
            if sharded:
                return self.cluster.explain(request, inputs)
            return self.engine.explain(request.program, inputs, request.device) | {"collectives": []}

        return await self.workers.trace(caller, lambda: orjson.dumps(answer() | request.echo))

    def _inputs(self, request: Request) -> dict[str, Any]:
        return request.bindings.with_residents(self.store.look_up(request.bindings.refs))

    def memory(self) -> dict[str, int]:
        pool = self.engine.host_pool
        return {"budget": pool.limit, "used": pool.used, "resident": self.store.nbytes}

    def info(self) -> dict[str, Any]:
        stated = asdict(self.limits) | {
            "memory_bytes": self.engine.host_pool.limit,
            "store_bytes": self.store.capacity,
            "rank": tracing.MAX_RANK,
            "nesting": limits.NESTING,
            "nodes": tracing.MAX_NODES,
            "expression_chars": MAX_LENGTH,
            "expression_depth": MAX_DEPTH,
            "mesh_axes": MAX_AXES,
            "mesh_ranks": MAX_RANKS,
            "name_chars": limits.NAME_CHARS,
            "request_tensors": limits.REQUEST_TENSORS,
            "resident_tensors": limits.RESIDENT_TENSORS,
            "cached_graphs": limits.CACHED_GRAPHS,
            "cached_graph_bytes": self.graphs.nbytes,
            "cached_plan_steps": PLAN_LIMIT,
            "loaded_kernels": cache.LOADED_LIMIT,
            "kernels_on_disk": cache.DISK_LIMIT,
        }
        return {
            "version": VERSION,
            "device": self.engine.device,
            "devices": self.engine.describe()["devices"],
            "limits": stated,
            "memory": self.memory(),
            "workers": self._supervisor.workers() if self._supervisor else [],
        }
