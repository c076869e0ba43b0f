"""Runs every case file of a conformance folder against live servers: `python .ci/conform.py FOLDER`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.serving import serve

# Compiling takes most of the time, and a server compiles one kernel at a time.
SERVERS = 2


def passes(folder: Path, cases: Path) -> bool:
    with serve("--device", "cpu", "--threads", 1) as server:
        command = [sys.executable, "-B", folder / "checks/conform.py", server.url, cases]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"{cases.name}\n{result.stdout}", end="", flush=True)
    return result.returncode == 0


def main() -> int:
    folder = Path(sys.argv[1])
    files = [
        *sorted(folder.glob("cases/ops/*.jsonl.gz")),
        *folder.glob("cases/*.jsonl.gz"),
        folder / "cases/reports.jsonl",
    ]
    with ThreadPoolExecutor(SERVERS) as pool:
        return not all(list(pool.map(lambda cases: passes(folder, cases), files)))


if __name__ == "__main__":
    sys.exit(main())
