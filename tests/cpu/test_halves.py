"""Casts back to bfloat16, which skip what they can of the rounding."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.compiler.graphs import graph, node, run
from tests.cpu.test_short_axes import result

EVERY_VALUE = np.arange(1 << 16, dtype=np.uint16).view(bfloat16)


def assert_same(got, expected):
    np.testing.assert_array_equal(got.astype(np.float32), expected.astype(bfloat16).astype(np.float32))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_ops_that_keep_the_digits_of_every_value(engine):
    x, y = EVERY_VALUE, np.random.default_rng(0).permutation(EVERY_VALUE)
    for op in ("floor", "ceil", "round", "abs"):
        assert_same(result(engine, op, x=x), getattr(np, op)(x.astype(np.float32)))
    for op in ("maximum", "minimum"):
        assert_same(result(engine, op, x=x, y=y), getattr(np, op)(x.astype(np.float32), y.astype(np.float32)))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_operand_with_more_digits_is_still_rounded(engine, dtype):
    x = np.arange(2048).astype(dtype)
    program = graph(
        node("wide", "cast", {"dtype": "float32"}, x="x"),
        node("whole", "floor", x="wide"),
        node("out", "cast", {"dtype": "bfloat16"}, x="whole"),
    )
    assert_same(run(engine, program, x=x)["out"], x.astype(np.float32))


@pytest.mark.parametrize("bits", [0x7F80_0001, 0x7FFF_FFFF, 0xFFFF_FFFF])
def test_a_lone_nan_stays_one_in_every_lane(engine, bits):
    is_nan = np.eye(67, dtype=bool)
    x = np.where(is_nan, np.uint32(bits), np.float32(1.5).view(np.uint32)).view(np.float32)
    assert_same(result(engine, "cast", {"dtype": "bfloat16"}, x=x), np.where(is_nan, np.nan, 1.5))


def test_a_chain_that_reads_each_value_twice(engine):
    links = [node(f"v{k + 1}", "maximum", x=f"v{k}", y=f"v{k}") for k in range(50)]
    ends = node("v0", "cast", {"dtype": "float32"}, x="x"), node("out", "cast", {"dtype": "bfloat16"}, x="v50")
    x = np.linspace(-3, 3, 40).astype(bfloat16)
    assert_same(run(engine, graph(ends[0], *links, ends[1]), x=x)["out"], x)
