import asyncio
import json
import threading

import numpy as np
import pytest

from anyshape.api.app import create_app
from anyshape.api.guard import Guard
from anyshape.limits import Limits
from anyshape_kernels.runtime.engine import Engine
from tests.service.calls import BUDGET, MANY, execute, execute_binary, graph, node, ok, op, out, problem, tensor, upload
from tests.serving import binary_body, binary_reply

pytestmark = pytest.mark.anyio

X = np.zeros(MANY, np.float32)


def full(count):
    return op("full", {"shape": [count], "fill_value": 0})


@pytest.mark.parametrize("limits", [Limits(json_bytes=100)])
async def test_json_has_its_own_limit(client):
    async def endless():
        while True:
            yield b" " * 30

    problem(await client.post("/v1/execute", content=b" " * 101), 413, "100 bytes", "/v1/execute/binary")
    problem(await client.post("/v1/execute", content=endless()), 413)
    assert ok(await client.get("/v1/info"))["limits"]["json_bytes"] == 100


async def test_what_can_never_fit_is_refused_at_once(client):
    problem(await execute(client, full(2**40)), 413, str(BUDGET))
    # These fit as tensors, but not as text and not as Python objects.
    problem(await execute(client, full(BUDGET // 8)), 413)
    problem(await client.post("/v1/execute", content=b"[" + b"[]," * 1_000_000 + b"[]]"), 413)
    ok(await upload(client, w=np.zeros(BUDGET * 3 // 4, np.uint8)))
    problem(await execute_binary(client, full(BUDGET // 8)), 413, "resident tensors hold")


async def test_a_claimed_size_is_refused_before_its_data_is_read(client):
    header = {"x": {"dtype": "U8", "shape": [2**40], "data_offsets": [0, 2**40]}}
    text = json.dumps(header | {"__metadata__": {"request": json.dumps(op("assign"))}}).encode()

    async def body():
        yield len(text).to_bytes(8, "little") + text
        raise AssertionError("the data was asked for")

    for path in ("/v1/execute/binary", "/v1/tensors"):
        problem(await client.post(path, content=body()), 413)


@pytest.mark.parametrize("limits", [Limits(wait_seconds=0.05)])
async def test_the_wait_for_memory_is_bounded(client, service):
    taken = service.engine.host_pool.reserve(BUDGET - MANY)
    response = await execute_binary(client, full(MANY))
    assert problem(response, 503, "waited")["code"] == "busy" and response.headers["retry-after"]
    del taken
    binary_reply(await execute_binary(client, full(MANY)))


async def test_uploads_that_overfill_the_budget_queue_and_are_all_served(client):
    x = np.arange(BUDGET // 16, dtype=np.float32)
    for response in await asyncio.gather(*(execute_binary(client, op("add", y=1), x=x) for _ in range(6))):
        np.testing.assert_array_equal(binary_reply(response)[0]["out"], x + 1)


async def test_a_large_upload_is_not_overtaken_by_smaller_ones(client, service):
    taken = service.engine.host_pool.reserve(BUDGET // 2)
    uploads = []
    for count in (BUDGET * 5 // 8, BUDGET // 8):
        uploads.append(asyncio.create_task(upload(client, w=np.zeros(count, np.uint8))))
        done, _ = await asyncio.wait(uploads, timeout=0.05)
        assert not done
    ok(await execute(client, op("assign", x=[1])))
    del taken
    for response in await asyncio.gather(*uploads):
        ok(response)


async def test_a_call_takes_its_inputs_and_outputs_and_little_more(client, service):
    x = np.zeros(4 << 20, np.float32)
    others = service.engine.host_pool.reserve(BUDGET - int(2 * x.nbytes * 1.01))
    binary_reply(await execute_binary(client, op("add", y=1), x=x))
    del others


@pytest.mark.parametrize("limits", [Limits(stall_seconds=0.05)])
async def test_a_stalled_upload_is_408(client):
    async def stalls():
        yield binary_body(op("assign"), {"x": X})[:1000]
        await asyncio.Event().wait()

    problem(await client.post("/v1/execute/binary", content=stalls()), 408)


@pytest.mark.parametrize("limits", [Limits(run_seconds=0.25)])
async def test_a_run_is_stopped_at_the_time_limit(client):
    endless = graph(
        node("i", "arange", {"start": 0, "end": 1 << 17, "dtype": "float32"}),
        node("column", "reshape", {"shape": [-1, 1]}, x="i"),
        node("table", "maximum", x="i", y="column"),
        node("out", "sum", {"axis": [1]}, x="table"),
        outputs=["out"],
    )
    assert problem(await execute(client, endless), 413, "running", "0.25 s")["code"] == "run_time_exceeded"


async def call(service, body, left, send):
    """A request whose caller leaves when told to."""
    messages = [{"type": "http.request", "body": body}]

    async def receive():
        if not messages:
            await left.wait()
        return messages.pop() if messages else {"type": "http.disconnect"}

    scope = {"type": "http", "method": "POST", "path": "/v1/execute/binary", "headers": [], "query_string": b""}
    await create_app(service, Guard())(scope, receive, send)


async def test_an_abandoned_request_stops_and_stores_nothing(service, pause):
    left, sent = asyncio.Event(), asyncio.Queue()
    body = binary_body(op("add", y=1) | {"store": {"out": "w"}}, {"x": X})
    calling = await pause.start(call(service, body, left, sent.put))
    left.set()
    while not pause.stop[0]:
        await asyncio.sleep(0.005)
    pause.resume.set()
    await calling
    assert sent.get_nowait()["status"] == 499 and not service.store.tensors


@pytest.mark.parametrize("limits", [Limits(stall_seconds=0.05)])
async def test_a_reply_that_is_not_read_is_given_up(service):
    await call(service, binary_body(op("assign"), {"x": X}), asyncio.Event(), asyncio.Queue(1).put)
    assert service.memory()["used"] == 0


async def test_neither_a_long_run_nor_compiles_hold_up_a_warm_request(client, pause, monkeypatch):
    binary_reply(await execute_binary(client, op("add", y=1), x=X))
    running = await pause.start(execute_binary(client, op("add", y=1), x=X))
    prepare = Engine.prepare

    def slow(*arguments):
        assert threading.current_thread() is not threading.main_thread()
        pause.resume.wait(60)
        return prepare(*arguments)

    monkeypatch.setattr(Engine, "prepare", slow)
    cold = [asyncio.create_task(execute(client, op("add", x=tensor([1, 2]), y=y))) for y in range(2, 22)]
    await asyncio.sleep(0.05)
    binary_reply(await execute_binary(client, op("add", y=1), x=X))
    ok(await client.post("/v1/infer", json=op("assign", x=[1])))
    assert not any(task.done() for task in (running, *cold))
    pause.resume.set()
    assert [out(response)["data"][0] for response in await asyncio.gather(*cold)] == list(range(3, 23))
    await running
