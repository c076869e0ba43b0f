import json
import re
from pathlib import Path

import pytest

from anyshape.api import models
from anyshape.api.catalogue import nest_fields
from anyshape.api.guard import Guard
from anyshape.api.openapi import document
from anyshape.service import Service
from anyshape_kernels.ops import OPS
from tests.service.calls import BUDGET, execute, ok, op, out, problem, tensor
from tests.serving import in_process

pytestmark = pytest.mark.anyio


async def test_ready_only_after_the_warm_up(client, service):
    ok(await client.get("/healthz"))
    assert problem(await client.get("/readyz"), 503)["code"] == "not_ready"
    await service.warm_up()
    ok(await client.get("/readyz"))


async def test_info_states_the_limits(client):
    info = models.Info.model_validate(ok(await client.get("/v1/info")))
    assert info.memory.budget == BUDGET and info.devices[0]["name"] == info.device == "cpu"
    documented = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    assert [name for name in info.limits if f"`{name}`" not in documented] == []


async def test_the_catalogue_has_every_op(client):
    listed = models.OpList.model_validate(ok(await client.get("/v1/ops")))
    assert [each.name for each in listed.ops] == list(OPS)
    ok(await execute(client, ok(await client.get("/v1/ops/swiglu"))["example"]))
    problem(await client.get("/v1/ops/swigl"), 404, "'swiglu'")


async def test_a_typed_route_takes_flat_fields_and_nulls(client):
    fields = {"x": tensor([[1, 2], [3, 4]]), "axis": None, "keepdim": None, "dtype": None, "store": None}
    assert out(await client.post("/v1/ops/sum/execute", json=fields)) == tensor(10)
    stored = await client.post("/v1/ops/sum/execute", json=fields | {"keepdim": True, "store": {"out": "w"}})
    assert out(stored) == {"ref": "w", "dtype": "float32", "shape": [1, 1]}
    problem(await client.post("/v1/ops/sum/execute", json={"keepdims": True}), 422, "did you mean 'keepdim'")
    problem(await client.post("/v1/ops/summ/execute", json={}), 404, "'sum'")


async def test_every_typed_route_has_an_example_that_is_accepted(client):
    # Inferring traces what executing would, and compiles nothing.
    paths = json.loads(document())["paths"]
    for name, each in OPS.items():
        example = paths[f"/v1/ops/{name}/execute"]["post"]["requestBody"]["content"]["application/json"]["example"]
        ok(await client.post("/v1/infer", json=nest_fields(each, example)))


def test_the_exported_document_is_current():
    exported = Path(__file__).parents[2] / "openapi/openapi.json"
    assert json.loads(exported.read_text()) == json.loads(document()), "run: anyshape openapi openapi/openapi.json"


def test_schemas_suit_client_generators():
    def check(schema):
        assert not {"default", "oneOf"} & schema.keys(), schema
        assert schema.get("format") == {"integer": "int64", "number": "double"}.get(schema.get("type")), schema
        if "anyOf" in schema:
            assert [choice["type"] for choice in schema["anyOf"]] == ["array", "null"], schema
        for name, field in schema.get("properties", {}).items():
            assert name in schema.get("required", ()) or field.get("type") != "array", name
        for part in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")):
            if part:
                check(part)

    found = json.loads(document())
    for schema in found["components"]["schemas"].values():
        check(schema)
    ids = [operation["operationId"] for path in found["paths"].values() for operation in path.values()]
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'schemas/(\w+)"', document().decode())) == found["components"]["schemas"].keys()


async def test_docs_need_no_network(client):
    links = re.findall(r"""(?:href=|src=|url: )["']([^"']+)""", (await client.get("/docs")).text)
    assert len(links) == 4
    for link in links:
        assert "//" not in link and (await client.get(link)).status_code == 200


async def test_wrong_routes_and_methods_are_problems(client):
    problem(await client.get("/v1/excute"), 404, "'/v1/execute'")
    problem(await client.get("/docs/static/missing.js"), 404)
    problem(await client.post("/docs"), 405)
    response = await client.post("/v1/tensors/w")
    problem(response, 405, "not POST")
    assert response.headers["allow"] == "PUT, GET, DELETE, HEAD"


async def test_a_bug_is_a_problem_that_points_to_the_log(client, monkeypatch, caplog):
    monkeypatch.setattr(Service, "info", lambda service: 1 / 0)
    response = await client.get("/v1/info")
    assert "division" not in problem(response, 500, response.headers["x-request-id"])["detail"]
    assert response.headers["x-request-id"] in caplog.text and "ZeroDivisionError" in caplog.text
    caplog.clear()


async def test_metrics_count_by_route_and_not_by_path(client):
    await client.get("/v1/tensors/a")
    await client.get("/v1/tensors/b")
    lines = (await client.get("/metrics")).text.splitlines()
    assert 'anyshape_requests_total{route="/v1/tensors/{name}",status="404"} 2' in lines
    assert 'anyshape_request_seconds_bucket{route="/v1/tensors/{name}",le="+Inf"} 2' in lines
    assert f"anyshape_memory_budget_bytes {BUDGET}" in lines


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "127.0.0.1:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),
        ({"host": "example.test"}, 403),
        ({"host": "localhost.example.test"}, 403),
        ({"host": "[::1"}, 403),
        ({"host": "localhost:8000", "origin": "http://localhost:9000"}, 403),
        ({"origin": "https://example.test"}, 403),
        ({"origin": "null"}, 403),
    ],
)
async def test_on_loopback_foreign_pages_are_refused(client, headers, status):
    assert (await client.post("/v1/infer", json=op("assign", x=[1]), headers=headers)).status_code == status


async def test_a_token_guards_all_but_health_and_docs(service):
    async with in_process(service, Guard("sesame", loopback=False)) as client:
        client.headers["host"] = "tensors.example.test"
        for path in ("/healthz", "/docs", "/openapi.json", "/docs/static/swagger-ui.css"):
            assert (await client.get(path)).status_code == 200
        for path in ("/v1/info", "/metrics", "/v1/tensors"):
            response = await client.get(path)
            problem(response, 401, "Authorization")
            assert response.headers["www-authenticate"] == "Bearer"
        problem(await client.get("/v1/info", headers={"authorization": "Bearer sesam"}), 401)
        ok(await client.get("/v1/info", headers={"authorization": "Bearer sesame"}))
