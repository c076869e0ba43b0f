"""A bad index or an integer zero divisor is refused by name and value, and the next request is served."""

import re

import numpy as np
import pytest

from anyshape_kernels.errors import Invalid, InvalidData
from tests.ops.case import run
from tests.ops.judge import assert_values
from tests.ops.table import case_of

LENGTH, COUNT = 11, 37


def data(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


# Given COUNT indices into an axis of LENGTH: the inputs and the attributes.
WRAPPING = {
    "gather": lambda i: ({"x": data(LENGTH, 3), "index": i}, {}),
    "gather_nd": lambda i: ({"x": data(40, LENGTH), "index": np.stack([np.full_like(i, 20), i], -1)}, {}),
    "index_select": lambda i: ({"x": data(3, LENGTH), "index": i}, {"axis": 1}),
    "index_add": lambda i: ({"x": data(LENGTH, 3), "index": i, "value": data(COUNT, 3)}, {"axis": 0}),
    "take_along_axis": lambda i: ({"x": data(3, LENGTH), "indices": i[None]}, {"axis": 1}),
    "put_along_axis": lambda i: ({"x": data(LENGTH), "indices": i, "values": 1}, {"axis": 0, "reduce": "add"}),
}
NEVER_NEGATIVE = {
    "embedding": lambda i: ({"x": i, "weight": data(LENGTH, 3)}, {}),
    "one_hot": lambda i: ({"x": i}, {"num_classes": LENGTH}),
    "cross_entropy": lambda i: ({"x": data(COUNT, LENGTH), "label": i}, {}),
    "gather_tree": lambda i: (
        {"ids": np.ones((3, COUNT, LENGTH), i.dtype), "parents": np.tile(i[:, None], (3, 1, LENGTH))},
        {},
    ),
}


def indexed(op, indices):
    inputs, attrs = (WRAPPING | NEVER_NEGATIVE)[op](indices)
    return case_of(op, inputs, **attrs)


def assert_refused(engine, case, value):
    with pytest.raises(InvalidData) as refusal:
        case.run(engine)
    assert refusal.value.op == case.op
    assert str(refusal.value).startswith(case.op)
    assert str(value) in re.findall(r"-?\d+", str(refusal.value))


@pytest.mark.parametrize("op", WRAPPING | NEVER_NEGATIVE)
def test_an_index_out_of_range_is_refused(engine, op):
    lowest = -LENGTH if op in WRAPPING else 0
    good = np.resize(np.arange(lowest, LENGTH), COUNT)
    # 2^32 would be in range if it were cut to 32 bits, and the ends of int64 overflow when they are wrapped or scaled.
    for place, bad in zip((0, 36, 17, 32, 5), (LENGTH, lowest - 1, 2**32, 2**63 - 1, -(2**63))):
        assert_refused(engine, indexed(op, np.where(np.arange(COUNT) == place, bad, good)), bad)
    case = indexed(op, good)
    assert_values(case, case.run(engine))


@pytest.mark.parametrize("op", [*WRAPPING, "embedding", "cross_entropy"])
def test_a_gradient_refuses_the_same_indices(engine, op):
    good = np.arange(COUNT) % LENGTH
    cotangents = indexed(op, good).random_cotangents(np.random.default_rng(0))
    bad = indexed(op, np.where(np.arange(COUNT) == 30, 4321, good))
    if op == "put_along_axis":
        bad.inputs["values"] = data(COUNT)
    assert_refused(engine, bad.gradient(cotangents), 4321)


def test_no_index_is_in_range_of_an_empty_axis(engine):
    for op in ("gather", "index_select"):
        with pytest.raises(Invalid, match=f"^{op}"):
            run(engine, op, {"x": data(0, 3), "index": np.array([0, 0])})


def test_a_bad_index_is_found_in_any_thread_s_share(engine):
    for place in (0, 1_500_000, 2_999_999):
        indices = np.zeros(3_000_000, np.int64)
        indices[place] = 77
        assert_refused(engine, case_of("gather", {"x": data(LENGTH), "index": indices}), 77)


@pytest.mark.parametrize(
    ("op", "attrs", "dtype"),
    [
        ("remainder", {}, "int64"),
        ("remainder", {}, "uint8"),
        ("floor_divide", {}, "int32"),
        ("divide", {"rounding_mode": "floor"}, "int8"),
        ("divide", {"rounding_mode": "trunc"}, "int16"),
    ],
)
def test_an_integer_zero_divisor_is_refused(engine, op, attrs, dtype):
    x = np.arange(COUNT, dtype=dtype)
    with pytest.raises(InvalidData, match=rf"^{op}.*(zero|\b0\b)"):
        run(engine, op, {"x": x, "y": x[::-1].copy()}, **attrs)
    # The lanes past the end of a ragged tensor hold zeros, which are no one's divisors.
    case = case_of(op, {"x": x, "y": x + 1}, **attrs)
    assert_values(case, case.run(engine))
