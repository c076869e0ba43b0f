import math

from anyshape_kernels.program import Program
from benchmarks import card
from benchmarks.bench import Bench, near
from benchmarks.card import OURS, Work
from benchmarks.report import duration, table, verdict

TITLE = "Matrix products on a card"
ORDER = 120
DEVICE = "cuda"
METHOD = (
    "Timed as the kernels on a card are. Both sides call cuBLAS for all but the thin product, and neither uses TF32."
)
# The batch, then m, k and n, and what they are multiples of.
PRODUCTS = [
    ((1, 6144, 6144, 6144), 64),
    ((1, 4096, 4096, 4096), 1),
    ((64, 1024, 1024, 1024), 64),
    ((1, 1, 8192, 32768), 64),
]
DTYPES = ("float32", "bfloat16", "float16", "float64")


def work_of(bench: Bench, about: tuple[int, ...], multiple: int, dtype: str) -> Work:
    import torch

    batch, *sizes = near(bench.rng(f"product {about}"), *about)
    m, k, n = (size // multiple * multiple or size for size in sizes)
    shapes = {"x": [m, k], "y": [k, n]}
    inputs = {name: card.random(bench, name, [batch] * (batch > 1) + shape, dtype) for name, shape in shapes.items()}
    return Work(Program.of_op("matmul", {"x": "x", "y": "y"}, {}), torch.matmul, inputs)


def measure(bench: Bench) -> str:
    rows = []
    for about, multiple in PRODUCTS:
        for dtype in DTYPES:
            work = work_of(bench, about, multiple, dtype)
            seconds, (x, y) = card.contest(bench, work, compiled=False), (x.shape for x in work.inputs.values())
            ratio, flops = seconds["eager"] / seconds[OURS], 2 * math.prod(x) * y[-1] / seconds[OURS]
            shapes = ", ".join("x".join(map(str, shape)) for shape in (x, y))
            times = map(duration, (seconds[OURS], seconds["eager"]))
            rows.append([shapes, dtype, *times, f"{flops / 1e12:.3g}", verdict(f"{ratio:.2f}, of 0.97", ratio >= 0.97)])
    return f"{METHOD}\n\n" + table(["Shapes", "Dtype", OURS, "PyTorch", "Our TFLOP/s", "Ratio"], rows)
