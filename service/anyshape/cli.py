"""The `anyshape` command. The server's heavy modules are imported only after the flags have been read."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from anyshape.limits import Limits
from anyshape_kernels.errors import AnyshapeError

_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) *(?:([KMGT])(I?))?B?")
_LOCAL = re.compile(r"local:[1-9][0-9]{0,2}")
_ADDRESS = re.compile(r".*/.*|.+:[1-9][0-9]{0,4}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"anyshape: error: {message}\n")


def size(text: str) -> int:
    """Bytes, from text such as 8GiB or 500MB."""
    if not (match := _SIZE.fullmatch(text.strip().upper())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 8GiB or 500MB")
    number, prefix, binary = match.groups()
    nbytes = int(float(number) * (1024 if binary else 1000) ** " KMGT".index(prefix or " "))
    if nbytes < 1 << 20:
        raise argparse.ArgumentTypeError(f"{text!r} is under 1MiB; give a unit, as in 8GiB")
    return nbytes


def _between(kind: type, low: float, high: float) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            if low <= (number := kind(text)) <= high:
                return number
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")

    return read


def _device(text: str) -> str:
    # argparse checks a default, which may come from the environment, by its type but not against choices.
    if text not in ("auto", "cpu", "cuda"):
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, cpu or cuda")
    return text


def _cluster(text: str) -> str:
    if not (_LOCAL.fullmatch(text) if text.startswith("local:") else _ADDRESS.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not local:N (N from 1 to 999), HOST:PORT or a socket's path")
    return text


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="anyshape", description="Tensor ops as a service.")
    parser.add_argument("--version", action="version", version=f"anyshape {version('anyshape')}")
    commands = parser.add_subparsers(dest="command", required=True)
    serve = commands.add_parser(
        "serve",
        help="run the server",
        epilog="Each flag is also an environment variable, such as ANYSHAPE_PORT. ANYSHAPE_TOKEN sets the token.",
    )
    worker = commands.add_parser(
        "worker", help="be a rank of a cluster, under mpiexec", epilog="ANYSHAPE_TOKEN must be set as the server's is."
    )

    def flag(name: str, read: Callable[[str], Any], default: Any, text: str, of: Any = serve) -> None:
        variable = f"ANYSHAPE_{name.upper().replace('-', '_')}"
        of.add_argument(f"--{name}", type=read, default=os.environ.get(variable) or default, help=text)

    flag("host", str, "127.0.0.1", "the address to listen on (127.0.0.1); any but loopback needs a token")
    flag("port", _between(int, 0, 65535), 8000, "the port (8000); 0 picks a free one")
    flag("threads", _between(int, 1, 1024), None, "threads for CPU kernels (the cores that this process may use)")
    flag("memory", size, None, "the memory budget, such as 8GiB (75%% of the host's or the container's limit)")
    flag("run-seconds", _between(float, 0.001, 10**6), Limits.run_seconds, "the longest that a request may run (600)")
    flag("cluster", _cluster, None, "local:N starts N ranks; HOST:PORT or a socket's path is where workers will call")
    flag("cluster", _cluster, None, "the address that the server was given", worker)
    flag("threads", _between(int, 1, 1024), None, "threads for CPU kernels (this rank's share of the cores)", worker)
    flag("memory", size, None, "this rank's memory budget (its share of 75%% of the machine's)", worker)
    flag("wait-seconds", _between(float, 0, 10**6), 60, "how long to wait for the server to listen (60)", worker)
    for command in (serve, worker):
        flag("device", _device, "auto", "auto, cpu or cuda (auto: a GPU if there is one)", command)
        flag("cache-dir", Path, None, "where compiled kernels are kept (~/.cache/anyshape)", command)
    serve.add_argument("--load", action="append", metavar="FILE", help="keep a safetensors file's tensors; repeatable")
    warm = commands.add_parser("warm", help="compile common CPU kernels into the cache")
    warm.add_argument("--cache-dir", type=Path, help="as for serve")
    export = commands.add_parser("openapi", help="write the OpenAPI document")
    export.add_argument("file", nargs="?", type=Path, help="by default, standard output")

    options = parser.parse_args(arguments)
    if options.command == "serve":
        options.load = options.load or [path for path in os.environ.get("ANYSHAPE_LOAD", "").split(os.pathsep) if path]
    options.token = os.environ.get("ANYSHAPE_TOKEN", "").strip()
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    try:
        if options.command == "serve":
            from anyshape.server import serve

            serve(options)
        elif options.command == "worker":
            from anyshape.cluster.worker import work

            work(options)
        elif options.command == "warm":
            from anyshape.warm import warm

            warm(options.cache_dir)
        else:
            from anyshape.api.openapi import document

            (options.file.write_bytes if options.file else sys.stdout.buffer.write)(document())
    except (AnyshapeError, OSError) as error:
        sys.exit(f"anyshape: error: {error}")
    except KeyboardInterrupt:
        pass
