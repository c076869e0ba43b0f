"""A virtual environment for each serving peer, since their dependencies conflict with ours and with each other's."""

import os
import subprocess
import sys
import venv
from pathlib import Path

# The first of each is the peer itself.
REQUIREMENTS = {
    "Triton": ["nvidia-pytriton==0.7.0"],
    "KServe": ["kserve==0.21.0"],
    "MLServer": [
        "mlserver==1.7.1",
        # The quicker of uvicorn's parsers, which KServe has too.
        "httptools",
        # These must be of one release, and pip does not find one unaided.
        "opentelemetry-sdk==1.34.1",
        "opentelemetry-instrumentation-fastapi==0.55b1",
        "opentelemetry-instrumentation-grpc==0.55b1",
    ],
    "tritonclient": ["tritonclient[http]==2.76.0"],
}


def versions() -> str:
    return ", ".join(pinned[0].replace("==", " ") for pinned in REQUIREMENTS.values())


def environment(name: str) -> Path:
    """Its folder. It is made on first use, and again if it was left unfinished or for other versions."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "anyshape-peers", name)
    record, wanted = folder / "installed.txt", "\n".join([sys.version, *REQUIREMENTS[name]])
    if record.exists() and record.read_text() == wanted:
        return folder
    print(f"Installing {name} in {folder}", file=sys.stderr)
    venv.create(folder, clear=True, symlinks=True, with_pip=True)
    # Isolated, or pip would count what is on PYTHONPATH as installed.
    command = [folder / "bin" / "python", "-I", "-m", "pip", "install", "--quiet", *REQUIREMENTS[name]]
    pip = subprocess.run(command, capture_output=True, text=True)
    if pip.returncode:
        raise RuntimeError(f"{name} could not be installed. pip's output ends:\n{pip.stderr[-3000:]}")
    record.write_text(wanted)
    return folder
