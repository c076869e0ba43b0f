"""Numba decides on its simulator when it is imported, so these tests start a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def python(*arguments, simulated):
    env = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(simulated))}
    done = subprocess.run([sys.executable, *arguments], env=env, cwd=HERE.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    return done


def test_values_in_the_simulator():
    done = python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", HERE / "test_values.py", simulated=True)
    assert "skipped" not in done.stdout


def test_asking_for_a_card_is_quiet_and_loads_no_compiler():
    script = "import sys; from anyshape_kernels import cuda; cuda.available(); assert 'numba' not in sys.modules"
    done = python("-c", script, simulated=False)
    assert not done.stdout + done.stderr
