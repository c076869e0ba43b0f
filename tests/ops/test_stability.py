"""What must not change with the thread count or the sizes: the bits of a result, and the kernels behind it."""

import numpy as np
import pytest

from anyshape_kernels.runtime.engine import Engine
from tests.ops.judge import assert_values
from tests.ops.table import ROWS

# An op, the number of one of its forms, and sizes at which the work is shared out.
SHARED_WORK = [
    ("swiglu", 0, (701, 997)),
    ("sum", 0, (3, 200_003)),
    ("sum", 1, (200_003, 3)),
    ("sum", 1, (701, 997)),
    ("sum", 2, (101, 5, 997)),
    ("sum", 4, (701, 997)),
    ("cumsum", 0, (2, 300_007)),
    ("cumsum", 1, (2, 1001, 301)),
    ("softmax", 0, (2, 300_007)),
    ("layer_norm", 0, (701, 997)),
    ("matmul", 0, (301, 701, 203)),
    ("matmul", 0, (2, 2003, 701)),
    ("index_add", 0, (20, 997, 701)),
    ("put_along_axis", 0, (701, 20, 997)),
    ("embedding", 0, (20, 997, 701)),
    ("topk", 0, (701, 997)),
    ("scaled_dot_product_attention", 0, (301, 701)),
    ("cross_entropy", 0, (701, 997)),
]
SIZES = [(37, 41, 43), (38, 40, 42), (5, 8, 6), (64, 64, 64), (7, 1031, 130), (300, 9, 16)]


@pytest.fixture(scope="module")
def engines():
    engines = [Engine(device="cpu", threads=threads, memory=1 << 30) for threads in (1, 2, 5)]
    yield engines
    for engine in engines:
        engine.close()


@pytest.mark.parametrize(("op", "form", "sizes"), SHARED_WORK, ids=str)
def test_results_are_the_same_bits_on_any_number_of_threads(engines, op, form, sizes):
    rng = np.random.default_rng(0)
    case = ROWS[op].case(ROWS[op].forms[form], "float32", sizes, rng)
    for call in (case, case.gradient(case.random_cotangents(rng))):
        first, *others = ([x.tobytes() for x in call.run(engine).values()] for engine in engines)
        assert all(other == first for other in others), call.op
    assert_values(case, case.run(engines[-1]), long=True)


def sources(engine, case):
    return {kernel["source"] for kernel in engine.explain(case.program, case.tensors)["kernels"]}


@pytest.mark.parametrize("op", ROWS)
def test_a_new_size_needs_no_new_kernel(engine, op):
    row, rng = ROWS[op], np.random.default_rng(0)
    form = row.forms[0]
    dtype = "float32" if "float32" in row.dtypes(form) else row.dtypes(form)[-1]
    seen = set()
    for number, sizes in enumerate(SIZES):
        case = row.case(form, dtype, sizes[: len(form.size_names)], rng)
        needed = sources(engine, case)
        if row.dtypes(form, gradient=True):
            needed |= sources(engine, case.gradient(case.random_cotangents(rng)))
        assert number == 0 or needed <= seen, f"sizes {sizes}"
        seen |= needed
