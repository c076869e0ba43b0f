"""Admits the ranks of an MPI job, notices when one is lost, and then waits for the next job or starts it.

Each rank has two links. One carries commands. The other is its lifeline: the rank sends a pulse on it every second,
and ends when it closes.
"""

from __future__ import annotations

import logging
import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version

from anyshape.cluster.crew import Crew, Member
from anyshape.cluster.launcher import LocalLauncher, UserLauncher
from anyshape.cluster.link import Link, Message
from anyshape_kernels.errors import AnyshapeError
from anyshape_kernels.runtime.memory import Pool

SILENT_SECONDS = 6
START_SECONDS = 120
_TICK_SECONDS = 0.25
_HANDSHAKE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 30

log = logging.getLogger("anyshape")


class Supervisor:
    def __init__(self, launcher: LocalLauncher | UserLauncher, pool: Pool):
        """Returns once a local job has joined, so that a job that cannot start is an error of the command."""
        self._launcher, self._pool, self.is_local = launcher, pool, launcher.is_local
        self._closing = threading.Event()
        self.on_loss: Callable[[], object] = lambda: None
        self.crew: Crew | None = None
        try:
            self.crew = self._gather() if launcher.is_local else None
        except BaseException:
            launcher.close()
            raise
        self._thread = threading.Thread(target=self._supervise, name="supervisor", daemon=True)
        self._thread.start()

    def workers(self) -> list[dict[str, int]]:
        crew = self.crew
        return [{"rank": k, "pid": each.pid} for k, each in enumerate(crew.members)] if crew and not crew.loss else []

    def close(self) -> None:
        self._closing.set()
        if crew := self.crew:
            crew.lose("the server is shutting down")
        self._thread.join()

    def _supervise(self) -> None:
        pause = 1
        while not self._closing.is_set():
            try:
                self.crew = self.crew or self._gather()
            except (AnyshapeError, OSError) as error:
                log.error("%s; trying again in %d s", error, pause)
                self._closing.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            if self.crew:
                self._watch(self.crew)
                self.crew, pause = None, 1
            self._launcher.stop()
        self._launcher.close()

    def _gather(self) -> Crew | None:
        """Every rank of one job, or None if the server closes first."""
        listener = self._launcher.start()
        listener.settimeout(_TICK_SECONDS)
        job, idle = None, 0
        links: dict[tuple[int, str], Link] = {}
        pids: dict[int, int] = {}
        while not self._closing.is_set():
            if self._launcher.has_ended():
                raise AnyshapeError("the ranks ended before they had all joined; their output is above")
            if self.is_local and idle * _TICK_SECONDS > START_SECONDS:
                raise AnyshapeError(f"the ranks hung as they started: none has joined for {START_SECONDS} s")
            if not (arrival := self._admit(listener)):
                idle += 1
                continue
            (link, hello), idle = arrival, 0
            if hello["job"] != job:  # the earlier job failed as it started
                job, links, pids = hello["job"], {}, {}
            links[hello["rank"], hello["role"]] = link
            pids[hello["rank"]] = hello["pid"]
            if len(links) == 2 * hello["size"]:
                self._launcher.joined()
                members = [Member(pids[k], links[k, "commands"], links[k, "lifeline"]) for k in sorted(pids)]
                return Crew(members, self._pool)
        return None

    def _admit(self, listener: socket.socket) -> tuple[Link, Message] | None:
        with suppress(OSError):
            link = Link(listener.accept()[0])
            link.socket.settimeout(_HANDSHAKE_SECONDS)
            if not link.shares_token(self._launcher.token, "server"):
                log.warning("a caller at the cluster's address had the wrong token")
                return None
            link.send({"version": version("anyshape")})
            return link, link.receive()
        return None

    def _watch(self, crew: Crew) -> None:
        """Returns once the job is lost."""
        # Counted in ticks and not by the clock, so that a suspended server does not blame its ranks.
        silent = [0] * len(crew.members)
        with selectors.DefaultSelector() as lifelines:
            for rank, member in enumerate(crew.members):
                lifelines.register(member.lifeline, selectors.EVENT_READ, rank)
            while not crew.loss and not self._closing.wait(_TICK_SECONDS):
                crew.tend()
                silent = [ticks + 1 for ticks in silent]
                for key, _ in lifelines.select(0):
                    silent[key.data] = 0
                    if not _has_pulse(crew.members[key.data].lifeline):
                        crew.lose(f"rank {key.data} ended")
                if max(silent) * _TICK_SECONDS > SILENT_SECONDS:
                    crew.lose(f"rank {silent.index(max(silent))} was silent for {SILENT_SECONDS} s")
        if not self._closing.is_set():
            log.warning("the cluster was lost: %s", crew.loss)
            self.on_loss()
        crew.lose("the server is shutting down")


def _has_pulse(lifeline: Link) -> bool:
    with suppress(OSError):
        return bool(lifeline.socket.recv(4096))
    return False
