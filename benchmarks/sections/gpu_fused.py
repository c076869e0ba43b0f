import statistics

from benchmarks import card
from benchmarks.bench import Bench, near
from benchmarks.card import OURS, Work
from benchmarks.report import duration, table, verdict
from benchmarks.sections.fused import ENTRIES, Entry

TITLE = "Fused graphs on a card"
ORDER = 110
DEVICE = "cuda"
METHOD = """\
The fused graphs above, in float32 and timed as the kernels on a card are. Sizes are those of the larger case there,
with the first 16 times as large, and long ones rounded to multiples of 64."""


def work_of(bench: Bench, entry: Entry) -> Work:
    first, *rest = entry.sizes[-1]
    drawn = near(bench.rng(entry.name), 16 * first, *rest)
    sizes = dict(zip("abcd", (size if size < 48 else round(size / 64) * 64 for size in drawn)))
    shapes = {name: [sizes[axis] for axis in axes] for name, axes in entry.inputs.items()}
    inputs = {name: card.random(bench, name, shape, "float32").abs_().div_(8) for name, shape in shapes.items()}
    return Work(entry.program, entry.peer, inputs)


def measure(bench: Bench) -> str:
    rows, ratios = [], []
    for entry in ENTRIES:
        work = work_of(bench, entry)
        seconds = card.contest(bench, work, compiled=True)
        ratios.append([seconds[peer] / seconds[OURS] for peer in ("eager", "compiled")])
        shapes = ", ".join(dict.fromkeys("x".join(map(str, x.shape)) for x in work.inputs.values()))
        rows.append([entry.name, shapes, duration(seconds[OURS]), *(f"{ratio:.2f}" for ratio in ratios[-1])])
    means = map(statistics.geometric_mean, zip(*ratios))
    verdicts = [verdict(f"{mean:.2f}, of {target}", mean >= target) for mean, target in zip(means, (2, 1))]
    header = ["Graph", "Shapes", OURS, "Ratio to eager", "Ratio to `torch.compile`"]
    return f"{METHOD}\n\n" + table(header, [*rows, ["Geometric mean", "", "", *verdicts]])
