"""The command, and what only a real socket shows."""

import http.client
import json
import re
import socket
import subprocess
import urllib.error
import urllib.request

import httpx
import numpy as np
import pytest
import safetensors.numpy

from anyshape import cli
from anyshape.connection import HEAD_BYTES
from anyshape.server import guard_for
from anyshape.wire.safetensors import unpack
from tests.service.calls import execute, execute_binary, ok, op, out, ref, tensor, upload
from tests.serving import COMMAND, binary_body, binary_reply, serve, wait_for

SUM = json.dumps(op("sum", x=ref("w"))).encode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights") / "w.safetensors"
    safetensors.numpy.save_file({"w": np.array([1234.5, 1], np.float32)}, weights)
    with serve("--device", "cpu", "--load", weights, env={"ANYSHAPE_MEMORY": "64MiB"}) as server:
        yield server


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:
        yield client


def start_post(server, length, more=b""):
    connection = socket.create_connection(server.address, 60)
    connection.sendall(b"POST /v1/execute HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n%s\r\n" % (length, more))
    return connection


def post(path, body):
    return b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (path, len(body), body)


def in_flight(client):
    """Apart from the request that asks."""
    return int(re.search(r"^anyshape_requests_in_flight (\d+)", client.get("/metrics").text, re.MULTILINE)[1]) - 1


def read_reply(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return json.loads(response.read())


def test_flags_and_variables_are_obeyed_and_requests_logged(server, client):
    assert ok(client.get("/v1/info"))["memory"]["budget"] == 64 << 20
    response = execute(client, op("assign", x=ref("w")))
    assert out(response) == tensor([1234.5, 1])
    request_id = f'"{response.headers["x-request-id"]}"'
    lines = wait_for(lambda: [line for line in server.log.read_text().splitlines() if request_id in line], "the log")
    assert json.loads(lines[0]).items() >= {"path": "/v1/execute", "status": 200}.items()
    assert "1234.5" not in lines[0]


def test_a_reply_of_many_slices(client):
    x = np.arange(3_000_001, dtype=np.float32)
    np.testing.assert_array_equal(binary_reply(execute_binary(client, op("assign"), x=x))[0]["out"], x)


@pytest.mark.parametrize("size", [2**20, 5 * 2**18, 6 * 2**18])
def test_a_slow_reader_does_not_see_a_later_update_in_place(server, client, size):
    ok(upload(client, long=np.zeros(size, np.float32)))
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 14)
        connection.connect(server.address)
        connection.sendall(post(b"/v1/execute/binary", binary_body(op("assign", x=ref("long")), {})))
        response = http.client.HTTPResponse(connection)
        response.begin()
        body = bytearray()
        while in_flight(client):
            body += response.read(1 << 17)
        update = op("put_along_axis", {"axis": 0}, x=ref("long"), indices=list(range(0, size, 999)), values=7)
        ok(execute(client, update, store={"out": "long"}))
        client.delete("/v1/tensors/long")
        assert not unpack(body + response.read())[0]["out"].any()


