"""Runs the sections. Each is a module in `sections` with a TITLE, an ORDER and `measure(bench) -> Markdown`.

One that needs a GPU also has `DEVICE = "cuda"`.
"""

import argparse
import importlib
import pkgutil
import secrets
from types import ModuleType

from anyshape_kernels import cuda
from anyshape_kernels.runtime import machine
from anyshape_kernels.runtime.engine import Engine
from benchmarks import report, sections
from benchmarks.bench import Bench
from tests.ops.table import ROWS


def find_sections() -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(sections.__path__)]
    found = {name: importlib.import_module(f"{sections.__name__}.{name}") for name in names}
    return dict(sorted(found.items(), key=lambda item: item[1].ORDER))


def main() -> None:
    found = find_sections()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time anyshape; see docs/performance.md.")
    on_card = [name for name, section in found.items() if getattr(section, "DEVICE", "cpu") == "cuda"]
    parser.add_argument(
        "--only", action="append", choices=[*found, "gpu"], help="run this section, or all on the GPU; may be repeated"
    )
    parser.add_argument("--op", action="append", metavar="NAME", help="time this op or gradient, and only print")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000), help="of shapes and data; else random")
    parser.add_argument("--quick", action="store_true", help="check results with hardly any timing, and only print")
    options = parser.parse_args()
    if unknown := [op for op in options.op or () if op.removesuffix("_grad") not in ROWS]:
        parser.error(f"no such op: {', '.join(unknown)}")
    names = [name for asked in options.only or () for name in (on_card if asked == "gpu" else [asked])]
    if not options.only:
        names = ["ops"] if options.op else [name for name in found if name not in on_card or not cuda.available()]
    if set(names) & set(on_card) and (reason := cuda.available()):
        parser.error(f"the GPU sections cannot run: {reason}")

    threads = machine.cores()
    bench = Bench(Engine("cpu", threads), threads, options.seed, options.op, options.quick)
    bench.engine.warm_up()
    for name in names:
        measured = found[name].measure(bench)
        text = f"## {found[name].TITLE}\n\n{measured}\n\n{report.conditions(name, bench, name in on_card)}"
        print(text, end="\n\n", flush=True)
        if bench.is_recorded:
            report.rewrite(name, text, order=list(found))
    bench.engine.close()


if __name__ == "__main__":
    main()
