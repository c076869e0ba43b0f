"""HTTP/1.1 over kept-alive sockets, from and into the caller's memory.

`http.client` opens the sockets, but its writer and header parser would take longer than a small op does.
"""

from __future__ import annotations

import os
import selectors
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from http.client import HTTPConnection, HTTPSConnection, InvalidURL
from urllib.parse import urlsplit

import numpy as np

from anyshape.client.errors import Invalid, TransportError, from_reply
from anyshape.wire.safetensors import Piece, slices

CONNECT_SECONDS = 10
# Below any server's keep-alive time, so that a request which cannot be repeated never races with an idle close.
FRESH_SECONDS = 2
# Up to here, copying the body behind the head is quicker than a second send.
ONE_SEND_BYTES = 128 << 10
BAR_BYTES = 16 << 20
BAR_DELAY_SECONDS = 0.5
_LINE_BYTES = 64 << 10

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _NoReply(ConnectionError):
    """The connection closed before the first byte of a reply."""


class Transport:
    """Thread-safe with no lock, since a dropped handle may call it from inside any other call."""

    def __init__(self, url: str, token: str | None, timeout: float | None, progress: bool | None):
        self.url, self._timeout = url.rstrip("/"), timeout
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or not _fits_header(url):
            raise Invalid(f"the URL must look like http://127.0.0.1:8000, not {url!r}")
        if token and not _fits_header(token):
            raise Invalid("the token must be printable ASCII with no spaces")
        self._opener = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._host, self._root = parts.netloc, parts.path
        self._headers = f"Host: {parts.netloc}\r\n" + (f"Authorization: Bearer {token}\r\n" if token else "")
        self._progress = _is_watched() if progress is None else progress
        self._idle: deque[_Connection] = deque()
        self._closed = False

    def request(self, method: str, path: str, body: Sequence[Piece] = (), *, repeatable: bool = True) -> np.ndarray:
        """The bytes of the reply. A repeatable request is sent again if a kept connection turns out to be dead."""
        if self._closed:
            raise TransportError(f"the client of {self.url} is closed")
        length = sum(map(len, body))
        kind = "octet-stream" if path.endswith("/binary") else "json"
        head = f"{method} {self._root}{path} HTTP/1.1\r\n{self._headers}Content-Type: application/{kind}\r\n"
        pieces = [f"{head}Content-Length: {length}\r\n\r\n".encode(), *body]
        kept = self._take(repeatable)
        try:
            try:
                status, reply = self._exchange(kept or self._open(), pieces, length)
            except _NoReply:
                if not (kept and repeatable):
                    raise
                status, reply = self._exchange(self._open(), pieces, length)
        except (OSError, ValueError, InvalidURL) as error:
            doubt = "" if repeatable else "; it was not sent again, since it may have stored its results"
            raise TransportError(f"{method} {self.url}{path} failed: {error}{doubt}") from error
        if status >= 300:
            raise from_reply(status, reply.tobytes())
        return reply

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take(self, repeatable: bool) -> _Connection | None:
        try:
            while not (connection := self._idle.pop()).is_usable(repeatable):
                connection.close()
        except IndexError:
            return None
        return connection

    def _open(self) -> _Connection:
        return _Connection(self._opener(self._host, timeout=CONNECT_SECONDS), self._timeout, self._progress)

    def _exchange(self, connection: _Connection, pieces: list[Piece], length: int) -> tuple[int, np.ndarray]:
        keep = False
        try:
            # A server may refuse an upload and hang up before its end. The reply then says why.
            with suppress(ConnectionError):
                connection.send(pieces, length)
            status, reply, keep = connection.receive()
            return status, reply
        finally:
            # After an interrupt too: the server stops working for a caller who has left.
            if keep and not self._closed:
                self._idle.append(connection)
            else:
                connection.close()


class _Connection:
    def __init__(self, opener: HTTPConnection, timeout: float | None, progress: bool):
        opener.connect()
        self._socket, self._progress = opener.sock, progress
        self._socket.settimeout(timeout)
        self._reader = self._socket.makefile("rb")
        self._selector = _Selector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._process, self._last_used = os.getpid(), time.monotonic()

    def is_usable(self, repeatable: bool) -> bool:
        """An idle socket with something to read has been closed. A forked process must not share its parent's."""
        is_fresh = repeatable or time.monotonic() - self._last_used < FRESH_SECONDS
        return is_fresh and self._process == os.getpid() and not self._selector.select(0)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def send(self, pieces: list[Piece], length: int) -> None:
        if length <= ONE_SEND_BYTES:
            self._socket.sendall(b"".join(pieces))
            return
        for part in self._parts(pieces, length, "sending"):
            self._socket.sendall(part)

    def receive(self) -> tuple[int, np.ndarray, bool]:
        """The status, the body, and whether the connection can serve again."""
        try:
            line = self._reader.readline(_LINE_BYTES)
        except ConnectionError:
            line = b""
        if not line:
            raise _NoReply("the server closed the connection")
        if not line.startswith(b"HTTP/1."):
            raise ValueError(f"the reply is not HTTP: it begins {line[:40]!r}")
        status, headers = int(line[9:12]), self._headers()
        keep = line.startswith(b"HTTP/1.1") and headers.get(b"connection") != b"close"
        if b"chunked" in headers.get(b"transfer-encoding", b""):  # only a proxy does this
            body = np.concatenate([*self._chunks()])
        elif b"content-length" in headers or status == 204:
            body = self._read(int(headers.get(b"content-length", 0)))
        else:
            body, keep = np.frombuffer(bytearray(self._reader.read()), np.uint8), False
        self._last_used = time.monotonic()
        return status, body, keep

    def _headers(self) -> dict[bytes, bytes]:
        headers = {}
        while (line := self._reader.readline(_LINE_BYTES)) != b"\r\n":
            if not line:
                raise ConnectionError("the reply ends within its headers")
            name, _, value = line.lower().partition(b":")
            headers[name] = value.strip()
        return headers

    def _chunks(self) -> Iterator[np.ndarray]:
        length = None
        while length != 0:
            length = int(self._reader.readline(_LINE_BYTES).partition(b";")[0], 16)
            yield self._read(length)
            self._headers()  # an empty line, which after the last chunk may follow trailers

    def _read(self, length: int) -> np.ndarray:
        body, found = np.empty(length, np.uint8), 0
        for part in self._parts([body.data], length, "receiving"):
            found += self._reader.readinto(part)
        if found < length:
            raise ConnectionError(f"the reply ends after {found} of its {length} bytes")
        return body

    def _parts(self, pieces: list[Piece], length: int, action: str) -> Iterable[memoryview]:
        return _with_bar(slices(pieces), length, action) if self._progress and length >= BAR_BYTES else slices(pieces)


def _with_bar(parts: Iterable[memoryview], length: int, action: str) -> Iterator[memoryview]:
    from tqdm import tqdm

    with tqdm(desc=action, total=length, unit="B", unit_scale=True, delay=BAR_DELAY_SECONDS) as bar:
        for part in parts:
            yield part
            bar.update(min(len(part), length - bar.n))


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _fits_header(text: str) -> bool:
    return text.isascii() and text.isprintable() and " " not in text
