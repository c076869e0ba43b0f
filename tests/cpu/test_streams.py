"""Totals along the rows of a large operand, which is read in several places at once."""

import numpy as np
import pytest

from anyshape_kernels.cpu.loop_measures import FAR_BYTES
from anyshape_kernels.cpu.loop_streams import FEWEST_POINTS, FEWEST_ROWS
from anyshape_kernels.cpu.short_axes import MANY_ROWS
from anyshape_kernels.runtime.engine import Engine
from tests.compiler.graphs import graph, node, normal, run
from tests.cpu.test_short_axes import result, small


@pytest.mark.parametrize("spare_rows", range(4))
@pytest.mark.parametrize("columns", [9, 33, 300, FEWEST_POINTS // FEWEST_ROWS + 7, 5003])
def test_rows_side_by_side(engine, columns, spare_rows):
    rows = max(FEWEST_ROWS, FEWEST_POINTS // (4 * columns) * 4 + 4) + spare_rows
    x = small(np.random.default_rng(columns), rows, columns)
    x[:, columns // 2] = np.arange(rows)
    for op in ("sum", "max"):
        np.testing.assert_array_equal(result(engine, op, {"axis": 1}, x=x), getattr(np, op)(x, 1), op)


def test_each_row_keeps_its_own_operands_and_results(engine):
    rng = np.random.default_rng(1)
    x, weight = small(rng, 3, 701, 310), small(rng, 701, 1)
    program = graph(
        node(
            "part",
            "strided_slice",
            {"axes": [1, 2], "starts": [700, 5], "ends": [-702, 310], "strides": [-1, 1]},
            x="x",
        ),
        node("weighted", "multiply", x="part", y="weight"),
        node("total", "sum", {"axis": 2}, x="weighted"),
        node("least", "min", {"axis": 2}, x="weighted"),
        outputs=("total", "least"),
    )
    out, weighted = run(engine, program, x=x, weight=weight), x[:, ::-1, 5:] * weight
    np.testing.assert_array_equal(out["total"], weighted.sum(2))
    np.testing.assert_array_equal(out["least"], weighted.min(2))


@pytest.mark.parametrize("rows", [1, 3, FEWEST_ROWS - 1])
def test_long_rows_take_each_element_once(engine, rows):
    rng = np.random.default_rng(rows)
    x = rng.integers(1 << 40, size=(rows, FAR_BYTES // (8 * rows) + int(rng.integers(1, 999))))
    np.testing.assert_array_equal(result(engine, "sum", {"axis": 1}, x=x), x.sum(1))


def test_a_long_sum_keeps_its_digits_on_any_number_of_threads(engine):
    x, alone = np.random.default_rng(2).random(FAR_BYTES // 4 + 77, np.float32), Engine("cpu", threads=1)
    total = result(engine, "sum", x=x)
    np.testing.assert_allclose(total, x.sum(dtype=np.float64), rtol=2e-7)
    assert total == result(alone, "sum", x=x)
    alone.close()


@pytest.mark.parametrize("columns", [25, 64, 203])
def test_short_rows_of_several_passes(engine, columns):
    rng = np.random.default_rng(columns)
    x, weight, bias = normal(MANY_ROWS + columns, columns), small(rng, columns), small(rng, columns)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * weight + bias
    got = result(engine, "layer_norm", {"normalized_shape": [columns]}, x=x, weight=weight, bias=bias)
    np.testing.assert_allclose(got, expected, atol=2e-5)
    np.testing.assert_array_equal(result(engine, "argmax", {"axis": 1}, x=x), x.argmax(1))


@pytest.mark.parametrize("spare_columns", [0, 5])
def test_passes_that_share_the_reading_of_the_next_row(engine, spare_columns):
    whole = small(np.random.default_rng(2), FAR_BYTES // 12_000 + 1, 3001 + spare_columns)
    x, rows = whole[:, :3001], node("rows", "slice", {"axes": [1], "starts": [0], "ends": [3001]}, x="x")
    first = run(engine, graph(rows, node("out", "argmax", {"axis": 1}, x="rows")), x=whole)["out"]
    np.testing.assert_array_equal(first, x.argmax(1))
    normed = run(engine, graph(rows, node("out", "layer_norm", {"normalized_shape": [3001]}, x="rows")), x=whole)["out"]
    np.testing.assert_allclose(normed, (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), atol=1e-5)
