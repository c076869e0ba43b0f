"""A binary request that comes again takes a short way, which must give what the long way would."""

import asyncio
import math
import threading

import numpy as np
import pytest

from anyshape import repeats
from anyshape.execution import Executor
from anyshape_kernels.runtime.job import Job
from tests.service.calls import MANY, execute, execute_binary, ok, op, out, problem, ref, resident, tensor, upload
from tests.serving import binary_reply, in_process

pytestmark = pytest.mark.anyio

ZEROS = np.zeros(MANY, np.float32)
COUNT = op("put_along_axis", {"axis": 0, "reduce": "add"}, x=ref("w"), values=1) | {"store": {"out": "w"}}


@pytest.fixture
async def alone(service, client, monkeypatch):
    """A client on one connection, to a server that is ready to repeat `count`."""
    monkeypatch.setattr(repeats, "ALONE_SECONDS", math.inf)
    ok(await upload(client, w=ZEROS))
    for _ in range(2):  # the engine keeps a job from its second use
        binary_reply(await count(client, MANY - 1))
    async with in_process(service, peer=("127.0.0.1", 1)) as lone:
        ok(await lone.get("/healthz"))
        yield lone


@pytest.fixture
def long_ways(alone, monkeypatch):
    taken, run = [], Executor._run_binary
    monkeypatch.setattr(Executor, "_run_binary", lambda *arguments: taken.append(1) or run(*arguments))
    return taken


def count(client, index):
    return execute_binary(client, COUNT, indices=np.array([index]))


async def test_a_repeat_gives_the_same_reply_and_still_checks(alone, long_ways):
    replies = [(await count(alone, index)).content for index in (0, 1, 1)]
    problem(await count(alone, MANY), 422, str(MANY))
    assert len(set(replies)) == 1 and not long_ways
    assert (await resident(alone, "w"))[:3].tolist() == [1, 2, 0]


async def test_a_repeat_reads_what_the_name_means_now(alone):
    async def total():
        return await execute_binary(alone, op("sum", x=ref("w")))

    for values in (ZEROS + 1, np.array([2, 3], np.int64)):
        ok(await upload(alone, w=values))
        for _ in range(3):
            got = binary_reply(await total())[0]["out"]
            assert got == values.sum() and got.dtype == values.dtype
    await alone.delete("/v1/tensors/w")
    problem(await total(), 404)


async def test_a_repeat_leaves_a_new_name_for_the_same_memory_alone(alone):
    for _ in range(2):
        binary_reply(await count(alone, 0))
    ok(await execute(alone, op("assign", x=ref("w")), store={"out": "copy"}))
    binary_reply(await count(alone, 0))
    assert (await resident(alone, "w"))[0] == 3 and (await resident(alone, "copy"))[0] == 2


async def test_a_small_repeat_leaves_a_running_reader_its_tensor(alone, pause):
    ok(await upload(alone, w=ZEROS[:1]))
    for _ in range(2):
        binary_reply(await count(alone, 0))
    reading = await pause.start(execute(alone, op("expand", {"shape": [MANY]}, x=ref("w"))))
    binary_reply(await count(alone, 0))
    pause.resume.set()
    assert set(out(await reading)["data"]) == {2} and (await resident(alone, "w"))[0] == 3


async def test_a_repeat_waits_for_an_update_in_place(alone, pause):
    def first():
        return execute_binary(alone, op("take_along_axis", {"axis": 0}, x=ref("w")), indices=np.array([0]))

    for _ in range(2):
        binary_reply(await first())
    writing = await pause.start(execute(alone, COUNT | {"inputs": COUNT["inputs"] | {"indices": tensor([0], "int64")}}))
    reading = asyncio.create_task(first())
    assert not (await asyncio.wait([reading], timeout=0.05))[0]
    pause.resume.set()
    ok(await writing)
    assert binary_reply(await reading)[0]["out"] == [1]


async def test_only_a_quick_run_of_a_lone_caller_holds_the_event_loop(alone, monkeypatch):
    on_loop, run = [], Job.run
    monkeypatch.setattr(
        Job, "run", lambda *call: on_loop.append(threading.current_thread() is threading.main_thread()) or run(*call)
    )
    for port in (1, 2, 1, 1):
        alone._transport.client = "127.0.0.1", port
        binary_reply(await count(alone, 0))
    monkeypatch.setattr(repeats, "ALONE_SECONDS", 0)
    binary_reply(await count(alone, 0))
    assert on_loop == [True, False, False, True, False]
