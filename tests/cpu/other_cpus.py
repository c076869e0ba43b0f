"""Runs tests in a process that compiles for an older CPU."""

import os
import subprocess
import sys


def assert_passes_on(name, features, *selection):
    command = [sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", *selection]
    environment = {**os.environ, "NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
