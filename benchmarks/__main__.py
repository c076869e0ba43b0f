"""Runs the sections. Each is a module in `sections` with a TITLE, an ORDER and `measure(bench) -> Markdown`."""

import argparse
import importlib
import pkgutil
import secrets
from types import ModuleType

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
    parser.add_argument("--only", action="append", choices=found, help="run this section; may be repeated")
    parser.add_argument("--op", action="append", metavar="NAME", help="time this op or gradient, and only print")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000), help="of shapes and data; else random")
    parser.add_argument("--quick", action="store_true", help="check results with hardly any timing, and only print")
    options = parser.parse_args()
    if unknown := [op for op in options.op or () if op.removesuffix("_grad") not in ROWS]:
        parser.error(f"no such op: {', '.join(unknown)}")

    threads = machine.cores()
    bench = Bench(Engine("cpu", threads), threads, options.seed, options.op, options.quick)
    bench.engine.warm_up()
    for name in options.only or (["ops"] if options.op else found):
        text = f"## {found[name].TITLE}\n\n{found[name].measure(bench)}\n\n{report.conditions(name, bench)}"
        print(text, end="\n\n", flush=True)
        if not options.op and not options.quick:
            report.rewrite(name, text, order=list(found))
    bench.engine.close()


if __name__ == "__main__":
    main()
