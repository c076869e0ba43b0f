import os

import pytest

from anyshape_kernels.runtime import machine
from anyshape_kernels.runtime.engine import Engine

INSTALLED = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
GIB = 1 << 30


@pytest.fixture
def contain(tmp_path, monkeypatch):
    """Sets the control files of a container on a host with 64 cores."""
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def version_1(quota, memory):
    return {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": memory}


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [
        ({}, 64, INSTALLED),
        ({"cpu.max": "max 100000", "memory.max": "max"}, 64, INSTALLED),
        ({"cpu.max": "250000 100000", "memory.max": GIB}, 3, GIB),
        ({"cpu.max": "10000 100000"}, 1, INSTALLED),
        ({"cpu.max": "12800000 100000", "memory.max": 2 * INSTALLED}, 64, INSTALLED),
        (version_1(400000, GIB), 4, GIB),
        (version_1(-1, 9223372036854771712), 64, INSTALLED),
    ],
)
def test_limits_are_read_from_either_version_of_cgroups(contain, files, cores, memory):
    contain(files)
    assert (machine.cores(), machine.memory()) == (cores, memory)


def test_the_engine_follows_them(contain):
    contain({"cpu.max": "100000 100000", "memory.max": 2 * GIB})
    engine = Engine("cpu")
    engine.close()
    assert engine.host_pool.limit == 1536 << 20
    assert engine.describe()["devices"][0]["threads"] == 1
