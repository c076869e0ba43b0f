"""Infinities, NaN and large magnitudes, where the textbook formula overflows or a shortcut loses them."""

import numpy as np
import pytest

from tests.ops.case import Case, run
from tests.ops.judge import assert_close, assert_values
from tests.ops.table import case_of

INF, NAN = np.inf, np.nan
FAR = [-3e38, -1e20, -5000, -120, -89, 89, 120, 5000, 1e20, 3e38]
STEP = [0] * 5 + [1] * 5


def f32(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("axis", [0, -1])
def test_low_and_infinite_logits_are_neither_clamped_nor_spread(engine, op, axis):
    rows = [
        [2, -INF, -3, -700],
        [-INF, -INF, -INF, -INF],
        [-INF, -INF, -INF, -9000],
        [3e38, -3e37, 1e38, 0],
        [INF, 1, -INF, INF],
        [1, 2, NAN, -INF],
    ]
    x = f32(rows).T.copy() if axis == 0 else f32(rows)
    case = case_of(op, {"x": x}, axis=axis)
    assert_values(case, case.run(engine))


def test_cross_entropy_reports_the_whole_distance_to_a_low_logit(engine):
    inputs = {"x": f32([[0, -750, -INF], [4000, 0, -INF]]), "label": np.array([1, 0])}
    assert_close(run(engine, "cross_entropy", inputs, reduction="none"), [750, 0])
    gradient = run(engine, "cross_entropy_grad", inputs | {"out_grad": f32([2, 3])}, reduction="none")
    assert_close(gradient, [[2, -2, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("op", "out_grad", "want"),
    [
        ("softmax", [1, 3, 5, 7], [-0.5, 0.5, 0, 0]),
        ("log_softmax", [1, 3, 5, 7], [-7, -5, 5, 7]),
        ("logsumexp", 4, [2, 2, 0, 0]),
    ],
)
def test_gradients_through_large_and_masked_logits_are_finite(engine, op, out_grad, want):
    inputs = {"x": f32([1e30, 1e30, -INF, -1e30]), "out_grad": f32(out_grad)}
    assert_close(run(engine, f"{op}_grad", inputs, axis=-1), want)


@pytest.mark.parametrize(
    ("op", "attrs", "slopes"),
    [
        ("silu", {}, STEP),
        ("softplus", {}, STEP),
        ("softplus", {"threshold": 1e30}, STEP),
        ("gelu", {}, STEP),
        ("gelu", {"approximate": True}, STEP),
        ("sigmoid", {}, [0] * 10),
        ("tanh", {}, [0] * 10),
        ("erf", {}, [0] * 10),
    ],
)
def test_an_activation_and_its_slope_reach_their_limits(engine, op, attrs, slopes):
    case = case_of(op, {"x": f32(FAR)}, **attrs)
    assert_values(case, case.run(engine))
    assert_close(run(engine, f"{op}_grad", {"x": f32(FAR), "out_grad": f32([1] * 10)}, **attrs), slopes)


def test_the_swiglu_gradient_reaches_its_limits(engine):
    inputs = {"x": f32(FAR), "y": f32([0.5] * 10), "out_grad": f32([1] * 10)}
    x_grad, y_grad = run(engine, "swiglu_grad", inputs)
    assert_close(x_grad, np.multiply(STEP, 0.5))
    assert_close(y_grad, np.multiply(STEP, FAR))


@pytest.mark.parametrize(
    ("op", "inputs", "want"),
    [
        # In each, a square or cube of an operand leaves float32, though the gradient does not.
        ("divide", {"x": [1e30, 1e-30], "y": [1e25, 1e-25], "out_grad": [1, 1]}, [-1e-20, -1e20]),
        ("reciprocal", {"x": [1e25, 1e-25], "out_grad": [1e30, 1e-30]}, [-1e-20, -1e20]),
        ("rsqrt", {"x": [1e20, 1e-20], "out_grad": [1, 1]}, [-5e-31, -5e29]),
    ],
)
def test_a_gradient_in_range_does_not_overflow_on_the_way(engine, op, inputs, want):
    *_, last = Case(f"{op}_grad", {k: f32(x) for k, x in inputs.items()}, {}).run(engine).values()
    np.testing.assert_allclose(last, want, rtol=1e-5)


def test_a_float16_gradient_may_pass_through_values_that_float16_cannot_hold(engine):
    x, out_grad = np.float16([14, -14]), np.float16([2**-10, 2**14])
    assert_close(run(engine, "exp_grad", {"x": x, "out_grad": out_grad}), np.exp([14, -14]) * [2**-10, 2**14])


@pytest.mark.parametrize(
    ("op", "x", "out_grad", "want"),
    [
        ("abs", [-2, 0, 3], [5, 5, 5], [-5, 0, 5]),
        ("relu", [-2, 0, 3], [5, 5, 5], [0, 0, 5]),
        ("max", [4, 1, 4, 4], 6, [2, 0, 2, 2]),
        ("min", [1, 1, 4, 4], 6, [3, 3, 0, 0]),
        ("prod", [2, 0, 3, 4], 1, [0, 24, 0, 0]),
        ("prod", [2, 0, 3, 0], 1, [0, 0, 0, 0]),
        ("sort", [7, 7, 1, 7], [10, 20, 30, 40], [20, 30, 10, 40]),
    ],
)
def test_slopes_at_kinks_ties_and_zeros(engine, op, x, out_grad, want):
    assert_close(run(engine, f"{op}_grad", {"x": f32(x), "out_grad": f32(out_grad)}), want)


@pytest.mark.parametrize(
    ("op", "x", "y", "want"),
    [
        ("maximum", [1, 2, 3], [2, 2, 2], ([0, 0.5, 1], [1, 0.5, 0])),
        ("minimum", [1, 2, 3], [2, 2, 2], ([1, 0.5, 0], [0, 0.5, 1])),
        ("pow", [0, 0, 0], [0, 1, 2], ([0, 1, 0], [0, 0, 0])),
    ],
)
def test_slopes_at_equal_operands_and_a_zero_base(engine, op, x, y, want):
    gradients = run(engine, f"{op}_grad", {"x": f32(x), "y": f32(y), "out_grad": f32([1, 1, 1])})
    assert_close(np.stack(gradients), want)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("length", [3, 700])
def test_the_lowest_and_highest_values_carry_their_real_positions(engine, dtype, length):
    for largest, worst in enumerate((INF, -INF) if dtype == "float32" else (2**31 - 1, -(2**31))):
        x = np.full((2, length), worst, dtype)
        x[0, -1] = 0
        values, indices = run(engine, "topk", {"x": x}, k=3, largest=bool(largest))
        assert values.tolist() == [[0, worst, worst], [worst] * 3]
        assert indices.tolist() == [[length - 1, 0, 1], [0, 1, 2]]
        assert run(engine, "argmax" if largest else "argmin", {"x": x}, axis=-1).tolist() == [length - 1, 0]


@pytest.mark.parametrize("additive", [False, True])
def test_attention_ignores_hidden_keys_wherever_they_lie(engine, additive):
    rng = np.random.default_rng(0)
    query, out_grad = rng.normal(size=(2, 1, 4, 2, 8)).astype(np.float32)
    key, value = rng.normal(size=(2, 1, 1100, 2, 8)).astype(np.float32)
    visible = np.zeros((4, 1100), bool)
    visible[0, -7:] = visible[1, :7] = visible[2, 530] = True
    mask = np.where(visible, 0, -INF).astype(np.float32) if additive else visible
    case = case_of("scaled_dot_product_attention", {"query": query, "key": key, "value": value, "attn_mask": mask})
    assert_values(case, case.run(engine))

    gradients = case.gradient({"out": out_grad}).run(engine)
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    assert not gradients["query_grad"][:, 3].any()
    assert not gradients["key_grad"][:, ~visible.any(0)].any()
    assert_close(gradients["value_grad"][:, 530], out_grad[:, 2])
