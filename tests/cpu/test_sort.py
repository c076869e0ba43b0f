"""The sort routine at the sizes where it changes course."""

import numpy as np
import pytest

from anyshape_kernels.cpu import sort
from anyshape_kernels.dtypes import NUMBERS, NUMPY
from anyshape_kernels.program import Call, Program
from anyshape_kernels.tensor import Tensor
from tests.cpu.lanes_harness import edges, patterns
from tests.ops.case import run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
# An entry of the first takes one word, and of the second two.
each_width = pytest.mark.parametrize("dtype", ["float32", "int64"])


def order(x, descending):
    """Along the last axis. np.unique counts NaNs as one largest value, and both zeros as one."""
    ranks = np.unique(x.astype(float) if x.itemsize < 8 else x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, kind="stable")


def data(dtype, shape, seed=0):
    """Half of it is the dtype's edge values, so there are many ties."""
    rng, count = np.random.default_rng(seed), np.prod(shape)
    x = np.where(rng.random(count) < 0.5, rng.choice(edges(dtype), count), patterns(dtype, count, rng))
    return x.reshape(shape)


def assert_top(engine, x, k):
    for largest in (False, True):
        _, indices = run(engine, "topk", {"x": x}, k=k, largest=largest)
        np.testing.assert_array_equal(indices, order(x, largest)[..., :k])


def assert_sorts(engine, x, axis=-1):
    for descending in (False, True):
        got = run(engine, "argsort", {"x": x}, axis=axis, descending=descending)
        np.testing.assert_array_equal(np.moveaxis(got, axis, -1), order(np.moveaxis(x, axis, -1), descending))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_dtype(engine, dtype):
    assert_sorts(engine, data(dtype, (40, 7)))
    assert_sorts(engine, data(dtype, (3, 1000)))
    assert_sorts(engine, data(dtype, (sort.PART + 3, 2)), 0)


@each_width
def test_every_short_length(engine, dtype):
    for length in range(1, 135):
        assert_sorts(engine, data(dtype, (3, length), length))
        assert_top(engine, data(dtype, (3, length), length), 1 + length // 5)


@each_width
@pytest.mark.parametrize("shape", [(sort.PART + 1,), (2, 4 * sort.PART + 5), (sort.ENOUGH_ROWS, sort.PART + 77)])
def test_long_rows(engine, dtype, shape):
    assert_sorts(engine, data(dtype, shape))


@pytest.mark.parametrize("bits", [0, 1, 11, 12, 22, 23, 33, 34, 44, 45, 55, 56, 63])
def test_long_rows_of_every_range(engine, bits):
    """The range sets the number of passes, for each row by itself."""
    rng, length = np.random.default_rng(bits), 2 * sort.PART + 1
    x = rng.choice(rng.integers(0, 2**bits, length // 2), (3, length)) - 2**bits // 3
    x[1, -1], x[2] = -(2**63), x[2] % 5
    assert_sorts(engine, x)


@each_width
@pytest.mark.parametrize(
    ("length", "k"),
    [(5, 2), (100, 1), (5000, 3), (5000, 100), (5000, 4999), (100_000, 33), (100_000, 40_000), (100_000, 99_999)],
)
def test_top_k(engine, dtype, length, k):
    rng = np.random.default_rng(1)
    rising, distinct = np.arange(length), rng.permutation(length) - 50
    assert_top(engine, np.stack([rising, distinct, rising * 0, distinct // 99]).astype(dtype), k)
    assert_top(engine, data(dtype, (2, length)), k)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "float64", "int64"])
@pytest.mark.parametrize("length", [sort.FEW + 1, 41, 700, sort.PART + 2, 3 * sort.PART + sort.FEW])
def test_a_few_best(engine, dtype, length):
    """The last part of a long row may hold fewer than k, and the worst value there is may be among the best."""
    alike = np.repeat(edges(dtype)[:, None], length, 1)
    for k in (1, 5, sort.FEW, sort.FEW + 1):
        for x in (data(dtype, (3, length)), *np.array_split(alike, 4)):
            assert_top(engine, x, k)


@pytest.mark.parametrize("dtype", ["int8", "float32", "int64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_strided_rows(engine, dtype, axis):
    assert_sorts(engine, data(dtype, (77, 5, 3)), axis)


def test_reversed_and_repeated_rows(engine):
    x = data("float32", (1, 3, 500))
    calls = (
        Call("flipped", "flip", {"x": "x"}, {"axis": [1, 2]}),
        Call("repeated", "expand", {"x": "flipped"}, {"shape": [2, 3, 500]}),
        Call("top", "topk", {"x": "repeated"}, {"k": 4}),
    )
    got = engine.execute(Program(calls, ("top.indices",)), {"x": Tensor.from_numpy(x)})["top.indices"].numpy()
    np.testing.assert_array_equal(got, order(x[:, ::-1, ::-1].repeat(2, 0), True)[..., :4])


def test_narrow_keys_in_rows_too_long_to_pack(engine, monkeypatch):
    monkeypatch.setattr(sort, "PACKED_INDICES", 10)
    x = data("float32", (2, sort.PART + 9))
    program = Program.of_op("topk", {"x": "x"}, {"k": 20})
    got = engine.execute(program, {"x": Tensor.from_numpy(x)})["indices"].numpy()
    np.testing.assert_array_equal(got, order(x, True)[:, :20])


@pytest.mark.huge
@pytest.mark.parametrize("length", [2**31 + 100, 2**32 + 100])
def test_indices_past_32_bits(engine, length):
    x = np.zeros(length, NUMPY["int8"])
    x[[5, length - 50, length - 1]] = 1, 2, 1
    assert run(engine, "topk", {"x": x}, k=4)[1].tolist() == [length - 50, 5, length - 1, 0]
