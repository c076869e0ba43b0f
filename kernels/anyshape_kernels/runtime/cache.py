"""Generated modules, kept on disk under the hash of their source and of the library code that they call."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import logging
import os
import re
import shutil
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from numba.core.registry import cpu_target

from anyshape_kernels.errors import TooLarge
from anyshape_kernels.interrupts import checkpoint

# Numba never unloads machine code, so the count is what bounds its memory.
LOADED_LIMIT = 20_000
DISK_LIMIT = 20_000
PRUNE_EVERY = 64
LOCK_SECONDS = 20

PACKAGE = Path(__file__).parents[1]
TARGET_IMPORT = re.compile(r"^from anyshape_kernels\.((?:cpu|cuda)[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

log = logging.getLogger("anyshape.kernels")
_compiling = threading.RLock()
_loaded: dict[str, ModuleType] = {}


def default_directory() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ANYSHAPE_CACHE_DIR") or caches / "anyshape")


def imported_files(source: str) -> list[Path]:
    files = []
    for module, names in TARGET_IMPORT.findall(source):
        path = PACKAGE.joinpath(*module.split("."))
        files += [path.with_suffix(".py"), path / "__init__.py"]
        if path.is_dir():
            files += [path / f"{name}.py" for name in re.findall(r"\w+", names)]
    return [file for file in files if file.is_file()]


@functools.cache
def library_text(files: tuple[Path, ...]) -> str:
    """A digest of these files and all that they import, since Numba notices a change only in the kernel's own file."""
    texts: dict[Path, str] = {}
    pending = list(files)
    while pending:
        if (file := pending.pop()) not in texts:
            texts[file] = file.read_text()
            pending += imported_files(texts[file])
    return hashlib.sha256("".join([compiler(), *sorted(texts.values())]).encode()).hexdigest()


@functools.cache
def compiler() -> str:
    """Numba would number the code for several CPUs within one entry, where two hosts could take the same number."""
    return f"{version('numba')} {sys.implementation.cache_tag} {cpu_target.target_context.codegen().magic_tuple()}"


class KernelCache:
    """A cache that cannot be used (unwritable, full, open to other users) costs time and nothing else."""

    def __init__(self, directory: Path | str | None = None):
        self.directory = self._private(Path(directory) if directory else default_directory())
        self._written = 0

    def name(self, source: str) -> str:
        library = library_text(tuple(imported_files(source)))
        return "anyshape_" + hashlib.sha256((library + source).encode()).hexdigest()[:32]

    def module(self, source: str) -> ModuleType:
        """Runs `source` as a module, once in a process."""
        if module := _loaded.get(source):
            return module
        with _compiling:
            if source not in _loaded:
                checkpoint()
                if len(_loaded) >= LOADED_LIMIT:
                    raise TooLarge(f"this needs a new kernel, and the limit of {LOADED_LIMIT} in a process is reached")
                _loaded[source] = self._load(self.name(source), source)
            return _loaded[source]

    def read(self, name: str) -> bytes | None:
        """What `write` kept under this name, if it is still whole."""
        try:
            stored = (self.directory / name).read_bytes() if self.directory else b""
        except OSError:
            return None
        return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else None

    def write(self, name: str, content: bytes) -> None:
        if self.directory:
            with contextlib.suppress(OSError):
                self._replace(self.directory / name, hashlib.sha256(content).digest() + content)

    def _load(self, name: str, source: str) -> ModuleType:
        if self.directory:
            path = self.directory / name / "kernel.py"
            try:
                with one_at_a_time(path.parent):
                    self._verify(path, source)
                    module = run_module(name, source, str(path))
                    self._seal(path)
                return module
            except OSError as error:
                log.warning("the kernel cache is not being used: %s", error)
        return run_module(name, source, f"<{name}>")

    def _verify(self, path: Path, source: str) -> None:
        """Numba would run damaged machine code, so an entry that does not match its seal is compiled anew."""
        # Where it cannot write, Numba refuses even to load, and not with an OSError.
        (path.parent / "__pycache__").mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent / "__pycache__").close()
        if not path.exists() or path.read_bytes() != source.encode():
            self._replace(path, source.encode())
        if self.read(f"{path.parent.name}/seal") != digest(compiled := compiled_files(path)):
            for file in compiled:
                file.unlink(missing_ok=True)

    def _seal(self, path: Path) -> None:
        if self.read(name := f"{path.parent.name}/seal") != (seal := digest(compiled_files(path))):
            self.write(name, seal)

    def _replace(self, path: Path, content: bytes) -> None:
        """Whole or not at all, as another server may be reading."""
        self._written += 1
        if self.directory and self._written % PRUNE_EVERY == 0:
            prune(self.directory)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            try:
                file.write(content)
                file.flush()
                os.replace(file.name, path)
            except OSError:
                os.unlink(file.name)
                raise

    @staticmethod
    def _private(parent: Path) -> Path | None:
        directory = parent / "kernels"
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = directory.stat()
            if status.st_uid != os.getuid():
                raise PermissionError(f"{directory} belongs to another user")
            if stat.S_IMODE(status.st_mode) != 0o700:
                directory.chmod(0o700)
        except OSError as error:
            log.warning("the kernel cache is not being used: %s", error)
            return None
        return directory


@contextlib.contextmanager
def one_at_a_time(entry: Path) -> Iterator[None]:
    """The ranks of a machine want the same kernels at the same moment: one compiles, and the others then load.

    The wait is bounded, since the holder may have been suspended. Compiling twice is only slower.
    """
    entry.mkdir(parents=True, exist_ok=True)
    folder, deadline = os.open(entry, os.O_RDONLY), time.monotonic() + LOCK_SECONDS
    try:
        with contextlib.suppress(OSError):  # some file systems have no locks
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
        yield
    finally:
        os.close(folder)


def run_module(name: str, source: str, filename: str) -> ModuleType:
    # Numba finds a cached function's globals by the name of its module.
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = filename
    exec(compile(source, filename, "exec"), module.__dict__)
    return module


def compiled_files(path: Path) -> list[Path]:
    return sorted(path.parent.glob("__pycache__/*.nb[ic]"))


def digest(files: list[Path]) -> bytes:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def prune(directory: Path) -> None:
    """Keeps the newest entries."""
    with contextlib.suppress(OSError):
        for entry in sorted(directory.iterdir(), key=os.path.getmtime)[:-DISK_LIMIT]:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
