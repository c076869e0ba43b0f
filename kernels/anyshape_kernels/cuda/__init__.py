"""Kernels for NVIDIA cards. Importing this package loads neither Numba nor the driver."""

import os
from importlib.util import find_spec

# Numba's own switch: kernels then run as Python threads over host memory.
SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


def available() -> str | None:
    """None if CUDA can be used, else the reason why not."""
    if SIMULATED:
        return None
    if not all(find_spec(package) for package in ("numba_cuda", "cuda", "nvmath")):
        return "the 'cuda' extra is not installed (pip install 'anyshape[cuda]')"
    from anyshape_kernels.cuda.card import unusable

    return unusable()
