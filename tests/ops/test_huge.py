"""Each kernel template once past 2^31 elements. Run with `pytest -m huge`."""

import numpy as np
import pytest

from tests.ops.case import run

pytestmark = pytest.mark.huge

ROWS, COLUMNS = 46_349, 46_351
COUNT = ROWS * COLUMNS
# A prime, so that an index that wrapped at a power of two reads another value.
PERIOD = 101
BLOCK = 512


@pytest.fixture
def x(engine):
    yield np.tile(np.arange(PERIOD, dtype=np.int8), COUNT // PERIOD + 1)[:COUNT].reshape(ROWS, COLUMNS)
    engine.host_pool.trim()


def assert_rows(got, wanted_rows):
    """Compares a block of rows at a time, so that the check needs little memory of its own."""
    for start in range(0, len(got), BLOCK):
        rows = slice(start, start + BLOCK)
        assert np.array_equal(got[rows], wanted_rows(rows)), f"from row {start}"


def test_pointwise(engine, x):
    assert x.size > 2**31
    assert_rows(run(engine, "neg", {"x": x}), lambda rows: -x[rows])
    column = x[:, :1].copy()
    assert_rows(run(engine, "add", {"x": x, "y": column}), lambda rows: x[rows] + column[rows])


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_reduce(engine, x, axis):
    total = run(engine, "sum", {"x": x}, axis=axis, keepdim=True)
    np.testing.assert_array_equal(total, x.sum(axis, np.int64, keepdims=True), strict=True)


def test_reduce_halves(engine):
    x = np.full(COUNT, 0.5, np.float16)
    x[2**31 :] = 1000
    want = 2**31 * 0.5 + (COUNT - 2**31) * 1000
    np.testing.assert_allclose(run(engine, "sum", {"x": x}, dtype="float32"), want, rtol=1e-6)


def test_reduce_to_a_position(engine, x):
    x.flat[2**31 + 5] = 127
    assert run(engine, "argmax", {"x": x}) == 2**31 + 5


def test_scan(engine, x):
    out = run(engine, "cumsum", {"x": x}, dtype="int16").reshape(x.shape)
    totals = x.sum(1, np.int64)
    before = (totals.cumsum() - totals).astype(np.int16)
    assert_rows(out, lambda rows: x[rows].cumsum(1, np.int16) + before[rows, None])


def test_gather(engine, x):
    index = np.random.default_rng(0).permutation(ROWS)
    assert_rows(run(engine, "gather", {"x": x, "index": index}), lambda rows: x[index[rows]])
    far = np.array([2**31 - 1, 2**31, COUNT - 1, -2, -COUNT])
    assert run(engine, "gather", {"x": x.reshape(-1), "index": far}).tolist() == x.reshape(-1)[far].tolist()


def test_transpose(engine, x):
    assert_rows(run(engine, "transpose", {"x": x}, perm=[1, 0]), lambda rows: x[:, rows].copy().T)


def test_scatter(engine, x):
    index = np.arange(ROWS)[::-1].copy()
    out = run(engine, "index_add", {"x": x, "index": index, "value": x}, axis=0)
    assert_rows(out, lambda rows: x[rows] + x[index[rows]])
    del out

    far = np.array([2**31, COUNT - 1])
    out = run(engine, "put_along_axis", {"x": x.reshape(-1), "indices": far, "values": -7}, axis=0)
    x.flat[far] = -7
    assert_rows(out.reshape(x.shape), lambda rows: x[rows])
