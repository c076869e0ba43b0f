import itertools
import sys

import numpy as np
import pytest

from anyshape_kernels.cpu.lanes.features import AVX2
from anyshape_kernels.dtypes import NUMPY
from anyshape_kernels.runtime.engine import Engine
from tests.compiler.graphs import graph, kernels, node, normal, run
from tests.cpu.other_cpus import assert_passes_on

FLAGS = list(itertools.product((False, True), repeat=2))
# (m, n, k), each on both sides of a tile's or a block's edge.
SIZES = {
    "one row": [(1, 192, 576), (1, 67, 33), (1, 1100, 50), (1, 5, 3), (1, 7, 6000)],
    "two rows": [(2, 129, 70), (2, 1024, 40), (2, 2311, 37)],
    "few rows": [(4, 576, 200), (6, 777, 777), (3, 130, 95), (5, 48, 17), (8, 256, 300), (15, 33, 129), (16, 80, 5500)],
    "streamed rows": [(17, 203, 1025), (32, 2100, 257), (33, 70, 300)],
    "few columns": [(192, 1, 576), (67, 1, 5), (130, 3, 95), (300, 16, 140), (1100, 2, 3), (2100, 1, 70)],
    "small": [(1, 1, 1), (2, 3, 1), (7, 9, 10), (17, 16, 16), (23, 48, 31), (64, 64, 64)],
    "large": [(30, 200, 577), (131, 65, 513), (263, 301, 129), (53, 4200, 40), (1033, 31, 900)],
    "copied first": [(263, 301, 257), (127, 256, 523), (130, 260, 17000)],
    "long": [(1, 1, 16384), (2, 3, 50001), (20, 33, 17000)],
}


def operand(shape, dtype):
    if dtype.startswith("int"):
        limits = np.iinfo(dtype)
        return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype)
    return normal(*shape, dtype=NUMPY[dtype])


def assert_product(got, x, y):
    if got.dtype.kind == "i":
        np.testing.assert_array_equal(got, x @ y, strict=True)
        return
    x, y = x.astype(np.float64), y.astype(np.float64)
    assert got.shape == (x @ y).shape
    assert (abs(got - x @ y) <= 8 * np.finfo(got.dtype).eps * (abs(x) @ abs(y))).all()


def product(transpose_x=False, transpose_y=False):
    return graph(node("out", "matmul", {"transpose_x": transpose_x, "transpose_y": transpose_y}, x="x", y="y"))


def widened_product(transpose_x=False, transpose_y=False):
    return graph(
        node("a", "cast", {"dtype": "float32"}, x="x"),
        node("b", "cast", {"dtype": "float32"}, x="y"),
        node("out", "matmul", {"transpose_x": transpose_x, "transpose_y": transpose_y}, x="a", y="b"),
    )


def stored(matrix, transposed):
    return np.ascontiguousarray(matrix.swapaxes(-1, -2)) if transposed else matrix


@pytest.mark.parametrize("regime", SIZES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_every_regime_in_every_layout(engine, regime, dtype):
    for flags in FLAGS:
        program = product(*flags)
        for m, n, k in SIZES[regime]:
            x, y = operand((m, k), dtype), operand((k, n), dtype)
            assert_product(run(engine, program, x=stored(x, flags[0]), y=stored(y, flags[1]))["out"], x, y)


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("outlier", [2**31 - 1, -(2**31), 2**31, -(2**31) - 1, 2**63 - 1, -(2**63)])
def test_int64_is_exact_on_either_side_of_32_bits(engine, flags, outlier):
    rng = np.random.default_rng(abs(outlier))
    for m, n, k in [(16, 16, 3), (37, 21, 50), (45, 83, 600)]:
        for spoiled, place in itertools.product(range(2), (0, -1, rng.integers(min(m, n) * k))):
            x, y = operands = [rng.integers(-(2**31), 2**31, shape) for shape in ((m, k), (k, n))]
            operands[spoiled].flat[place] = outlier
            assert_product(run(engine, product(*flags), x=stored(x, flags[0]), y=stored(y, flags[1]))["out"], x, y)


@pytest.mark.parametrize(
    "dtypes",
    [("float32", "bfloat16"), ("float16", "float32"), ("bfloat16", "float16"), ("bfloat16", "bfloat16")],
    ids=str,
)
def test_halves_are_read_in_place(engine, dtypes):
    for flags in FLAGS:
        program = widened_product(*flags)
        for m, n, k in itertools.chain(*SIZES.values()):
            x, y = operand((m, k), dtypes[0]), operand((k, n), dtypes[1])
            assert_product(run(engine, program, x=stored(x, flags[0]), y=stored(y, flags[1]))["out"], x, y)
        assert len(kernels(engine, program, x=x[:9, :9], y=y[:9, :9])) == 1


@pytest.mark.parametrize("flags", FLAGS, ids=str)
@pytest.mark.parametrize(("left", "right"), [(-130, 100), (100, -130), (-70, -70), (-57, -57), (-56, -56)])
def test_tiny_bfloat16_is_not_flushed_to_zero(engine, flags, left, right):
    """One result has two terms, which cancel down to their last bit. Its inputs or its value may be subnormal."""
    m, n, k = 110, 70, 601
    for i, j, p in [(0, 0, 0), (100, 69, 599), (60, 33, 383)]:
        x, y = np.zeros((m, k), NUMPY["bfloat16"]), np.zeros((k, n), NUMPY["bfloat16"])
        x[:, 7], y[7] = np.arange(m) != i, 1
        x[i, p : p + 2] = np.ldexp([129 / 128, -130 / 128], left)
        y[p : p + 2, j] = np.ldexp([129 / 128, 1], right)
        out = run(engine, widened_product(*flags), x=stored(x, flags[0]), y=stored(y, flags[1]))["out"]
        expected = (x.astype(np.float64) @ y.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(out, expected, rtol=0, atol=2.0**-149)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("steps", [(2, 1), (1, 3), (-1, 1), (1, -1), (-2, -2)], ids=str)
def test_strided_operands(engine, steps, dtype):
    far = 10**6
    starts, ends = [0 if step > 0 else -1 for step in steps], [far if step > 0 else -far for step in steps]
    picking = {"axes": [0, 1], "starts": starts, "ends": ends, "strides": list(steps)}
    program = graph(
        node("wide_x", "cast", {"dtype": "float32"}, x="x"),
        node("wide_y", "cast", {"dtype": "float32"}, x="y"),
        node("a", "strided_slice", picking, x="wide_x"),
        node("b", "strided_slice", picking, x="wide_y"),
        node("out", "matmul", x="a", y="b"),
    )
    down, across = map(abs, steps)
    picked = np.s_[:: steps[0], :: steps[1]]
    for m, n, k in [(1, 64, 70), (3, 35, 200), (70, 2, 64), (50, 64, 20), (55, 70, 601)]:
        x, y = operand((m * down, k * across), dtype), operand((k * down, n * across), dtype)
        assert_product(run(engine, program, x=x, y=y)["out"], x[picked], y[picked])


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((300, 16, 16), (300, 16, 16)),
        ((3, 1, 5, 70), (1, 4, 70, 33)),
        ((20, 40), (2, 3, 40, 130)),
        ((2, 3, 20000), (2, 20000, 2)),
    ],
    ids=str,
)
def test_batches(engine, left, right):
    x, y = normal(*left), normal(*right, seed=1)
    assert_product(run(engine, product(), x=x, y=y)["out"], x, y)


