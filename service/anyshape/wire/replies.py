"""Writes results as JSON or as safetensors, in pieces that are sent one after another."""

import binascii
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import orjson

from anyshape.wire.safetensors import Piece, pack_bytes
from anyshape_kernels.dtypes import HALVES, ITEMSIZE, NUMPY, DType
from anyshape_kernels.tensor import Tensor

# How JSON holds a tensor's data.
Form = Literal["data", "base64"]

# orjson holds the GIL, so a large tensor is written this many values at a time.
CHUNK = 3 << 14
_CHARS_PER_VALUE = {1: 6, 2: 16, 4: 20, 8: 25}
# Stands for a tensor's data. orjson escapes this byte wherever else it occurs.
_HOLE = b"\0"
# The one float32 whose shortest text, read as a float64 and then rounded, gives its neighbour.
_MISREAD = np.uint32(0x15AE43FD).view(np.float32)


def describe(results: Mapping[str, Any], more: Callable[[str], dict[str, Any]] = lambda name: {}) -> dict[str, Any]:
    """Each result's dtype, shape and any layout as the API's JSON, with `more` fields by its flat name."""

    def one(name: str, result: Any) -> dict[str, Any]:
        return _fields(result) | more(name)

    return {
        name: {"items": [one(f"{name}.{index}", item) for index, item in enumerate(result)]}
        if isinstance(result, list)
        else one(name, result)
        for name, result in results.items()
    }


def _fields(result: Any) -> dict[str, Any]:
    fields = {"dtype": result.dtype, "shape": result.shape}
    if layout := getattr(result, "layout", None):
        fields["dist"] = layout.as_json()
    return fields


def nbytes_of(spec: Any) -> int:
    """For a tensor, or a spec with no symbols."""
    return math.prod(spec.shape) * ITEMSIZE[spec.dtype]


def text_bytes(spec: Any, form: Form) -> int:
    """A bound on the memory that writing this tensor takes."""
    if form == "data":
        return nbytes_of(spec) // ITEMSIZE[spec.dtype] * _CHARS_PER_VALUE[ITEMSIZE[spec.dtype]]
    return nbytes_of(spec) * 4 // 3 + 4


def cost(tensor: Tensor, form: Form) -> int:
    """The time that writing this tensor takes, as bytes that a kernel would move meanwhile."""
    return 4 * text_bytes(tensor, form)


def write_outputs(
    outputs: Mapping[str, Any], sent: Mapping[str, Tensor], refs: Mapping[str, str], more: dict[str, Any], form: Form
) -> list[Piece]:
    """The reply to `execute`. By flat name, `sent` has the outputs whose data it carries and `refs` those stored."""
    holes: list[Tensor] = []

    def fields(name: str) -> dict[str, Any]:
        if name in refs:
            return {"ref": refs[name]}
        if name not in sent:
            return {}
        holes.append(sent[name])
        return {form: orjson.Fragment(_HOLE)}

    return _fill(orjson.dumps({"outputs": describe(outputs, fields), **more}), holes, form)


def response(outputs: Mapping[str, Any], refs: Mapping[str, str], more: dict[str, Any]) -> str:
    """The JSON of a binary reply, which holds no data."""
    return b"".join(write_outputs(outputs, {}, refs, more, "data")).decode()


def write_binary(response: str, sent: Mapping[str, Tensor]) -> list[Piece]:
    tensors = {name: (tensor.dtype, tensor.shape, tensor.raw().data) for name, tensor in sent.items()}
    return pack_bytes(tensors, {"response": response})


def write_tensor(tensor: Tensor, form: Form) -> list[Piece]:
    text = orjson.dumps(_fields(tensor) | {form: orjson.Fragment(_HOLE)})
    return _fill(text, [tensor], form)


def _fill(text: bytes, holes: list[Tensor], form: Form) -> list[Piece]:
    first, *others = text.split(_HOLE)
    pieces: list[Piece] = [first]
    for tensor, after in zip(holes, others):
        pieces += _base64(tensor.raw()) if form == "base64" else _array(tensor.raw(), tensor.dtype)
        pieces.append(after)
    return pieces


def _base64(raw: np.ndarray) -> Iterator[Piece]:
    yield b'"'
    step = 16 * CHUNK  # a multiple of 3, so that only the last part is padded
    for start in range(0, len(raw), step):
        yield binascii.b2a_base64(raw[start : start + step].data, newline=False)
    yield b'"'


def _array(raw: np.ndarray, dtype: DType) -> Iterator[Piece]:
    values = raw.view(NUMPY[dtype])
    yield b"["
    for start in range(0, len(values), CHUNK):
        chunk = values[start : start + CHUNK]
        exact = _exact(chunk.astype(np.float32) if dtype in HALVES else chunk)
        yield b"," * (start > 0) + memoryview(orjson.dumps(exact, option=orjson.OPT_SERIALIZE_NUMPY))[1:-1]
    yield b"]"


def _exact(values: np.ndarray) -> np.ndarray | list[Any]:
    """The values, with those replaced that a JSON number would not carry to every reader."""
    if values.dtype == np.int64:
        awkward = (values > 1 << 53) | (values < -(1 << 53))
    elif values.dtype.kind == "f":
        awkward = ~np.isfinite(values) | (np.abs(values) == _MISREAD)
    else:
        return values
    if not awkward.any():
        return values
    exact = list(values)
    for index, value in zip(np.flatnonzero(awkward).tolist(), values[awkward].tolist()):
        if isinstance(value, int):
            exact[index] = str(value)
        elif math.isfinite(value):
            exact[index] = value
        else:
            exact[index] = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return exact
