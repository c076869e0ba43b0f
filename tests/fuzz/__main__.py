"""Fuzzes one of our parsers: `python -m tests.fuzz binary_bodies -max_total_time=600`. Needs atheris.

Further arguments are libFuzzer's. A failing input is saved as crash-HASH, and naming that file replays it.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import atheris

name, *arguments = sys.argv[1:]
with atheris.instrument_imports(include=["anyshape", "anyshape_kernels"]):
    harness = importlib.import_module(f"tests.fuzz.{name}")

with tempfile.TemporaryDirectory() as folder:
    corpus, words = Path(folder, "corpus"), Path(folder, "words")
    corpus.mkdir()
    for index, seed in enumerate(harness.SEEDS):
        (corpus / str(index)).write_bytes(seed)
    words.write_text(
        "".join('"' + "".join(rf"\x{byte:02x}" for byte in word.encode()) + '"\n' for word in harness.WORDS)
    )
    inputs = [] if any(not argument.startswith("-") for argument in arguments) else [str(corpus)]
    atheris.Setup([name, f"-dict={words}", "-timeout=120", *arguments, *inputs], harness.check)
    atheris.Fuzz()
