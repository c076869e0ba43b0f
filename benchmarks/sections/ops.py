import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.ops import OPS
from benchmarks import plot
from benchmarks.bench import Bench, near
from benchmarks.contest import OURS, OUTCLASSED, PEERS, RANDOM, Outcome, contest, paddle_is_outclassed
from benchmarks.inputs import case_for
from benchmarks.report import PAGE, duration, table, verdict
from tests.ops.case import Case
from tests.ops.table import ROWS

TITLE = "Every op and gradient"
ORDER = 90


class Size(NamedTuple):
    # Of a matrix with two free sizes.
    nbytes: int
    rounds: int
    batch: float


SIZES = {"small": Size(4 << 10, 3, 0.002), "cache": Size(4 << 20, 3, 0.004), "DRAM": Size(96 << 20, 2, 0.004)}
# A product's work grows faster than its operands, and three of these are already larger than most caches.
MOST_BYTES_IN_A_PRODUCT = 16 << 20
LARGER_BYTES = 384 << 20
DTYPES = {"float32": "f32", "bfloat16": "bf16", "float64": "f64", "int64": "i64"}
# Of the contests at the DRAM size in an op's other dtypes, one in this many is run.
DRAM_ONE_IN = 8
NOT_STREAMED = ("indexing", "products", "sorting")
MEAN_TARGET, FLOOR, BANDWIDTH_TARGET = 2, 0.9, 0.85
PLOT = PAGE.with_name("ratios.svg")
METHOD = f"""\
Each op runs in the first form of its row in the test table (`tests/ops/table`), in each of float32, bfloat16, float64
and int64 that it takes. Its matrices are near 4 KiB (small), 4 MiB (cache) and 96 MiB (DRAM; 16 MiB for products).
At the DRAM size every op runs in its first dtype, and the seed draws one in {DRAM_ONE_IN} of the others. `--op NAME`
runs them all, and prints the times. Contests are checked and timed as the founding ops are. Once Paddle has taken over
50 µs and {OUTCLASSED} times as long as PyTorch, it sits out the larger sizes. The ratio is to the faster peer, and a
dash means that neither has the op in that dtype, or gets it right.

Our gradients recompute what they need of the forward pass from the inputs, so the peers are timed on forward plus
backward, through their autograd. We return row-major data, so a peer's strided view (of a transpose, expand or slice)
is made contiguous. Ops that only relabel memory, such as `reshape`, measure the cost of a call alone, as do those
that hand an input on, such as `add_grad` or an integer `floor`. Their ratios reach hundreds or more, and lift the mean.

The share of the bandwidth is the bytes that an op must read and write in a second, over those of a plain loop that
takes turns with it. That loop writes through the caches, so an op that streams its result past them can reach about
130%. An op that writes more than it reads is held to the slower of that loop and the best that only writes. The
share is given at the DRAM size for all but products, sorts, indexing and random numbers."""
BOUNDS = """\
"From the cache" is the op's speed at the cache size, as a share of the same bandwidth. Below 100%, the op would not
keep up with memory even from the last cache, so its instructions or that cache hold it back. The others are timed
again on a larger matrix, since at the DRAM size the plain loop still finds part of its data in the last cache."""


class Result(NamedTuple):
    size: str
    dtype: str
    outcome: Outcome
    ratio: float | None
    share: float | None

    @property
    def family(self) -> str:
        return OPS[self.outcome.op].family + ", gradients" * self.outcome.op.endswith("_grad")


