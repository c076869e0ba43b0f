"""Servers for tests: a real one on loopback, and one in this process that needs no socket."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from anyshape.api.app import create_app
from anyshape.api.guard import Guard
from anyshape.wire.safetensors import pack, unpack

COMMAND = [sys.executable, "-m", "anyshape"]


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log: Path

    @property
    def address(self):
        url = httpx.URL(self.url)
        return url.host, url.port


def wait_for(found, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


@contextmanager
def serve(*flags, env=None):
    """A ready `anyshape serve` on a free port, ended afterwards."""
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        process = subprocess.Popen(
            [*COMMAND, "serve", "--port", "0", *map(str, flags)],
            stdout=output,
            stderr=output,
            env=os.environ | (env or {}),
        )

        def ready():
            text = log.read_text()
            assert process.poll() is None and "Traceback" not in text, text
            found = re.search(r"serving at (\S+)\n", text)
            return found and httpx.get(f"{found[1]}/readyz", trust_env=False, timeout=60).is_success and found[1]

        try:
            yield Server(wait_for(ready, "the server"), process, log)
        finally:
            process.terminate()
            try:
                process.wait(15)
            finally:
                process.kill()


def in_process(service, guard=None, peer=None):
    """An asynchronous client that calls the application directly. With a `peer`, it seems to be one connection."""
    app = create_app(service, guard or Guard())

    async def as_a_socket(scope, receive, send):
        # httpx would keep the views that it is sent, and so the server's memory.
        await app(scope, receive, lambda message: send(message | {"body": bytes(message.get("body", b""))}))

    return httpx.AsyncClient(transport=httpx.ASGITransport(as_a_socket, client=peer), base_url="http://localhost")


def binary_body(request, arrays):
    return b"".join(pack(arrays, {"request": json.dumps(request)}))


def binary_reply(response):
    """The arrays of a reply, and its JSON."""
    assert response.status_code == 200, response.text
    arrays, metadata = unpack(response.content)
    return arrays, json.loads(metadata["response"])
