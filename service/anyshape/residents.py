"""Brings tensors into the store and out of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from anyshape.budget import Budget
from anyshape.cluster.sharded import Assembled, Sharded
from anyshape.errors import WorkerLost
from anyshape.names import check_name
from anyshape.store import Resident, Store, own_copy, stands_alone
from anyshape.uploads import Uploads
from anyshape.wire import replies
from anyshape.wire.body import Body
from anyshape.wire.json_tensors import Bindings
from anyshape.wire.safetensors import Piece
from anyshape.workers import ON_RANKS, Caller, Workers
from anyshape_kernels.errors import Invalid
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.sharding.shards import assemble
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.untyped import DEFAULT_DTYPES, Untyped
from anyshape_kernels.wording import brief

Tensors = dict[str, Tensor]
THE_TENSOR = "tensor"


def with_data(tensor: Resident | Spec, name: str) -> Resident:
    if not isinstance(tensor, Spec):
        return tensor
    if 0 not in tensor.shape:
        raise Invalid(f"{tensor.dtype} {list(tensor.shape)} with no data cannot be stored as {name!r}")
    return Tensor(tensor.dtype, tensor.shape, 0, None)  # type: ignore[arg-type]


def describe(tensors: Mapping[str, Resident]) -> dict[str, Any]:
    return replies.describe(tensors, lambda name: {"ref": name})


class Residents:
    def __init__(self, engine: Engine, store: Store, budget: Budget, workers: Workers, uploads: Uploads):
        self._engine, self.store, self._budget, self._workers, self._uploads = engine, store, budget, workers, uploads

    async def put(self, caller: Caller, name: str, bindings: Bindings) -> Mapping[str, Resident]:
        """`bindings` is what `one_tensor` read."""
        async with self.store.turn(caller, [name]) as turn:
            tensor = with_data(bindings.with_residents(await self.store.read(caller, bindings.refs))[THE_TENSOR], name)
            turn.make_room({name: tensor.nbytes})
            turn.put(tensors := await self.fit_to_keep(caller, {name: tensor}))
        return tensors

    async def put_file(self, caller: Caller, prefix: str, body: Body) -> Mapping[str, Resident]:
        """Keeps every tensor of a safetensors file, or none."""
        header = await self._uploads.header(caller, body)
        sizes = {check_name(prefix + name, "prefix"): entry.nbytes for name, entry in header.entries.items()}
        self.store.growth(sizes)  # so that a file with no room is refused before it has been sent
        tensors = dict(zip(sizes, await self._uploads.apart(caller, header)))
        await self._uploads.fill(caller, body, header, tensors)
        async with self.store.turn(caller, sizes) as turn:
            turn.make_room(sizes)
            turn.put(kept := await self.fit_to_keep(caller, tensors))
        return kept

    async def get(self, caller: Caller, name: str, form: replies.Form, rank: int | None = None) -> list[Piece]:
        """The whole tensor, or the piece that one rank holds."""
        found = (await self.store.read(caller, {name: name}))[name]
        if isinstance(found, Sharded):
            await self._budget.reserve(caller, replies.text_bytes(found if rank is None else found.piece(rank), form))
            tensor = await self._from_ranks(caller, found, rank)
        elif rank is not None:
            raise Invalid(f"the tensor {brief(name)} has no layout, and so no shards", field="rank")
        else:
            await self._budget.reserve(caller, replies.text_bytes(found, form))
            tensor = (await self.on_host(caller, {name: found}))[name]
        return await self._workers.run(caller, replies.cost(tensor, form), lambda: replies.write_tensor(tensor, form))

    async def delete(self, caller: Caller, name: str) -> None:
        async with self.store.turn(caller, [name]) as turn:
            if name not in self.store.lost:
                self.store.look_up({name: name})
            turn.delete(name)

    async def on_host(self, caller: Caller, tensors: Tensors) -> Tensors:
        away = {name: tensor for name, tensor in tensors.items() if tensor.device != "cpu"}
        if not away:
            return tensors
        return tensors | await self._copy(caller, away, lambda tensor: self._engine.move(tensor, "cpu"), to_keep=False)

    async def fit_to_keep(self, caller: Caller, tensors: Mapping[str, Resident]) -> Mapping[str, Resident]:
        """The tensors on the default device, none of them a part of something larger."""
        engine, unfit = self._engine, {}
        for name, each in tensors.items():
            if isinstance(each, Sharded):
                if each.owner.lost:
                    raise WorkerLost(f"the cluster was lost before {brief(name)} could be stored")
            elif each.device != engine.device or not stands_alone(each):
                unfit[name] = each
        if not unfit:
            return tensors
        return {**tensors, **await self._copy(caller, unfit, partial(own_copy, engine), to_keep=True)}

    async def _from_ranks(self, caller: Caller, tensor: Sharded, rank: int | None) -> Tensor:
        """The piece of one rank, or the whole."""

        def fetch() -> Tensor:
            if rank is not None:
                return tensor.fetch([rank])[rank]
            pieces = tensor.fetch(tensor.layout.holders())
            return Assembled(assemble(pieces, tensor.shape, tensor.layout, self._engine.host_pool), tensor.layout)

        nbytes = replies.nbytes_of(tensor if rank is None else tensor.piece(rank))
        return await self._budget.retry(
            caller, nbytes, lambda: self._workers.run(caller, ON_RANKS, fetch), to_keep=False
        )

    async def _copy(self, caller: Caller, tensors: Tensors, copy: Callable[[Tensor], Tensor], to_keep: bool) -> Tensors:
        nbytes = sum(tensor.nbytes for tensor in tensors.values())

        def copies() -> Tensors:
            return {name: copy(tensor) for name, tensor in tensors.items()}

        return await self._budget.retry(
            caller, nbytes, lambda: self._workers.run(caller, nbytes, copies), to_keep=to_keep
        )


def one_tensor(fields: Any) -> Bindings:
    bindings = Bindings()
    bindings.add(THE_TENSOR, fields, THE_TENSOR)
    if isinstance(given := bindings.given.get(THE_TENSOR), Untyped):
        bindings.given[THE_TENSOR] = Tensor.from_numpy(given.typed(DEFAULT_DTYPES[given.kind]))
    return bindings
