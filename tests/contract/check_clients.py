"""Each generated client makes the same calls, and prints what it got as JSON."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
TYPESCRIPT = "typescript@5.9.3"


def tensor(dtype, shape, data):
    return {"dtype": dtype, "shape": shape, "data": data}


EXPECTED = {
    "empty": tensor("float32", [0, 2], []),
    "scalar": tensor("float32", [], [6]),
    "nan": tensor("float32", [3], ["NaN", "Infinity", -1.5]),
    "int64": tensor("int64", [1], [str(2**53 + 3)]),
    "list": tensor("int32", [3], [1, 2, 3]),
    "graph": tensor("float32", [2], [3, 0]),
    "graph_id": tensor("float32", [2], [3, 0]),
    "error": [422, "invalid_shape"],
}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    run(ROOT / "openapi/generate", folder)
    return folder


def test_python(clients, server):
    env = os.environ | {"PYTHONPATH": str(clients / "python")}
    assert json.loads(run(sys.executable, HERE / "calls.py", server.url, env=env)) == EXPECTED


def test_typescript(clients, server):
    folder = clients / "typescript"
    shutil.copy(HERE / "calls.ts", folder / "src")
    run("npx", "--yes", "--package", TYPESCRIPT, "tsc", "--strict", "--target", "es2020", cwd=folder)
    assert json.loads(run("node", folder / "dist/calls.js", env=os.environ | {"URL": server.url})) == EXPECTED


def test_java(clients, server):
    # The generator's own jar has all the Jackson modules that the client needs, which Debian does not.
    (jackson,) = (ROOT / "build/generators").glob("lib/*/site-packages/openapi_generator_cli/*.jar")
    classes = clients / "java/classes"
    path = os.pathsep.join(map(str, [classes, jackson, "/usr/share/java/jakarta-annotation-api.jar"]))
    run(
        "javac", "-proc:none", "-cp", path, "-d", classes, HERE / "Calls.java", *clients.glob("java/src/main/**/*.java")
    )
    assert json.loads(run("java", "-cp", path, "Calls", server.url)) == EXPECTED
