"""The servers that we are timed against. Each is a script in this folder, which takes the port to serve on loopback."""

import os
import socket
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from benchmarks.peers.servers.environments import environment
from tests.serving import Server, wait_for

# What `keep_pages` sets, in the form that reaches a server's own child processes too.
KEEP_PAGES = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve(name: str, model: str) -> Iterator[Server]:
    """The peer of this name, with its model ready, and ended afterwards."""
    python, script = environment(name) / "bin" / "python", Path(__file__).with_name(f"run_{name.lower()}.py")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    # Triton's Python backend links to libpython, which is not on the loader's path for every Python.
    libraries = filter(None, [sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH")])
    variables = os.environ | KEEP_PAGES | {"LD_LIBRARY_PATH": os.pathsep.join(libraries), "PYTHONPATH": ""}
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        process = subprocess.Popen([python, script, str(port)], cwd=folder, stdout=output, stderr=output, env=variables)

        def ready() -> bool:
            assert process.poll() is None, "it ended"
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/v2/models/{model}/ready", trust_env=False).is_success
            return False

        try:
            try:
                wait_for(ready, "its model")
            except AssertionError as error:
                raise RuntimeError(f"{name} did not start: {error}. Its log ends:\n{log.read_text()[-3000:]}") from None
            yield Server(url, process, log)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()
