"""Brings tensors into the store and out of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anyshape.budget import Budget
from anyshape.names import check_name
from anyshape.store import Store, stands_alone
from anyshape.uploads import Uploads
from anyshape.wire import replies
from anyshape.wire.body import Body
from anyshape.wire.json_tensors import Bindings
from anyshape.wire.safetensors import Piece
from anyshape.workers import Caller, Workers
from anyshape_kernels.errors import Invalid
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.untyped import DEFAULT_DTYPES, Untyped

Tensors = dict[str, Tensor]


def with_data(tensor: Tensor | Spec, name: str) -> Tensor:
    if isinstance(tensor, Tensor):
        return tensor
    if 0 not in tensor.shape:
        raise Invalid(f"{tensor.dtype} {list(tensor.shape)} with no data cannot be stored as {name!r}")
    return Tensor(tensor.dtype, tensor.shape, 0, None)  # type: ignore[arg-type]


def describe(tensors: Tensors) -> dict[str, Any]:
    return replies.describe(tensors, lambda name: {"ref": name})


class Residents:
    def __init__(self, engine: Engine, store: Store, budget: Budget, workers: Workers, uploads: Uploads):
        self._engine, self.store, self._budget, self._workers, self._uploads = engine, store, budget, workers, uploads

    async def put_json(self, caller: Caller, name: str, body: Body) -> Tensors:
        check_name(name, "name")
        bindings = await self._uploads.json(caller, body, _one_tensor)
        async with self.store.turn(caller, [name]) as turn:
            tensor = with_data(bindings.with_residents(await self.store.read(caller, bindings.refs))[""], name)
            turn.make_room({name: tensor.nbytes})
            turn.put(tensors := await self.fit_to_keep(caller, {name: tensor}))
        return tensors

    async def put_file(self, caller: Caller, prefix: str, body: Body) -> Tensors:
        """Keeps every tensor of a safetensors file, or none."""
        header = await self._uploads.header(caller, body)
        sizes = {check_name(prefix + name, "prefix"): entry.nbytes for name, entry in header.entries.items()}
        self.store.growth(sizes)  # so that a file with no room is refused before it has been sent
        tensors = dict(zip(sizes, await self._uploads.apart(caller, header)))
        await self._uploads.fill(caller, body, header, tensors)
        async with self.store.turn(caller, sizes) as turn:
            turn.make_room(sizes)
            turn.put(tensors := await self.fit_to_keep(caller, tensors))
        return tensors

    async def get(self, caller: Caller, name: str, form: replies.Form) -> list[Piece]:
        found = await self.store.read(caller, {name: name})
        await self._budget.reserve(caller, replies.text_bytes(found[name], form))
        tensor = (await self.on_host(caller, found))[name]
        return await self._workers.run(caller, replies.cost(tensor, form), lambda: replies.write_tensor(tensor, form))

    async def delete(self, caller: Caller, name: str) -> None:
        async with self.store.turn(caller, [name]) as turn:
            self.store.look_up({name: name})
            turn.delete(name)

    async def on_host(self, caller: Caller, tensors: Tensors) -> Tensors:
        away = {name: tensor for name, tensor in tensors.items() if tensor.device != "cpu"}
        if not away:
            return tensors
        return tensors | await self._copy(caller, away, lambda tensor: self._engine.move(tensor, "cpu"), to_keep=False)

    async def fit_to_keep(self, caller: Caller, tensors: Tensors) -> Tensors:
        """The tensors on the default device, none of them a part of something larger."""
        device = self._engine.device
        unfit = {name: each for name, each in tensors.items() if each.device != device or not stands_alone(each)}
        return tensors | await self._copy(caller, unfit, self._own_copy, to_keep=True) if unfit else tensors

    def _own_copy(self, tensor: Tensor) -> Tensor:
        engine = self._engine
        on_host = engine.move(tensor, "cpu")
        if engine.device != "cpu":
            return engine.move(on_host, engine.device)
        block = engine.host_pool.take(tensor.nbytes)
        copy = Tensor(tensor.dtype, tensor.shape, block.address, block)
        copy.raw()[:] = on_host.raw()
        return copy

    async def _copy(self, caller: Caller, tensors: Tensors, copy: Callable[[Tensor], Tensor], to_keep: bool) -> Tensors:
        nbytes = sum(tensor.nbytes for tensor in tensors.values())

        def copies() -> Tensors:
            return {name: copy(tensor) for name, tensor in tensors.items()}

        return await self._budget.retry(
            caller, nbytes, lambda: self._workers.run(caller, nbytes, copies), to_keep=to_keep
        )


def _one_tensor(fields: Any) -> Bindings:
    bindings = Bindings()
    bindings.add("", fields, "tensor")
    if isinstance(given := bindings.given.get(""), Untyped):
        bindings.given[""] = Tensor.from_numpy(given.typed(DEFAULT_DTYPES[given.kind]))
    return bindings
