import json

import numpy as np
import pytest
import safetensors.numpy

from anyshape_kernels.dtypes import NUMPY
from anyshape_kernels.runtime.job import Job
from tests.service.calls import execute_binary, graph, op, problem, tensor
from tests.serving import binary_body, binary_reply

pytestmark = pytest.mark.anyio

X = np.arange(6, dtype=np.float32).reshape(2, 3)


async def test_every_dtype_comes_back(client):
    given = {name: X.astype(dtype) for name, dtype in NUMPY.items()} | {"scalar": np.array(2.5), "empty": X[:0]}
    arrays, reply = binary_reply(await execute_binary(client, graph(outputs=list(given)), **given))
    for name, array in given.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)
        assert reply["outputs"][name] == {"dtype": array.dtype.name, "shape": list(array.shape)}


async def test_list_items_are_numbered_and_may_mix_with_json(client):
    request = op("concat", **{"x.1": tensor([[9, 9, 9]])})
    arrays, _ = binary_reply(await execute_binary(client, request, **{"x.0": X}))
    np.testing.assert_array_equal(arrays["out"], [*X, [9, 9, 9]])
    arrays, reply = binary_reply(await execute_binary(client, op("split", {"num_or_sections": 2}), x=X))
    np.testing.assert_array_equal(arrays["out.1"], X[1:])
    assert reply["outputs"]["out"] == {"items": [{"dtype": "float32", "shape": [1, 3]}] * 2}


async def test_a_repeated_header_runs_on_its_new_data(client):
    for x in (X, 2 * X):
        body = safetensors.numpy.save({"x": x}, {"request": json.dumps(op("add", y=1))})
        arrays, _ = binary_reply(await client.post("/v1/execute/binary", content=body))
        np.testing.assert_array_equal(arrays["out"], x + 1)


async def test_tensors_are_aligned_in_one_block_and_bools_normalised(client, monkeypatch):
    seen, run = {}, Job.run

    def watched(job, inputs, *rest):
        seen.update({name: (given.address % 64, id(given.owner)) for name, given in inputs.items()})
        return run(job, inputs, *rest)

    monkeypatch.setattr(Job, "run", watched)
    header = json.dumps(
        {
            "__metadata__": {"request": json.dumps(graph(outputs=["flags", "x"]))},
            "flags": {"dtype": "BOOL", "shape": [3], "data_offsets": [0, 3]},
            "x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [3, 27]},
        }
    ).encode()
    body = len(header).to_bytes(8, "little") + header + b"\0\2\xff" + X.tobytes()
    arrays, _ = binary_reply(await client.post("/v1/execute/binary", content=body))
    assert arrays["flags"].tobytes() == b"\0\1\1"
    np.testing.assert_array_equal(arrays["x"], X)
    assert seen["x"] == seen["flags"] and seen["x"][0] == 0


async def in_chunks(body, size):
    for start in range(0, len(body), size):
        yield body[start : start + size]


@pytest.mark.parametrize(("count", "size"), [(5, 3), (1_000_000, 65_537)])
async def test_a_body_with_no_length(client, count, size):
    x = np.arange(count, dtype=np.float32)
    body = binary_body(op("add", y=1), {"x": x})
    arrays, _ = binary_reply(await client.post("/v1/execute/binary", content=in_chunks(body, size)))
    np.testing.assert_array_equal(arrays["out"], x + 1)
    problem(await client.post("/v1/execute/binary", content=in_chunks(body[:-1], size)), 400, f"{4 * count - 1} follow")
    problem(await client.post("/v1/execute/binary", content=in_chunks(body + b" ", size)), 400, "more follow")


async def test_wrong_bodies(client):
    async def post(body):
        return await client.post("/v1/execute/binary", content=body)

    problem(await post(json.dumps(op("assign", x=[1]))), 400, "not a whole safetensors file")
    problem(await post(safetensors.numpy.save({"x": X})), 400, '__metadata__["request"]')
    problem(await post(safetensors.numpy.save({"x": X}, {"request": "{"})), 400, "not valid JSON")
    problem(await post(binary_body(op("assign"), {"x": X})[:-4]), 400, "24 bytes of data, and 20 follow")
    problem(await post(safetensors.numpy.save({"x": X.astype(np.uint16)}, {"request": "{}"})), 422, "'U16'")
    problem(await execute_binary(client, op("assign", x=[1]), x=X), 422, "'x' is given twice")
