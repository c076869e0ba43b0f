import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anyshape_kernels.cpu.lanes.features import BFLOAT16
from benchmarks import peers
from benchmarks.bench import Bench, near
from benchmarks.contest import OURS, agree, roughly_agree
from benchmarks.inputs import aligned, draw
from benchmarks.report import table, verdict
from tests.ops.case import Case, widen
from tests.ops.table.rows import T

TITLE = "Large matrix products"
ORDER = 27
METHOD = """\
Figures are GFLOP/s, for sizes M x K x N, with the contenders in all of a shape's dtypes taking turns.
{checked} rows of each result are checked against float64. OpenBLAS is NumPy's ({openblas}), left to
choose its own kernels. PyTorch uses MKL, and oneDNN for bfloat16. The ratio is to the faster of them, and for the
halves to our own float32."""
CHECKED_ROWS = 16
TARGET = 0.95
# PyTorch takes many seconds for halves that the CPU has no arithmetic for.
RIVALS = {
    "float32": ("OpenBLAS", "PyTorch"),
    "float64": ("OpenBLAS", "PyTorch"),
    "bfloat16": ("PyTorch",) if BFLOAT16 else (),
    "float16": (),
}
CONTENDERS = (OURS, "OpenBLAS", "PyTorch")


class Product(NamedTuple):
    name: str
    m: int
    k: int
    n: int
    transpose_x: bool = False
    transpose_y: bool = False


def products(rng: np.random.Generator) -> list[Product]:
    def odd(*sizes: int) -> list[int]:
        return [size | 1 for size in near(rng, *sizes)]

    return [
        Product("Square", 2048, 2048, 2048),
        Product("Odd", *odd(1900, 1500, 2300)),
        Product("`x` transposed", *near(rng, 1600, 1600, 1600), transpose_x=True),
        Product("`y` transposed", *near(rng, 1600, 1600, 1600), transpose_y=True),
        Product("Thin", *near(rng, 64, 4096, 4096)),
    ]


def checked_calls(bench: Bench, product: Product, dtype: str) -> dict[str, Callable[[], object]]:
    pytorch, rng = peers.load(bench.threads)["PyTorch"], bench.rng(product.name)

    def operand(rows: int, columns: int, transposed: bool) -> np.ndarray:
        return aligned(bench, draw(T(columns, rows) if transposed else T(rows, columns), dtype, rng))

    def as_multiplied(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return x.T if product.transpose_x else x, y.T if product.transpose_y else y

    x, y = operand(product.m, product.k, product.transpose_x), operand(product.k, product.n, product.transpose_y)
    case = Case("matmul", {"x": x, "y": y}, {"transpose_x": product.transpose_x, "transpose_y": product.transpose_y})
    left, right = as_multiplied(x, y)
    rows = np.linspace(0, product.m - 1, CHECKED_ROWS).astype(int)
    wanted = [widen(left[rows]) @ widen(right)]
    if not agree([case.run(bench.engine)["out"][rows]], wanted, looseness=1, wrong_share=0):
        raise AssertionError(f"{product} is wrong in {dtype}")

    tensors = as_multiplied(pytorch.tensor(x, traced=False), pytorch.tensor(y, traced=False))
    rivals = {
        "OpenBLAS": (functools.partial(np.matmul, left, right), np.asarray),
        "PyTorch": (functools.partial(pytorch.OPS["matmul"].function, *tensors), pytorch.array),
    }
    calls = {OURS: functools.partial(bench.engine.execute, case.program, case.tensors)}
    for name in RIVALS[dtype]:
        calls[name], as_array = rivals[name]
        if not roughly_agree([as_array(calls[name]())[rows]], wanted):
            raise AssertionError(f"{name} gets {product} wrong in {dtype}")
    return calls


def measure_product(bench: Bench, product: Product) -> list[list[str]]:
    calls = {f"{name} {dtype}": call for dtype in RIVALS for name, call in checked_calls(bench, product, dtype).items()}
    sizes = product.m, product.k, product.n
    speeds = {key: 2e-9 * math.prod(sizes) / seconds for key, seconds in bench.race(calls, 4, batch=0.02).items()}
    rows = []
    for dtype in RIVALS:
        ours, *rivals = each = [speeds.get(f"{name} {dtype}", 0) for name in CONTENDERS]
        is_half = dtype.endswith("16")
        ratio = ours / (speeds[f"{OURS} float32"] if is_half else max(rivals))
        judged = verdict(f"{ratio:.2f}x {'our float32' if is_half else 'the best'}", ratio >= TARGET)
        rows.append([product.name, "x".join(map(str, sizes)), dtype, *(f"{x:.0f}" if x else "-" for x in each), judged])
    return rows


def measure(bench: Bench) -> str:
    from threadpoolctl import ThreadpoolController

    # Paddle and SciPy bring copies of their own.
    libraries = ThreadpoolController().select(internal_api="openblas")
    found = [f"{each['version']}, {each['architecture']}" for each in libraries.info() if "numpy" in each["filepath"]]
    with libraries.limit(limits=bench.threads):
        rows = [row for product in products(bench.rng("products")) for row in measure_product(bench, product)]
    method = METHOD.format(checked=CHECKED_ROWS, openblas=found[0] if found else "here another BLAS")
    return f"{method}\n\n" + table(["Product", "Sizes", "Dtype", *CONTENDERS, f"Ratio, of {TARGET}x"], rows)
