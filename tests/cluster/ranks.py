"""Servers with ranks, and short ways to ask things of them."""

import os
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest

from anyshape.cluster.launcher import find_mpiexec
from tests.service.calls import ok, tensor
from tests.serving import serve, wait_for

BUDGET = 64 << 20


def needs_mpi():
    if not find_mpiexec():
        pytest.skip("needs the extra 'cluster'")


@contextmanager
def own_server(*flags, env=None):
    """A server with a client, `http`."""
    headers = {"authorization": f"Bearer {env['ANYSHAPE_TOKEN']}"} if "ANYSHAPE_TOKEN" in (env or {}) else {}
    with (
        serve("--device", "cpu", "--threads", 1, *flags, env=env) as server,
        httpx.Client(base_url=server.url, headers=headers, timeout=120, trust_env=False) as server.http,
    ):
        yield server


def dist(mesh, dims_mapping, partial=()):
    return {"mesh": {"shape": mesh}, "dims_mapping": dims_mapping, "partial": list(partial)}


def cut(data, mesh, dims_mapping, partial=(), dtype="float32"):
    return tensor(data, dtype) | {"dist": dist(mesh, dims_mapping, partial)}


def array(fields):
    return np.array(fields["data"], fields["dtype"]).reshape(fields["shape"])


def put(http, name, fields):
    return ok(http.put(f"/v1/tensors/{name}", json=fields))


def get(http, path):
    return array(ok(http.get(f"/v1/tensors/{path}")))


def pids(http):
    return [worker["pid"] for worker in ok(http.get("/v1/info"))["workers"]]


def stat(pid):
    """The fields of /proc/PID/stat from the state on, or none once the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []
    return [] if fields[0] == "Z" else fields


def cpu_seconds(pid):
    return sum(map(int, stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def wait_until_ended(processes):
    wait_for(lambda: not any(map(stat, processes)), "the ranks to end", 20)
