import os
import resource
import shutil
import stat
import subprocess
import sys

PROGRAM = """
import ctypes, sys
from anyshape_kernels.runtime.cache import KernelCache
source = "from anyshape_kernels.cpu.jit import kernel\\n@kernel\\ndef kernel(frame):\\n    frame[0] *= 6\\n"
kernel = KernelCache(sys.argv[1]).module(source).kernel
word = ctypes.c_int64(7)
kernel.ctypes(ctypes.pointer(word))
print(word.value, kernel.cache_hits)
"""


def start(directory, **options):
    return subprocess.Popen([sys.executable, "-c", PROGRAM, directory], stdout=subprocess.PIPE, text=True, **options)


def answer_and_hits(process):
    return tuple(map(int, process.communicate(timeout=120)[0].split()))


def test_two_processes_share_a_private_cache_that_survives_damage(tmp_path):
    assert [answer_and_hits(process)[0] for process in (start(tmp_path), start(tmp_path))] == [42, 42]
    assert stat.S_IMODE(os.stat(tmp_path / "kernels").st_mode) == 0o700
    answer_and_hits(start(tmp_path))
    assert answer_and_hits(start(tmp_path)) == (42, 1)

    (code,) = tmp_path.rglob("*.nbc")
    damaged = bytearray(code.read_bytes())
    damaged[200:600] = bytes(400)
    code.write_bytes(damaged)
    assert answer_and_hits(start(tmp_path)) == (42, 0)
    assert answer_and_hits(start(tmp_path)) == (42, 1)


def test_a_full_disk_costs_only_time(tmp_path):
    def allow_only_tiny_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    assert answer_and_hits(start(tmp_path, preexec_fn=allow_only_tiny_files)) == (42, 0)


def test_an_entry_that_cannot_be_written_costs_only_time(tmp_path):
    answer_and_hits(start(tmp_path))
    # Permissions do not bind root, but no one can make a folder where a file is.
    (folder,) = tmp_path.rglob("__pycache__")
    shutil.rmtree(folder)
    folder.touch()
    assert answer_and_hits(start(tmp_path, env=os.environ | {"XDG_CACHE_HOME": str(folder)})) == (42, 0)
