"""How CPU code is compiled: one set of Numba options, and one form of entry point."""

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


def inner(function: Callable[..., Any], forceinline: bool = False) -> Any:
    """For functions that only kernels call."""
    return njit(nogil=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=forceinline, **OPTIONS)(
        function
    )


def inlined(function: Callable[..., Any]) -> Any:
    """For those that have one caller, and so many arguments that a call would cost as much as a small task."""
    return inner(function, forceinline=True)


def kernel_source(function: Any, *literals: str | int) -> str:
    """A kernel that hands its frame and `literals` to a compiled function."""
    name = function.__name__
    return (
        f"from {function.__module__} import {name}\n"
        "from anyshape_kernels.cpu.jit import kernel\n\n\n"
        f"@kernel\ndef kernel(frame):\n    {name}({', '.join(['frame', *map(repr, literals)])})\n"
    )
