"""The image's entry point: `anyshape`, with the kernels that were compiled when the image was built.

Cached machine code serves only the very CPU that Numba was told to compile for, and an image runs on many. So the
image compiles for the standard x86-64 levels, and a container takes the highest that its CPU has.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from llvmlite.binding import get_host_cpu_features

WARM = Path(__file__).with_name("warm")
# What each level adds to the one before, in LLVM's names.
LEVELS = {
    "x86-64-v2": "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}


def targets(present: Mapping[str, bool]) -> list[dict[str, str]]:
    """Numba's settings for each level that a CPU with these features can run, the best last."""
    found, features = [], []
    for level, added in LEVELS.items():
        features += added.split()
        if all(present.get(name) for name in features):
            found.append({"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features)})
    return found or [{}]


def warm_folder(target: Mapping[str, str]) -> Path:
    return WARM / target.get("NUMBA_CPU_NAME", "host")


def seed(source: Path, cache: Path) -> None:
    """Numba will not load from a folder that it cannot write. If this fails, the server compiles, and says why."""
    with contextlib.suppress(OSError):
        (cache / "kernels").mkdir(mode=0o700, parents=True, exist_ok=True)
        for entry in (source / "kernels").iterdir():
            with contextlib.suppress(FileExistsError):
                shutil.copytree(entry, cache / "kernels" / entry.name, copy_function=shutil.copyfile)


def main(arguments: list[str]) -> None:
    runnable = targets(get_host_cpu_features())
    if arguments == ["--build"]:
        for target in runnable:
            subprocess.run(
                ["anyshape", "warm", "--cache-dir", warm_folder(target)], env=os.environ | target, check=True
            )
        return
    if not os.environ.get("NUMBA_CPU_NAME") and not os.environ.get("ANYSHAPE_NATIVE"):
        os.environ.update(runnable[-1])
        seed(warm_folder(runnable[-1]), Path(os.environ["ANYSHAPE_CACHE_DIR"]))
    # In this process's place, so that the server itself gets the container's signals.
    os.execv(sys.executable, [sys.executable, "-m", "anyshape", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
