"""What the service asks of sharding: layouts, plans and jobs, whichever ranks will run them."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

from anyshape.cluster.in_process import InProcessRanks
from anyshape.cluster.job import ShardedJob
from anyshape.cluster.mpi_ranks import MpiRanks
from anyshape.cluster.sharded import Copy, Order, Ranks, Sharded
from anyshape.cluster.supervisor import Supervisor
from anyshape.names import EMBEDDED, REF
from anyshape.requests import Request
from anyshape.store import Store
from anyshape.wire.replies import describe
from anyshape.workers import Caller, Workers
from anyshape_kernels.errors import Invalid
from anyshape_kernels.program import flatten
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.sharding.inference import infer_layouts
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.sharding.sharder import Sharder
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.untyped import Untyped
from anyshape_kernels.wording import brief


class Cluster:
    def __init__(self, engine: Engine, store: Store, workers: Workers, supervisor: Supervisor | None):
        self._engine, self._store, self._workers, self._sharder = engine, store, workers, Sharder(engine)
        self._ranks: Ranks = (
            MpiRanks(supervisor, engine.host_pool) if supervisor else InProcessRanks(engine, self._sharder)
        )
        self._wants_copies = bool(supervisor)

    def is_needed(self, request: Request, inputs: Mapping[str, Any]) -> bool:
        if request.bindings.layouts or request.program.reshards:
            return True
        return bool(self._store.sharded) and Sharded in map(type, inputs.values())

    async def job(
        self, caller: Caller, request: Request, inputs: Mapping[str, Any], keep: Mapping[str, str]
    ) -> ShardedJob:
        store, program, layouts = self._store, request.program, layouts_of(request, inputs)
        specs = {name: _without_data(given) for name, given in inputs.items()}
        copies = {
            key: store.copies.setdefault(name, Copy())
            for key, name in request.bindings.refs.items()
            if self._wants_copies and type(inputs[key]) is Tensor and inputs[key] is store.tensors.get(name)
        }
        plan = self._sharder.cached(program, specs, layouts) or await self._workers.trace(
            caller, lambda: self._sharder.plan(program, specs, layouts)
        )
        self._ranks.check(plan)
        order = Order(plan, program, specs, layouts, request.device, keep, copies)
        return ShardedJob(self._engine, self._ranks, order, lambda: store.drop_copies(sparing=copies.values()))

    def explain(self, request: Request, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Any mesh can be explained, however few ranks there are."""
        specs = {
            name: given if isinstance(given, Untyped) else Tensor(given.dtype, given.shape, 0, None)
            for name, given in inputs.items()
        }
        plan = self._sharder.plan(request.program, specs, layouts_of(request, inputs))
        return self._sharder.explain(plan, request.device)


def infer(request: Request, inputs: Mapping[str, Any], described: Mapping[str, Any]) -> dict[str, Any]:
    """The reply to `infer`."""
    found = infer_layouts(request.program, described, layouts_of(request, inputs))

    def laid_out(shapes: Mapping[str, Any], layouts: Mapping[str, Any]) -> dict[str, Any]:
        flat = flatten(layouts)
        return describe(shapes, lambda name: {"dist": flat[name].as_json()})

    reply = {"outputs": laid_out(found.shapes.outputs, found.outputs), "constraints": found.shapes.constraints}
    if not request.graph:
        return reply | {"required": _dists(found.required[None])}
    return reply | {
        "values": laid_out(found.shapes.values, found.values),
        "required": _dists(_regrouped(found.inputs)),
        "required_by": {node: _dists(required) for node, required in found.required.items()},
    }


def layouts_of(request: Request, inputs: Mapping[str, Any]) -> dict[str, Layout]:
    layouts = dict(request.bindings.layouts)
    for key, given in inputs.items():
        if type(given) is Sharded and layouts.setdefault(key, given.layout) != given.layout:
            name = brief(request.bindings.refs[key])
            message = f"the resident tensor {name} has the layout {given.layout}, not {layouts[key]}: reshard moves it"
            raise Invalid(message, field=key)
    return layouts


def _without_data(given: Any) -> Tensor | Spec | Untyped:
    """Plans are cached, and must keep no tensor alive."""
    if isinstance(given, Untyped):
        return given.with_shape(given.shape)
    if isinstance(given, Spec) and 0 not in given.shape:
        return given
    return Tensor(given.dtype, given.shape, 0, None)


def _regrouped(layouts: Mapping[str, Layout]) -> dict[str, Any]:
    """Gathers the items `x.0`, `x.1` into the list `x`, and leaves out the tensors written into the graph."""
    grouped: dict[str, Any] = {name: layout for name, layout in layouts.items() if not name.startswith(EMBEDDED)}
    for stem in [name.removesuffix(".0") for name in grouped if name.endswith(".0") and not name.startswith(REF)]:
        if stem not in grouped:
            items = takewhile(layouts.__contains__, (f"{stem}.{index}" for index in count()))
            grouped[stem] = [grouped.pop(item) for item in items]
    return grouped


def _dists(layouts: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {"items": [item.as_json() for item in each]} if isinstance(each, list) else each.as_json()
        for name, each in layouts.items()
    }