def test_an_offer_of_http2_does_not_lose_the_body(server):
    with start_post(server, len(SUM), b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n") as connection:
        connection.sendall(SUM)
        assert read_reply(connection)["outputs"]["out"] == tensor(1235.5)


def test_a_chunked_body_and_one_that_waits_to_be_asked_for(server, client):
    chunks = [b" " * 2 * HEAD_BYTES, SUM[:9], SUM[9:]]
    assert out(client.post("/v1/execute", content=iter(chunks))) == tensor(1235.5)
    with start_post(server, len(SUM), b"Expect: 100-continue\r\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(SUM)
        assert read_reply(connection)["outputs"]["out"] == tensor(1235.5)


def test_an_offer_in_one_piece_with_its_body_and_the_next_request(server):
    request = b"POST /v1/execute HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n%%s\r\n%s" % (len(SUM), SUM)
    with socket.create_connection(server.address, 60) as connection:
        connection.sendall(request % b"Connection: Upgrade\r\nUpgrade: h2c\r\n" + request % b"Connection: close\r\n")
        assert connection.makefile("rb").read().count(b"1235.5") == 2


@pytest.mark.parametrize(
    "text",
    [
        b"hello\r\n\r\n",
        b"CONNECT / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nLong: ".ljust(HEAD_BYTES + 1, b"a"),
        b"POST /v1/execute HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
    ],
    ids=["not HTTP", "a tunnel", "an endless head", "two lengths"],
)
def test_what_is_not_a_request_gets_400(server, text):
    with socket.create_connection(server.address, 60) as connection:
        connection.sendall(text)
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("fault", [b"hello", b"POST /v1/execute HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nhello"])
def test_whole_requests_before_a_fault_are_answered(server, fault):
    with socket.create_connection(server.address, 60) as connection:
        connection.sendall(2 * post(b"/v1/execute", SUM) + fault)
        replies = connection.makefile("rb").read()
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200", b"200", b"400"] and replies.count(b"1235.5") == 2


def test_a_pipeline_is_not_read_far_ahead_and_ends_with_its_caller(server, client):
    long_reply = post(b"/v1/execute/binary", binary_body(op("full", {"shape": [2**22], "fill_value": 1}), {}))
    with socket.create_connection(server.address, 1) as connection, pytest.raises(TimeoutError):
        # The replies to the short ones fit the socket, and each would let the server read on.
        connection.sendall(500 * post(b"/v1/execute", SUM) + long_reply + 500 * post(b"/v1/execute", bytes(60_000)))
    wait_for(lambda: not in_flight(client), "the reply to be given up")
    assert "Traceback" not in server.log.read_text()


def test_a_caller_that_is_still_sending_gets_its_413(server, client):
    body = bytes(65 << 20)
    assert client.post("/v1/execute", content=body).status_code == 413
    with pytest.raises(urllib.error.HTTPError, match="413"):  # urllib sends "Connection: close"
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server.url}/v1/execute", body)


def test_leaving_in_mid_upload_frees_the_memory_quietly(server, client):
    def used():
        return ok(client.get("/v1/info"))["memory"]["used"]

    with start_post(server, 10_000_000):
        wait_for(lambda: used() > 10_000_000, "the reservation")
    wait_for(lambda: '"/v1/execute","status":499' in server.log.read_text(), "the log")
    assert used() == 64 and "Traceback" not in server.log.read_text()


def test_sigterm_finishes_running_requests_and_exits(server, client):
    """The module's last use of its server."""
    with start_post(server, len(SUM)) as connection:
        wait_for(lambda: in_flight(client), "the request")
        server.process.terminate()

        def refuses():
            with socket.socket() as probe:
                return probe.connect_ex(server.address)

        wait_for(refuses, "the listener to close")
        connection.sendall(SUM)
        assert read_reply(connection)["outputs"]["out"] == tensor(1235.5)
    assert server.process.wait(15) == 0


def test_any_address_but_loopback_needs_a_token():
    assert guard_for("127.0.0.1", "").token is None and guard_for("::1", "").loopback
    assert guard_for("127.0.0.1", "mine").token == guard_for("0.0.0.0", "mine").token == "mine"
    assert len(guard_for("0.0.0.0", "").token) >= 32 and not guard_for("::", "").loopback


def test_a_flag_wins_over_its_variable(monkeypatch):
    monkeypatch.setenv("ANYSHAPE_PORT", "1")
    monkeypatch.setenv("ANYSHAPE_THREADS", "3")
    options = cli.parse(["serve", "--port", "2", "--memory", "1.5GB"])
    assert (options.port, options.threads, options.memory) == (2, 3, 1_500_000_000)


@pytest.mark.parametrize("flag", ["--memory=lots", "--memory=8", "--port=70000", "--device=tpu", "--threads=0", "--x"])
def test_a_bad_flag_is_one_line(capsys, flag):
    with pytest.raises(SystemExit, match="2"):
        cli.parse(["serve", flag])
    (line,) = capsys.readouterr().err.splitlines()
    assert flag.rpartition("=")[2] in line


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--device", "cuda"], "cuda is not available"),
        (["--device", "cpu", "--load", __file__], "not a whole safetensors"),
    ],
)
def test_a_failure_to_start_is_one_line(monkeypatch, flags, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    ended = subprocess.run([*COMMAND, "serve", "--port", "0", *flags], capture_output=True, text=True, timeout=120)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1 and words in line
