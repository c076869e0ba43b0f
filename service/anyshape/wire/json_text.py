"""Parses JSON as people and their editors save it."""

import json
import re
from functools import partial
from typing import Any

import numpy as np
from pydantic_core import from_json

from anyshape import limits
from anyshape.errors import Malformed
from anyshape.wire.safetensors import PREFIX_BYTES
from anyshape_kernels.wording import brief

_COMMA, _BRACKET, _COLON = b",[:"
_PART = 1 << 20


def parse(text: bytes, what: str = "the body") -> Any:
    """Takes UTF-8, 16 or 32, with or without a byte order mark. Integers stay exact, and a bare NaN is a number."""
    try:
        encoding = json.detect_encoding(text)
        return from_json(text if encoding == "utf-8" else text.decode(encoding), cache_strings="keys")
    except ValueError as error:
        raise Malformed(f"{what} {_fault(text, error)}") from None


def _fault(text: bytes, error: ValueError) -> str:
    if not text.strip():
        return "is empty, and must be JSON"
    if text[PREFIX_BYTES - 3 : PREFIX_BYTES + 1] == b"\0\0\0{":
        return "is a safetensors file, which goes to /v1/execute/binary or POST /v1/tensors; this route reads JSON"
    if "recursion" in str(error):
        return f"is nested more than {limits.NESTING} deep"
    try:
        text = text.decode(json.detect_encoding(text)).encode()
    except UnicodeDecodeError as undecodable:
        return f"is not UTF-8 text: byte {undecodable.start} is {text[undecodable.start]:#x}; save it as UTF-8"
    return f"is not valid JSON: {error}{_excerpt(text, str(error))}"


def _excerpt(text: bytes, message: str) -> str:
    """Shows the comment, fence or odd quote at the place that the parser names."""
    if not (place := re.search(r"line (\d+) column (\d+)", message)):
        return ""
    line, column = int(place[1]), max(0, int(place[2]) - 1)
    start = re.match(rb"(?:[^\n]*+\n){0,%d}+" % (line - 1), text).end() + column  # type: ignore[union-attr]
    return f", at {brief(text[start : start + 20].decode(errors='ignore'))}"


def memory_to_parse(text: bytes | np.ndarray) -> int:
    """A bound on the Python objects and arrays that `text` becomes: a few bytes of it can take a hundred."""
    count = text.count if isinstance(text, bytes) else partial(_count, text)
    return 2 * len(text) + 64 * count(_COMMA) + 96 * count(_BRACKET) + 256 * count(_COLON)


def _count(text: np.ndarray, byte: int) -> int:
    """NumPy compares a vector at a time, where `bytes.count` takes each byte in turn."""
    return sum(int(np.count_nonzero(text[start : start + _PART] == byte)) for start in range(0, len(text), _PART))
