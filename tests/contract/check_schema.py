"""Schemathesis finds no 500, and no reply outside the schema."""

import subprocess
import sys
from pathlib import Path

import pytest

# Not those that expect a request to be accepted or refused: no schema can say which shapes fit, and the server takes
# short forms that the schema leaves out.
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
SEED = 0


@pytest.mark.parametrize(
    "options",
    [
        pytest.param("--exclude-tag ops --phases examples,coverage,fuzzing --max-examples 40", id="general"),
        pytest.param("--include-tag ops --phases fuzzing --max-examples 5", id="typed"),
    ],
)
def test_schemathesis(server, options, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", *options.split()]
    common = f"--checks {CHECKS} --seed {SEED} --generation-database none --suppress-health-check all --warnings off"
    subprocess.run([*command, *common.split(), "--request-timeout", "120"], cwd=tmp_path, check=True, timeout=900)
