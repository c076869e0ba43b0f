"""One rank: it sleeps on its socket until the server sends a command, and keeps its pieces between commands."""

from __future__ import annotations

import logging
import math
from collections.abc import Generator, Iterable
from typing import Any, NoReturn

import numpy as np

from anyshape.cluster.collectives import WORLD, all_agree, communicator, perform
from anyshape.cluster.lifeline import Lifeline
from anyshape.cluster.link import Link, Message
from anyshape.cluster.messages import read_inputs, read_program, write_error
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.errors import AnyshapeError, Busy, Cancelled, TooLarge
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.sharding.layout import Layout, peers
from anyshape_kernels.sharding.rank import Exchange
from anyshape_kernels.sharding.sharder import Sharder
from anyshape_kernels.sharding.shards import allocated
from anyshape_kernels.tensor import Tensor

log = logging.getLogger("anyshape")


class Rank:
    def __init__(self, engine: Engine, link: Link, lifeline: Lifeline):
        self._engine, self._sharder, self._link, self._lifeline = engine, Sharder(engine), link, lifeline
        self._rank = WORLD.rank
        # Pieces, programs and plans, under the server's numbers for them.
        self._held: dict[int, Any] = {}
        lifeline.free = self._free

    def serve(self) -> NoReturn:
        """Raises OSError when the server has gone."""
        while True:
            command = self._link.receive()
            self._free(command["free"])
            self._obey(command)

    def _free(self, keys: Iterable[int]) -> None:
        for key in keys:
            self._held.pop(key, None)

    def _obey(self, command: Message) -> None:
        try:
            pieces = self._run(command) if command["do"] == "run" else [self._on_host(self._held[command["key"]])]
        except AnyshapeError as error:
            self._link.send({"error": write_error(error)})
        else:
            self._link.send({"error": None}, [piece.raw() for piece in pieces])

    def _run(self, command: Message) -> list[Tensor]:
        """The ranks vote before each collective and at the end. So when one fails, none is left waiting for it."""
        # The server sends to one rank after another, so nothing may wait for a peer before the inputs have been read.
        mesh = range(command["size"])
        steps = self._steps(command, self._lifeline.begin(command["number"]))
        while True:
            try:
                exchange, group = next(steps)
            except StopIteration as finished:
                _go_on(mesh)
                return finished.value
            except Exception as error:
                all_agree(communicator(mesh), False)
                raise self._as_reported(error) from None
            _go_on(mesh)
            perform(exchange, communicator(group))

    def _steps(self, command: Message, stop: np.ndarray) -> Generator[tuple[Exchange, range], None, list[Tensor]]:
        """All that may fail on this rank alone."""
        pieces, held = self._receive(command["feeds"]), self._held
        program, planned = command["program"], command["plan"]
        if "is" in program:
            held[program["key"]] = read_program(program["is"])
        if "is" in planned:
            held[planned["key"]] = self._sharder.plan(held[program["key"]], *read_inputs(planned["is"]))
        plan = held[planned["key"]]

        run = self._sharder.rank(plan, self._rank, command["device"]).run(pieces, stop)
        try:
            while True:
                exchange = next(run)
                yield exchange, peers(plan.mesh, self._rank, exchange.axis)
        except StopIteration as finished:
            outputs = finished.value
        for name, key in command["keep"].items():
            held[key] = self._engine.move(outputs[name], self._engine.device)
        mine = [name for name in command["send"] if self._rank in plan.outputs[name].layout.holders()]
        return [self._on_host(outputs[name]) for name in mine]

    def _receive(self, feeds: list[Message]) -> list[Tensor]:
        arriving = {
            index: (feed["dtype"], Layout.from_json(feed["dist"]).local_shape(feed["shape"], self._rank))
            for index, feed in enumerate(feeds)
            if "from" not in feed
        }
        try:
            arrived = {index: allocated(*spec, self._engine.host_pool) for index, spec in arriving.items()}
        except (Busy, TooLarge):
            self._link.skip(sum(math.prod(shape) * ITEMSIZE[dtype] for dtype, shape in arriving.values()))
            raise
        for piece in arrived.values():
            self._link.read_into(piece.raw().data)
        for index, piece in arrived.items():
            if "keep" in feeds[index]:
                arrived[index] = self._held[feeds[index]["keep"]] = self._engine.move(piece, self._engine.device)
        return [self._held[feed["from"]] if "from" in feed else arrived[index] for index, feed in enumerate(feeds)]

    def _on_host(self, piece: Tensor) -> Tensor:
        return self._engine.move(piece, "cpu")

    def _as_reported(self, error: Exception) -> Exception:
        if isinstance(error, AnyshapeError | ConnectionError):
            return error
        if isinstance(error, MemoryError):
            return Busy("the system is out of memory")
        log.error("rank %d failed", self._rank, exc_info=error)
        return AnyshapeError(f"rank {self._rank} failed; its output has the cause")


def _go_on(mesh: range) -> None:
    if not all_agree(communicator(mesh), True):
        raise Cancelled("another rank failed")
