import math
import statistics
from collections import defaultdict

from anyshape_kernels.ops import OPS
from benchmarks.bench import Bench, near
from benchmarks.contest import OURS, PEERS, Outcome, contest
from benchmarks.report import duration, table
from tests.ops.table import ROWS

TITLE = "Every op and gradient"
ORDER = 90
SIDES = {"small": 32, "large": 1200}
STATISTICS = {"geometric mean": statistics.geometric_mean, "worst": min}
METHOD = f"""\
Each op runs in the first form of its row in the test table (`tests/ops/table`), in float32 (int64 where it takes no
floats), with every free size near {SIDES["small"]} and then near {SIDES["large"]}. It is timed as the founding ops are.
The ratio is to the faster peer, and the worst come first.

Our gradients recompute what they need of the forward pass from the inputs, so the peers are timed on forward plus
backward, through their autograd. We return row-major data, so a peer's strided view (of a transpose, expand or slice)
is made contiguous. Ops that only relabel memory, such as `reshape`, measure the cost of a call alone."""


def measure_op(bench: Bench, op: str) -> dict[str, Outcome]:
    row = ROWS[op.removesuffix("_grad")]
    form, rng = row.forms[0], bench.rng(row.op)
    dtype = "float32" if "float32" in row.dtypes(form) else "int64"
    cases = {
        size: row.case(form, dtype, near(rng, *[side] * len(form.size_names)), rng) for size, side in SIDES.items()
    }
    return {size: contest(bench, case, op != row.op, rounds=3, batch=0.01) for size, case in cases.items()}


def ratio(outcome: Outcome) -> float:
    return outcome.ratio(*PEERS) or math.inf


def summary(measured: dict[str, dict[str, Outcome]]) -> str:
    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for op, outcomes in measured.items():
        for size, outcome in outcomes.items():
            for group in ("**all**", OPS[op].family + (", gradients" if op.endswith("_grad") else "")):
                ratios[group][size] += [ratio(outcome)] if ratio(outcome) < math.inf else []
    rows = [
        [
            group,
            *(f"{statistic(by_size[size] or [math.nan]):.2f}" for size in SIDES for statistic in STATISTICS.values()),
        ]
        for group, by_size in sorted(ratios.items())
    ]
    return table(["Family", *(f"{size.title()}: {name}" for size in SIDES for name in STATISTICS)], rows)


def details(outcomes: list[Outcome]) -> str:
    rows = [
        [
            f"`{outcome.op}`",
            outcome.shape,
            *(duration(outcome.seconds.get(name)) for name in (OURS, *PEERS)),
            f"{ratio(outcome):.2f}" if ratio(outcome) < math.inf else "-",
        ]
        for outcome in sorted(outcomes, key=ratio)
    ]
    return table(["Op", "Shape", OURS, *PEERS, "Ratio"], rows)


def measure(bench: Bench) -> str:
    measured = {op: measure_op(bench, op) for op in OPS if bench.wants(op)}
    by_size = [f"### {size.title()}\n\n{details([of_op[size] for of_op in measured.values()])}" for size in SIDES]
    return "\n\n".join([METHOD, summary(measured), *by_size])
