"""The routes. Their table also makes the OpenAPI document."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args

import orjson

from anyshape import residents
from anyshape.api import catalogue, models
from anyshape.api.exchange import BINARY, Exchange
from anyshape.errors import NotReady
from anyshape.monitoring import METRICS_TYPE
from anyshape.service import Service
from anyshape_kernels.errors import Invalid
from anyshape_kernels.wording import brief

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[None]])
# What a body holds: JSON of a model, or bytes or text of a media type.
Content = type[models.Model] | bytes | None


@dataclass(frozen=True)
class Route:
    """The handler takes the service, the exchange and the path's parameters. Its docstring describes the route."""

    method: str
    path: str
    handler: Callable[..., Awaitable[None]]
    tag: str
    request: Content = None
    reply: Content = None
    query: Mapping[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def pattern(self) -> str:
        """The path as documents write it."""
        return self.path.replace(":path", "")


ROUTES: list[Route] = []


def route(method: str, path: str, tag: str, **documented: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        ROUTES.append(Route(method, path, handler, tag, **documented))
        return handler

    return register


@route("POST", "/v1/execute", "compute", request=models.ExecuteRequest, reply=models.ExecuteReply)
async def execute(service: Service, exchange: Exchange) -> None:
    """Run an op or a graph."""
    await _execute_json(service, exchange, lambda fields: fields)


@route("POST", "/v1/execute/binary", "compute", request=BINARY, reply=BINARY)
async def execute_binary(service: Service, exchange: Exchange) -> None:
    """Run an op or a graph, with safetensors bodies.

    `__metadata__["request"]` is the JSON text of the request, and each tensor of the file is the input of its name
    (`x.0`, `x.1` for a list). The reply holds the outputs, and `__metadata__["response"]` is its JSON, without data.
    """
    await exchange.reply(await service.executor.execute_binary(exchange, exchange.body()), BINARY)


@route("POST", catalogue.TYPED_PATH, "")
async def execute_op(service: Service, exchange: Exchange, op: str) -> None:
    """The OpenAPI document lists this once for each op."""
    found = catalogue.find(op)
    await _execute_json(service, exchange, lambda fields: catalogue.nest_fields(found, fields))


async def _execute_json(service: Service, exchange: Exchange, general: Callable[[Any], Any]) -> None:
    request = await service.uploads.json_with_data(exchange, exchange.body(), general, service.requests.to_execute)
    await exchange.reply(await service.executor.execute(exchange, request))


@route("POST", "/v1/infer", "compute", request=models.InferRequest, reply=models.InferReply)
async def infer(service: Service, exchange: Exchange) -> None:
    """Output dtypes, shapes and layouts, with no data.

    Dimensions may be unknown (-1) or symbolic ("B"). Nothing is compiled.
    """
    request = await service.uploads.json(exchange, exchange.body(), service.requests.to_infer)
    await exchange.reply([await service.infer(exchange, request)])


@route("POST", "/v1/explain", "compute", request=models.ExecuteRequest, reply=models.ExplainReply)
async def explain(service: Service, exchange: Exchange) -> None:
    """The kernels that a request would run, its peak memory and its collectives.

    Inputs need no data. Nothing is compiled, run or stored.
    """
    request = await service.uploads.json(exchange, exchange.body(), service.requests.to_execute)
    await exchange.reply([await service.explain(exchange, request)])


@route("GET", "/healthz", "server", reply=models.Health)
async def health(service: Service, exchange: Exchange) -> None:
    """Whether the server is alive."""
    await exchange.reply_json({"status": "ok"})


@route("GET", "/readyz", "server", reply=models.Health)
async def ready(service: Service, exchange: Exchange) -> None:
    """Whether the server has warmed up: 503 until it has."""
    if reason := service.why_not_ready():
        raise NotReady(reason)
    await exchange.reply_json({"status": "ready"})


@route("GET", "/v1/info", "server", reply=models.Info)
async def info(service: Service, exchange: Exchange) -> None:
    """Version, devices, limits, memory in use and the cluster's ranks."""
    await exchange.reply_json(service.info())


@route("GET", "/metrics", "server", reply=b"text/plain")
async def metrics(service: Service, exchange: Exchange) -> None:
    """Prometheus metrics."""
    gauges = {f"memory_{name}_bytes": nbytes for name, nbytes in service.memory().items()}
    gauges |= {"resident_tensors": len(service.store.tensors), "ready": int(not service.why_not_ready())}
    await exchange.reply(["".join(service.metrics.lines(gauges)).encode()], METRICS_TYPE)


@route("GET", "/v1/ops", "catalogue", reply=models.OpList)
async def list_ops(service: Service, exchange: Exchange) -> None:
    """Every op, with its signature and an example."""
    await exchange.reply([await service.workers.trace(exchange, catalogue.as_json)])


@route("GET", "/v1/ops/{op}", "catalogue", reply=models.OpDescription)
async def get_op(service: Service, exchange: Exchange, op: str) -> None:
    """One op, with its signature and an example."""
    await exchange.reply_json(catalogue.describe(catalogue.find(op)))


@route("GET", "/v1/tensors", "tensors", reply=models.TensorList)
async def list_tensors(service: Service, exchange: Exchange) -> None:
    """The dtype, shape and layout of every resident tensor."""
    tensors = dict(service.store.tensors)
    lost = {"lost": list(service.store.lost)} if service.store.lost else {}
    text = await service.workers.run(
        exchange, 500 * len(tensors), lambda: orjson.dumps({"tensors": residents.describe(tensors), **lost})
    )
    await exchange.reply([text])


@route("POST", "/v1/tensors", "tensors", request=BINARY, reply=models.TensorList, query={"prefix": {"type": "string"}})
async def upload_tensors(service: Service, exchange: Exchange) -> None:
    """Keep every tensor of a safetensors file, or none.

    Each is named `prefix` + its name in the file, and replaces any tensor of that name.
    """
    kept = await service.residents.put_file(exchange, exchange.query("prefix").get("prefix", ""), exchange.body())
    await exchange.reply_json({"tensors": residents.describe(kept)})


@route("PUT", "/v1/tensors/{name:path}", "tensors", request=models.Tensor, reply=models.Tensor)
async def put_tensor(service: Service, exchange: Exchange, name: str) -> None:
    """Keep one tensor, replacing any of that name. With a `dist`, it is kept in pieces."""
    await exchange.reply([await service.put(exchange, name, exchange.body())])


_ENCODINGS = get_args(models.Encoding)
_ENCODING_QUERY = {"encoding": {"type": "string", "enum": _ENCODINGS}}
_SHARD = re.compile(r"(.+)/shards/(-?[0-9]{1,18})")


@route("GET", "/v1/tensors/{name:path}", "tensors", reply=models.Tensor, query=_ENCODING_QUERY)
async def get_tensor(service: Service, exchange: Exchange, name: str) -> None:
    """A resident tensor, with its data."""
    # A name may hold slashes, so the router gives this route the path of a shard too.
    if name not in service.store.tensors and (shard := _SHARD.fullmatch(name)):
        await get_shard(service, exchange, shard[1], int(shard[2]))
    else:
        await exchange.reply(await service.residents.get(exchange, name, _encoding(exchange)))


@route("GET", "/v1/tensors/{name:path}/shards/{rank}", "tensors", reply=models.Tensor, query=_ENCODING_QUERY)
async def get_shard(service: Service, exchange: Exchange, name: str, rank: int) -> None:
    """The piece of a sharded tensor that one rank holds. Ranks count row-major through the mesh."""
    await exchange.reply(await service.residents.get(exchange, name, _encoding(exchange), rank))


def _encoding(exchange: Exchange) -> models.Encoding:
    encoding: Any = exchange.query("encoding").get("encoding", "data")
    if encoding not in _ENCODINGS:
        raise Invalid(f"encoding must be {' or '.join(_ENCODINGS)}, not {brief(encoding)}", field="encoding")
    return encoding


@route("DELETE", "/v1/tensors/{name:path}", "tensors")
async def delete_tensor(service: Service, exchange: Exchange, name: str) -> None:
    """Free a resident tensor. Requests that are running keep it until they end."""
    await service.residents.delete(exchange, name)
    await exchange.reply([], status=204)
