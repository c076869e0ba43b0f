import math
from dataclasses import replace
from typing import NamedTuple

from benchmarks import contest, limits
from benchmarks.bench import Bench, near
from benchmarks.inputs import case_for
from benchmarks.report import duration, table, verdict
from tests.ops.table import ROWS

TITLE = "The founding ops"
ORDER = 20
METHOD = """\
Data is float32, and int64 for `gather_tree`. PyTorch's `swiglu_grad` is its backward kernels alone; Paddle's is its
forward and backward. The ceiling is the multiply-add peak for `matmul`, and otherwise the bandwidth of a plain loop
over as many bytes as the op reads and writes, taking turns with it. That loop writes through the caches, so a
kernel that streams its results past them can pass 100%."""


class Entry(NamedTuple):
    op: str
    sizes: tuple[int, ...]
    rival: str
    target: float
    attrs: dict[str, int] | None = None


ENTRIES = [
    *(
        Entry(op, sizes, "PyTorch", target, attrs)
        for op, target, attrs in [
            ("swiglu", 1.6, None),
            ("swiglu_grad", 2.3, None),
            ("sum", 0.9, {}),
            ("sum", 0.9, {"axis": 1}),
            ("sum", 0.9, {"axis": 0}),
        ]
        # One operand must be larger than several, or a good part of it stays in the last cache.
        for sizes in [(256, 1024), (8192, 8192) if op == "sum" else (4608, 4608)]
    ),
    Entry("matmul", (1024, 1024, 1024), "PyTorch", 0.9),
    Entry("matmul", (2560, 2560, 2560), "PyTorch", 0.9),
    Entry("gather_tree", (256, 256, 8), "Paddle", 10),
    Entry("gather_tree", (1024, 256, 32), "Paddle", 10),
]


def share_of_ceiling(bench: Bench, outcome: contest.Outcome, sizes: list[int]) -> float | None:
    if outcome.op == "matmul":
        return 2 * math.prod(sizes) / outcome.seconds[contest.OURS] / limits.peak_flops(bench, bench.threads)
    return outcome.share


def measure_entry(bench: Bench, entry: Entry) -> list[str]:
    row, rng = ROWS[entry.op.removesuffix("_grad")], bench.rng(str(entry.sizes))
    form = next(form for form in row.forms if len(form.size_names) == len(entry.sizes))
    sizes = near(rng, *entry.sizes)
    case = case_for(row, form, "int64" if row.op == "gather_tree" else "float32", sizes, rng)
    if entry.attrs is not None:
        case = replace(case, attrs=entry.attrs)
    outcome = contest.contest(bench, case, gradient=entry.op != row.op, streams=entry.op != "matmul")
    ratio = outcome.ratio(entry.rival) or math.nan
    return [
        " ".join([f"`{entry.op}`", *(f"{name} {value}" for name, value in case.attrs.items())]),
        outcome.shape,
        *(duration(outcome.seconds.get(name)) for name in (contest.OURS, *contest.PEERS)),
        f"{ratio:.2f}",
        verdict(f"{entry.target}x {entry.rival}", ratio >= entry.target),
        f"{share_of_ceiling(bench, outcome, sizes):.0%}",
    ]


def measure(bench: Bench) -> str:
    rows = [measure_entry(bench, entry) for entry in ENTRIES if bench.wants(entry.op)]
    header = ["Op", "Shape", contest.OURS, *contest.PEERS, "Ratio", "Target", "Of the ceiling"]
    return f"{contest.METHOD}\n\n{METHOD}\n\n{table(header, rows)}"
