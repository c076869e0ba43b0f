import functools
import itertools
import math
import statistics
from collections.abc import Callable

import numpy as np

from anyshape_kernels.dtypes import NUMPY
from benchmarks.bench import Bench, near
from benchmarks.contest import PEERS, contest
from benchmarks.report import table
from tests.ops.case import Case
from tests.ops.table import case_of

TITLE = "Odd shapes"
ORDER = 25
METHOD = """\
One op of each template on matrices of about a million elements, with very short, short and very long rows. Each figure
is the ratio to the faster of PyTorch and Paddle, timed as the founding ops are."""
DTYPES = ("float32", "bfloat16", "float64", "int64")
SHAPES = ((400_000, 3), (70_000, 17), (1100, 1100), (3, 400_000))


def shuffle(x: np.ndarray, axis: int) -> Case:
    index = np.random.default_rng(x.shape).permutation(x.shape[axis])
    return case_of("index_select", {"x": x, "index": index}, axis=axis)


WORK: dict[str, Callable[[np.ndarray], Case]] = {
    "`add` of a row": lambda x: case_of("add", {"x": x, "y": x[0].copy()}),
    "`add` of a column": lambda x: case_of("add", {"x": x, "y": x[:, :1].copy()}),
    "`transpose`": lambda x: case_of("transpose", {"x": x}, perm=[1, 0]),
    **{
        f"`{op}`, axis {axis}": lambda x, op=op, axis=axis: case_of(op, {"x": x}, axis=axis)
        for op, axis in itertools.product(("sum", "max", "argmax", "cumsum", "softmax"), (0, 1))
    },
    **{f"`flip`, axis {axis}": lambda x, axis=axis: case_of("flip", {"x": x}, axis=[axis]) for axis in (0, 1)},
    **{f"`index_select`, axis {axis}": functools.partial(shuffle, axis=axis) for axis in (0, 1)},
}


def ratio(bench: Bench, name: str, dtype: str, shape: list[int]) -> float:
    # Small whole numbers: a running sum of others would cancel to where float32 has no digits left to check.
    case = WORK[name](bench.rng(name).integers(-8, 9, shape).astype(NUMPY[dtype]))
    return contest(bench, case, gradient=False, rounds=2, batch=0.003).ratio(*PEERS) or math.nan


def measure(bench: Bench) -> str:
    shapes = [near(bench.rng("shapes"), *shape) for shape in SHAPES]
    ratios = {
        (name, dtype): [ratio(bench, name, dtype, shape) for shape in shapes]
        for name, dtype in itertools.product(WORK, DTYPES)
        if "float" in dtype or "softmax" not in name
    }
    rows = [[*key, *(f"{each:.2f}" for each in row)] for key, row in ratios.items()]
    means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios.values())]
    header = ["Op", "Dtype", *(f"{rows}x{columns}" for rows, columns in shapes)]
    return f"{METHOD}\n\n" + table(header, [*rows, ["Geometric mean", "", *means]])
