"""One HTTP connection: uvicorn's quick protocol, with what it lacks."""

import asyncio
from collections import deque
from collections.abc import Sized
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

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


class PipelineFlow(FlowControl):
    """Reads nothing more while pipelined requests wait. uvicorn would queue thousands for each one that it answers."""

    def __init__(self, transport: asyncio.Transport, waiting: Sized):
        super().__init__(transport)
        self._waiting = waiting

    def resume_reading(self) -> None:
        if self.read_paused and not self._waiting:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    # Received since the last end of a head or piece of a body.
    _head_bytes = 0
    _is_garbled = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.flow = PipelineFlow(transport, self.pipeline)
        self._unanswered: deque[RequestResponseCycle] = deque()
        self._close_if_silent()

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells only the newest request, and the oldest is the one that runs.
        for cycle in self._unanswered:
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        if self._is_garbled or not self._parse(data) or self._head_bytes > HEAD_BYTES:
            self._is_garbled = True
            self._refuse_in_turn()
        elif not self._unanswered:
            self._close_if_silent()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._unanswered.append(self.cycle)
            if self.scope["method"] == "POST":
                self.cycle.transport = HeadWithBody(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self.scope[ARRIVED] = True  # type: ignore[literal-required]
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered.popleft()
        if self._is_garbled:
            self._refuse_in_turn()
        super().on_response_complete()

    def _refuse_in_turn(self) -> None:
        """Whole requests that came before the fault may store, so they get their own replies first."""
        is_next = not self._unanswered or ARRIVED not in self._unanswered[0].scope
        if is_next and not self.transport.is_closing():
            self.send_400_response("Invalid HTTP request received.")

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
        """uvicorn times a connection out only between a reply and the next byte. This also covers one that has sent
        nothing, half a header, or part of a body that was already refused.
        """
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.transport.close)