@pytest.mark.parametrize(
    "dtypes", [("float64", "float64"), ("int32", "int32"), ("float32", "bfloat16"), ("float16", "float16")], ids=str
)
def test_batches_of_tiny_matrices(engine, dtypes):
    for flags, (m, n, k) in itertools.product(FLAGS, [(3, 2, 5), (4, 4, 4), (1, 1, 64), (10, 13, 1)]):
        x, y = operand((2, 300, m, k), dtypes[0]), operand((1, 300, k, n), dtypes[1])
        program = (widened_product if y.itemsize == 2 else product)(*flags)
        assert_product(run(engine, program, x=stored(x, flags[0]), y=stored(y, flags[1]))["out"], x, y)


@pytest.mark.parametrize("transpose_y", [False, True])
@pytest.mark.parametrize("side", [1, 2])
def test_a_sum_of_millions_stays_accurate(engine, side, transpose_y):
    k = 5_000_003
    x, y = np.full((side, k), 0.1, np.float32), np.ones((k, side), np.float32)
    out = run(engine, product(False, transpose_y), x=x, y=stored(y, transpose_y))["out"]
    np.testing.assert_allclose(out, np.full((side, side), k * float(x[0, 0])), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("flags", FLAGS, ids=str)
def test_infinity_and_nan_reach_only_their_own_row_and_column(engine, flags, dtype):
    for m, n, k in [(3, 37, 45), (37, 3, 45), (21, 37, 45)]:
        x, y = abs(operand((m, k), dtype)), abs(operand((k, n), dtype))
        x[0, [0, k - 15, k - 1]], y[k - 1, n - 1] = np.inf, np.nan
        out = run(engine, widened_product(*flags), x=stored(x, flags[0]), y=stored(y, flags[1]))["out"]
        assert np.isnan(out[:, -1]).all() and np.isposinf(out[0, :-1]).all()
        assert_product(out[1:, :-1], x[1:], y[:, :-1])


def test_results_do_not_depend_on_the_number_of_threads():
    program, results = product(), []
    for threads in (1, 3):
        engine = Engine("cpu", threads=threads)
        sizes = [(263, 301, 700), (4, 1536, 576), (2, 3, 200_000)]
        results.append([run(engine, program, x=normal(m, k), y=normal(k, n))["out"].copy() for m, n, k in sizes])
        engine.close()
    np.testing.assert_equal(*results)


def test_no_size_or_layout_compiles_another_kernel(engine):
    def loaded():
        return {name for name in sys.modules if name.startswith("anyshape_")}

    run(engine, product(), x=normal(2, 2), y=normal(2, 2))
    before = loaded()
    for flags, (m, n, k) in itertools.product(FLAGS, (sizes[-1] for sizes in SIZES.values())):
        run(engine, product(*flags), x=stored(normal(m, k), flags[0]), y=stored(normal(k, n), flags[1]))
    assert loaded() == before


@pytest.mark.skipif(not AVX2, reason="this CPU cannot stand in for it")
def test_products_on_the_oldest_level_that_the_image_serves():
    tests = f"{__file__}::test_every_regime_in_every_layout"
    assert_passes_on("x86-64-v2", "+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3", "-k", "small", tests)
