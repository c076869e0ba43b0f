"""A connection to one server: ops on arrays, resident tensors and graph functions."""

from __future__ import annotations

import functools
import os
import secrets
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self, overload
from urllib.parse import quote

import numpy as np
import orjson

from anyshape.client import trees
from anyshape.client.arrays import Items, as_array, as_json
from anyshape.client.errors import Invalid, NotFound, Refused, TransportError
from anyshape.client.function import Function, Shapes
from anyshape.client.generated import Ops
from anyshape.client.graph import Graph
from anyshape.client.handle import NUMBERS, Constant, Handle, Resident, apply, as_handle
from anyshape.client.order import Order, to_json
from anyshape.client.specs import Dist, Spec
from anyshape.client.transport import Transport
from anyshape.errors import Malformed, UnknownGraph
from anyshape.wire.safetensors import pack, unpack
from anyshape_kernels.errors import AnyshapeError


class Inference(NamedTuple):
    outputs: list[Spec]
    # Python expressions over the dimensions' names, which all hold exactly when the sizes would be accepted.
    constraints: list[str]


def connect(
    url: str = "http://127.0.0.1:8000",
    token: str | None = None,
    *,
    timeout: float | None = None,
    progress: bool | None = None,
) -> Client:
    """A client of the server at `url`, which is checked to be there.

    `token` defaults to ANYSHAPE_TOKEN. `timeout` is the longest wait for the server, in seconds; by default there is
    none. `progress` turns the bar for long transfers on or off; by default it shows in a notebook or a terminal.
    """
    client = Client(Transport(url, token or os.environ.get("ANYSHAPE_TOKEN", "").strip(), timeout, progress))
    try:
        client.info()
    except AnyshapeError:
        client.close()
        raise
    return client


