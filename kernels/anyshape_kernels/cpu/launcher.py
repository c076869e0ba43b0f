"""The way from Python into a tape: a compiled built-in function, since a call by ctypes outlasts a small op."""

import ctypes
import functools
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cfunc, types

from anyshape_kernels.compiler.loops import Fault
from anyshape_kernels.cpu.jit import OPTIONS, inner
from anyshape_kernels.cpu.step import FAULT, OFFENDER
from anyshape_kernels.cpu.tape import ADDRESSES, FAILED_STEP, STOP, TAPE, TEAM, is_brief, run_tape
from anyshape_kernels.cpu.threading_primitives import Words, stack_words, words_at
from anyshape_kernels.runtime.target import Failure, Launcher

METH_FASTCALL = 0x80
PY_BUFFER_WORDS = 10
# A launcher is bound to a tuple. Its first item is the bytes of three addresses, and its second reads a status.
TAPE_ADDRESS, TEAM_ADDRESS, NONE_ADDRESS = range(3)


def c_api(name: str, arguments: int, result: Any = types.int64) -> Any:
    """A function of Python's C API, with each object as its address."""
    return types.ExternalFunction(name, result(*[types.int64] * arguments))


tuple_item, bytes_of, new_bytes = (
    c_api("PyTuple_GetItem", 2),
    c_api("PyBytes_AsString", 1),
    c_api("PyBytes_FromStringAndSize", 2),
)
list_size, list_item, as_word = c_api("PyList_Size", 1), c_api("PyList_GetItem", 2), c_api("PyLong_AsLongLong", 1)
get_buffer, release_buffer = c_api("PyObject_GetBuffer", 3, types.int32), c_api("PyBuffer_Release", 1, types.void)
allocate, free, no_memory = c_api("PyMem_Malloc", 1), c_api("PyMem_Free", 1, types.void), c_api("PyErr_NoMemory", 0)
release_gil, take_gil = c_api("PyEval_SaveThread", 0), c_api("PyEval_RestoreThread", 1, types.void)
keep, drop, call_with = (
    c_api("Py_IncRef", 1, types.void),
    c_api("Py_DecRef", 1, types.void),
    c_api("PyObject_CallOneArg", 2),
)


def builtin(function: Callable[[int, Any, int], int]) -> Any:
    """As `jit.kernel`, for a function that Python calls with what it is bound to, its arguments and their count."""
    signature = types.int64(types.int64, Words, types.int64)
    return cfunc(signature, cache=os.path.isfile(function.__code__.co_filename), **OPTIONS)(function)


@inner
def launch(bound: int, addresses: int, stop: int) -> int:
    """`Launcher.__call__`. It gives 0 where Python has an exception to raise."""
    fixed = words_at(bytes_of(tuple_item(bound, 0)))
    none, count, flag = fixed[NONE_ADDRESS], list_size(addresses), 0
    if stop != none:
        view = stack_words(PY_BUFFER_WORDS)
        if get_buffer(stop, view, 0):
            return 0
        flag = words_at(view)[0]
        release_buffer(view)
    run_address = allocate(8 * (ADDRESSES + count))
    if not run_address:
        return no_memory()
    run = words_at(run_address)
    run[FAULT], run[TAPE], run[TEAM], run[STOP] = 0, fixed[TAPE_ADDRESS], fixed[TEAM_ADDRESS], flag
    for k in range(count):
        run[ADDRESSES + k] = as_word(list_item(addresses, k))

    thread = 0 if is_brief(run[TAPE]) else release_gil()
    run_tape(run)
    if thread:
        take_gil(thread)

    if run[FAULT]:
        status = new_bytes(run_address, 8 * TAPE)
        result = call_with(tuple_item(bound, 1), status) if status else 0
        drop(status)
    else:
        keep(result := none)
    free(run_address)
    return result


class MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(MethodDef), ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@functools.cache  # it must outlive every function made from it
def method_def(code: int) -> MethodDef:
    return MethodDef(b"launch", code, METH_FASTCALL, None)


def launcher(code: int, team: np.ndarray, tape: np.ndarray, faults: Sequence[Sequence[Fault]]) -> Launcher:
    """`code` is the address of a `builtin` that calls `launch`."""

    def failure(status: bytes) -> Failure:
        words = memoryview(status).cast("q")
        return Failure(faults[words[FAILED_STEP]][words[FAULT] - 1], words[OFFENDER])

    fixed = struct.pack("3q", tape.ctypes.data, team.ctypes.data, id(None))
    return new_builtin(method_def(code), (fixed, failure, tape, team), None)
