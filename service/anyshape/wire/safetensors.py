"""The safetensors layout: an 8-byte header length, a JSON header, then the tensors' bytes with no gaps.

The safetensors package copies every tensor, and cannot read bfloat16 from memory. This codec copies nothing, and needs
only NumPy and ml_dtypes.
"""

import functools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from anyshape.errors import Malformed, UnsupportedDType
from anyshape_kernels.dtypes import FROM_NUMPY, ITEMSIZE, NUMPY, DType
from anyshape_kernels.errors import Invalid, TooLarge
from anyshape_kernels.wording import brief

PREFIX_BYTES = 8
HEADER_LIMIT = 64 << 20
# Small enough to stay in cache while the HTTP layer handles it. One write of over 2 GiB would fail outright.
SLICE_BYTES = 1 << 20

CODES: dict[DType, str] = {
    "bool": "BOOL",
    "int8": "I8",
    "uint8": "U8",
    "int16": "I16",
    "int32": "I32",
    "int64": "I64",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
}
_DTYPES = {code: dtype for dtype, code in CODES.items()}
_METADATA = "__metadata__"
# A loop sends the same headers again and again, so the last few are remembered if they are small.
_REMEMBERED, _SMALL_TEXT, _FEW_TENSORS = 64, 32 << 10, 64
# What people send in its place, by its first bytes.
_OTHER_FILES = {
    b"\x93NUMPY": "a .npy file",
    b"PK\x03\x04": "a zip archive, as torch.save and numpy.savez write",
    b"version ": "a Git LFS pointer",
}
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

Piece = bytes | memoryview


class Entry(NamedTuple):
    """One tensor, which begins `start` bytes after the header."""

    dtype: DType
    shape: tuple[int, ...]
    start: int
    nbytes: int


class Header(NamedTuple):
    entries: dict[str, Entry]  # in the order of their data
    metadata: dict[str, str]
    data_bytes: int

    def check_length(self, found: int) -> None:
        if found != self.data_bytes:
            raise Malformed(f"the safetensors header describes {self.data_bytes} bytes of data, and {found} follow it")


def header_length(prefix: Piece, total: int | None) -> int:
    """Reads the first eight bytes of a file of `total` bytes, if that is known."""
    length = int.from_bytes(prefix, "little")
    if len(prefix) < PREFIX_BYTES or length > (1 << 32 if total is None else total - PREFIX_BYTES):
        found = f"it begins {bytes(prefix)!r}, which is not the length of a header within it"
        found = next((f"it is {kind}" for start, kind in _OTHER_FILES.items() if prefix[: len(start)] == start), found)
        raise Malformed(f"this is not a whole safetensors file: {found if prefix else 'it is empty'}")
    if length > HEADER_LIMIT:
        raise TooLarge(f"the safetensors header has {length} bytes, and the limit is {HEADER_LIMIT}")
    return length


def parse_header(text: Piece) -> Header:
    try:
        fields = json.loads(str(text, "utf-8"))
    except (ValueError, RecursionError) as error:
        raise Malformed(f"the safetensors header is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise Malformed(f"the safetensors header must be a JSON object, not {brief(fields)}")
    metadata = fields.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise Malformed(f"{_METADATA} must map names to strings, not {brief(metadata)}")

    entries = [(name, _parse_entry(name, field)) for name, field in fields.items()]
    entries.sort(key=lambda item: (item[1].start, item[1].nbytes))
    end = 0
    for name, entry in entries:
        if entry.start != end:
            raise Malformed(f"tensor {brief(name)} begins at byte {entry.start}, but the last one ends at {end}")
        end += entry.nbytes
    return Header(dict(entries), metadata, end)


_parse_small_header = functools.lru_cache(_REMEMBERED)(parse_header)


def _parse_entry(name: str, field: Any) -> Entry:
    match field:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, end]} if name.isprintable() and all(
            type(number) is int and 0 <= number < 1 << 63 for number in (start, end, *shape)
        ):
            pass
        case _:
            needs = "a printable name, a dtype, a shape and two data_offsets"
            raise Malformed(f"tensor {brief(name)} needs {needs}, and has {brief(field)}")
    if code not in _DTYPES:
        message = f"tensor {brief(name)} has dtype {brief(code)}, which is not among {', '.join(_DTYPES)}"
        raise UnsupportedDType(message, field=name)
    dtype = _DTYPES[code]
    # The rank is checked first because a product of a million large numbers takes minutes.
    if len(shape) > 64 or math.prod(shape) * ITEMSIZE[dtype] != end - start:
        found = f"{dtype} {brief(shape)}"
        raise Malformed(f"tensor {brief(name)} is {found}, which does not fill its bytes {start} to {end}")
    return Entry(dtype, tuple(shape), start, end - start)


