import base64
import json

import numpy as np
import pytest

from anyshape.wire.replies import CHUNK
from anyshape_kernels.dtypes import NUMPY
from tests.service.calls import execute, ok, op, out, problem, tensor
from tests.serving import binary_body

pytestmark = pytest.mark.anyio


async def echo(client, x, **more):
    return out(await execute(client, op("assign", x=x), **more))


async def test_swiglu(client):
    found = out(await execute(client, op("swiglu", x=tensor([[1, 2, 3, 4]]))))
    assert (found["dtype"], found["shape"]) == ("float32", [1, 2])
    np.testing.assert_allclose(found["data"], [3 / (1 + np.exp(-1)), 8 / (1 + np.exp(-2))], rtol=1e-6)


@pytest.mark.parametrize("dtype", NUMPY)
async def test_every_dtype_survives_data_and_base64(client, dtype):
    array = np.array([[0, 1, 1], [1, 0, 1]]).astype(NUMPY[dtype])
    encoded = await echo(client, tensor(array.tolist(), dtype), encoding="base64")
    assert encoded == {"dtype": dtype, "shape": [2, 3], "base64": base64.b64encode(array.tobytes()).decode()}
    assert await echo(client, encoded) == tensor(array.tolist(), dtype)


@pytest.mark.parametrize(
    ("given", "want"),
    [
        ([[1, 2], [3, 4]], tensor([[1, 2], [3, 4]], "int64")),
        ([1, 2.5], tensor([1, 2.5])),
        ({"data": [True]}, tensor([True], "bool")),
        ({"dtype": "int8", "data": 7}, tensor(7, "int8")),
        ({"dtype": "int8", "shape": [2, 0, 3], "data": [[], []]}, {"dtype": "int8", "shape": [2, 0, 3], "data": []}),
        (tensor([1.5]) | {"base64": None, "ref": None, "items": None}, tensor([1.5])),
        ({"dtype": "bool", "shape": [2], "base64": "AA\nI="}, tensor([False, True], "bool")),
        (tensor([2**53, 2**53 + 1, str(-(2**63))], "int64"), tensor([2**53, str(2**53 + 1), str(-(2**63))], "int64")),
        (tensor(["NaN", "Infinity", "-Infinity", 0.1]), tensor(["NaN", "Infinity", "-Infinity", 0.1])),
    ],
)
async def test_forms_of_a_tensor(client, given, want):
    assert await echo(client, given) == want


async def test_floats_read_back_exactly_through_float64(client):
    values = np.random.default_rng(0).integers(0, 0x7F800000, 2 * CHUNK + 5, np.uint32)
    values[CHUNK] = 0x15AE43FD
    given = {"dtype": "float32", "shape": [len(values)], "base64": base64.b64encode(values).decode()}
    np.testing.assert_array_equal(
        np.array((await echo(client, given))["data"]).astype(np.float32).view(np.uint32), values
    )


async def test_long_base64_is_padded_only_at_its_end(client):
    given = {"dtype": "uint8", "shape": [2_000_000], "base64": base64.b64encode(b"ab" * 1_000_000).decode()}
    assert await echo(client, given, encoding="base64") == given


async def test_numbers_that_python_calls_equal_are_different_requests(client):
    for number, dtype in [(1, "int64"), (1.0, "float32"), (True, "bool")]:
        assert (await echo(client, [number]))["dtype"] == dtype
    flags = tensor([True], "bool")
    for number, dtype in [(1, "int64"), (1.0, "float32")]:
        assert out(await client.post("/v1/infer", json=op("add", x=flags, y=number)))["dtype"] == dtype
    assert out(await execute(client, op("reshape", {"shape": [1]}, x=flags)))["shape"] == [1]
    problem(await execute(client, op("reshape", {"shape": [True]}, x=flags)), 422, "shape")


@pytest.mark.parametrize("x", [{"items": [tensor([1]), tensor([2, 3])]}, [tensor([1]), [2, 3]], [[1.0], [2.0, 3.0]]])
async def test_a_list_input(client, x):
    assert out(await execute(client, op("concat", x=x))) == tensor([1, 2, 3])


