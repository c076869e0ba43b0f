"""Ranks that die, hang or outstay the server, and the ways to start them."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

from anyshape import cli
from anyshape.cluster import launcher, supervisor
from anyshape.cluster.worker import own_card
from anyshape_kernels.errors import AnyshapeError
from anyshape_kernels.runtime.memory import Pool
from tests.cluster.ranks import (
    array,
    cpu_seconds,
    cut,
    dist,
    get,
    needs_mpi,
    own_server,
    pids,
    put,
    stat,
    wait_until_ended,
)
from tests.service.calls import execute, graph, node, ok, op, out, problem, ref, tensor, upload
from tests.serving import COMMAND, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

X = np.arange(12.0).reshape(3, 4)
SUM = op("add", x=ref("rows"), y=ref("plain"))
# About a minute of work, with a collective after each product.
LONG = graph(
    node("n0", "full", {"shape": [2048, 2048], "fill_value": 0.0}),
    *(
        each
        for k in range(300)
        for each in (
            node(f"c{k}", "reshard", {"dist": dist([2], [-1, 0])}, x=f"n{k}"),
            node(f"n{k + 1}", "matmul", x=f"c{k}", y=f"c{k}"),
        )
    ),
    node("out", "sum", x="n300"),
    outputs=["out"],
)


@pytest.fixture(scope="module")
def server():
    needs_mpi()
    with own_server("--cluster", "local:2") as server:
        yield server


def store_and_check(http):
    wait_for(lambda: pids(http), "the ranks")
    # A job's first command, here with more data than a socket holds.
    ok(upload(http, large=np.zeros(1 << 20, np.float32)))
    put(http, "rows", ref("large") | {"dist": dist([2], [0])})
    put(http, "rows", cut(X, [2], [0, -1]))
    assert np.array_equal(array(out(execute(http, SUM))), 2 * X)


@pytest.fixture
def http(server):
    put(server.http, "plain", tensor(X))
    store_and_check(server.http)
    return server.http


def start_long(threads, http):
    """Returns once the ranks are at work."""
    rank = pids(http)[1]
    before = cpu_seconds(rank)
    reply = threads.submit(http.post, "/v1/execute", json=LONG)
    wait_for(lambda: reply.done() or cpu_seconds(rank) > before + 0.3, "the request to start")
    return reply


def test_idle_ranks_sleep_and_hold_no_port_or_file(http):
    ranks = pids(http)
    before = sum(map(cpu_seconds, ranks))
    time.sleep(1)
    assert sum(map(cpu_seconds, ranks)) - before < 0.1

    tables = [path for name in ("tcp", "tcp6", "udp", "udp6") if (path := Path("/proc/net", name)).exists()]
    network = {f"socket:[{line.split()[9]}]" for table in tables for line in table.read_text().splitlines()[1:]}
    for pid in (*ranks, stat(ranks[0])[1]):
        assert not network & {os.readlink(file) for file in Path(f"/proc/{pid}/fd").iterdir()}
        # A file that still had its name would stay behind when the job is killed.
        shared = [line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "/dev/shm/" in line]
        assert all(line.endswith("(deleted)") for line in shared)


def test_the_ranks_stop_when_the_caller_leaves(http):
    ranks = pids(http)
    with pytest.raises(httpx.ReadTimeout):
        http.post("/v1/execute", json=LONG, timeout=2)
    ok(http.post("/v1/execute", json=SUM, timeout=30))
    assert pids(http) == ranks


def test_a_killed_rank_fails_the_request_and_the_job_starts_again(http):
    ranks = pids(http)
    with ThreadPoolExecutor() as threads:
        reply = start_long(threads, http)
        os.kill(ranks[1], signal.SIGKILL)
        assert problem(reply.result(10), 503, "lost")["code"] == "worker_lost"
    assert reply.result().headers["retry-after"]
    wait_until_ended(ranks)

    wait_for(lambda: ok(http.get("/v1/tensors")).get("lost") == ["rows"], "the loss")
    for response in (http.get("/v1/tensors/rows"), http.get("/v1/tensors/rows/shards/0"), execute(http, SUM)):
        assert problem(response, 404, "'rows'", "lost")["code"] == "lost_tensor"
    assert np.array_equal(get(http, "plain"), X)
    store_and_check(http)
    assert "lost" not in ok(http.get("/v1/tensors")) and not set(pids(http)) & set(ranks)


def test_a_frozen_rank_counts_as_lost(http):
    ranks = pids(http)
    os.kill(ranks[0], signal.SIGSTOP)
    problem(execute(http, SUM), 503, "rank 0 was silent")
    # A job that has already started again would be ready.
    assert http.get("/readyz").status_code == 503 or pids(http)
    wait_until_ended(ranks)
    wait_for(lambda: http.get("/readyz").is_success, "the new job")
    assert pids(http)


def test_a_local_job_that_hangs_as_it_starts_is_ended(monkeypatch):
    needs_mpi()
    monkeypatch.setattr(supervisor, "START_SECONDS", 0.5)
    hanging = launcher.LocalLauncher(1, [])
    hanging._command = [sys.executable, "-c", "import time; time.sleep(60)"]
    with pytest.raises(AnyshapeError, match="hung as they started"):
        supervisor.Supervisor(hanging, Pool(1 << 20))
    assert hanging.has_ended()


def test_no_rank_outlives_a_killed_server(server, http):
    """The last to use this server."""
    ranks = pids(http)
    processes = [*ranks, stat(ranks[0])[1]]
    with ThreadPoolExecutor() as threads:
        start_long(threads, http)
        server.process.kill()
    wait_until_ended(processes)


def test_the_users_own_job_on_simulated_cards():
    """Over TCP, with MPI's transport pinned to loopback too."""
    needs_mpi()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {"ANYSHAPE_TOKEN": "right", "NUMBA_ENABLE_CUDASIM": "1"}
    fabric = {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}

    def workers(count, **more):
        command = [launcher.find_mpiexec(), "-n", str(count), *COMMAND, "worker", "--cluster", address, "--device=cuda"]
        return subprocess.Popen(command, env=os.environ | env | fabric | more, stderr=subprocess.PIPE, text=True)

    with own_server("--cluster", address, env=env) as server:
        http = server.http
        problem(http.put("/v1/tensors/rows", json=cut(X, [2], [0, -1])), 503, "anyshape worker")
        assert "another ANYSHAPE_TOKEN" in workers(1, ANYSHAPE_TOKEN="wrong").communicate(timeout=60)[1]
        assert not pids(http)

        job = workers(2)
        put(http, "plain", tensor(X))
        store_and_check(http)
        ok(execute(http, op("reshard", {"dist": dist([2], [-1, 0])}, x=ref("rows")), store={"out": "columns"}))
        assert np.array_equal(get(http, "columns/shards/1"), X[:, 2:])
        ranks = pids(http)
    job.communicate(timeout=20)
    wait_until_ended(ranks)


def test_each_rank_takes_its_own_card():
    assert [own_card(None, place) for place in range(2)] == ["0", "1"]
    assert [own_card("5,2", place) for place in range(2)] == ["5", "2"]
    assert own_card("7", 3) == "7"


@pytest.mark.parametrize("cluster", ["local:0", "local:", "local:two", "4", "host"])
def test_a_wrong_cluster_flag_is_refused(cluster, capsys):
    with pytest.raises(SystemExit):
        cli.parse(["serve", "--cluster", cluster])
    assert "is not local:N" in capsys.readouterr().err


def test_a_cluster_needs_the_extra_and_an_address_needs_a_token(monkeypatch):
    monkeypatch.setattr(launcher, "find_spec", lambda name: None)
    monkeypatch.delenv("ANYSHAPE_TOKEN", raising=False)
    for cluster, words in (("local:2", r"anyshape\[cluster\]"), ("127.0.0.1:1", "needs ANYSHAPE_TOKEN")):
        with pytest.raises(AnyshapeError, match=words):
            launcher.launcher_for(cli.parse(["serve", "--cluster", cluster]), 1 << 30)
