"""Loops with a short axis beside a long one, which get kernels of their own."""

import numpy as np
import pytest

from anyshape_kernels.cpu.loop_measures import STREAMED_BYTES
from anyshape_kernels.cpu.short_axes import LONGEST_COSTLY_ROW, LONGEST_SHORT_ROW, MANY_COLUMNS, MANY_ROWS, SHORT
from anyshape_kernels.dtypes import ALL, NUMPY
from anyshape_kernels.errors import InvalidData
from anyshape_kernels.runtime.engine import Engine
from tests.compiler.graphs import graph, kernels, node, normal, run
from tests.cpu.lanes_harness import patterns


def small(rng, *shape, dtype="float32"):
    """Whole numbers, so that sums are exact in any order."""
    return rng.integers(-8, 9, shape).astype(NUMPY[dtype])


def many(rng):
    return MANY_ROWS + int(rng.integers(400))


def result(engine, op, attrs=None, **arrays):
    (out,) = run(engine, graph(node("out", op, attrs, **{name: name for name in arrays})), **arrays).values()
    return out


def softmax(x, axis):
    weights = np.exp(x.astype(np.float64))
    return weights / weights.sum(axis, keepdims=True)


@pytest.mark.parametrize("width", [*range(1, SHORT + 2), 32, 33, 48, 49, 100, LONGEST_SHORT_ROW])
def test_every_width(engine, width):
    rng = np.random.default_rng(width)
    x = small(rng, many(rng), width)
    for other in (x[0], x[:, :1].copy()):
        np.testing.assert_array_equal(result(engine, "add", x=x, y=other), x + other)
    for axis in (0, 1):
        for op in ("sum", "argmax", "cumsum", "flip"):
            np.testing.assert_array_equal(result(engine, op, {"axis": axis}, x=x), getattr(np, op)(x, axis), op)
        np.testing.assert_allclose(result(engine, "softmax", {"axis": axis}, x=x), softmax(x, axis), rtol=1e-5)


@pytest.mark.parametrize("dtype", ALL)
def test_every_dtype_keeps_its_bits(engine, dtype):
    rng = np.random.default_rng(1)
    for width in (3, 10):
        x = patterns(dtype, many(rng) * width, rng).reshape(-1, width)
        assert result(engine, "flip", {"axis": 1}, x=x).tobytes() == x[:, ::-1].tobytes()


@pytest.mark.parametrize("channels", [2, 3, 12])
def test_channels_become_planes(engine, channels):
    x = small(np.random.default_rng(channels), 67, 65, channels)
    program = graph(node("planes", "transpose", {"perm": [0, 2, 1]}, x="x"), node("out", "add", x="planes", y="shift"))
    shift = x[0, 0, :, None].copy()
    np.testing.assert_array_equal(run(engine, program, x=x, shift=shift)["out"], x.swapaxes(1, 2) + shift)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float64"])
def test_operands_of_two_sizes(engine, dtype):
    rng = np.random.default_rng(2)
    x = small(rng, many(rng), 3, dtype=dtype)
    chosen = rng.random(x.shape) < 0.5
    np.testing.assert_array_equal(result(engine, "where", condition=chosen, x=x, y=x[0]), np.where(chosen, x, x[0]))
    np.testing.assert_array_equal(result(engine, "argmin", {"axis": 1}, x=x), x.argmin(1))


@pytest.mark.parametrize(
    "view",
    [np.s_[7:-5, :], np.s_[::-1, ::-1], np.s_[:, 1:4], np.s_[::2, :], np.s_[-3::-1, ::-2]],
    ids=["offset", "reversed", "gaps", "every other row", "reversed with gaps"],
)
def test_views(engine, view):
    rng = np.random.default_rng(3)
    x = small(rng, 2 * many(rng), 5)
    starts, ends, strides = map(list, zip(*(part.indices(size) for part, size in zip(view, x.shape))))
    ends = [-size - 1 if end < 0 else end for end, size in zip(ends, x.shape)]
    program = graph(
        node("part", "strided_slice", {"axes": [0, 1], "starts": starts, "ends": ends, "strides": strides}, x="x"),
        node("down", "cumsum", {"axis": 0}, x="part"),
        node("along", "cumsum", {"axis": 1}, x="part"),
        outputs=("down", "along"),
    )
    out = run(engine, program, x=x)
    np.testing.assert_array_equal(out["down"], x[view].cumsum(0))
    np.testing.assert_array_equal(out["along"], x[view].cumsum(1))


