"""What one request may ask of the server. Each limit is far above real use."""

from dataclasses import dataclass

NAME_CHARS = 256
# Tensors and nodes are Python objects, which the memory budget does not see.
REQUEST_TENSORS = 100_000
RESIDENT_TENSORS = 200_000
# The JSON parser's own limit.
NESTING = 200
CACHED_GRAPHS = 256
CACHED_GRAPH_BYTES = 512 << 20


@dataclass(frozen=True)
class Limits:
    """The limits that a server is started with."""

    json_bytes: int = 64 << 20
    run_seconds: float = 600
    wait_seconds: float = 10  # for memory, before a 503
    stall_seconds: float = 20  # with no byte received or sent
    drain_seconds: float = 8  # after SIGTERM; Docker kills at 10
