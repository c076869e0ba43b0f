"""Markdown tables, and the sections of docs/performance.md that hold them."""

import datetime
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from anyshape_kernels.cpu.lanes import REGISTER_BYTES
from anyshape_kernels.runtime import machine
from anyshape_kernels.tensor import Tensor
from benchmarks.bench import Bench

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
OPENING = """\
# Performance

`python -m benchmarks` checks each result, times it, and rewrites the marked sections of this page. It runs from a
checkout, and needs the peers: `pip install --group peers`. `--only SECTION` runs one section, `--op NAME` prints one
op, and `--seed N` repeats the shapes of an earlier run. A ratio is the peer's time over ours, so above 1 we are faster.
"""
# Import names and distribution names. A peer's version is stated only where it has been loaded.
LIBRARIES = {
    "numba": "numba",
    "numpy": "numpy",
    "torch": "torch",
    "paddle": "paddlepaddle",
    "transformers": "transformers",
    "jax": "jax",
    "onnxruntime": "onnxruntime",
}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def processor() -> str:
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)", info.read_text() if info.exists() else "", re.M))
    return f"{fields['model name']} (family {fields['cpu family']})" if len(fields) == 2 else platform.machine()


def card(bench: Bench) -> str:
    # A section may have used the card only through a server. This starts it here too.
    bench.engine.move(Tensor.from_numpy(np.empty(0)), "cuda")
    return bench.engine.describe()["devices"][-1]["card"]


def conditions(section: str, bench: Bench, on_card: bool) -> str:
    versions = ", ".join(f"{name} {version(name)}" for module, name in LIBRARIES.items() if module in sys.modules)
    return (
        f"Measured on {datetime.date.today()} with `python -m benchmarks --only {section} --seed {bench.seed}`.\n"
        f"{f'{card(bench)}; ' if on_card else ''}"
        f"{processor()}, {bench.threads} threads, {REGISTER_BYTES * 8}-bit vectors, {machine.memory() >> 30} GiB.\n"
        f"Python {platform.python_version()}, {versions}."
    )


def rewrite(section: str, text: str, order: list[str]) -> None:
    """Replaces one marked section, or adds it in its place. All other text on the page stays."""
    page = PAGE.read_text() if PAGE.exists() else OPENING
    block = f"<!-- {section} -->\n{text}\n<!-- /{section} -->\n"
    if old := re.search(rf"<!-- {section} -->.*<!-- /{section} -->\n?", page, re.S):
        page = page[: old.start()] + block + page[old.end() :]
    elif later := [at for name in order[order.index(section) :] if (at := page.find(f"<!-- {name} -->")) >= 0]:
        page = f"{page[: later[0]]}{block}\n{page[later[0] :]}"
    else:
        page += f"\n{block}"
    PAGE.write_text(page)
