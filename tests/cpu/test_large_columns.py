"""Passes down the columns of a matrix too large for the caches, which is walked in another order than a small one."""

import numpy as np
import pytest

from anyshape_kernels.cpu.loop import LONGEST_WHOLE_ROW, TALLEST_REVISITED_STRIP
from anyshape_kernels.cpu.loop_measures import FAR_BYTES
from anyshape_kernels.runtime.engine import Engine
from tests.cpu.test_short_axes import result, small, softmax


def large(columns):
    return small(np.random.default_rng(columns), FAR_BYTES // (4 * columns) + 3, columns)


@pytest.mark.parametrize("columns", [77, FAR_BYTES // (4 * TALLEST_REVISITED_STRIP) - 9, 3001, LONGEST_WHOLE_ROW + 5])
def test_every_kind_of_pass(engine, columns):
    x = large(columns)
    x[np.arange(columns) * 7919 % len(x), np.arange(columns)] = 9
    for op in ("sum", "max", "argmax", "cumsum"):
        np.testing.assert_array_equal(result(engine, op, {"axis": 0}, x=x), getattr(np, op)(x, 0), op)
    some = np.s_[:, :: columns // 7]
    np.testing.assert_allclose(result(engine, "softmax", {"axis": 0}, x=x)[some], softmax(x[some], 0), rtol=1e-5)


def test_a_sum_keeps_its_digits_on_any_number_of_threads(engine):
    x, alone = abs(large(600)) + np.float32(0.1), Engine("cpu", threads=1)
    totals = result(engine, "sum", {"axis": 0}, x=x)
    np.testing.assert_allclose(totals, x.sum(0, np.float64), rtol=2e-7)
    np.testing.assert_array_equal(totals, result(alone, "sum", {"axis": 0}, x=x))
    alone.close()
