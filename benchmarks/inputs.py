"""Makes inputs of any size quickly, in memory that favours no contender."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape_kernels.dtypes import FROM_NUMPY
from anyshape_kernels.ops import OPS
from anyshape_kernels.tensor import Tensor
from benchmarks.bench import Bench
from tests.ops.case import Case, is_float, map_items
from tests.ops.table.rows import Form, Row, T
from tests.ops.table.values import anything, distinct, small

# Drawing costs more than most ops do, so a larger tensor repeats its rows. No branch predictor learns this many.
MOST_DRAWN = 1 << 20


def aligned(bench: Bench, x: Any) -> Any:
    """A copy that starts on a cache line, as every contender's own tensors do and NumPy's need not."""
    if not isinstance(x, np.ndarray):
        return x
    block = bench.engine.host_pool.take(x.nbytes)
    copy = Tensor(FROM_NUMPY[x.dtype], x.shape, block.address, block).numpy()
    copy[...] = x
    return copy


def untied(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """No two in a row are equal, as each library orders ties in its own way. bfloat16 has 128 values in an octave."""
    ranks = distinct(shape[-1])(rng, shape, dtype) - shape[-1] // 2
    return np.exp2(ranks / 80) if dtype == "bfloat16" else ranks


def draw(tensor: T, dtype: str, rng: np.random.Generator, usual: Callable[..., np.ndarray] = small) -> np.ndarray:
    # The huge integers among `anything` would time each library's slow path for `sin`, and not its usual one.
    values = usual if tensor.values is anything else tensor.values
    rows, columns = math.prod(tensor.shape[:-1]), math.prod(tensor.shape[-1:])
    drawn = T(min(rows, 1 + MOST_DRAWN // columns), columns, values=values, dtype=tensor.dtype)
    return np.resize(drawn.array(rng, dtype, extremes=False), tensor.shape)


def case_for(row: Row, form: Form, dtype: str, sizes: list[int], rng: np.random.Generator) -> Case:
    inputs, attrs = row.arguments(form, dtype, sizes)
    usual = untied if OPS[row.op].family == "sorting" else small
    arrays = map_items(lambda item: draw(item, dtype, rng, usual) if isinstance(item, T) else item, inputs)
    return Case(row.op, arrays, attrs, row.reference)


def cotangents_for(bench: Bench, case: Case) -> dict[str, np.ndarray]:
    """A gradient for each float output. Running the op is much quicker than its reference, to learn their shapes."""
    rng = bench.rng(f"cotangents of {case.op}")
    floats = {name: x for name, x in case.run(bench.engine).items() if is_float(x)}
    return {name: aligned(bench, draw(T(*x.shape), FROM_NUMPY[x.dtype], rng)) for name, x in floats.items()}
