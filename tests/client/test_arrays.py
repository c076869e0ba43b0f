import ctypes
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anyshape
from anyshape.client import arrays, generate
from anyshape_kernels.dtypes import NUMPY
from anyshape_kernels.ops import OPS

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return X.T


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class BFloat16DLPack(OnlyDLPack):
    """Exports as PyTorch does, with the type code that NumPy refuses."""

    def __dlpack__(self, **options):
        capsule = self.array.view(np.int16).__dlpack__()
        ctypes.c_uint8.from_address(arrays._capsule_address(capsule, b"dltensor") + 20).value = 4
        return capsule


def test_the_client_loads_neither_numba_nor_the_server():
    code = "import anyshape, sys; anyshape.ops.full([2], 1).exp(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numba", "llvmlite", "fastapi", "starlette", "uvicorn", "pydantic"} & set(loaded)


def test_the_generated_methods_are_current():
    assert generate.TARGET.read_text() == generate.source(), "run `python -m anyshape.client.generate`"


def test_each_op_is_a_documented_method_that_nothing_hides():
    for name, op in OPS.items():
        method = getattr(anyshape.Client, name)
        assert inspect.getdoc(method).split() == op.doc.split()
        assert set(inspect.signature(method).parameters) == {"self", *(each.name for each in op.inputs + op.attrs)}
        assert name not in vars(anyshape.Handle)


@pytest.mark.parametrize("dtype", NUMPY.values(), ids=NUMPY)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_dtype_and_shape_comes_back_as_it_went(client, dtype, shape):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    out = client.assign(x)
    assert_array_equal(out, x, strict=True)
    assert out.flags.writeable and out.flags.aligned


@pytest.mark.parametrize(
    ("given", "want"),
    [
        (X.T, X.T),
        (X[::-1, ::2], X[::-1, ::2]),
        (np.broadcast_to(X[0, 1], 4), np.ones(4, np.float32)),
        (X.astype(">f4").T, X.T),
        (np.float16(1.5), np.array(1.5, np.float16)),
        ([[1, 2]], np.array([[1, 2]])),
        (OnlyArray(), X.T),
        (OnlyDLPack(X.T), X.T),
        (BFloat16DLPack(X.astype(ml_dtypes.bfloat16).T), X.astype(ml_dtypes.bfloat16).T),
    ],
)
def test_array_likes_go_in(client, given, want):
    assert_array_equal(client.assign(given), want, strict=True)


def test_reading_an_array_like_copies_nothing():
    assert all(np.shares_memory(arrays.as_array(given), X) for given in (X.T, OnlyArray(), OnlyDLPack(X)))


@pytest.mark.parametrize(("given", "cause"), [(X.astype(np.uint16), "uint16"), ([[1], []], "cannot read"), ("x", "U1")])
def test_what_is_no_tensor_is_refused_by_name(client, given, cause):
    with pytest.raises(anyshape.Invalid, match=cause):
        client.assign(given)


def test_results_take_the_form_of_the_op(client):
    values, indices = client.topk(X, k=np.int64(1))
    assert (values.tolist(), indices.tolist()) == ([[2], [5]], [[2], [2]])
    assert [part.tolist() for part in client.split(X, (1, 1))] == [[[0, 1, 2]], [[3, 4, 5]]]
    assert_array_equal(client.concat((X, X[:1])), np.concatenate([X, X[:1]]))
    assert {name: out.tolist() for name, out in client.multiply_grad(X, 2, out_grad=X).items()} == {
        "x_grad": (2 * X).tolist()
    }


def test_numbers_and_attributes_are_spelt_for_the_api(client):
    assert_array_equal(client.multiply(X[1], -np.inf), [-np.inf] * 3)
    assert_allclose(client.multiply(X, 10**30), X * 1e30)
    assert_array_equal(client.full((2,), np.nan, dtype=np.float64), np.full(2, np.nan), strict=True)


def test_a_refusal_carries_the_problem(client):
    with pytest.raises(anyshape.Invalid, match=r"\[2, 3\]") as caught:
        client.matmul(X, X)
    assert (caught.value.status, caught.value.code, caught.value.op) == (422, "invalid_shape", "matmul")
    with pytest.raises(anyshape.OutOfRoom):
        client.full([1 << 40], 0)
    with pytest.raises(anyshape.NotFound):
        client.tensor("missing")


def test_a_large_call_that_is_refused_leaves_the_client_working(client):
    large = np.arange(1 << 23, dtype=np.float32)
    with pytest.raises(anyshape.Invalid):
        client.reshape(large, [3])
    assert np.array_equal(client.assign(large), large)


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: client.assign(np.full(n, n)).tolist(), range(200)))
    assert results == [[n] * n for n in range(200)]
