import asyncio
import gc
import threading

import pytest

from anyshape.limits import Limits
from anyshape.service import Service
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.runtime.job import Job
from tests.service.calls import BUDGET
from tests.serving import in_process


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def limits():
    return Limits()


@pytest.fixture
def service(limits):
    """Every test also checks that its requests gave their memory back, with no help from the cycle collector."""
    service = Service(Engine("cpu", threads=1, memory=BUDGET), limits)
    gc.disable()
    try:
        yield service
        service.close()
        memory = service.memory()
        assert memory["used"] <= memory["resident"] + (1 << 14)
    finally:
        gc.enable()


@pytest.fixture
async def client(service):
    async with in_process(service) as client:
        yield client


class Pause:
    """Once armed, holds the next job that runs on a thread just before its first kernel."""

    def __init__(self):
        self.armed, self.reached, self.resume = False, threading.Event(), threading.Event()
        self.stop = None

    async def start(self, request):
        self.armed = True
        task = asyncio.create_task(request)
        while not self.reached.is_set():
            assert not task.done(), task.result().text
            await asyncio.sleep(0.005)
        return task


@pytest.fixture
def pause(service, monkeypatch):
    pause, run = Pause(), Job.run

    def paused(job, inputs, stop=None, donated=()):
        if pause.armed and threading.current_thread() is not threading.main_thread():
            pause.armed, pause.stop = False, stop
            pause.reached.set()
            pause.resume.wait(60)
        return run(job, inputs, stop, donated)

    monkeypatch.setattr(Job, "run", paused)
    yield pause
    pause.resume.set()
