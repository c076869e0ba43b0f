"""Row programs that add up columns on their way."""

import numpy as np
import pytest

from anyshape_kernels.cpu.loop_measures import LARGE_BYTES
from anyshape_kernels.cpu.loop_rows import BAND_ROWS
from anyshape_kernels.program import Program
from tests.compiler.graphs import graph, kernels, node, normal, run
from tests.cpu.test_short_axes import small

COLUMNS = 601
ROWS = LARGE_BYTES // (4 * COLUMNS * BAND_ROWS) * BAND_ROWS + BAND_ROWS


def is_in_bands(engine, program, **arrays):
    return any(" if row else " in kernel["source"] for kernel in kernels(engine, program, **arrays))


@pytest.mark.parametrize("leading", [(ROWS,), (ROWS + 1,), (3, ROWS + 5)])
def test_the_gradient_of_a_norm(engine, leading):
    (x, grad), (weight, bias) = normal(2, *leading, COLUMNS), normal(2, COLUMNS)
    arrays = {"x": x, "weight": weight, "bias": bias, "out_grad": grad}
    program = Program.of_op("layer_norm_grad", {name: name for name in arrays}, {"normalized_shape": COLUMNS})
    assert is_in_bands(engine, program, **arrays)
    out = run(engine, program, **arrays)

    x, grad = (each.astype(np.float64).reshape(-1, COLUMNS) for each in (x, grad))
    scale = (x.var(1, keepdims=True) + 1e-5) ** -0.5
    unit, tangent = (x - x.mean(1, keepdims=True)) * scale, grad * weight
    x_grad = (tangent - tangent.mean(1, keepdims=True) - unit * (tangent * unit).mean(1, keepdims=True)) * scale
    np.testing.assert_allclose(out["x_grad"].reshape(x.shape), x_grad, atol=1e-5)
    np.testing.assert_allclose(out["weight_grad"], (grad * unit).sum(0), atol=1e-4)
    np.testing.assert_allclose(out["bias_grad"], grad.sum(0), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_sums_both_ways(engine, order, dtype):
    x = small(np.random.default_rng(0), ROWS + 7, COLUMNS, dtype=dtype)
    program = graph(*(node(f"s{axis}", "sum", {"axis": axis}, x="x") for axis in order), outputs=("s0", "s1"))
    assert is_in_bands(engine, program, x=x)
    out = run(engine, program, x=x)
    for axis in order:
        np.testing.assert_array_equal(out[f"s{axis}"], x.sum(axis))


def test_columns_are_summed_where_the_rows_feed_only_them(engine):
    x = small(np.random.default_rng(2), ROWS, COLUMNS)
    program = graph(
        node("peak", "max", {"axis": 1, "keepdim": True}, x="x"),
        node("below", "subtract", x="x", y="peak"),
        node("out", "sum", {"axis": 0}, x="below"),
    )
    assert is_in_bands(engine, program, x=x)
    np.testing.assert_array_equal(run(engine, program, x=x)["out"], (x - x.max(1, keepdims=True)).sum(0))


def test_rows_that_need_the_sums_wait_for_them(engine):
    x = small(np.random.default_rng(1), ROWS, COLUMNS)
    program = graph(
        node("down", "sum", {"axis": 0}, x="x"),
        node("shifted", "add", x="x", y="down"),
        node("out", "max", {"axis": 1}, x="shifted"),
    )
    np.testing.assert_array_equal(run(engine, program, x=x)["out"], (x + x.sum(0)).max(1))
