"""Long totals stay accurate: nothing accumulates in half precision, or in one running float32."""

import numpy as np
import pytest

from anyshape_kernels.dtypes import HALVES, NUMPY
from tests.ops.case import Case, run
from tests.ops.judge import assert_close, assert_values
from tests.ops.table import case_of

# Adding ones stalls at 2048 in float16 and at 256 in bfloat16. Both hold this number exactly.
COUNT = 5120


def zeros(*shape):
    return np.zeros(shape, np.int64)


# The op, its inputs given a maker of ones, its attributes, and the output whose last element counts the ones.
TOTALS = {
    "sum down": ("sum", lambda ones: {"x": ones(COUNT, 3)}, {"axis": 0}, "out"),
    "sum across": ("sum", lambda ones: {"x": ones(3, COUNT)}, {"axis": -1}, "out"),
    "cumsum down": ("cumsum", lambda ones: {"x": ones(COUNT, 3)}, {"axis": 0}, "out"),
    "cumsum across": ("cumsum", lambda ones: {"x": ones(3, COUNT)}, {"axis": -1}, "out"),
    "matmul": ("matmul", lambda ones: {"x": ones(19, COUNT), "y": ones(COUNT, 21)}, {}, "out"),
    "matmul of a row": ("matmul", lambda ones: {"x": ones(1, COUNT), "y": ones(COUNT, 21)}, {}, "out"),
    "index_add": (
        "index_add",
        lambda ones: {"x": ones(1, 3), "index": zeros(COUNT - 1), "value": ones(COUNT - 1, 3)},
        {"axis": 0},
        "out",
    ),
    "put_along_axis": (
        "put_along_axis",
        lambda ones: {"x": ones(2, 1), "indices": zeros(2, COUNT - 1), "values": ones(2, COUNT - 1)},
        {"axis": 1, "reduce": "add"},
        "out",
    ),
    "broadcast gradient": (
        "multiply_grad",
        lambda ones: {"x": ones(COUNT, 3), "y": ones(3), "out_grad": ones(COUNT, 3)},
        {},
        "y_grad",
    ),
    "expand gradient": (
        "expand_grad",
        lambda ones: {"x": ones(3), "out_grad": ones(COUNT, 3)},
        {"shape": [COUNT, 3]},
        "x_grad",
    ),
    "tile gradient": (
        "tile_grad",
        lambda ones: {"x": ones(3), "out_grad": ones(3 * COUNT)},
        {"repeat_times": [COUNT]},
        "x_grad",
    ),
    "bias gradient": (
        "linear_grad",
        lambda ones: {"x": ones(COUNT, 2), "weight": ones(2, 3), "bias": ones(3), "out_grad": ones(COUNT, 3)},
        {},
        "bias_grad",
    ),
    "norm bias gradient": (
        "layer_norm_grad",
        lambda ones: {"x": ones(COUNT, 3), "bias": ones(3), "out_grad": ones(COUNT, 3)},
        {"normalized_shape": [3]},
        "bias_grad",
    ),
    "embedding gradient": (
        "embedding_grad",
        lambda ones: {"x": zeros(COUNT), "weight": ones(1, 3), "out_grad": ones(COUNT, 3)},
        {},
        "weight_grad",
    ),
    "gather gradient": (
        "gather_grad",
        lambda ones: {"x": ones(2, 3), "index": zeros(COUNT) + 1, "out_grad": ones(COUNT, 3)},
        {},
        "x_grad",
    ),
    "gather_nd gradient": (
        "gather_nd_grad",
        lambda ones: {"x": ones(2, 2), "index": zeros(COUNT, 2) + 1, "out_grad": ones(COUNT)},
        {},
        "x_grad",
    ),
    "take_along_axis gradient": (
        "take_along_axis_grad",
        lambda ones: {"x": ones(2, 2), "indices": zeros(2, COUNT) - 1, "out_grad": ones(2, COUNT)},
        {"axis": 1},
        "x_grad",
    ),
    "attention gradient": (
        "scaled_dot_product_attention_grad",
        lambda ones: {
            "query": ones(COUNT, 1, 2),
            "key": ones(1, 1, 2),
            "value": ones(1, 1, 2),
            "out_grad": ones(COUNT, 1, 2),
        },
        {},
        "value_grad",
    ),
}


@pytest.mark.parametrize("name", TOTALS)
def test_a_total_of_halves_does_not_stall(engine, name):
    op, inputs, attrs, output = TOTALS[name]
    dtype = NUMPY[HALVES[list(TOTALS).index(name) % 2]]
    outputs = Case(op, inputs(lambda *shape: np.ones(shape, dtype)), attrs).run(engine)
    assert outputs[output].flat[-1] == COUNT


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("mean", {"axis": -1}),
        ("var", {"axis": -1}),
        ("logsumexp", {"axis": -1}),
        ("log_softmax", {}),
        ("layer_norm", {"normalized_shape": [70_001]}),
        ("rms_norm", {"normalized_shape": [70_001]}),
    ],
)
def test_totals_and_counts_inside_an_op_may_pass_the_largest_float16(engine, op, attrs):
    x = np.random.default_rng(0).uniform(299, 301, (2, 70_001)).astype(np.float16)
    case = case_of(op, {"x": x}, **attrs)
    assert_values(case, case.run(engine))


def test_a_product_of_halves_may_leave_their_range_on_the_way(engine):
    x = np.repeat([2.0**12, 2.0**-12], 5).astype(np.float16)
    assert run(engine, "prod", {"x": x}) == 1


@pytest.mark.parametrize(("shape", "axis"), [((21_000_003,), 0), ((7_000_001, 3), 0), ((2_000_003, 2, 5), [0, 2])])
def test_a_float32_mean_of_millions_keeps_its_digits(engine, shape, axis):
    mean = run(engine, "mean", {"x": np.full(shape, 0.7, np.float32)}, axis=axis)
    np.testing.assert_allclose(mean, np.float32(0.7), rtol=3e-6)


def test_a_float32_cumsum_keeps_counting_past_2_to_the_24(engine):
    count = 2**24 + 2**20
    np.testing.assert_allclose(run(engine, "cumsum", {"x": np.ones(count, np.float32)})[-1], count, rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "attrs"), [("var", {"axis": -1}), ("var", {"axis": 0}), ("layer_norm", {"normalized_shape": [8]})]
)
def test_a_variance_survives_a_mean_that_dwarfs_the_spread(engine, op, attrs):
    # Quarters around 50,000 and their means over 8 are exact in float32, but their squares are not.
    x = (50_000 + np.random.default_rng(0).integers(-8, 9, (8, 8)) / 4).astype(np.float32)
    case = case_of(op, {"x": x}, **attrs)
    assert_values(case, case.run(engine))


def test_the_layer_norm_gradient_is_the_same_at_any_offset(engine):
    rng = np.random.default_rng(0)
    x, out_grad = (rng.integers(-8, 9, (2, 5, 8)) / 4).astype(np.float32)
    far, near = (
        run(engine, "layer_norm_grad", {"x": x + offset, "out_grad": out_grad}, normalized_shape=[8])
        for offset in (50_000, 0)
    )
    assert_close(far, near)
