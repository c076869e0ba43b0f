"""These checks need Java, Node.js and Chromium, so plain `pytest` does not collect them. `.ci/clients` runs them."""

import pytest

from tests.serving import serve


@pytest.fixture(scope="session")
def server():
    with serve("--device", "cpu", "--memory", "128MiB", "--run-seconds", 2) as server:
        yield server
        assert "Traceback" not in server.log.read_text()
