"""Plain copies, which are made by shuffles or by the C library."""

import numpy as np
import pytest

from anyshape_kernels.cpu.loop_measures import FAR_BYTES
from anyshape_kernels.cpu.short_axes import MANY_ROWS
from tests.compiler.graphs import graph, kernels, node, normal
from tests.cpu.lanes_harness import patterns
from tests.cpu.test_short_axes import result


@pytest.mark.parametrize(("dtype", "width"), [("bool", 2), ("uint8", 3), ("uint8", 32), ("float16", 5), ("int64", 4)])
def test_mirrored_images(engine, dtype, width):
    rng = np.random.default_rng(width)
    for shape in [(131, 45, width), (2, 3 * MANY_ROWS + 1, width)]:
        x = patterns(dtype, np.prod(shape), rng).reshape(shape)
        assert result(engine, "flip", {"axis": 1}, x=x).tobytes() == x[:, ::-1].tobytes()


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float32", "int64"])
def test_transposes_with_every_kind_of_edge(engine, dtype):
    rng = np.random.default_rng(0)
    for rows, columns in [*rng.integers(2, 50, (30, 2)), (16, 32), (600, 300)]:
        x = patterns(dtype, 2 * rows * columns, rng).reshape(2, rows, columns)
        for perm in ([0, 2, 1], [2, 1, 0]):
            assert result(engine, "transpose", {"perm": perm}, x=x).tobytes() == x.transpose(perm).tobytes()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize("rows", [2048, 2049, 2063, 2111, 99_999])
def test_a_transpose_large_enough_to_stream(engine, dtype, rows):
    columns = FAR_BYTES // (np.dtype(dtype).itemsize * rows) + 3
    x = np.random.default_rng(rows).integers(np.iinfo(dtype).max, size=(rows, columns), dtype=dtype)
    assert np.array_equal(result(engine, "transpose", {"perm": [1, 0]}, x=x), x.T)


@pytest.mark.parametrize("shape", [(3, 5), (MANY_ROWS, 7), (1031, FAR_BYTES // 8000)])
def test_the_gradient_of_a_flip(engine, shape):
    cotangent = np.random.default_rng(1).random(shape, np.float32)
    gradient = result(engine, "flip_grad", {"axis": 1}, x=normal(*shape), out_grad=cotangent)
    assert np.array_equal(gradient, cotangent[:, ::-1])


def test_a_broadcast_column_is_no_transpose(engine):
    for op, attrs, shape in [("transpose", {"perm": [1, 0]}, (50, 60)), ("expand", {"shape": [50, 60]}, (50, 1))]:
        (kernel,) = kernels(engine, graph(node("out", op, attrs, x="x")), x=normal(*shape))
        assert ("transpose_tile" in kernel["source"]) == (op == "transpose")


@pytest.mark.parametrize("columns", [127, 128, 20_001])
def test_rows_on_either_side_of_the_library_s_copy(engine, columns):
    x, index = normal(7, columns), np.array([6, 0, 6, 3])
    np.testing.assert_array_equal(result(engine, "flip", {"axis": 0}, x=x), x[::-1])
    np.testing.assert_array_equal(result(engine, "index_select", {"axis": 0}, x=x, index=index), x[index])