def unpack(body: Any) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays of a whole file in any buffer, as views of it, and its metadata."""
    view = memoryview(body)
    start = PREFIX_BYTES + header_length(view[:PREFIX_BYTES], len(view))
    text = view[PREFIX_BYTES:start]
    header = _parse_small_header(bytes(text)) if len(text) <= _SMALL_TEXT else parse_header(text)
    header.check_length(len(view) - start)
    data = np.frombuffer(view, np.uint8)[start:]
    arrays = {
        name: data[entry.start : entry.start + entry.nbytes].view(NUMPY[entry.dtype]).reshape(entry.shape)
        for name, entry in header.entries.items()
    }
    return arrays, dict(header.metadata)


def pack(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str] | None = None) -> list[Piece]:
    """The pieces of a file. They are views of the arrays, except where an array is strided."""
    tensors = {}
    for name, array in arrays.items():
        if array.dtype not in FROM_NUMPY:
            raise UnsupportedDType(f"{name} has dtype {array.dtype}, which is not among {', '.join(CODES)}", field=name)
        tensors[name] = (FROM_NUMPY[array.dtype], array.shape, array.ravel().view(np.uint8).data)
    return pack_bytes(tensors, metadata)


def pack_bytes(
    tensors: Mapping[str, tuple[DType, tuple[int, ...], Piece]], metadata: Mapping[str, str] | None = None
) -> list[Piece]:
    """As `pack`, from each tensor's dtype, shape and bytes."""
    described = tuple([(name, dtype, shape, len(data)) for name, (dtype, shape, data) in tensors.items()])
    metadata = metadata or {}
    is_small = len(described) <= _FEW_TENSORS and sum(map(len, metadata.values())) <= _SMALL_TEXT
    head, order = (_small_head if is_small else _head)(described, tuple(metadata.items()))
    return [head, *[tensors[name][2] for name in order]]


def _head(
    tensors: tuple[tuple[str, DType, tuple[int, ...], int], ...], metadata: tuple[tuple[str, str], ...]
) -> tuple[bytes, list[str]]:
    """The bytes before the data, and the tensors' names in the order of their data."""
    fields: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    order, end = [], 0
    # Wide elements first, after a padded header: then every tensor is aligned, as JavaScript's typed arrays need.
    for name, dtype, shape, nbytes in sorted(tensors, key=lambda tensor: -ITEMSIZE[tensor[1]]):
        if name == _METADATA:
            raise Invalid(f"a tensor in a safetensors file cannot be named {_METADATA}")
        fields[name] = {"dtype": CODES[dtype], "shape": shape, "data_offsets": (end, end + nbytes)}
        order.append(name)
        end += nbytes
    text = _to_json(fields).encode()
    text += b" " * (-(PREFIX_BYTES + len(text)) % 64)
    return len(text).to_bytes(PREFIX_BYTES, "little") + text, order


_small_head = functools.lru_cache(_REMEMBERED)(_head)


def slices(pieces: Iterable[Piece]) -> Iterator[memoryview]:
    """The same bytes in parts fit for one write each, none of them empty."""
    for piece in pieces:
        for start in range(0, len(piece), SLICE_BYTES):
            yield memoryview(piece)[start : start + SLICE_BYTES]
