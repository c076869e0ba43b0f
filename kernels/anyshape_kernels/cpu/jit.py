"""The one set of Numba options that all CPU code is compiled with."""

import os
from collections.abc import Callable
from typing import Any

from numba import cfunc, njit, types

# Python's error model would put a zero test before each division, and a callee left unset inherits fastmath.
OPTIONS = {"error_model": "numpy", "fastmath": False, "_nrt": False}


def kernel(function: Callable[[Any], None]) -> Any:
    """Compiles `void(int64*)` at once, and keeps the machine code beside the source if that is a file."""
    cache = os.path.isfile(function.__code__.co_filename)
    return cfunc(types.void(types.CPointer(types.int64)), cache=cache, **OPTIONS)(function)


def inner(function: Callable[..., Any]) -> Any:
    """For functions that only kernels call."""
    return njit(nogil=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)