@pytest.mark.parametrize("op", ["cumsum", "sum"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_result_with_one_element_for_each_total_shares_the_kernel(engine, op, axis):
    rng = np.random.default_rng(8)
    x = small(rng, many(rng), 3)
    weight = 9 + small(rng, *x.sum(axis, keepdims=True).shape)
    program = graph(
        node("weighted", "multiply", x="x", y="weight"),
        node("totals", op, {"axis": axis}, x="weighted"),
        node("negated", "neg", x="weight"),
        outputs=("totals", "negated"),
    )
    assert len(kernels(engine, program, x=x, weight=weight)) == 1
    out = run(engine, program, x=x, weight=weight)
    np.testing.assert_array_equal(out["totals"], getattr(np, op)(x * weight, axis))
    np.testing.assert_array_equal(out["negated"], -weight)


def test_a_scan_of_short_rows_beside_an_operand_that_lies_along_it(engine):
    rng = np.random.default_rng(9)
    x = small(rng, many(rng), 3)
    weight = x[:, :1].copy()
    program = graph(node("weighted", "multiply", x="x", y="weight"), node("out", "cumsum", {"axis": 0}, x="weighted"))
    np.testing.assert_array_equal(run(engine, program, x=x, weight=weight)["out"], (x * weight).cumsum(0))


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_scans_along_short_rows_of_wide_elements(engine, dtype):
    rng = np.random.default_rng(10)
    for width in (2, 7, 8, 9, 24):
        x = small(rng, many(rng), width).astype(dtype)
        np.testing.assert_array_equal(result(engine, "cumsum", {"axis": 1}, x=x), x.cumsum(1))
        for op, attrs, given, seen in [
            ("flip", {"axis": 1}, x, x[:, ::-1]),
            ("expand", {"shape": list(x.shape)}, x[:, :1].copy(), x[:, [0] * width]),
        ]:
            program = graph(node("seen", op, attrs, x="x"), node("out", "cumsum", {"axis": 1}, x="seen"))
            np.testing.assert_array_equal(run(engine, program, x=given)["out"], seen.cumsum(1))


def test_outer_axes(engine):
    rng = np.random.default_rng(4)
    x, shift = small(rng, 131, 45, 3), small(rng, 131, 1, 3)
    np.testing.assert_array_equal(result(engine, "add", x=x, y=shift), x + shift)
    np.testing.assert_array_equal(result(engine, "cumsum", {"axis": 1}, x=x), x.cumsum(1))
    np.testing.assert_array_equal(result(engine, "transpose", {"perm": [1, 2, 0]}, x=x.T.copy()), x.transpose(1, 0, 2))


@pytest.mark.parametrize("matrix", [(2, 2), (3, 3), (2, 8), (5, 3), (6, 3)])
def test_many_small_matrices(engine, matrix):
    rng = np.random.default_rng(matrix)
    x = small(rng, many(rng), *matrix)
    for other in (x[:, :1].copy(), x[0, :, :1].copy()):
        np.testing.assert_array_equal(result(engine, "add", x=x, y=other), x + other)
    for op in ("sum", "cumsum"):
        np.testing.assert_array_equal(result(engine, op, {"axis": 1}, x=x), getattr(np, op)(x, 1), op)
    np.testing.assert_allclose(result(engine, "softmax", {"axis": 1}, x=x), softmax(x, 1), rtol=1e-5)
    np.testing.assert_array_equal(result(engine, "transpose", {"perm": [0, 2, 1]}, x=x), x.swapaxes(1, 2))


def test_a_few_long_rows(engine):
    x = small(np.random.default_rng(5), 3, MANY_COLUMNS + 77)
    for op in ("sum", "argmax", "cumsum"):
        np.testing.assert_array_equal(result(engine, op, {"axis": 0}, x=x), getattr(np, op)(x, 0), op)
    np.testing.assert_allclose(result(engine, "softmax", {"axis": 0}, x=x), softmax(x, 0), rtol=1e-5)


@pytest.mark.parametrize("width", [3, 19])
@pytest.mark.parametrize("axis", [0, 1])
def test_indices(engine, axis, width):
    rng = np.random.default_rng(6)
    x, value = small(rng, 2, many(rng), width)
    index, everywhere = rng.integers(x.shape[axis], size=x.shape[axis]), rng.integers(x.shape[axis], size=x.shape)
    added, put = x.copy(), x.copy()
    np.add.at(added, (slice(None),) * axis + (index,), value)
    np.put_along_axis(put, everywhere, value, axis)
    attrs = {"axis": axis}
    np.testing.assert_array_equal(result(engine, "index_select", attrs, x=x, index=index), x.take(index, axis))
    np.testing.assert_array_equal(result(engine, "index_add", attrs, x=x, index=index, value=value), added)
    np.testing.assert_array_equal(result(engine, "put_along_axis", attrs, x=x, indices=everywhere, values=value), put)
    taken = result(engine, "take_along_axis", attrs, x=x, indices=everywhere)
    np.testing.assert_array_equal(taken, np.take_along_axis(x, everywhere, axis))
    everywhere[-1, -1] = 10**6
    with pytest.raises(InvalidData, match="1000000"):
        result(engine, "take_along_axis", attrs, x=x, indices=everywhere)


@pytest.mark.parametrize("width", [3, 5, 9, 17, 100, 255])
def test_a_scatter_of_one_index_combines_each_element_once(engine, width):
    rng = np.random.default_rng(width)
    x = small(rng, many(rng), 3, width)
    value, index = small(rng, len(x), 1, width), np.array([1])
    added, multiplied = x.copy(), x.copy()
    added[:, 1:2] += value
    multiplied[:, 1:2] *= value
    np.testing.assert_array_equal(result(engine, "index_add", {"axis": 1}, x=x, index=index, value=value), added)
    pulled = result(engine, "index_select_grad", {"axis": 1}, x=x, index=index, out_grad=value)
    np.testing.assert_array_equal(pulled, added - x)
    attrs, indices = {"axis": 1, "reduce": "mul"}, np.ones((len(x), 1, 1), np.int64)
    got = result(engine, "put_along_axis", attrs, x=x, indices=indices, values=value)
    np.testing.assert_array_equal(got, multiplied)


@pytest.mark.parametrize("width", [3, 17, 32])
def test_a_result_large_enough_to_stream(engine, width):
    x = small(np.random.default_rng(7), STREAMED_BYTES // (4 * width) + 5, width)
    np.testing.assert_array_equal(result(engine, "add", x=x, y=x[0]), x + x[0])


def test_a_long_running_sum_keeps_its_digits(engine):
    x = np.full((300_000, 3), 0.1, np.float32)
    np.testing.assert_allclose(result(engine, "cumsum", {"axis": 0}, x=x), x.cumsum(0, np.float64), rtol=1e-7)


def test_threads_do_not_change_a_result(engine):
    x, alone = normal(100_001, 3), Engine("cpu", threads=1)
    for op, axis in [("softmax", 0), ("softmax", 1), ("cumsum", 0)]:
        np.testing.assert_array_equal(*(result(each, op, {"axis": axis}, x=x) for each in (engine, alone)))
    alone.close()


@pytest.mark.parametrize(
    ("op", "longest_transposed", "longest"), [("softmax", SHORT, LONGEST_COSTLY_ROW), ("cumsum", 12, LONGEST_SHORT_ROW)]
)
def test_sizes_choose_between_three_kernels(engine, op, longest_transposed, longest):
    def sources(*shapes):
        program = graph(node("out", op, {"axis": -1}, x="x"))
        return {kernel["source"] for shape in shapes for kernel in kernels(engine, program, x=normal(*shape))}

    usual = sources((2, 2), (MANY_ROWS - 1, 3), (MANY_ROWS, longest + 1), (300, 300))
    short = sources((MANY_ROWS, SHORT + 1), (2 * MANY_ROWS, longest))
    transposed = sources((MANY_ROWS, 2), (MANY_ROWS + 1, 3), (5 * MANY_ROWS, longest_transposed))
    assert len(usual) == len(short) == len(transposed) == 1
    assert len(usual | short | transposed) == 3


def test_many_short_rows_are_summed_as_accurately_as_a_few(engine):
    for rows in (5, MANY_ROWS):
        x = np.tile(np.float32([1e8, 1, -1e8]), (rows, 1))
        np.testing.assert_array_equal(result(engine, "sum", {"axis": 1}, x=x), np.ones(rows))
