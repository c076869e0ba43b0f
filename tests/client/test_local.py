import subprocess
import sys

import pytest

import anyshape
from tests.serving import wait_for

# The forked worker outlives the notebook, and waits on the same input.
NOTEBOOK = """
import os, sys, anyshape
client = anyshape.local(device="cpu")
if not os.fork():
    sys.stdin.read()
    os._exit(0)
print(client.url, flush=True)
sys.stdin.read()
"""


def is_gone(url):
    try:
        anyshape.connect(url, "wrong")
    except anyshape.AnyshapeError as error:
        return isinstance(error, anyshape.TransportError)


def test_a_local_server_is_private_and_stops_on_close():
    with anyshape.local(device="cpu", memory="64MiB") as client:
        assert client.assign([1, 2]).tolist() == [1, 2]
        assert client.info()["memory"]["budget"] == 64 << 20
        with pytest.raises(anyshape.Denied):
            anyshape.connect(client.url, "wrong")
    assert client.process.poll() is not None


def test_a_local_server_ends_when_its_owner_is_killed():
    with subprocess.Popen([sys.executable, "-c", NOTEBOOK], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as notebook:
        url = notebook.stdout.readline().decode().strip()
        assert not is_gone(url)
        notebook.kill()
        wait_for(lambda: is_gone(url), "the server to end", 30)


def test_a_server_that_cannot_start_says_why():
    with pytest.raises(anyshape.TransportError, match="'lots' is not a size"):
        anyshape.local(memory="lots")
