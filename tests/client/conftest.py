import json
from contextlib import suppress

import pytest

import anyshape
from tests.serving import serve


@pytest.fixture(scope="session")
def server():
    with serve("--device", "cpu", "--memory", "512MiB") as server:
        yield server


@pytest.fixture
def client(server):
    with anyshape.connect(server.url) as client:
        yield client
        for name in client.tensors():
            with suppress(anyshape.NotFound):  # the collector may have just freed one that has no name
                client.delete(name)


@pytest.fixture
def sent(client, monkeypatch):
    """The JSON of each request that the client sends to be executed."""
    requests, execute = [], client._execute
    monkeypatch.setattr(
        client, "_execute", lambda text, *rest: requests.append(json.loads(text)) or execute(text, *rest)
    )
    return requests
