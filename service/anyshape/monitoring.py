"""Prometheus metrics and the request log. Neither holds tensor data."""

from __future__ import annotations

import threading
import time
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import accumulate
from typing import TextIO

import orjson

METRICS_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self.in_flight = 0
        self._requests: Counter[tuple[str, int]] = Counter()
        self._buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(_BUCKETS) + 1))
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def record(self, route: str, status: int, seconds: float) -> None:
        self._requests[route, status] += 1
        self._buckets[route][bisect_left(_BUCKETS, seconds)] += 1
        self._seconds[route] += seconds

    def lines(self, gauges: Mapping[str, int]) -> Iterator[str]:
        for name, value in {"requests_in_flight": self.in_flight, **gauges}.items():
            yield f"# TYPE anyshape_{name} gauge\nanyshape_{name} {value}\n"
        yield "# TYPE anyshape_requests_total counter\n"
        for (route, status), count in self._requests.items():
            yield f'anyshape_requests_total{{route="{route}",status="{status}"}} {count}\n'
        yield "# TYPE anyshape_request_seconds histogram\n"
        for route, counts in self._buckets.items():
            for bound, count in zip((*_BUCKETS, "+Inf"), accumulate(counts)):
                yield f'anyshape_request_seconds_bucket{{route="{route}",le="{bound}"}} {count}\n'
            yield f'anyshape_request_seconds_sum{{route="{route}"}} {self._seconds[route]}\n'
            yield f'anyshape_request_seconds_count{{route="{route}"}} {sum(counts)}\n'


class RequestLog:
    """One JSON line a request. A thread writes them, so a slow or unread stream loses lines and holds up no caller."""

    def __init__(self, stream: TextIO):
        self._stream = stream
        self._pending: deque[tuple[float, str, str, str, int, float, str | None]] = deque(maxlen=10_000)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, name="log", daemon=True)
        self._writer.start()

    def record(self, request_id: str, method: str, path: str, status: int, seconds: float, code: str | None) -> None:
        self._pending.append((time.time(), request_id, method, path[:300], status, seconds, code))

    def close(self) -> None:
        self._closing.set()
        self._writer.join(timeout=1)

    def _write_until_closed(self) -> None:
        while not self._closing.wait(0.1):
            self._write()
        self._write()

    def _write(self) -> None:
        lines = []
        for _ in range(len(self._pending)):
            when, request_id, method, path, status, seconds, code = self._pending.popleft()
            line = {
                "time": datetime.fromtimestamp(when, UTC),
                "request_id": request_id,
                "method": method,
                "path": path,
                "status": status,
                "ms": round(1000 * seconds, 2),
            }
            lines.append(orjson.dumps(line | {"code": code} if code else line, option=orjson.OPT_APPEND_NEWLINE))
        if lines:
            with suppress(OSError, ValueError):
                self._stream.write(b"".join(lines).decode())
                self._stream.flush()
