import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

from anyshape_kernels.program import Program
from benchmarks import card
from benchmarks.bench import Bench, near
from benchmarks.card import OURS, Work
from benchmarks.report import table, verdict

TITLE = "Kernels on a card"
ORDER = 100
DEVICE = "cuda"
ELEMENTS = 1 << 28
DTYPES = ("float32", "bfloat16")
METHOD = f"""\
{card.METHOD}

Each matrix has about {ELEMENTS:,} elements. The copy is PyTorch's, on the card, and reads and writes as many bytes as
the op must. Each cell holds float32, then bfloat16."""


class Entry(NamedTuple):
    op: str
    attrs: dict[str, Any]
    # Each input's axes: "r" for the rows and "c" for the columns.
    inputs: dict[str, str]
    peer: Callable[..., Any]
    # Rows are about this long, and a multiple of 64 unless `odd`.
    columns: int = 8192
    odd: bool = False


def entries() -> list[Entry]:
    import torch
    import torch.nn.functional as F

    from benchmarks.peers.pytorch import OPS

    one, two, weighted = {"x": "rc"}, {"x": "rc", "y": "rc"}, {"x": "rc", "weight": "c"}
    return [
        Entry("add", {}, two, torch.add),
        Entry("add", {}, {"x": "rc", "y": "c"}, torch.add),
        Entry("add", {}, {"x": "rc", "y": "c"}, torch.add, 1024, odd=True),
        Entry("gelu", {}, one, F.gelu),
        Entry("swiglu", {}, two, OPS["swiglu"]),
        Entry("swiglu_grad", {}, two | {"out_grad": "rc"}, OPS["swiglu_grad"]),
        Entry("transpose", {"perm": [1, 0]}, one, lambda x: x.T.contiguous()),
        *(Entry("softmax", {}, one, lambda x: x.softmax(-1), columns) for columns in (128, 1024, 4096, 32768)),
        Entry("softmax", {}, one, lambda x: x.softmax(-1), 4096, odd=True),
        Entry("rms_norm", {}, weighted, lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-5), 4096),
        Entry("layer_norm", {}, weighted, lambda x, weight: F.layer_norm(x, weight.shape, weight), 1024),
        Entry("sum", {}, one, torch.sum),
        Entry("sum", {"axis": 1}, one, lambda x: x.sum(1)),
        Entry("sum", {"axis": 1}, one, lambda x: x.sum(1), 1024, odd=True),
        Entry("sum", {"axis": 0}, one, lambda x: x.sum(0)),
        Entry("max", {"axis": 1}, one, lambda x: x.amax(1)),
        Entry("argmax", {"axis": 1}, one, lambda x: x.argmax(1)),
        Entry("cumsum", {"axis": 1}, one, lambda x: x.cumsum(1)),
    ]


def work_of(bench: Bench, entry: Entry, dtype: str) -> Work:
    (columns,) = near(bench.rng(f"{entry.op} {entry.columns}"), entry.columns)
    columns = columns | 1 if entry.odd else round(columns / 64) * 64
    sizes = {"r": near(bench.rng(entry.op), ELEMENTS // columns)[0] // 64 * 64, "c": columns}
    inputs = {name: card.random(bench, name, [sizes[a] for a in axes], dtype) for name, axes in entry.inputs.items()}
    attrs = entry.attrs | ({"normalized_shape": [columns]} if "weight" in inputs else {})
    return Work(Program.of_op(entry.op, {name: name for name in inputs}, attrs), entry.peer, inputs)


def measure(bench: Bench) -> str:
    rows, ratios = [], {rival: [] for rival in ("copy", "eager", "compiled")}
    for entry in entries():
        times = []
        for dtype in DTYPES:
            work = work_of(bench, entry, dtype)
            times.append(card.contest(bench, work, compiled=True))
        for rival, found in ratios.items():
            found += [seconds[rival] / seconds[OURS] for seconds in times]
        rows.append(
            [
                f"`{entry.op}`" + (f" axis {entry.attrs['axis']}" if "axis" in entry.attrs else ""),
                ", ".join(dict.fromkeys("x".join(map(str, x.shape)) for x in work.inputs.values())),
                " / ".join(f"{seconds[OURS] * 1e6:.0f}" for seconds in times),
                " / ".join(f"{share:.0%}" for share in ratios["copy"][-len(DTYPES) :]),
                *(" / ".join(f"{x:.2f}" for x in ratios[rival][-len(DTYPES) :]) for rival in ("eager", "compiled")),
            ]
        )
    copy, eager, compiled = map(statistics.geometric_mean, ratios.values())
    means = verdict(f"{copy:.0%}, of 90%", copy >= 0.9), f"{eager:.2f}", verdict(f"{compiled:.2f}, of 1", compiled >= 1)
    header = ["Op", "Shape", f"{OURS}, µs", "Of the copy", "Ratio to eager", "Ratio to `torch.compile`"]
    return f"{METHOD}\n\n" + table(header, [*rows, ["Geometric mean", "", "", *means]])