class Client(Ops[np.ndarray]):
    """Each op is a method that runs at once and gives NumPy arrays. Threads may share a client."""

    def __init__(self, transport: Transport):
        self._transport = transport
        # One handle for each name, so that all who hold it see its new shape after an update.
        self._residents: weakref.WeakValueDictionary[str, Resident] = weakref.WeakValueDictionary()
        self._unnamed: weakref.WeakKeyDictionary[Resident, weakref.finalize] = weakref.WeakKeyDictionary()
        # Replaced whenever one of those handles gets another spec.
        self._epoch = object()

    @property
    def url(self) -> str:
        return self._transport.url

    def info(self) -> dict[str, Any]:
        """The server's version, devices, limits and memory in use."""
        return self._json("GET", "/v1/info")

    def close(self) -> None:
        """Frees the tensors that have no name, and the connections."""
        for free in list(self._unnamed.values()):
            free()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self.url}>"

    def put(self, value: Any, name: str | None = None, *, dist: Dist | Mapping[str, Any] | None = None) -> Resident:
        """Keeps an array, or the values of a handle, on the server, cut over a mesh if `dist` is given.

        With a name, it replaces any tensor of that name and stays until deleted. Without, it is freed when its handle
        is dropped.
        """
        handle = as_handle(value) if dist is None else apply("reshard", {"x": value}, {"dist": dist})["out"]
        order = self._order(Graph([handle]), {}, [f"unnamed-{secrets.token_hex(8)}" if name is None else name])
        (resident,) = self._run(order, {})[1]
        if name is None:
            self._unnamed[resident] = weakref.finalize(resident, _free, self._transport, resident.name, os.getpid())
        return resident

    def fetch(self, handles: Any) -> Any:
        """The values of a handle, or of a list, tuple or dict of them, in the same form and in one request."""
        outputs = [as_handle(tensor) for tensor in trees.tensors(handles)]
        return trees.refilled(handles, self._run(self._order(Graph(outputs), {}, []), {})[0] if outputs else [])

    def tensor(self, name: str) -> Resident:
        """The handle of a named tensor, whoever stored it."""
        reply = self._json("POST", "/v1/infer", {"op": "assign", "inputs": {"x": {"ref": name}}})
        return self._resident(name, reply["outputs"]["out"])

    def tensors(self) -> dict[str, Spec]:
        """Every resident tensor of the server."""
        return {name: Spec.from_json(fields) for name, fields in self._json("GET", "/v1/tensors")["tensors"].items()}

    def delete(self, name: str) -> None:
        """Frees a resident tensor."""
        _delete(self._transport, name)

    @overload
    def function(self, python: Callable[..., Any], /, **shapes: Shapes) -> Function: ...

    @overload
    def function(self, /, **shapes: Shapes) -> Callable[[Callable[..., Any]], Function]: ...

    def function(self, python: Callable[..., Any] | None = None, /, **shapes: Shapes) -> Any:
        """A decorator that makes a Python function over handles into a graph, which runs as one request.

        It is traced once for each set of dtypes, shapes, layouts and arguments that are not tensors. To serve many
        sizes with one trace, name the dimensions that vary: `@client.function(x=["B", 64])`. An argument that holds
        several tensors takes one shape for them all, or a list with a shape for each.
        """
        return functools.partial(self.function, **shapes) if python is None else Function(self, python, shapes)

    def infer(self, work: Handle | Graph) -> Inference:
        """The server's answer on dtypes, shapes and layouts, and on the sizes that named dimensions may take."""
        graph = work.graph() if isinstance(work, Handle) else work
        reply = self._ask("/v1/infer", graph)
        return Inference([Spec.from_json(reply["outputs"][name]) for name in graph.outputs], reply["constraints"])

    def explain(self, handle: Handle) -> dict[str, Any]:
        """The `kernels` that would compute a handle, each with its `nodes` and `source`, and the `peak_memory`."""
        return self._ask("/v1/explain", handle.graph())

    def _apply(self, op: str, inputs: dict[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
        arrays, numbers = {}, {}
        for name, value in inputs.items():
            is_list = type(value) is Items
            for key, item in (
                {f"{name}.{k}": item for k, item in enumerate(value)}.items() if is_list else [(name, value)]
            ):
                if isinstance(item, Handle | Spec):
                    return self.fetch(apply(op, inputs, attrs))
                if type(item) in NUMBERS:
                    numbers[key] = as_json(item)
                elif item is not None:
                    arrays[key] = as_array(item)
        response, arrays = self._execute(to_json({"op": op, "inputs": numbers, "attrs": as_json(attrs)}), arrays, True)
        return {
            name: [arrays[f"{name}.{k}"] for k in range(len(fields["items"]))] if "items" in fields else arrays[name]
            for name, fields in orjson.loads(response)["outputs"].items()
        }

    def _order(self, graph: Graph, given: Mapping[str, Handle], names: Sequence[str]) -> Order:
        """To store the last outputs under `names`, and download the others. The arrays in `given` are left out."""
        constants, refs = {}, {}
        for name, handle in {**graph.inputs, **given}.items():
            if isinstance(handle, Resident):
                refs[name] = self._ref(handle)
            elif not isinstance(handle, Constant):
                raise Invalid(f"{handle!r} has no values: it only stands for a tensor, as in client.infer")
            elif name not in given:
                constants[name] = handle.array
        for handle in graph.refs:
            self._ref(handle)
        return Order(graph, refs, constants, names)

    def _run(self, order: Order, arrays: dict[str, np.ndarray]) -> tuple[list[np.ndarray], list[Resident]]:
        """The downloaded outputs, and the stored ones unless their handles knew all that the reply says."""
        arrays, repeatable = order.constants | arrays, not order.store
        response, outputs = self._send(order.graph, lambda work: self._execute(order.text(work), arrays, repeatable))
        stored = []
        if order.answered != (answer := (response, self._epoch)) or not order.graph.id:
            reply = orjson.loads(response)
            order.graph.id = reply["graph_id"]
            stored = [self._resident(name, reply["outputs"][output]) for output, name in order.store.items()]
            order.answered = answer
        return [outputs[name] for name in order.fetched], stored

    def _ask(self, path: str, graph: Graph) -> dict[str, Any]:
        inputs = {
            name: self._ref(x) if isinstance(x, Resident) else x.spec.as_json() for name, x in graph.inputs.items()
        }
        return self._send(graph, lambda work: self._json("POST", path, work | {"inputs": inputs}))

    def _send(self, graph: Graph, request: Callable[[dict[str, Any]], Any]) -> Any:
        """By its id if the server still knows it. A 404 comes before anything has run, so sending again is safe."""
        try:
            if graph.id:
                try:
                    return request({"graph_id": graph.id})
                except NotFound as error:
                    if error.code != UnknownGraph.code:
                        raise
            return request({"graph": graph.json})
        except Refused as error:
            if error.node in graph.calls:
                error.add_note(f"The node {error.node!r} was made in {graph.calls[error.node].place}.")
            raise

    def _execute(
        self, text: str, arrays: Mapping[str, np.ndarray], repeatable: bool
    ) -> tuple[str, dict[str, np.ndarray]]:
        """The JSON and the arrays of the reply."""
        body = pack(arrays, {"request": text})
        reply = self._transport.request("POST", "/v1/execute/binary", body, repeatable=repeatable)
        try:
            outputs, metadata = unpack(reply)
        except Malformed as error:
            raise TransportError(f"the reply from {self.url} is damaged: {error}") from None
        return metadata["response"], outputs

    def _json(self, method: str, path: str, request: dict[str, Any] | None = None) -> Any:
        reply = self._transport.request(method, path, [to_json(request).encode()] if request else [])
        try:
            return orjson.loads(reply.data)
        except ValueError:
            raise TransportError(f"{self.url} is not an anyshape server: its reply to {path} is not JSON") from None

    def _ref(self, handle: Resident) -> dict[str, str]:
        if handle.client is not self:
            raise Invalid(f"{handle!r} belongs to another client")
        return {"ref": handle.name}

    def _resident(self, name: str, fields: Mapping[str, Any]) -> Resident:
        if (resident := self._residents.get(name)) is None:
            resident = self._residents.setdefault(name, Resident(Spec.from_json(fields), self, name))
        if resident._fields != fields:
            old, resident._spec, resident._fields = resident._spec, Spec.from_json(fields), fields
            if resident._spec != old:
                self._epoch = object()
        return resident


def _delete(transport: Transport, name: str) -> None:
    transport.request("DELETE", f"/v1/tensors/{quote(name, safe='')}")


def _free(transport: Transport, name: str, owner: int) -> None:
    # A forked process has copies of the handles, and must leave the tensors to its parent.
    if os.getpid() == owner:
        with suppress(AnyshapeError):
            _delete(transport, name)
