"""Results that come from no data at all. The table's tests put a 0 in every size of every op besides."""

import numpy as np
import pytest

from anyshape_kernels.errors import InvalidShape
from tests.ops.case import Case, run

NO_INDEX = np.zeros(0, np.int64)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "output", "want"),
    [
        ("matmul", {"x": ones(6, 0), "y": ones(0, 7)}, {}, "out", 0),
        ("linear", {"x": ones(6, 0), "weight": ones(0, 7), "bias": ones(7)}, {}, "out", 1),
        ("matmul_grad", {"x": ones(0, 6), "y": ones(6, 7), "out_grad": ones(0, 7)}, {}, "y_grad", 0),
        ("add_grad", {"x": ones(0, 6, 7), "y": ones(6, 7), "out_grad": ones(0, 6, 7)}, {}, "y_grad", 0),
        ("gather_grad", {"x": ones(6, 7), "index": NO_INDEX, "out_grad": ones(0, 7)}, {}, "x_grad", 0),
        (
            "slice_grad",
            {"x": ones(6, 7), "out_grad": ones(0, 7)},
            {"axes": [0], "starts": [4], "ends": [2]},
            "x_grad",
            0,
        ),
        ("sum", {"x": ones(6, 7, 0)}, {"axis": -1}, "out", 0),
        ("prod", {"x": ones(0, 6, 7)}, {"axis": 0}, "out", 1),
        ("mean", {"x": ones(6, 0, 7)}, {"axis": 1}, "out", np.nan),
        ("logsumexp", {"x": ones(6, 7, 0)}, {"axis": -1}, "out", -np.inf),
    ],
)
def test_a_result_of_no_terms_is_written_over_whatever_the_memory_held(engine, op, inputs, attrs, output, want):
    # Dropped at once, so that the pool hands the same block to the next result of this size.
    run(engine, "full", {}, shape=[6, 7], fill_value=99)
    np.testing.assert_array_equal(Case(op, inputs, attrs).run(engine)[output], want * ones(6, 7), strict=True)


@pytest.mark.parametrize(
    ("shape", "target", "want"),
    [
        ((5, 0), [2, 5, 0], (2, 5, 0)),
        ((0,), [7, 3, 0, 0], (7, 3, 0, 0)),
        ((4, 0), [0, 9], (0, 9)),
        ((0, 6), [3, -1], (3, 0)),
    ],
)
def test_reshaping_an_empty_tensor_takes_a_zero_literally(engine, shape, target, want):
    assert run(engine, "reshape", {"x": ones(*shape)}, shape=target).shape == want


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "cumsum", "sort", "argsort"])
def test_an_op_along_an_empty_axis_is_empty_at_any_rank(engine, op):
    for shape, axis in (((0,), 0), ((4, 0), 1), ((2, 0, 5), 1), ((2, 3, 4, 0), -1)):
        assert run(engine, op, {"x": ones(*shape)}, axis=axis).shape == shape


@pytest.mark.parametrize("op", ["max", "min", "argmax", "argmin"])
def test_nothing_has_no_extreme_even_when_the_result_would_be_empty(engine, op):
    for shape in ((3, 0), (0, 0)):
        with pytest.raises(InvalidShape, match=f"^{op}"):
            run(engine, op, {"x": ones(*shape)}, axis=1)
