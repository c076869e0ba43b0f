"""The server's state, and what the routes ask of it."""

from __future__ import annotations

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import orjson

from anyshape import limits
from anyshape.budget import Budget
from anyshape.execution import Executor
from anyshape.graphs import Graphs
from anyshape.monitoring import Metrics
from anyshape.requests import Request, Requests
from anyshape.residents import Residents
from anyshape.store import Store
from anyshape.uploads import Uploads
from anyshape.wire import replies
from anyshape.workers import Caller, Workers
from anyshape_kernels import tracing
from anyshape_kernels.dims.terms import MAX_DEPTH, MAX_LENGTH
from anyshape_kernels.runtime import cache
from anyshape_kernels.runtime.engine import PLAN_LIMIT, Engine
from anyshape_kernels.untyped import Untyped

VERSION = version("anyshape")


class Service:
    def __init__(self, engine: Engine, settings: limits.Limits):
        self.engine, self.limits = engine, settings
        self.ready = False
        self.metrics = Metrics()
        self.workers = workers = Workers()
        self.store = Store(engine.pool.limit)
        self.graphs = Graphs(engine.host_pool)
        self.requests = Requests(self.graphs)
        budget = Budget(engine.host_pool, settings.wait_seconds, self._resident_on_host, self.graphs.free)
        self.uploads = Uploads(budget, workers, self.requests, settings.json_bytes)
        self.residents = Residents(engine, self.store, budget, workers, self.uploads)
        self.executor = Executor(engine, budget, workers, self.uploads, self.residents, settings.run_seconds)

    def _resident_on_host(self) -> int:
        return self.store.nbytes if self.engine.device == "cpu" else 0

    async def warm_up(self) -> None:
        await self.workers.compile(Caller(), self.engine.warm_up)
        self.ready = True

    def release(self, caller: Caller) -> None:
        """Ends a request: stops what still runs for it, and frees what it held."""
        caller.stop[0] = 1
        caller.held.clear()
        caller.set_aside = None
        self.store.release(caller)

    def close(self) -> None:
        self.workers.close()
        self.engine.close()

    async def infer(self, caller: Caller, request: Request) -> bytes:
        inputs = {
            name: given if isinstance(given, Untyped) else tracing.Described(given.dtype, given.shape)
            for name, given in self._inputs(request).items()
        }

        def answer() -> bytes:
            found = tracing.infer(request.program, inputs)
            reply = {"outputs": replies.describe(found.outputs), "constraints": found.constraints, **request.echo}
            if request.graph:
                reply["values"] = replies.describe(found.values)
            return orjson.dumps(reply)

        return await self.workers.trace(caller, answer)

    async def explain(self, caller: Caller, request: Request) -> bytes:
        inputs = self._inputs(request)
        return await self.workers.trace(
            caller, lambda: orjson.dumps(self.engine.explain(request.program, inputs, request.device) | request.echo)
        )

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
            "workers": [],
        }