def case_near(bench: Bench, op: str, dtype: str, size: str, nbytes: int) -> Case:
    row = ROWS[op.removesuffix("_grad")]
    form, rng = row.forms[0], bench.rng(f"{row.op} {dtype} {size}")
    sides = near(rng, *[math.isqrt(nbytes // ITEMSIZE[dtype])] * len(form.size_names))
    return case_for(row, form, dtype, sides, rng)


def measure_in_dtype(bench: Bench, op: str, dtype: str, sizes: Sequence[str]) -> Iterator[Result]:
    family, rivals = OPS[op].family, list(PEERS)
    for size in sizes:
        nbytes, rounds, batch = SIZES[size]
        nbytes = min(nbytes, MOST_BYTES_IN_A_PRODUCT) if family == "products" else nbytes
        case = case_near(bench, op, dtype, size, nbytes)
        streams = size == "DRAM" and family not in NOT_STREAMED and op not in RANDOM
        outcome = contest(bench, case, op.endswith("_grad"), rivals, streams, rounds=rounds, batch=batch)
        # A short call may be slow for its overhead alone, which says nothing of a larger one.
        if paddle_is_outclassed(outcome.seconds, longer_than=50e-6):
            rivals.remove("Paddle")
        yield Result(size, dtype, outcome, outcome.ratio(*PEERS), outcome.share)


def measure_op(bench: Bench, op: str) -> Iterator[Result]:
    row = ROWS[op.removesuffix("_grad")]
    dtypes = [dtype for dtype in DTYPES if dtype in row.dtypes(row.forms[0], gradient=op != row.op)]
    for dtype in dtypes:
        is_drawn = bench.ops or dtype == dtypes[0] or bench.rng(f"{op} {dtype}").integers(DRAM_ONE_IN) == 0
        yield from measure_in_dtype(bench, op, dtype, [size for size in SIZES if size != "DRAM" or is_drawn])


def ratios_by_family(results: list[Result]) -> dict[str, dict[str, list[float]]]:
    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: {size: [] for size in SIZES})
    for result in results:
        if result.ratio:
            ratios[result.family][result.size].append(result.ratio)
    return dict(sorted(ratios.items()))


def targets(results: list[Result]) -> str:
    ratios = [result.ratio for result in results if result.ratio]
    forward = [result.ratio for result in results if result.ratio and not result.outcome.op.endswith("_grad")]
    shares = [result.share for result in results if result.share]
    mean, losses = statistics.geometric_mean(ratios), sum(ratio < FLOOR for ratio in ratios)
    short = sum(share < BANDWIDTH_TARGET for share in shares)
    rows = [
        [f"Geometric mean of {len(ratios):,} contests", f"{mean:.2f}", verdict(f"{MEAN_TARGET}x", mean >= MEAN_TARGET)],
        ["The same without the gradients", f"{statistics.geometric_mean(forward):.2f}", ""],
        ["Medians of both", f"{statistics.median(ratios):.2f} and {statistics.median(forward):.2f}", ""],
        [f"Contests below {FLOOR}x", losses, verdict("none", not losses)],
        [
            f"Contests below {BANDWIDTH_TARGET:.0%} of the bandwidth",
            f"{short} of {len(shares)}; the median is {statistics.median(shares):.0%}",
            verdict("none", not short),
        ],
    ]
    return table(["What", "Measured", "Target"], rows)


def families(ratios: dict[str, dict[str, list[float]]]) -> str:
    def cell(some: list[float]) -> str:
        return f"{statistics.geometric_mean(some):.2f} ({min(some):.2f})" if some else "-"

    together = {size: [ratio for of in ratios.values() for ratio in of[size]] for size in SIZES}
    rows = [[family, *map(cell, of.values())] for family, of in {"**all**": together, **ratios}.items()]
    return table(["Geometric mean (worst)", *SIZES], rows)


def ratio_text(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"


def grid(measured: dict[str, list[Result]]) -> str:
    def row(op: str, results: list[Result]) -> list[str]:
        cells = {(result.size, result.dtype): ratio_text(result.ratio) for result in results}
        shares = [result.share for result in results if result.share]
        return [f"`{op}`", *(cells.get(column, "") for column in columns), f"{min(shares):.0%}" if shares else ""]

    columns = [(size, dtype) for size in SIZES for dtype in DTYPES]
    titles = [f"{size} {DTYPES[dtype]}" if dtype == "float32" else DTYPES[dtype] for size, dtype in columns]
    return table(["Op", *titles, "Of the bandwidth, least"], [row(*item) for item in sorted(measured.items())])


def details(results: list[Result]) -> str:
    rows = [
        [
            f"`{outcome.op}`",
            dtype,
            outcome.shape,
            *(duration(outcome.seconds.get(name)) for name in (OURS, *PEERS)),
            ratio_text(ratio),
            f"{share:.0%}" if share else "",
        ]
        for _, dtype, outcome, ratio, share in results
    ]
    return table(["Op", "Dtype", "Shape", OURS, *PEERS, "Ratio", "Of the bandwidth"], rows)


def short_of_bandwidth(bench: Bench, results: list[Result]) -> str:
    cached = {(each.outcome.op, each.dtype): each.outcome.bytes_a_second for each in results if each.size == "cache"}
    rows = []
    for _, dtype, outcome, ratio, share in results:
        if share and share < BANDWIDTH_TARGET:
            without_memory = share * cached[outcome.op, dtype] / outcome.bytes_a_second
            bound, larger = "core or cache", ""
            if without_memory >= 1:
                case = case_near(bench, outcome.op, dtype, "larger", LARGER_BYTES)
                again = contest(bench, case, outcome.op.endswith("_grad"), rivals=(), streams=True, rounds=0)
                bound, larger = "memory", f"{again.share:.0%}"
            figures = ratio_text(ratio), f"{share:.0%}", f"{without_memory:.0%}", larger
            rows.append([bound, f"`{outcome.op}`", dtype, *figures])
    titles = ["Bound by", "Op", "Dtype", "Ratio", "Of the bandwidth", "From the cache", f"At {LARGER_BYTES >> 20} MiB"]
    return table(titles, sorted(rows))


def measure(bench: Bench) -> str:
    measured = {op: list(measure_op(bench, op)) for op in OPS if bench.wants(op)}
    results = [result for of_op in measured.values() for result in of_op]
    if bench.ops:
        return details(results)
    ratios = ratios_by_family(results)
    if bench.is_recorded:
        PLOT.write_text(plot.svg(plot.figure(ratios)))
    losses = sorted((each for each in results if each.ratio and each.ratio < FLOOR), key=lambda each: each.ratio)
    parts = [
        METHOD,
        targets(results),
        f"![The ratio of each contest, by op family and size]({PLOT.name})",
        families(ratios),
        f"### Each op\n\n{grid(measured)}",
        f"### Contests below {FLOOR}x\n\n{details(losses) if losses else 'None.'}",
        f"### Contests below {BANDWIDTH_TARGET:.0%} of the bandwidth\n\n{BOUNDS}",
        short_of_bandwidth(bench, results),
    ]
    return "\n\n".join(parts)
