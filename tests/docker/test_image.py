"""What can be checked of the images without building them."""

import importlib.util
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from anyshape import warm
from anyshape_kernels.program import Program

ROOT = Path(__file__).parents[2]
spec = importlib.util.spec_from_file_location("start", ROOT / "docker/start.py")
start = importlib.util.module_from_spec(spec)
spec.loader.exec_module(start)

KERNEL = """
import sys
from anyshape_kernels.runtime.cache import KernelCache
source = "from anyshape_kernels.cpu.jit import kernel\\n@kernel\\ndef kernel(frame):\\n    frame[0] *= 6\\n"
print(KernelCache(sys.argv[1]).module(source).kernel.cache_hits)
"""


def test_the_pins_meet_the_projects_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [line for file in ROOT.glob("docker/requirements*.txt") for line in file.read_text().splitlines()]
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for needed in map(Requirement, project["dependencies"] + project["optional-dependencies"]["cuda"]):
        assert pins[canonicalize_name(needed.name)] in needed.specifier


@pytest.mark.parametrize(
    ("absent", "level"), [("", "x86-64-v4"), ("avx512vl", "x86-64-v3"), ("fma", "x86-64-v2"), ("popcnt", None)]
)
def test_a_container_takes_no_feature_that_its_cpu_lacks(absent, level):
    present = {name: name != absent for added in start.LEVELS.values() for name in added.split()}
    best = start.targets(present)[-1]
    assert best.get("NUMBA_CPU_NAME") == level
    assert all(present[name] for name in best.get("NUMBA_CPU_FEATURES", "").replace(",", "").split("+")[1:])


def test_seeded_kernels_are_loaded_only_for_the_cpu_they_were_compiled_for(tmp_path):
    def hits(folder, env):
        return int(subprocess.check_output([sys.executable, "-c", KERNEL, folder], env=os.environ | env))

    generic = {"NUMBA_CPU_NAME": "generic"}
    assert hits(tmp_path / "image", generic) == 0
    for _ in range(2):
        start.seed(tmp_path / "image", tmp_path / "volume")
    assert hits(tmp_path / "volume", generic) == 1
    assert hits(tmp_path / "volume", {}) == 0
    assert len(list((tmp_path / "volume/kernels").iterdir())) == 2


def test_every_call_of_the_warm_set_has_kernels(engine):
    for op, inputs, attrs in warm.calls():
        assert engine.explain(Program.of_op(op, {name: name for name in inputs}, attrs), inputs)["kernels"]
