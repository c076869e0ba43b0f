"""One request and its reply, over ASGI."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

import orjson
from starlette.types import Message, Receive, Scope, Send

from anyshape.errors import Stalled
from anyshape.wire.body import Body
from anyshape.wire.safetensors import Piece, slices
from anyshape.workers import Caller
from anyshape_kernels.errors import Cancelled, Invalid
from anyshape_kernels.wording import brief, nearest

JSON = b"application/json"
BINARY = b"application/octet-stream"
# Set in the scope once the whole of the body is there, so that reading it cannot stall.
ARRIVED = "anyshape.arrived"
# A transport keeps this many unsent bytes, without copying them, before it makes its writer wait.
_BUFFERED = 64 << 10
_DISCARD_SECONDS = 5


class Exchange(Caller):
    def __init__(self, scope: Scope, receive: Receive, send: Send, request_id: str, stall_seconds: float):
        super().__init__()
        self.scope, self.id = scope, request_id
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.route = "other"  # the path's pattern, for metrics
        self.status = 0
        self._receive, self._send, self._stall_seconds = receive, send, stall_seconds
        self._more_body = True
        self._watcher: asyncio.Task[None] | None = None

    def body(self) -> Body:
        known = b"content-length" in self.headers and b"transfer-encoding" not in self.headers
        return Body(self._next_chunk, int(self.headers[b"content-length"]) if known else None)

    def query(self, *allowed: str) -> dict[str, str]:
        given = dict(parse_qsl(self.scope["query_string"].decode(errors="replace"), keep_blank_values=True))
        if unknown := [name for name in given if name not in allowed]:
            raise Invalid(f"this route has no parameter {brief(unknown[0])}{nearest(unknown[0], allowed)}")
        return given

    async def _next_chunk(self) -> bytes:
        while self._more_body:
            message = await (self._receive() if ARRIVED in self.scope else self._receive_in_time())
            if message["type"] == "http.disconnect":
                self._more_body = False
                raise Cancelled("the caller left during the upload")
            self._more_body = message.get("more_body", False)
            if chunk := message.get("body"):
                return chunk
        return b""

    async def _receive_in_time(self) -> Message:
        try:
            async with asyncio.timeout(self._stall_seconds):
                return await self._receive()
        except TimeoutError:
            self._more_body = False
            raise Stalled(f"no byte of the body arrived for {self._stall_seconds:g} s") from None

    async def discard_body(self) -> None:
        """Closing a socket with unread data resets it, and a caller that is still sending then loses the reply."""
        if self.headers.get(b"connection", b"").lower() == b"close" and b"expect" not in self.headers:
            with suppress(TimeoutError, Stalled, Cancelled):
                async with asyncio.timeout(_DISCARD_SECONDS):
                    while await self._next_chunk():
                        pass

    def watch(self) -> None:
        # Until the body has been read, the watcher would take its chunks.
        if not self._watcher and not self._more_body:
            self._watcher = asyncio.create_task(self._wait_for_disconnect())

    async def _wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.stop[0] = 1

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.id.encode())]
        await self._send(message)

    async def reply_json(self, content: Any) -> None:
        await self.reply([orjson.dumps(content)])

    async def reply(
        self, pieces: Sequence[Piece], kind: bytes = JSON, status: int = 200, more: Sequence[tuple[bytes, bytes]] = ()
    ) -> None:
        length = sum(map(len, pieces))
        headers = [(b"content-type", kind), (b"content-length", b"%d" % length), *more] if pieces else []
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        if length <= _BUFFERED:
            await self._send({"type": "http.response.body", "body": b"".join(pieces)})
            return
        self.watch()
        try:
            for part in _parts(pieces, length):
                self.check()
                length -= len(part)
                async with asyncio.timeout(self._stall_seconds):
                    await self._send({"type": "http.response.body", "body": part, "more_body": length > 0})
                # A fast reader never fills the socket, so sending alone would not let other requests run.
                if type(part) is memoryview:
                    await asyncio.sleep(0)
        except TimeoutError:
            raise Stalled(f"the caller read nothing of the reply for {self._stall_seconds:g} s") from None


def _parts(pieces: Sequence[Piece], length: int) -> Iterator[Piece]:
    """Views of a long reply, and then a copy of its end, of which the last byte comes alone.

    Sending that byte waits until the transport has only the copy left. A view that outlived its request would show the
    caller a later update in place.
    """
    to_view, end = length - _BUFFERED - 1, b""
    for part in slices(pieces):
        if view := part[:to_view]:
            yield view
        to_view -= len(view)
        end += part[len(view) :]
    yield end[:-1]
    yield end[-1:]
