"""The server's end of one MPI job: it sends each rank its command, and keeps track of what the ranks hold."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from anyshape.cluster.link import Link, Message
from anyshape.cluster.messages import read_error
from anyshape.errors import WorkerLost
from anyshape_kernels.dtypes import DType
from anyshape_kernels.errors import AnyshapeError, Busy, Cancelled, TooLarge
from anyshape_kernels.runtime.memory import Block, Pool
from anyshape_kernels.sharding.shards import allocated
from anyshape_kernels.tensor import Tensor


class Member(NamedTuple):
    pid: int
    commands: Link
    lifeline: Link


class Traffic(NamedTuple):
    """The tensors that follow a command to one rank, and the memory for those that follow its reply."""

    send: Sequence[Tensor]
    receive: Sequence[Tensor]


class Held:
    """Something that ranks keep under a number, until the last reference to this ends."""

    def __init__(self, crew: Crew, reserved: Block | None = None):
        self.crew, self.key, self.reserved = crew, next(crew.numbers), reserved

    def __del__(self) -> None:
        # The collector may run this on any thread, so it only queues.
        self.crew.unwanted.append(self.key)

    @property
    def lost(self) -> bool:
        return self.crew.loss is not None

    def fetch(self, shapes: Mapping[int, tuple[int, ...]], dtype: DType) -> dict[int, Tensor]:
        pieces = {rank: allocated(dtype, shape, self.crew.pool) for rank, shape in shapes.items()}
        self.crew.call({"do": "fetch", "key": self.key}, {rank: Traffic((), [each]) for rank, each in pieces.items()})
        return pieces


class Crew:
    def __init__(self, members: list[Member], pool: Pool):
        self.members, self.pool = members, pool
        self.loss: str | None = None
        self.numbers = itertools.count()
        self.unwanted: deque[int] = deque()
        self._one_at_a_time = threading.Lock()
        self._running: tuple[int, np.ndarray] | None = None
        # The latest keys sent on the lifelines. The next command repeats them, as it may overtake that message.
        self._freed: list[int] = []
        for member in members:
            member.commands.socket.settimeout(None)

    def call(self, command: Message, traffic: Mapping[int, Traffic], stop: np.ndarray | None = None) -> None:
        """Runs a command on the ranks named in `traffic`. It cannot hang, since losing the job cuts every link."""
        with self._one_at_a_time:
            number = next(self.numbers)
            self._running = None if stop is None else (number, stop)
            command = command | {"number": number, "free": [*self.unwanted.copy(), *self._freed]}
            rank, errors = 0, {}
            try:
                for rank, each in traffic.items():
                    self.members[rank].commands.send(command, [tensor.raw() for tensor in each.send])
                for rank, each in traffic.items():
                    link = self.members[rank].commands
                    if error := link.receive()["error"]:
                        errors[rank] = error
                    else:
                        for tensor in each.receive:
                            link.read_into(tensor.raw().data)
            except OSError:
                self.lose("a rank ended")
                raise WorkerLost(f"the cluster was lost while it ran this request: {self.loss}") from None
            except BaseException:
                self.lose(f"the link to rank {rank} was left in the middle of a message")
                raise
            finally:
                self._running = None
        if errors:
            raise _cause(errors)

    def tend(self) -> None:
        """Called a few times a second. Passes on what must not wait for the next command."""
        running = self._running
        message: Message = {}
        if running and running[1][0]:
            message["stop"] = running[0]
        if self.unwanted:
            self._freed = message["free"] = list(self.unwanted.copy())
            for _ in self._freed:
                self.unwanted.popleft()
        else:
            self._freed = []
        for rank, member in enumerate(self.members if message else ()):
            try:
                member.lifeline.send(message)
            except OSError:
                self.lose(f"rank {rank} ended")

    def lose(self, reason: str) -> None:
        """MPI cannot go on without a rank, so all of them end."""
        self.loss = self.loss or reason
        for member in self.members:
            member.commands.cut()
            member.lifeline.cut()


def _cause(errors: Mapping[int, Message]) -> AnyshapeError:
    """The lowest rank's own error. The other ranks were only stopped by it."""
    rank = min(errors, key=lambda rank: (errors[rank]["code"] == Cancelled.code, rank))
    error = read_error(errors[rank])
    if isinstance(error, Busy | TooLarge):
        error.detail = f"on rank {rank}, {error.detail}"
    return error
