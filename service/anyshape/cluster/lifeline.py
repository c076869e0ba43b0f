"""A rank's tie to the server, on a thread of its own so that it works while the rank computes or waits in MPI."""

import os
import select
import socket
import threading
from collections.abc import Callable, Iterable
from typing import NoReturn

import numpy as np

from anyshape.cluster.link import Link

PULSE_SECONDS = 1
_UNANSWERED_SECONDS = 10


class Lifeline:
    """Sends a pulse, stops a command or frees memory when told to, and ends the process when the server has gone."""

    def __init__(self, link: Link):
        self.free: Callable[[Iterable[int]], None] = lambda keys: None
        self._link = link
        self._running = -1, np.zeros(1, np.int64)
        if link.socket.family != socket.AF_UNIX and hasattr(socket, "TCP_USER_TIMEOUT"):
            # A server whose machine has vanished closes nothing, so the system must give up on the pulses.
            link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * _UNANSWERED_SECONDS)
        threading.Thread(target=self._hold, name="lifeline", daemon=True).start()

    def begin(self, command: int) -> np.ndarray:
        """The stop flag of the command with this number. The server repeats a request to stop until it is obeyed."""
        self._running = command, np.zeros(1, np.int64)
        return self._running[1]

    def _hold(self) -> None:
        try:
            while True:
                if select.select([self._link], [], [], PULSE_SECONDS)[0]:
                    message, (command, stop) = self._link.receive(), self._running
                    stop[0] |= message.get("stop") == command
                    self.free(message.get("free", ()))
                self._link.socket.sendall(b".")
        finally:
            leave(0)


def leave(status: int) -> NoReturn:
    """Skips MPI's finalisation, which would wait for ranks that may be dead."""
    os._exit(status)
