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


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="anyshape", description="Tensor ops as a service.")
    parser.add_argument("--version", action="version", version=f"anyshape {version('anyshape')}")
    commands = parser.add_subparsers(dest="command", required=True)
    serve = commands.add_parser(
        "serve",
        help="run the server",
        epilog="Each flag is also an environment variable, such as ANYSHAPE_PORT. ANYSHAPE_TOKEN sets the token.",
    )

    def flag(name: str, read: Callable[[str], Any], default: Any, text: str) -> None:
        variable = f"ANYSHAPE_{name.upper().replace('-', '_')}"
        serve.add_argument(f"--{name}", type=read, default=os.environ.get(variable) or default, help=text)

    flag("host", str, "127.0.0.1", "the address to listen on (127.0.0.1); any but loopback needs a token")
    flag("port", _between(int, 0, 65535), 8000, "the port (8000); 0 picks a free one")
    flag("device", _device, "auto", "auto, cpu or cuda (auto: a GPU if there is one)")
    flag("threads", _between(int, 1, 1024), None, "threads for CPU kernels (the cores that this process may use)")
    flag("memory", size, None, "the memory budget, such as 8GiB (75%% of the host's or the container's limit)")
    flag("run-seconds", _between(float, 0.001, 10**6), Limits.run_seconds, "the longest that a request may run (600)")
    flag("cache-dir", Path, None, "where compiled kernels are kept (~/.cache/anyshape)")
    serve.add_argument("--load", action="append", metavar="FILE", help="keep a safetensors file's tensors; repeatable")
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
        else:
            from anyshape.api.openapi import document

            (options.file.write_bytes if options.file else sys.stdout.buffer.write)(document())
    except (AnyshapeError, OSError) as error:
        sys.exit(f"anyshape: error: {error}")
    except KeyboardInterrupt:
        pass
