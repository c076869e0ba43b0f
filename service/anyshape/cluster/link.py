"""A connection between the server and one rank. It carries JSON and the raw bytes of tensors, and nothing else."""

from __future__ import annotations

import hmac
import json
import secrets
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from anyshape_kernels.errors import AnyshapeError

Message = dict[str, Any]
Side = Literal["server", "rank"]

_LENGTH_BYTES = 8
_NONCE_BYTES = 32
_SMALL_TENSOR = 16 << 10
# Not orjson: attributes may hold NaN, and integers past 64 bits.
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Link:
    """Every method raises OSError once the other side has gone."""

    def __init__(self, connection: socket.socket):
        self.socket = connection
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: Message, buffers: Iterable[np.ndarray] = ()) -> None:
        """The message must tell the reader how long each buffer is."""
        text = _to_json(message).encode()
        pending = bytearray(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
        for buffer in buffers:
            if buffer.nbytes <= _SMALL_TENSOR:
                pending += buffer.data
            else:
                self.socket.sendall(pending)
                self.socket.sendall(buffer.data)
                pending = bytearray()
        if pending:
            self.socket.sendall(pending)

    def receive(self) -> Message:
        return json.loads(self._read(int.from_bytes(self._read(_LENGTH_BYTES), "little")))

    def read_into(self, buffer: memoryview) -> None:
        while len(buffer):
            if not (count := self.socket.recv_into(buffer)):
                raise ConnectionResetError("the connection was closed")
            buffer = buffer[count:]

    def skip(self, count: int) -> None:
        for start in range(0, count, _SMALL_TENSOR):
            self._read(min(_SMALL_TENSOR, count - start))

    def shares_token(self, token: str, side: Side) -> bool:
        """Each side proves that it knows the token, without sending it."""
        mine = secrets.token_bytes(_NONCE_BYTES)
        self.socket.sendall(mine)
        theirs = bytes(self._read(_NONCE_BYTES))

        def proof(prover: Side, challenge: bytes, salt: bytes) -> bytes:
            return hmac.digest(token.encode(), prover.encode() + challenge + salt, "sha256")

        # The server answers only a rank that has proved itself, so a stranger gets nothing to test guesses against.
        if side == "rank":
            self.socket.sendall(proof("rank", theirs, mine))
        expected = proof("server" if side == "rank" else "rank", mine, theirs)
        proved = hmac.compare_digest(self._read(len(expected)), expected)
        if side == "server":
            self.socket.sendall(proof("server", theirs, mine) if proved else bytes(len(expected)))
        return proved

    def cut(self) -> None:
        """Also wakes any thread that is blocked on it. The socket closes when the last of them lets go."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self.socket.close()

    def _read(self, count: int) -> bytearray:
        data = bytearray(count)
        self.read_into(memoryview(data))
        return data


def resolve(address: str) -> tuple[socket.AddressFamily, Any]:
    """HOST:PORT, or the path of a Unix socket."""
    if "/" in address:
        return socket.AF_UNIX, address
    host, _, port = address.rpartition(":")
    try:
        family, _, _, _, resolved = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise AnyshapeError(f"cannot find the cluster address {address}: {error}") from None
    return family, resolved
