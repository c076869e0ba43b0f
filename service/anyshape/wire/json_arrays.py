"""Parses a long JSON request, with its inputs' data read by compiled code.

This only ever declines. What is odd or wrong is left to `json_text`, so the rules and their messages are written once.
"""

import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape.graphs import takes_list
from anyshape.wire import json_text
from anyshape_kernels.cpu.json_scan import Scanner
from anyshape_kernels.errors import AnyshapeError
from anyshape_kernels.untyped import Numbers

# From a route's own fields to those of `/v1/execute`.
Nest = Callable[[Any], Any]


def parse(text: np.ndarray, scanner: Scanner, nest: Nest) -> Any:
    """As `nest(json_text.parse(text))`, but an input's data may be `Numbers` in place of lists."""
    return _with_numbers(text, scanner, nest) or nest(json_text.parse(text.tobytes()))


def _with_numbers(text: np.ndarray, scanner: Scanner, nest: Nest) -> Any:
    # The rest is parsed with a string in each array's place, and one that no caller can know.
    stem = secrets.token_hex(16)
    arrays: dict[str, Numbers] = {}
    pieces: list[Any] = []
    done = 0
    for start, end, numbers in scanner.arrays(text):
        arrays[mark := f"{stem}{start}"] = numbers
        pieces += text[done:start].data, f'"{mark}"'.encode()
        done = end
    if not arrays:
        return None
    try:
        request = nest(json_text.parse(b"".join([*pieces, text[done:].data])))
    except AnyshapeError:
        return None
    if isinstance(request, dict) and isinstance(inputs := request.get("inputs"), dict):
        _put_back(arrays, inputs, request.get("op"))
    # One that is left was no input's data: an attribute, say, or a part of a graph, whose id is a hash of its values.
    return None if arrays else request


def _put_back(arrays: dict[str, Numbers], inputs: dict[str, Any], op: Any) -> None:
    """Moves each array whose mark stands for a tensor's data to that place."""
    for name, value in inputs.items():
        if isinstance(value, str) and value in arrays and not (isinstance(op, str) and takes_list(op, name)):
            value = inputs[name] = {"data": value}
        items = value.get("items") if isinstance(value, dict) else value
        for tensor in items if isinstance(items, list) else [value]:
            if isinstance(tensor, dict) and isinstance(mark := tensor.get("data"), str) and mark in arrays:
                tensor["data"] = arrays.pop(mark)
