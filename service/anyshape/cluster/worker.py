"""The `anyshape worker` command: starts MPI, takes its share of the machine, and joins the server."""

from __future__ import annotations

import argparse
import logging
import os
import re
import secrets
import socket
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from anyshape.cluster.launcher import NEEDS_EXTRA
from anyshape.cluster.lifeline import Lifeline, leave
from anyshape.cluster.link import Link, Message, resolve
from anyshape_kernels import cuda
from anyshape_kernels.errors import AnyshapeError
from anyshape_kernels.runtime import machine

_RETRY_SECONDS = 0.2
# The server admits one caller at a time, and none while it still has a job.
_ADMISSION_SECONDS = 30


def work(options: argparse.Namespace) -> NoReturn:
    if not find_spec("mpi4py"):
        raise AnyshapeError(NEEDS_EXTRA)
    if not options.token or not options.cluster:
        raise AnyshapeError("a worker needs --cluster ADDRESS and ANYSHAPE_TOKEN, both as the server has them")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    try:
        _serve(options)
    except ConnectionError:
        leave(0)
    except AnyshapeError as error:
        print(f"anyshape: error: {error}", file=sys.stderr, flush=True)
    except Exception:
        logging.exception("the rank failed")
    finally:
        leave(1)


def _serve(options: argparse.Namespace) -> NoReturn:
    import mpi4py

    mpi4py.rc.thread_level = "funneled"
    from anyshape.cluster.collectives import MPI, WORLD, all_agree

    job = bytearray(secrets.token_bytes(8))
    WORLD.Bcast(job)
    neighbours = WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    WORLD.Barrier()
    _unlink_shared_memory()
    hello = {"job": job.hex(), "rank": WORLD.rank, "size": WORLD.size, "pid": os.getpid()}
    lifeline = Lifeline(_join(options, hello | {"role": "lifeline"}))

    # These take a second to import, which is now spent with the lifeline in place.
    from anyshape.cluster.rank import Rank
    from anyshape_kernels.runtime.engine import MEMORY_SHARE, Engine

    os.environ["CUDA_VISIBLE_DEVICES"] = own_card(os.environ.get("CUDA_VISIBLE_DEVICES"), neighbours.rank)
    device = options.device
    if device == "auto":  # alike on every rank, or the copies of a tensor would round differently
        device = "cuda" if all_agree(WORLD, not cuda.available()) else "cpu"
    threads = options.threads or max(1, machine.cores() // neighbours.size)
    memory = options.memory or int(machine.memory() * MEMORY_SHARE) // neighbours.size
    engine = Engine(device, threads, memory, options.cache_dir)
    engine.warm_up()
    Rank(engine, _join(options, hello | {"role": "commands"}), lifeline).serve()


def own_card(visible: str | None, place: int) -> str:
    """CUDA_VISIBLE_DEVICES for the rank at this place on its machine. A launcher may have narrowed it to one card."""
    if visible is None:
        return str(place)
    cards = visible.split(",")
    return cards[place % len(cards)]


def _unlink_shared_memory() -> None:
    """MPICH removes its files only as it finalises. Once every rank has mapped them, they need no name."""
    with suppress(FileNotFoundError):
        for path in set(re.findall(r"/dev/shm/mpich_shm_\w+$", Path("/proc/self/maps").read_text(), re.MULTILINE)):
            Path(path).unlink(missing_ok=True)


def _join(options: argparse.Namespace, hello: Message) -> Link:
    family, address = resolve(options.cluster)
    deadline = time.monotonic() + options.wait_seconds
    while True:
        try:
            link = Link(socket.socket(family))
            link.socket.settimeout(_ADMISSION_SECONDS)
            link.socket.connect(address)
            if not link.shares_token(options.token, "rank"):
                raise AnyshapeError(f"the server at {options.cluster} has another ANYSHAPE_TOKEN")
            if (theirs := link.receive()["version"]) != version("anyshape"):
                raise AnyshapeError(f"the server is anyshape {theirs}, and this worker is {version('anyshape')}")
            link.send(hello)
            link.socket.settimeout(None)
            return link
        except OSError as error:
            if time.monotonic() >= deadline:
                raise AnyshapeError(f"cannot join the server at {options.cluster}: {error.strerror or error}") from None
            time.sleep(_RETRY_SECONDS)
