"""Short ways to write requests and to read replies."""

import json

import numpy as np

from anyshape.wire.safetensors import pack
from tests.serving import binary_body

BUDGET = 64 << 20
# Enough float32 elements that a job runs on a thread.
MANY = 100_000


def tensor(data, dtype="float32"):
    return {"dtype": dtype, "shape": list(np.shape(data)), "data": np.ravel(np.array(data, object)).tolist()}


def op(name, attrs=None, **inputs):
    return {"op": name, "inputs": inputs, "attrs": attrs or {}}


def node(name, op, attrs=None, **inputs):
    return {"name": name, "op": op, "inputs": inputs, "attrs": attrs or {}}


def graph(*nodes, outputs):
    return {"graph": {"nodes": list(nodes), "outputs": outputs}}


def ref(name):
    return {"ref": name}


def ok(response):
    assert response.status_code == 200, response.text

    def not_json(token):
        raise AssertionError(f"the reply holds a bare {token}")

    return json.loads(response.content, parse_constant=not_json)


def out(response, name="out"):
    return ok(response)["outputs"][name]


def problem(response, status, *words):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    found = response.json()
    assert found["status"] == status and found["title"] and found["code"]
    for word in words:
        assert word in found["detail"], found["detail"]
    return found


def execute(client, request, **more):
    return client.post("/v1/execute", json=request | more)


def execute_binary(client, request, **arrays):
    return client.post("/v1/execute/binary", content=binary_body(request, arrays))


def upload(client, prefix="", **arrays):
    return client.post("/v1/tensors", params={"prefix": prefix}, content=b"".join(pack(arrays)))


async def resident(client, name):
    found = ok(await client.get(f"/v1/tensors/{name}"))
    return np.array(found["data"], found["dtype"]).reshape(found["shape"])
