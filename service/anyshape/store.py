"""Resident tensors, and the turns that their readers and writers take. Only the event loop uses it: no locks."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager

from anyshape import limits
from anyshape.cluster.sharded import Copy, Sharded
from anyshape.errors import LostTensor, StoreFull, UnknownTensor
from anyshape.workers import Caller
from anyshape_kernels.errors import TooLarge
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.runtime.memory import Block, size_class
from anyshape_kernels.tensor import Tensor
from anyshape_kernels.wording import brief, nearest

Resident = Tensor | Sharded


def stands_alone(tensor: Resident) -> bool:
    """Whether keeping this tensor keeps nothing more than its own bytes, counted by the budget."""
    return isinstance(tensor.owner, Block) and tensor.owner.nbytes <= size_class(tensor.nbytes)


def own_copy(engine: Engine, tensor: Tensor) -> Tensor:
    """A copy that stands alone, on the default device."""
    on_host = engine.move(tensor, "cpu")
    if engine.device != "cpu":
        return engine.move(on_host, engine.device)
    block = engine.host_pool.take(tensor.nbytes)
    copy = Tensor(tensor.dtype, tensor.shape, block.address, block)
    copy.raw()[:] = on_host.raw()
    return copy


class Store:
    def __init__(self, budget: int):
        self._budget = budget
        # A full store still leaves room to run small requests.
        self.capacity = budget - min(budget // 16, 256 << 20)
        self.nbytes = 0
        self.tensors: dict[str, Resident] = {}
        self.sharded = 0  # how many of them are in pieces
        self.copies: dict[str, Copy] = {}
        self.lost: dict[str, None] = {}  # names, the oldest first
        self.version = 0  # counts the times that a name has come to mean other memory, or none
        self._promised = 0
        # Names share a block after an `assign` or a `reshape`. Blocks are known by their id.
        self._names_per_block: Counter[int] = Counter()
        self._last_writer: dict[str, asyncio.Future[None]] = {}
        self._overwriter: dict[str, asyncio.Future[None]] = {}
        self._seen_by: dict[Caller, list[Resident]] = {}

    def look_up(self, refs: Mapping[str, str]) -> dict[str, Resident]:
        """The tensor that each ref names, good for its dtype and shape alone."""
        tensors = self.tensors
        try:
            return dict(zip(refs, map(tensors.__getitem__, refs.values())))
        except KeyError as missing:
            if (name := missing.args[0]) in self.lost:
                raise LostTensor(
                    f"the tensor {brief(name)} was lost with the cluster's ranks: store it again"
                ) from None
            raise UnknownTensor(f"no resident tensor is named {brief(name)}{nearest(name, tensors)}") from None

    async def read(self, caller: Caller, refs: Mapping[str, str]) -> dict[str, Resident]:
        """The tensors as of one moment. Their data stays as it is until `release`."""
        while self._overwriter and (busy := self._overwriter.keys() & refs.values()):
            caller.watch()
            await asyncio.shield(self._overwriter[busy.pop()])
        found = self.look_up(refs)
        self.protect(caller, found.values())
        return found

    def is_idle_at(self, version: int, to_overwrite: Collection[str]) -> bool:
        """Whether every name means what it did, no one reads or writes, and the ranks have no copies to go stale."""
        if self.version != version or self._seen_by or self._last_writer:
            return False
        return not self.copies or self.copies.keys().isdisjoint(to_overwrite)

    def protect(self, caller: Caller, tensors: Iterable[Resident]) -> None:
        self._seen_by.setdefault(caller, []).extend(tensors)

    def release(self, caller: Caller) -> None:
        self._seen_by.pop(caller, None)

    def drop_lost(self) -> None:
        """Frees the names and the budget of tensors whose ranks have gone. This alone takes no turn."""
        self.drop_copies()
        for name in [name for name, each in self.tensors.items() if isinstance(each, Sharded) and each.owner.lost]:
            self._remove(name)
            self.lost[name] = None
        self.lost = dict.fromkeys(list(self.lost)[-limits.RESIDENT_TENSORS :])

    def drop_copies(self, sparing: Iterable[Copy] = ()) -> bool:
        """Whether the ranks had any other copies of unsharded tensors. Any thread may call this."""
        spared = set(map(id, sparing))
        others = [copy for copy in list(self.copies.values()) if copy.sharded and id(copy) not in spared]
        for copy in others:
            copy.sharded = None
        return bool(others)

    def _remove(self, name: str) -> None:
        tensor = self.tensors.pop(name)
        self.version += 1
        self.nbytes -= size_class(tensor.nbytes)
        self.sharded -= type(tensor) is Sharded
        self.copies.pop(name, None)
        if others := self._names_per_block.pop(id(tensor.owner)) - 1:
            self._names_per_block[id(tensor.owner)] = others

    @asynccontextmanager
    async def turn(self, caller: Caller, names: Collection[str]) -> AsyncIterator[Turn]:
        """Waits for every earlier writer of these names. All are queued for at once, so writers cannot deadlock."""
        earlier = {writer for name in names if (writer := self._last_writer.get(name))}
        turn = Turn(self)
        self._last_writer.update(dict.fromkeys(names, turn.over))

        def end(_: object = None) -> None:
            for name in names:
                if self._last_writer.get(name) is turn.over:
                    del self._last_writer[name]
                self._overwriter.pop(name, None)
            self._promised -= turn.promised
            turn.over.set_result(None)

        if earlier:
            caller.watch()
            mine = asyncio.gather(*earlier)
            try:
                await asyncio.shield(mine)
            except asyncio.CancelledError:
                mine.add_done_callback(end)  # later writers wait for this one, and through it for the earlier ones
                raise
        try:
            yield turn
        finally:
            end()

    def growth(self, sizes: Mapping[str, int]) -> int:
        """The bytes that writing tensors of these sizes would add. Raises if there is no room for them."""
        added = sum(map(size_class, sizes.values()))
        if added > self._budget:
            raise TooLarge(f"these tensors need {added} bytes of memory, and the budget is {self._budget}")
        replaced = [self.tensors[name] for name in sizes if name in self.tensors]
        if len(self.tensors) + len(sizes) - len(replaced) > limits.RESIDENT_TENSORS:
            raise StoreFull(f"the store holds {len(self.tensors)} tensors, and the limit is {limits.RESIDENT_TENSORS}")
        growth = max(0, added - sum(size_class(tensor.nbytes) for tensor in replaced))
        if growth and self.nbytes + self._promised + growth > self.capacity:
            raise StoreFull(
                f"the store holds {self.nbytes + self._promised} of its {self.capacity} bytes, and cannot take "
                f"{growth} more: delete some tensors, or raise --memory"
            )
        return growth


class Turn:
    """One writer's sole right to some names. Every change to the store is made through it."""

    def __init__(self, store: Store):
        self._store = store
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.promised = 0

    def make_room(self, sizes: Mapping[str, int]) -> None:
        """Called before the work, so that `put` cannot fail after it."""
        self.promised = self._store.growth(sizes)
        self._store._promised += self.promised

    def overwrite(self, names: Iterable[str]) -> set[str]:
        """Those of these names whose memory only this writer can see, and only once. Their readers now wait."""
        store = self._store
        views = Counter(id(tensor.owner) for seen in store._seen_by.values() for tensor in seen)
        private = set()
        for name in names:
            tensor = store.tensors[name]
            if views[id(tensor.owner)] == store._names_per_block[id(tensor.owner)] == 1 and stands_alone(tensor):
                private.add(name)
                store._overwriter[name] = self.over
        return private

    def put(self, tensors: Mapping[str, Resident]) -> None:
        store = self._store
        for name, tensor in tensors.items():
            if store.tensors.get(name) is tensor:  # updated in place
                store.copies.pop(name, None)
                continue
            self.delete(name)
            store.version += 1
            store.tensors[name] = tensor
            store.sharded += type(tensor) is Sharded
            store.nbytes += size_class(tensor.nbytes)
            store._names_per_block[id(tensor.owner)] += 1

    def delete(self, name: str) -> None:
        if name in self._store.tensors:
            self._store._remove(name)
        else:
            self._store.lost.pop(name, None)
