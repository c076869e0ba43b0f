"""A client that does next to nothing. An HTTP library would cost more than a small request does, and hide it."""

import re
import socket

# A 204 states no length.
HEAD = re.compile(rb"(?is)HTTP/1.1 (?=(\d+))(?:204|.*?content-length: (\d+)).*?\r\n\r\n")


class Caller:
    """Sends one prepared request, as often as it is called, on a connection that it keeps."""

    def __init__(self, address: tuple[str, int], path: str, body: bytes, method: str = "POST"):
        kind = "application/json" if body.startswith(b'{"') else "application/octet-stream"
        fields = f"Host: {address[0]}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n"
        self._request = f"{method} {path} HTTP/1.1\r\n{fields}\r\n".encode() + body
        self._reply = memoryview(bytearray(1 << 16))
        self._socket = socket.create_connection(address, timeout=120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __call__(self) -> memoryview:
        self.send()
        return self.reply()

    def send(self) -> None:
        self._socket.sendall(self._request)

    def reply(self) -> memoryview:
        """Its body, until the next reply overwrites it."""
        have = self._receive(0)
        while not (head := HEAD.match(self._reply[:have])):
            have = self._receive(have)
        status, start, end = int(head[1]), head.end(), head.end() + int(head[2] or 0)
        if end > len(self._reply):
            self._reply = memoryview(bytearray(self._reply).ljust(end))
        while have < end:
            have = self._receive(have)
        if status not in (200, 204):
            raise RuntimeError(f"status {status}: {bytes(self._reply[start:end])!r}")
        return self._reply[start:end]

    def _receive(self, have: int) -> int:
        if not (count := self._socket.recv_into(self._reply[have:])):
            raise ConnectionError("the server closed the connection")
        return have + count

    def __del__(self) -> None:
        self._socket.close()
