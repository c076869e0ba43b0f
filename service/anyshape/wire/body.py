"""Reads a body that arrives in chunks."""

from collections.abc import Awaitable, Callable


class Body:
    def __init__(self, next_chunk: Callable[[], Awaitable[bytes]], length: int | None):
        """`next_chunk` gives no bytes only at the end. `length` is None for a chunked upload."""
        self._next_chunk, self.length = next_chunk, length
        self._rest = memoryview(b"")

    async def some(self, limit: int) -> memoryview:
        """Up to `limit` bytes, and none only at the end."""
        rest = self._rest or memoryview(await self._next_chunk())
        self._rest = rest[limit:]
        return rest[:limit]

    async def read(self, count: int) -> bytes:
        """`count` bytes, or fewer at the end."""
        data = bytearray()
        while len(data) < count and (part := await self.some(count - len(data))):
            data += part
        return bytes(data)

    async def read_into(self, target: memoryview) -> int:
        """Fills `target` unless the body ends first, and gives the number of bytes read."""
        filled = 0
        while filled < len(target) and (part := await self.some(len(target) - filled)):
            target[filled : filled + len(part)] = part
            filled += len(part)
        return filled
