"""A FastAPI route that only returns its body: the least that a request can cost on this stack."""

import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response

from anyshape.limits import Limits
from anyshape.server import listen, uvicorn_config


def run(listener: socket.socket) -> None:
    app = FastAPI()

    @app.post("/echo")
    async def echo(request: Request) -> Response:
        return Response(await request.body(), media_type="application/octet-stream")

    uvicorn.Server(uvicorn_config(app, Limits())).run([listener])


@contextmanager
def serve() -> Iterator[tuple[str, int]]:
    """The address of an echo server in a process of its own, with the same uvicorn settings as ours."""
    with listen("127.0.0.1", 0, Limits()) as listener:
        listener.listen()
        process = multiprocessing.get_context("spawn").Process(target=run, args=[listener])
        process.start()
        try:
            yield listener.getsockname()
        finally:
            process.terminate()
            process.join()
