import socket
import threading
from contextlib import contextmanager

import pytest

import anyshape
from anyshape.client import transport
from anyshape.client.transport import Transport

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
HANG_UP = b""


@contextmanager
def scripted(*connections, progress=False):
    """A transport to a server that gives each connection its list of replies and then closes it."""
    received, closed = [], threading.Semaphore(0)

    def answer():
        for replies in connections:
            with listener.accept()[0] as peer:
                for reply in replies:
                    received.append(peer.recv(1 << 16))
                    peer.sendall(reply)
            closed.release()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        link = Transport(f"http://127.0.0.1:{listener.getsockname()[1]}/base/", "secret", 20, progress)
        yield link, received, closed
        thread.join(20)
        link.close()


def test_a_small_request_is_one_send():
    with scripted([OK]) as (link, received, _):
        assert link.request("POST", "/path", [b"he", memoryview(b"llo")]).tobytes() == b"ok"
    assert received[0].startswith(b"POST /base/path HTTP/1.1\r\n") and received[0].endswith(b"\r\n\r\nhello")
    assert b"Authorization: Bearer secret\r\n" in received[0]


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_connection_closed_while_idle_is_replaced(repeatable):
    with scripted([OK], [OK]) as (link, received, closed):
        link.request("GET", "/")
        closed.acquire()
        assert link.request("POST", "/", repeatable=repeatable).tobytes() == b"ok"
    assert len(received) == 2


def test_a_request_that_meets_a_closing_connection_is_sent_again():
    with scripted([OK, HANG_UP], [OK]) as (link, received, _):
        link.request("GET", "/")
        assert link.request("GET", "/").tobytes() == b"ok"
    assert len(received) == 3


def test_a_request_that_stores_is_never_sent_again(monkeypatch):
    monkeypatch.setattr(transport, "FRESH_SECONDS", 60)
    with scripted([OK, HANG_UP]) as (link, received, _):
        link.request("GET", "/")
        with pytest.raises(anyshape.TransportError, match="not sent again"):
            anyshape.Client(link).put([1], "name")
    assert len(received) == 2


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1;note\r\nk\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nok",
    ],
)
def test_replies_as_a_proxy_may_frame_them(reply):
    with scripted([reply]) as (link, _, _):
        assert link.request("GET", "/").tobytes() == b"ok"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok", "after 2 of its 9 bytes"),
        (b"HTTP/1.1 200 OK\r\nContent-", "within its headers"),
        (b"SSH-2.0\r\n", "not HTTP"),
        (b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 6\r\n\r\n<html>", "502"),
        (OK, "not an anyshape server"),
        (HANG_UP, "closed"),
    ],
)
def test_a_broken_reply_is_a_transport_error(reply, cause):
    with scripted([reply]) as (link, _, _), pytest.raises(anyshape.TransportError, match=cause) as caught:
        anyshape.Client(link).info()
    assert not isinstance(caught.value, anyshape.Refused)


def test_a_long_transfer_shows_a_bar(monkeypatch, capsys):
    monkeypatch.setattr(transport, "BAR_BYTES", 2)
    monkeypatch.setattr(transport, "BAR_DELAY_SECONDS", 0)
    with scripted([OK], progress=True) as (link, _, _):
        link.request("GET", "/")
    assert "receiving: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(("url", "token"), [("localhost:8000", None), ("http://127.0.0.1", "a\r\nb")])
def test_a_bad_url_or_token_is_refused_before_connecting(url, token):
    with pytest.raises(anyshape.Invalid):
        Transport(url, token, None, False)
