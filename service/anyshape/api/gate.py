"""What every request passes through. It is one plain ASGI middleware, since each layer costs the smallest calls."""

from __future__ import annotations

import asyncio
import itertools
import logging
import secrets
import time

from starlette.types import ASGIApp, Receive, Scope, Send

from anyshape.api.exchange import Exchange
from anyshape.api.guard import Guard
from anyshape.api.problems import send_problem, status_of
from anyshape.budget import forget_frames
from anyshape.monitoring import RequestLog
from anyshape.service import Service
from anyshape_kernels.errors import AnyshapeError, Busy

EXCHANGE = "anyshape.exchange"

log = logging.getLogger("anyshape")


class Gate:
    def __init__(
        self, app: ASGIApp, direct: dict[str, ASGIApp], service: Service, guard: Guard, request_log: RequestLog | None
    ):
        """`direct` has the endpoints that a path alone finds, which skip the router and the layers around it."""
        self._app, self._direct, self._service, self._guard, self._log = app, direct, service, guard, request_log
        self._ids = map(f"{secrets.token_hex(4)}-{{}}".format, itertools.count(1))
        self._last_peer = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()
        exchange = scope[EXCHANGE] = Exchange(scope, receive, send, next(self._ids), self._service.limits.stall_seconds)
        failure = None
        peer = scope.get("client")
        exchange.is_alone = bool(peer) and peer == self._last_peer and not self._service.metrics.in_flight
        self._last_peer = peer
        self._service.metrics.in_flight += 1
        try:
            self._guard.check(scope["path"], exchange.headers)
            await self._direct.get(scope["path"], self._app)(scope, receive, exchange.send)
        except (Exception, asyncio.CancelledError) as error:
            failure = _as_problem(error, exchange.id)
            forget_frames(error)
        finally:
            self._service.metrics.in_flight -= 1
            self._service.release(exchange)
            exchange.close()
            del scope[EXCHANGE]

        # A reply that has begun cannot be taken back. The server closes the connection, short of its Content-Length.
        if failure and not exchange.status:
            await send_problem(exchange, failure)
        status, seconds = status_of(failure) if failure else exchange.status, time.perf_counter() - started
        self._service.metrics.record(exchange.route, status, seconds)
        if self._log:
            code = failure.code if failure else None
            self._log.record(exchange.id, scope["method"], scope["path"], status, seconds, code)


def _as_problem(error: BaseException, request_id: str) -> AnyshapeError:
    if isinstance(error, AnyshapeError):
        return error
    if isinstance(error, asyncio.CancelledError):
        return Busy("the server is shutting down")
    if isinstance(error, MemoryError):
        return Busy("the system is out of memory")
    log.error("request %s failed", request_id, exc_info=error)
    return AnyshapeError(f"the server failed; its log has the cause, under request {request_id}")
