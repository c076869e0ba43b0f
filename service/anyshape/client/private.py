"""A server of one's own, in a child process."""

from __future__ import annotations

import os
import re
import secrets
import subprocess
import sys
import tempfile
import weakref
from typing import IO, Literal

from anyshape.client.client import Client
from anyshape.client.errors import TransportError
from anyshape.client.transport import Transport


def local(
    *,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    cluster: str | None = None,
    progress: bool | None = None,
) -> LocalClient:
    """Starts a server on a free loopback port, with a token that only this process knows, and connects to it.

    It stops when the client is closed or dropped, and when this process ends in any way. The options are those of
    `anyshape serve`, and `progress` is that of `connect`.
    """
    options = {"device": device, "threads": threads, "memory": memory, "cluster": cluster}
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    token = secrets.token_urlsafe(24)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            # -P keeps the files in the notebook's folder from hiding modules that the server imports.
            [sys.executable, "-P", "-m", "anyshape.client.tethered", "serve", "--host=127.0.0.1", "--port=0", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | {"ANYSHAPE_TOKEN": token},
            text=True,
            start_new_session=True,  # interrupting a cell must not end the server
        )
        try:
            return LocalClient(Transport(_address(process, log), token, None, progress), process)
        except BaseException:
            _stop(process)
            raise


class LocalClient(Client):
    """A client that owns its server's `process`."""

    def __init__(self, transport: Transport, process: subprocess.Popen[str]):
        super().__init__(transport)
        self.process = process
        self._stop = weakref.finalize(self, _stop, process, transport)
        if process.stdin and hasattr(os, "register_at_fork"):
            # A forked worker would otherwise hold the pipe open, and with it the server.
            os.register_at_fork(after_in_child=process.stdin.close)

    def close(self) -> None:
        """Stops the server, whose tensors are lost."""
        self._stop()


def _address(process: subprocess.Popen[str], log: IO[str]) -> str:
    for line in process.stdout or ():
        if found := re.search(r"serving at (\S+)", line):
            return found[1]
    status = process.wait()
    log.seek(0)
    raise TransportError(f"the server ended with status {status} before it began: {log.read()[-2000:].strip()}")


def _stop(process: subprocess.Popen[str], transport: Transport | None = None) -> None:
    if transport:
        transport.close()
    # The server ends when its input does. In a forked process this returns at once, and leaves it running.
    for pipe in (process.stdin, process.stdout):
        if pipe:
            pipe.close()
    process.wait()
