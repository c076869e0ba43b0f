import asyncio

import numpy as np
import pytest

from anyshape.api.exchange import Exchange
from tests.service.calls import (
    BUDGET,
    MANY,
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

ZEROS = np.zeros(MANY, np.float32)
INCREMENT = op("add", x=ref("w"), y=1) | {"store": {"out": "w"}}


def put(index, value, name="w"):
    """Changes one element of a resident tensor."""
    inputs = {"x": ref(name), "indices": tensor([index], "int64"), "values": tensor([value])}
    return op("put_along_axis", {"axis": 0}, **inputs) | {"store": {"out": name}}


async def still_waiting(*tasks):
    done, _ = await asyncio.wait(tasks, timeout=0.05)
    return not done


async def test_put_get_list_delete(client):
    spec = {"ref": "layers/0.w", "dtype": "int64", "shape": [1, 2]}
    assert ok(await client.put("/v1/tensors/layers/0.w", json=[[1, 2]])) == spec
    assert ok(await client.get("/v1/tensors")) == {"tensors": {"layers/0.w": spec}}
    assert ok(await client.get("/v1/tensors/layers/0.w")) == tensor([[1, 2]], "int64")
    assert ok(await client.get("/v1/tensors/layers/0.w?encoding=base64"))["base64"] == "AQAAAAAAAAACAAAAAAAAAA=="
    assert out(await execute(client, op("assign", x=spec)))["data"] == [1, 2]
    problem(await execute(client, op("assign", x=spec | {"shape": [2]})), 422, "is int64 [1, 2], not int64 [2]")
    problem(await execute(client, op("assign", x=ref("layers/0.x"))), 404, "did you mean 'layers/0.w'")
    assert (await client.delete("/v1/tensors/layers/0.w")).status_code == 204
    for method in ("GET", "DELETE"):
        assert problem(await client.request(method, "/v1/tensors/layers/0.w"), 404)["code"] == "unknown_tensor"


async def test_only_an_empty_tensor_is_stored_without_data(client):
    assert ok(await client.put("/v1/tensors/w", json={"dtype": "int8", "shape": [0, 2]}))["shape"] == [0, 2]
    uninitialised = {"dtype": "int8", "shape": [2]}
    problem(await client.put("/v1/tensors/w", json=uninitialised), 422, "no data")
    problem(await execute(client, op("assign", x=uninitialised), store={"out": "w"}), 422, "no data")


async def test_a_list_output_is_stored_by_item(client):
    split = op("split", {"num_or_sections": 2}, x=tensor([[0, 1, 2], [3, 4, 5]]))
    assert [item["ref"] for item in out(await execute(client, split, store={"out": "p"}))["items"]] == ["p.0", "p.1"]
    first, second = out(await execute(client, split, store={"out.1": "q"}))["items"]
    assert first == tensor([[0, 1, 2]]) and second["ref"] == "q"
    assert (await resident(client, "p.1")).tolist() == (await resident(client, "q")).tolist() == [[3, 4, 5]]


async def test_a_resident_tensor_keeps_no_larger_body(client, service):
    small, large = np.ones(4, np.float32), np.zeros(1 << 20, np.float32)
    ok(await upload(client, "m.", small=small, large=large))
    await client.delete("/v1/tensors/m.large")
    request = graph(outputs=["small"]) | {"store": {"small": "s"}}
    binary_reply(await execute_binary(client, request, small=small, large=large))
    assert service.memory()["used"] == 128
    assert (await resident(client, "s")).tolist() == (await resident(client, "m.small")).tolist() == [1] * 4


async def test_a_full_store_is_507_and_evicts_nothing(client):
    third = np.zeros(BUDGET // 3, np.uint8)
    ok(await upload(client, a=third, b=third))
    assert problem(await upload(client, c=third, d=third[:1]), 507)["code"] == "store_full"
    problem(await execute(client, op("full", {"shape": [BUDGET // 12], "fill_value": 0}), store={"out": "c"}), 507)
    problem(await upload(client, c=np.zeros(BUDGET + 1, np.uint8)), 413)
    assert list(ok(await client.get("/v1/tensors"))["tensors"]) == ["a", "b"]
    ok(await upload(client, a=third[:1]))
    ok(await upload(client, c=third))


async def test_a_failed_request_changes_nothing(client):
    ok(await upload(client, w=ZEROS, v=ZEROS))
    nodes = [{"name": name, **put(index, 1, name)} for name, index in (("w", 0), ("v", MANY))]
    for each in nodes:
        del each["store"]
    problem(await execute(client, graph(*nodes, outputs=["w", "v"]), store={"w": "w", "v": "v"}), 422, str(MANY))
    problem(await execute(client, graph(*nodes, outputs=["w", "v"]), store={"w": "w", "v": "w"}), 422, "one name")
    assert not (await resident(client, "w")).any() and not (await resident(client, "v")).any()


async def test_writers_take_turns_and_lose_no_update(client):
    ok(await upload(client, w=ZEROS, v=ZEROS))
    both = graph(node("a", "add", x=ref("w"), y=1), node("b", "add", x=ref("v"), y=1), outputs=["a", "b"])
    requests = [INCREMENT, both | {"store": {"a": "w", "b": "v"}}, both | {"store": {"b": "v", "a": "w"}}] * 5
    for response in await asyncio.gather(*(execute(client, request) for request in requests)):
        ok(response)
    assert set(await resident(client, "w")) == {15} and set(await resident(client, "v")) == {10}


async def test_put_and_delete_wait_for_a_running_store(client, pause):
    ok(await upload(client, w=ZEROS))
    storing = await pause.start(execute(client, INCREMENT))
    deleting = asyncio.create_task(client.delete("/v1/tensors/w"))
    assert await still_waiting(deleting)
    given_up = asyncio.create_task(client.put("/v1/tensors/w", json=[5]))
    assert await still_waiting(given_up)
    putting = asyncio.create_task(client.put("/v1/tensors/w", json=[7]))
    given_up.cancel()
    assert await still_waiting(putting)
    pause.resume.set()
    assert [each.status_code for each in await asyncio.gather(storing, deleting, putting)] == [200, 204, 200]
    assert (await resident(client, "w")).tolist() == [7]


async def test_an_update_is_in_place_when_no_one_else_sees_the_tensor(client, service):
    ok(await upload(client, w=ZEROS))
    address = service.store.tensors["w"].address
    for index in range(3):
        ok(await execute(client, put(index, 1)))
        assert service.store.tensors["w"].address == address
    assert (await resident(client, "w"))[:4].tolist() == [1, 1, 1, 0]


async def test_an_update_in_place_needs_no_room_for_a_copy(client):
    ok(await upload(client, w=np.zeros(BUDGET // 6, np.float32)))
    ok(await execute(client, put(0, 1)))


async def test_a_running_request_keeps_the_tensor_it_started_with(client, pause):
    ok(await upload(client, w=ZEROS))
    reading = await pause.start(execute(client, op("sum", x=ref("w"))))
    ok(await execute(client, put(0, 1)))
    await client.delete("/v1/tensors/w")
    ok(await upload(client, w=ZEROS + 1))
    pause.resume.set()
    assert out(await reading) == tensor(0)


async def test_a_reader_waits_for_an_update_in_place(client, pause):
    ok(await upload(client, w=ZEROS))
    writing = await pause.start(execute(client, put(0, 1)))
    reading = asyncio.create_task(resident(client, "w"))
    assert await still_waiting(reading)
    pause.resume.set()
    ok(await writing)
    assert (await reading)[0] == 1


async def test_an_update_leaves_another_name_for_the_same_memory_alone(client):
    ok(await upload(client, w=ZEROS))
    ok(await execute(client, op("assign", x=ref("w")), store={"out": "copy"}))
    ok(await execute(client, put(0, 1)))
    assert (await resident(client, "w"))[0] == 1 and (await resident(client, "copy"))[0] == 0


async def test_an_update_leaves_another_input_of_its_request_alone(client):
    ok(await upload(client, w=ZEROS))
    update = {key: value for key, value in put(0, 1).items() if key != "store"}
    request = graph({"name": "new", **update}, outputs=["new", "old"])
    assert out(await execute(client, request, inputs={"old": ref("w")}, store={"new": "w"}), "old")["data"][0] == 0


async def test_an_update_leaves_a_reply_in_flight_alone(client, monkeypatch):
    sending, resume, reply = asyncio.Event(), asyncio.Event(), Exchange.reply

    async def slow(exchange, *arguments):
        if not sending.is_set():
            sending.set()
            await resume.wait()
        await reply(exchange, *arguments)

    monkeypatch.setattr(Exchange, "reply", slow)
    request = graph(node("kept", "add", x="x", y=1), node("sent", "assign", x="kept"), outputs=["kept", "sent"])
    first = asyncio.create_task(execute_binary(client, request | {"store": {"kept": "w"}}, x=ZEROS))
    await sending.wait()
    ok(await execute(client, put(0, 5)))
    resume.set()
    assert binary_reply(await first)[0]["sent"][0] == 1


async def test_a_list_is_stored_under_all_its_names_or_none(client):
    split = op("split", {"num_or_sections": 2}, x=tensor([1, 2]))
    problem(await execute(client, split, store={"out": "p", "out.1": "q"}), 422, "both 'out' and its item 'out.1'")
    problem(await execute(client, split, store={"out": "p" * 256}), 422, "256 printable")
    assert ok(await client.get("/v1/tensors")) == {"tensors": {}}
