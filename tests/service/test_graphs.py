import numpy as np
import pytest

from anyshape import limits
from anyshape_kernels.runtime.engine import Engine
from tests.service.calls import (
    BUDGET,
    execute,
    execute_binary,
    graph,
    node,
    ok,
    op,
    out,
    problem,
    ref,
    resident,
    tensor,
    upload,
)
from tests.serving import binary_reply

pytestmark = pytest.mark.anyio

SCALE = graph(node("out", "multiply", x="x", y="rate"), outputs=["out"])


async def test_a_training_step_updates_its_weights(client):
    ok(await upload(client, w=np.array([1, 2, 3], np.float32)))
    step = graph(
        node("h", "multiply", x="x", y=ref("w")),
        node("loss", "sum", x="h"),
        node("g", "grad", of="loss", wrt=[ref("w")]),
        node("new", "subtract", x=ref("w"), y="g.0"),
        outputs=["loss", "new"],
    )
    more = {"inputs": {"x": tensor([1, 1, 2])}, "store": {"new": "w"}}
    first = ok(await execute(client, step, **more))
    assert first["outputs"] == {"loss": tensor(9), "new": {"ref": "w", "dtype": "float32", "shape": [3]}}
    assert out(await execute(client, {"graph_id": first["graph_id"]}, **more), "loss") == tensor(3)
    np.testing.assert_array_equal(await resident(client, "w"), [-1, 0, -1])


async def test_a_changing_number_is_not_traced_again(client, monkeypatch):
    graph_id = ok(await execute(client, SCALE, inputs={"x": tensor([1, 2]), "rate": 0.5}))["graph_id"]
    monkeypatch.delattr(Engine, "prepare")
    request = {"graph_id": graph_id, "inputs": {"x": tensor([1, 2]), "rate": 0.25}}
    arrays, reply = binary_reply(await execute_binary(client, request))
    assert arrays["out"].tolist() == [0.25, 0.5] and reply["graph_id"] == graph_id


async def test_infer_gives_every_node_and_an_id_that_executes(client):
    request = graph(node("h", "add", x="x", y=tensor([1, 2])), node("out", "sum", x="h"), outputs=["h"])
    found = ok(
        await client.post("/v1/infer", json=request | {"inputs": {"x": {"dtype": "float32", "shape": ["B", 2]}}})
    )
    assert found["values"] == {"h": {"dtype": "float32", "shape": ["B", 2]}, "out": {"dtype": "float32", "shape": []}}
    assert out(await execute(client, {"graph_id": found["graph_id"]}, inputs={"x": [5, 5]}), "h") == tensor([6, 7])


async def test_the_id_depends_on_the_graph_and_not_on_its_spelling(client):
    async def id_of(y, order=1):
        fields = dict(list(node("out", "add", x="x", y=y).items())[::order])
        return ok(await client.post("/v1/infer", json=graph(fields, outputs=["out"]) | {"inputs": {"x": [1]}}))[
            "graph_id"
        ]

    assert await id_of(1) == await id_of(1, order=-1)
    assert len({await id_of(y) for y in (1, 1.0, True, "NaN", [1])}) == 5


async def test_old_graphs_are_forgotten(client):
    ids = []
    for count in range(limits.CACHED_GRAPHS + 1):
        request = graph(outputs=[f"x{count}"]) | {"inputs": {f"x{count}": [1]}}
        ids.append(ok(await client.post("/v1/infer", json=request))["graph_id"])
    assert problem(await execute(client, {"graph_id": ids[0]}), 404, "send the graph again")["code"] == "unknown_graph"
    ok(await execute(client, {"graph_id": ids[1]}, inputs={"x1": [1]}))


@pytest.mark.parametrize("limits", [limits.Limits(wait_seconds=0.4)])
async def test_embedded_tensors_count_against_the_budget_and_give_way(client, service):
    embedded = {"dtype": "uint8", "shape": [6_000_000], "base64": "A" * 8_000_000}
    request = graph(node("out", "assign", x=embedded), outputs=["out"])
    graph_id = ok(await client.post("/v1/infer", json=request))["graph_id"]
    assert service.memory()["used"] == 6_000_000
    ok(await upload(client, w=np.zeros(BUDGET - (4 << 20), np.uint8)))
    problem(await execute(client, {"graph_id": graph_id}), 404)


async def test_explain_shows_fusion_and_runs_nothing(client):
    request = graph(node("a", "add", x="x", y=1), node("out", "multiply", x="a", y="a"), outputs=["out"])
    more = {"inputs": {"x": {"dtype": "float32", "shape": [1000]}}, "store": {"out": "w"}}
    found = ok(await client.post("/v1/explain", json=request | more))
    assert [kernel["nodes"] for kernel in found["kernels"]] == [["a", "out"]]
    assert "def " in found["kernels"][0]["source"] and found["peak_memory"] == 4000
    assert ok(await client.get("/v1/tensors")) == {"tensors": {}}
    assert ok(await client.post("/v1/explain", json=op("assign", x=[1])))["kernels"] == []


async def test_errors_name_the_node(client):
    request = graph(node("h", "matmul", x=tensor([[1, 2]]), y=tensor([[1, 2, 3]])), outputs=["h"])
    found = problem(await execute(client, request), 422, "[1, 2]", "[1, 3]")
    assert (found["node"], found["op"]) == ("h", "matmul")
    found = problem(await execute(client, graph(node("h", "assign", x={"dat": [1]}), outputs=["h"])), 422, "'data'")
    assert (found["node"], found["field"]) == ("h", "graph.nodes.0.inputs.x.dat")


async def test_names_that_callers_may_not_choose(client):
    problem(await execute(client, graph(node("NaN", "assign", x=[1]), outputs=["NaN"])), 422, "'NaN'")
    problem(await execute(client, graph(outputs=["@w"]), inputs={"@w": [1]}), 422, "'@w'")
    problem(await execute(client, SCALE, attrs={"axis": 0}), 422, "attrs goes with op")


@pytest.mark.parametrize("limits", [limits.Limits(wait_seconds=0.2)])
async def test_remembered_headers_give_way_too(client, service):
    request = graph(node("out", "assign", x={"dtype": "uint8", "shape": [3000], "base64": "A" * 4000}), outputs=["out"])
    assert (await execute_binary(client, request)).status_code == 200
    assert service.memory()["used"] == 3000

    async def header_of_no_stated_length():
        yield (BUDGET - 1).to_bytes(8, "little")

    problem(await client.post("/v1/execute/binary", content=header_of_no_stated_length()), 400)
    assert service.memory()["used"] == 0


async def test_no_name_of_the_callers_reaches_generated_source(client):
    mark = "zq'\"); "
    ok(await upload(client, **{f"{mark}w": np.ones((3, 2), np.float32)}))
    request = graph(
        node(f"{mark}rows", "index_select", {"axis": 0}, x=ref(f"{mark}w"), index=f"{mark}i"),
        node(f"{mark}square", "matmul", {"transpose_y": True}, x=f"{mark}rows", y=f"{mark}rows"),
        node(f"{mark}out", "sort", x=f"{mark}square"),
        outputs=[f"{mark}out"],
    )
    kernels = ok(await client.post("/v1/explain", json=request | {"inputs": {f"{mark}i": [2, 0]}}))["kernels"]
    assert len(kernels) >= 3 and not any("zq" in kernel["source"] for kernel in kernels)