async def test_infer_is_symbolic(client):
    spec = {"dtype": "float32", "shape": ["B", "K"]}
    found = ok(await client.post("/v1/infer", json=op("matmul", x=spec, y={"dtype": "float32", "shape": [64, 10]})))
    assert found == {"outputs": {"out": {"dtype": "float32", "shape": ["B", 10]}}, "constraints": ["K == 64"]}


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({}, ["exactly one of"]),
        ({"op": "sum", "graph_id": "a"}, ["op and graph_id"]),
        ({"op": "sum", "input": {}}, ["'input'", "did you mean 'inputs'"]),
        ({"op": 3}, ["op", "string", "3"]),
        (op("swiglue", x=[1.0]), ["swiglue", "'swiglu'"]),
        (op("sum", {"axes": 0}, x=[1.0]), ["axes", "axis"]),
        (op("assign", x="w"), ['{"ref"']),
        (op("assign", x={"dtype": "float", "data": [1]}), ["inputs.x.dtype", "'float'"]),
        (op("assign", x={"data": [1], "dist": {}}), ["mesh must be an object"]),
        (op("assign", x={"data": [1], "ref": "w"}), ["both data and ref"]),
        (op("assign", x={"shape": [2]}), ["needs a dtype"]),
        (op("assign", x={"shape": [3], "data": [1, 2]}), ["[3]", "2 values"]),
        (op("assign", x={"shape": [1, 2], "data": [[1], [2]]}), ["nested as [2, 1]"]),
        (op("assign", x=[[1, 2], [3]]), ["ragged", "[3]"]),
        (op("assign", x=[1, None]), ["null", "position 1"]),
        (op("assign", x=tensor([1, 300], "int8")), ["inputs.x", "300", "int8"]),
        (op("assign", x={"dtype": "int8", "shape": [-1]}), ["only infer"]),
        (op("assign", x={"dtype": "int8", "shape": [True]}), ["shape.0"]),
        (op("assign", x={"dtype": "int8", "shape": [1] * 33}), ["33 dimensions"]),
        (op("assign", x={"dtype": "int8", "shape": [0, 2**40, 2**40]}), ["2^63"]),
        (op("assign", x={"dtype": "int16", "shape": [2], "base64": "AAA="}), ["4 bytes", "holds 2"]),
        (op("assign", x={"dtype": "int8", "shape": [2], "base64": "é"}), ["not base64"]),
        (op("sum", x={"dtype": "float32", "shape": [2]}), ["no data"]),
        (op("concat", **{"x.0": [1], "x.2": [1]}), ["no item 1"]),
        (op("assign", x=[1]) | {"device": "tpu"}, ["device", "tpu"]),
        (op("assign", x=[1]) | {"store": {"ou": "w"}}, ["'ou'", "did you mean 'out'"]),
    ],
)
async def test_a_wrong_request_is_told_why(client, request_, words):
    problem(await execute(client, request_), 422, *words)


async def test_an_error_never_echoes_bulk_data(client):
    for request in [
        op("assign", x={"dtype": "int8", "shape": [None] * 100_000}),
        op("assign", x={"dtype": [float("nan")] * 100_000}),
        op("x" * 100_000),
        dict.fromkeys(map(str, range(100_000))),
    ]:
        response = await client.post("/v1/execute", content=json.dumps(request))
        problem(response, 422)
        assert len(response.content) < 2500


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
async def test_files_as_editors_save_them(client, encoding):
    text = '{\r\n  "op": "assign",\r\n  "inputs": {"x": [1.5, NaN]}\r\n}\r\n'
    headers = {"content-type": "application/x-www-form-urlencoded"}
    assert out(await client.post("/v1/execute", content=text.encode(encoding), headers=headers)) == tensor([1.5, "NaN"])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "empty"),
        (b'{"op": "sum",\n}', "trailing comma at line 2"),
        (b'{\n  // the op\n  "op": "sum"}', "line 2 column 3, at '// the op"),
        ('{"op": "é"}'.encode("cp1252"), "not UTF-8"),
        (b"[" * 100_000, "nested more than 200"),
        (binary_body({"op": "sum"}, {}), "/v1/execute/binary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_malformed_body_is_told_why(client, body, words):
    assert problem(await client.post("/v1/execute", content=body), 400, words)["code"] == "malformed_body"


async def test_no_value_in_any_place_earns_a_500(client):
    def changed(value, odd):
        yield odd
        if isinstance(value, dict):
            yield from (value | {key: each} for key in value for each in changed(value[key], odd))
        elif isinstance(value, list) and value:
            yield from ([each, *value[1:]] for each in changed(value[0], odd))

    x = {"dtype": "float32", "shape": [1], "data": [1], "ref": None, "items": None, "base64": None}
    reshape = {"name": "r", "op": "reshape", "inputs": {"x": "x"}, "attrs": {"shape": [1]}}
    graph = {"inputs": {"x": {"dtype": "float32", "shape": ["B"]}}, "nodes": [reshape], "outputs": ["r"]}
    for request in [op("reshape", {"shape": [1]}, x=x), {"graph": graph, "inputs": {"x": x}}]:
        for odd in [None, True, -2, 2**64, 0.5, "", "B +", "NaN", [], [[]], [{}], {}, {"items": [{"items": []}]}]:
            for body in changed(request, odd):
                for path in ("/v1/infer", "/v1/execute"):
                    response = await client.post(path, content=json.dumps(body))
                    assert response.status_code < 500, body
