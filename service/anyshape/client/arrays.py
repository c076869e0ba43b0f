"""Turns what callers hold into NumPy arrays and JSON."""

from __future__ import annotations

import ctypes
import math
import reprlib
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from anyshape.client.errors import Invalid
from anyshape_kernels.dims import Sym
from anyshape_kernels.dtypes import ALL, FROM_NUMPY, NUMPY

# A handle, a `Spec`, a number, nested lists, or anything with `__array__` or `__dlpack__`.
TensorLike: TypeAlias = Any

# In a DLTensor, the type code follows the data pointer, the device's two integers and the rank.
_TYPE_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12
_DL_INT, _DL_BFLOAT = 0, 4
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Items(list[Any]):
    """The tensors of a list input, as opposed to the rows of one tensor."""


def is_array_type(kind: type) -> bool:
    return hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")


def as_array(value: Any) -> np.ndarray:
    """Shares the value's memory, unless its bytes are in the wrong order."""
    if type(value) is np.ndarray and value.dtype in FROM_NUMPY:
        return value
    try:
        array = _read(value)
    except (ValueError, TypeError) as error:
        raise Invalid(f"cannot read {reprlib.repr(value)} as an array: {error}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in FROM_NUMPY:
        raise Invalid(f"{reprlib.repr(value)} has dtype {array.dtype}, which is not among {', '.join(ALL)}")
    return array


def _read(value: Any) -> np.ndarray:
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        # A tensor that records gradients refuses to be exported.
        value = value.detach() if hasattr(value, "detach") else value
        with suppress(BufferError, RuntimeError):  # on another device, say, from which __array__ may still copy
            exported = _Exported(value)
            array = np.from_dlpack(exported)
            return array.view(NUMPY["bfloat16"]) if exported.is_bfloat16 else array
    return np.asarray(value)


class _Exported:
    """A DLPack capsule. NumPy refuses bfloat16 in one, so that is relabelled as int16."""

    def __init__(self, source: Any):
        self._capsule = source.__dlpack__()
        code = ctypes.c_uint8.from_address(_capsule_address(self._capsule, b"dltensor") + _TYPE_CODE_OFFSET)
        self.is_bfloat16 = code.value == _DL_BFLOAT
        if self.is_bfloat16:
            code.value = _DL_INT

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def as_json(value: Any) -> Any:
    """An attribute or a bare number, as the API spells it."""
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, np.generic | np.ndarray):
        return as_json(value.tolist())
    if isinstance(value, float):
        return (
            value if math.isfinite(value) else "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        )
    if isinstance(value, list | tuple | range):
        return [as_json(item) for item in value]
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, Sym):
        return str(value)
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    if hasattr(value, "as_json"):
        return value.as_json()
    raise Invalid(f"an attribute cannot be {reprlib.repr(value)}: give numbers, strings, dtypes or lists of them")
