"""The five behaviours that the project was founded on, through HTTP on a server with default settings."""

import http.client
import json

import httpx
import numpy as np
import pytest

from anyshape.wire.safetensors import pack, slices, unpack
from tests.service.calls import execute, ok, op, out, problem, tensor
from tests.serving import serve


@pytest.fixture(scope="module")
def server():
    with serve() as server:
        yield server


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client:
        yield client


def empty(*shape, dtype="float32"):
    return {"dtype": dtype, "shape": list(shape), "data": []}


def test_assign_of_an_uninitialised_tensor_runs_no_kernel(client):
    x = {"dtype": "float16", "shape": [2**20, 2**20]}  # far more than the budget, had it any data
    assert out(execute(client, op("assign", x=x))) == x
    plan = ok(client.post("/v1/explain", json=op("assign", x=x)))
    assert (plan["kernels"], plan["peak_memory"]) == ([], 0)


def test_reshape_agrees_on_0_and_minus_1_in_infer_and_execute(client):
    def reshape(path, x, shape):
        return client.post(path, json=op("reshape", {"shape": shape}, x=x))

    for path in ("/v1/infer", "/v1/execute"):
        for shape in ([0, 0], [10, 0], [1, 3, 0, 0]):
            assert out(reshape(path, empty(3, 2, 0), shape))["shape"] == shape
        assert out(reshape(path, empty(0, 2), [-1]))["shape"] == [0]
        assert out(reshape(path, empty(0, 2), [2, -1]))["shape"] == [2, 0]
        problem(reshape(path, empty(0, 2), [2, 0, -1]), 422, "reshape", "[0, 2]", "[2, 0, -1]")
        assert out(reshape(path, tensor(np.ones((2, 3, 4))), [0, -1]))["shape"] == [2, 12]
    assert out(reshape("/v1/infer", {"dtype": "float32", "shape": [-1, 8, 3]}, [-1, 8]))["shape"] == [-1, 8]


def test_gather_tree_takes_empty_ids_and_refuses_a_parent_outside_the_beam(client):
    def gather_tree(ids, parents):
        return execute(client, op("gather_tree", ids=ids, parents=tensor(parents, "int64")))

    assert out(gather_tree(empty(0, 2, 2, dtype="int64"), np.zeros((1, 2, 2), int))) == empty(0, 2, 2, dtype="int64")
    ids = tensor([[[2, 5]], [[3, 9]]], "int64")
    assert out(gather_tree(ids, [[[0, 0]], [[1, 0]]])) == tensor([[[5, 2]], [[3, 9]]], "int64")
    problem(gather_tree(ids, [[[0, 0]]]), 422, "[2, 1, 2]", "[1, 1, 2]")
    problem(gather_tree(ids, [[[0, 0]], [[7, 0]]]), 422, "gather_tree", "7")


def test_gradients_of_matmul_and_swiglu_take_empty_inputs(client):
    def outputs(name, **inputs):
        return ok(execute(client, op(name, **inputs)))["outputs"]

    x = empty(0, 128)
    found = outputs("matmul_grad", x=x, y=tensor(np.ones((128, 128))), out_grad=x)
    assert found == {"x_grad": x, "y_grad": tensor(np.zeros((128, 128)))}
    assert outputs("swiglu", x=x) == {"out": empty(0, 64)}
    assert outputs("swiglu", x=x, y=x) == {"out": x}
    assert outputs("swiglu_grad", x=x, out_grad=empty(0, 64)) == {"x_grad": x}
    assert outputs("swiglu_grad", x=x, y=x, out_grad=x) == {"x_grad": x, "y_grad": x}


def call_binary(server, request, x):
    """With no copy at either end."""
    pieces = pack({"x": x}, {"request": json.dumps(request)})
    connection = http.client.HTTPConnection(*server.address, timeout=300)
    connection.request("POST", "/v1/execute/binary", slices(pieces), {"Content-Length": str(sum(map(len, pieces)))})
    response = connection.getresponse()
    assert response.status == 200, response.read()
    body = np.empty(response.length, np.uint8)
    for part in slices([body.data]):
        assert response.readinto(part) == len(part)
    connection.close()
    return unpack(body)[0]["out"]


@pytest.mark.huge
def test_sum_is_right_past_2_to_the_31_elements(server):
    rows, columns = 2**16 + 1, 2**15 + 1
    x = np.ones((rows, columns), np.uint8)
    x[-1, -1] = 101  # lies past 2^31, where a 32-bit index would not find it

    def total(x, **attrs):
        return call_binary(server, op("sum", attrs), x)

    np.testing.assert_array_equal(total(x), np.array(rows * columns + 100), strict=True)
    np.testing.assert_array_equal(
        total(x.ravel(), keepdim=True, dtype="float64"), [rows * columns + 100.0], strict=True
    )
    np.testing.assert_array_equal(total(x, axis=[0]), [rows] * (columns - 1) + [rows + 100])
    by_row = np.array([[columns]] * (rows - 1) + [[columns + 100]], np.int32)
    np.testing.assert_array_equal(total(x, axis=[1], keepdim=True, dtype="int32"), by_row, strict=True)
    halves = total(x.astype(np.float16), dtype="float32")
    np.testing.assert_allclose(halves, np.float32(rows * columns + 100), rtol=1e-6, strict=True)


@pytest.mark.huge
def test_an_upload_and_a_reply_pass_2_gib(server):
    x = np.arange(2**29 + 1001, dtype=np.int32)
    found = call_binary(server, op("add", y=1), x)
    x += 1
    assert np.array_equal(found, x)
