"""Starts the server, and ends it."""

from __future__ import annotations

import argparse
import asyncio
import ipaddress
import logging
import os
import secrets
import signal
import socket
import sys
import threading
from typing import Any

import uvicorn

from anyshape.api.app import create_app
from anyshape.api.guard import Guard
from anyshape.cluster.launcher import launcher_for
from anyshape.cluster.supervisor import Supervisor
from anyshape.connection import Connection
from anyshape.limits import Limits
from anyshape.monitoring import RequestLog
from anyshape.service import VERSION, Service
from anyshape.wire.body import Body
from anyshape.wire.safetensors import SLICE_BYTES
from anyshape.workers import Caller
from anyshape_kernels.errors import AnyshapeError
from anyshape_kernels.runtime.engine import Engine

# Longer than clients keep an idle connection, so that one is seldom closed just as a request sets out on it.
IDLE_SECONDS = 30


def serve(options: argparse.Namespace) -> None:
    # uvicorn drains, restores this handler and raises the signal again. A container's first process has no default one.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    limits = Limits(run_seconds=options.run_seconds)
    listener = listen(options.host, options.port, limits)
    host, port = listener.getsockname()[:2]
    guard = guard_for(host, options.token)

    engine = Engine(options.device, options.threads, options.memory, options.cache_dir)
    pool = engine.host_pool
    service = Service(engine, limits, Supervisor(launcher_for(options, pool.limit), pool) if options.cluster else None)
    for path in options.load:
        asyncio.run(load(service, path))

    request_log = RequestLog(sys.stderr)
    config = uvicorn_config(create_app(service, guard, request_log), limits)
    listener.listen(config.backlog)
    if guard.token and not options.token:
        print(f"token: {guard.token}  (set ANYSHAPE_TOKEN to choose your own)")
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    print(f"anyshape {VERSION} on {service.engine.device}, serving at {url}", flush=True)
    try:
        uvicorn.Server(config).run([listener])
    finally:
        request_log.close()
        # A compile, or one long call into a library, cannot be interrupted.
        last_resort = threading.Timer(1, os._exit, [0])
        last_resort.daemon = True
        last_resort.start()
        service.close()


def uvicorn_config(app: Any, limits: Limits) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=int(limits.drain_seconds),
    )


def guard_for(address: str, token: str) -> Guard:
    loopback = ipaddress.ip_address(address).is_loopback
    return Guard(token or (None if loopback else secrets.token_urlsafe(24)), loopback)


def listen(host: str, port: int, limits: Limits) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise AnyshapeError(f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Closing waits for unsent bytes, so only the system can drop a peer that has stopped reading.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(2000 * limits.stall_seconds))
    return listener


async def load(service: Service, path: str) -> None:
    caller = Caller()
    try:
        with open(path, "rb") as file:

            async def next_chunk() -> bytes:
                return file.read(SLICE_BYTES)

            await service.residents.put_file(caller, "", Body(next_chunk, os.path.getsize(path) or None))
    except (AnyshapeError, OSError) as error:
        raise AnyshapeError(f"cannot load {path}: {getattr(error, 'strerror', error)}") from None
    finally:
        service.release(caller)
