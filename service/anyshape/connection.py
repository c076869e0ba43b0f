"""One HTTP connection: uvicorn's quick protocol, with what it lacks."""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from anyshape.api.exchange import ARRIVED

# The parser itself would gather headers without end.
HEAD_BYTES = 64 << 10


class HeadWithBody:
    """Stands for the transport in the reply to a POST, whose head would otherwise wake the caller by itself."""

    def __init__(self, transport: asyncio.Transport):
        self._transport, self._head, self._is_first = transport, b"", True
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head:
            self._transport.writelines((self._head, data))
            self._head = b""
        elif self._is_first and data.startswith(b"HTTP/1.1 200"):  # which a body always follows
            self._head = data
        else:
            self._transport.write(data)
        self._is_first = False


class Connection(HttpToolsProtocol):
    """uvicorn times a connection out only between a reply and the next byte. This also covers one that has sent
    nothing, half a header, or part of a body that was already refused.
    """

    # Received since the last end of a head or piece of a body.
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._close_if_silent()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        if not self._parse(data) or self._head_bytes > HEAD_BYTES:
            self.send_400_response("Invalid HTTP request received.")
        elif self.cycle is None or self.cycle.response_complete:
            self._close_if_silent()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            if self.scope["method"] == "POST":
                self.cycle.transport = HeadWithBody(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self.scope[ARRIVED] = True  # type: ignore[literal-required]
            super().on_message_complete()

    def _parse(self, data: bytes) -> bool:
        """Whether it is HTTP."""
        while True:
            try:
                self.parser.feed_data(data)
                return True
            except httptools.HttpParserError:
                return False
            except httptools.HttpParserUpgrade as stopped:
                if self.parser.get_method() == b"CONNECT":
                    return False
                # The parser skips the body of a request that offers HTTP/2, as Java's client does. So it starts again.
                data = self._head_without_offer() + data[stopped.args[0] :]
                self.parser = httptools.HttpRequestParser(self)

    def _head_without_offer(self) -> bytes:
        first = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join([first, *(b"%s: %s" % pair for pair in self.headers if pair[0] != b"upgrade"), b"", b""])

    def _close_if_silent(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.transport.close)
