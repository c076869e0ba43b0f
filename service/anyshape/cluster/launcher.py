"""Where ranks come from: a job that the server starts on this machine, or one that the user starts anywhere."""

from __future__ import annotations

import argparse
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from anyshape.cluster.link import resolve
from anyshape_kernels.errors import AnyshapeError
from anyshape_kernels.runtime import machine

# MPICH's other launcher listens on a port.
_MPIEXEC = "mpiexec.gforker"
_SHARED_MEMORY_ONLY = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm"}
NEEDS_EXTRA = "a cluster needs the 'cluster' extra: pip install 'anyshape[cluster]'"


def find_mpiexec() -> str | None:
    """A virtual environment's programs need not be on PATH."""
    folders = [str(Path(sys.executable).parent), sysconfig.get_path("scripts"), *os.get_exec_path()]
    return shutil.which(_MPIEXEC, path=os.pathsep.join(folders)) if find_spec("mpi4py") else None


class UserLauncher:
    """Listens at an address for the ranks of `anyshape worker`."""

    is_local = False

    def __init__(self, address: str, token: str):
        if not token:
            raise AnyshapeError(f"--cluster {address} needs ANYSHAPE_TOKEN, set alike for the server and its workers")
        self.token, self._listener = token, _listen(address)

    def start(self) -> socket.socket:
        """The socket that the ranks will call."""
        return self._listener

    def has_ended(self) -> bool:
        return False

    def joined(self) -> None:
        """The listener stays, for the user's next job."""

    def stop(self) -> None:
        """The ranks end when their links are cut."""

    def close(self) -> None:
        if self._listener.family == socket.AF_UNIX:
            Path(self._listener.getsockname()).unlink(missing_ok=True)
        self._listener.close()


class LocalLauncher:
    """Runs `mpiexec` as a child. The ranks call a Unix socket in a private folder, which goes once they have joined."""

    is_local = True

    def __init__(self, count: int, flags: list[str]):
        if not (mpiexec := find_mpiexec()):
            raise AnyshapeError(NEEDS_EXTRA)
        self.token = secrets.token_urlsafe(24)
        # -P keeps files in the current folder from hiding modules.
        self._command = [mpiexec, "-n", str(count), sys.executable, "-P", "-m", "anyshape", "worker", *flags]
        self._environment = os.environ | _SHARED_MEMORY_ONLY | {"ANYSHAPE_TOKEN": self.token}
        if count > machine.cores():
            # A rank that spins in a collective would otherwise keep its core from the rank that it waits for.
            self._environment["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"
        self._job: subprocess.Popen[bytes] | None = None
        self._listener: socket.socket | None = None
        self._folder = ""

    def start(self) -> socket.socket:
        self._folder = tempfile.mkdtemp(prefix="anyshape-")
        address = os.path.join(self._folder, "ranks")
        self._listener = _listen(address)
        self._job = subprocess.Popen(
            [*self._command, f"--cluster={address}", "--wait-seconds=0"],
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__,
            env=self._environment,
            start_new_session=True,  # Ctrl-C is for the server, which first finishes its requests
        )
        return self._listener

    def has_ended(self) -> bool:
        return not self._job or self._job.poll() is not None

    def joined(self) -> None:
        if self._listener:
            self._listener.close()
            shutil.rmtree(self._folder, ignore_errors=True)
        self._listener = None

    def stop(self) -> None:
        self.joined()
        if self._job:
            # Left alone, the launcher takes seconds to end the other ranks.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._job.pid, signal.SIGKILL)
            self._job.wait()
        self._job = None

    def close(self) -> None:
        self.stop()


def launcher_for(options: argparse.Namespace, memory: int) -> LocalLauncher | UserLauncher:
    """Local ranks get equal shares of the server's `memory`."""
    kind, _, count = options.cluster.partition(":")
    if kind != "local":
        return UserLauncher(options.cluster, options.token)
    share = max(memory // int(count), 1 << 20)
    flags = {"device": options.device, "threads": options.threads, "cache-dir": options.cache_dir, "memory": share}
    return LocalLauncher(int(count), [f"--{name}={value}" for name, value in flags.items() if value])


def _listen(address: str) -> socket.socket:
    family, resolved = resolve(address)
    try:
        return socket.create_server(resolved, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise AnyshapeError(f"cannot listen for ranks at {address}: {error.strerror or error}") from None
