"""Any text reads the same with the scanner as without: the same tensors bit for bit, or the same refusal."""

import functools

import numpy as np

from anyshape.graphs import Graphs
from anyshape.requests import Requests
from anyshape.wire import json_arrays, json_text
from anyshape_kernels.cpu.json_scan import LEAST_VALUES, Scanner, room_for
from anyshape_kernels.dtypes import NUMPY
from anyshape_kernels.errors import AnyshapeError
from anyshape_kernels.runtime.cache import KernelCache
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.untyped import Untyped

# `check` puts this in the place of each #, so that a short input holds long arrays.
FILLER = b"1," * LEAST_VALUES
SEEDS = [
    b'{"op": "assign", "inputs": {"x": [#-0, -0.0, 1.5e-3, 9007199254740993, 7.038531e-26, 0.10000000149011612]}}',
    b'{"op":"add","inputs":{"x":{"dtype":"int8","data":[[[#2],[#3.0]] , [ [#4],\n[#-5]]]},"y":{"data":[#1E+2]}}}',
    b'{"op": "concat", "inputs": {"x": [[#1], [#2.5]]}, "attrs": {"axis": 0}}',
    b'{"op": "concat", "inputs": {"x": {"items": [{"data": [#1]}, {"dtype": "bool", "data": [#0]}]}}}',
    b'\xef\xbb\xbf{"op": "concat", "inputs": {"x": [{"data": [#1]}, [#2], {"shape": [513, 1], "data": [#300]}]}}',
    b'{"op": "assign", "store": {"out": "\\":[#1]\\\\"}, "inputs": {"x": [#1], "y": [#2], "y": [#3]}}',
    b'{"op": "reshape", "inputs": {"x": [#1]}, "attrs": {"shape": [#1]}}',
    b'{"graph": {"nodes": [{"name": "n", "op": "add", "inputs": {"x": "x", "y": [#1]}}], "outputs": ["n"]},'
    b' "inputs": {"x": [#0.5]}}',
]
WORDS = ["#", "[#1]", '"data":', '"items":', "NaN", '"Infinity"', "true", "null", "e308", "e-308", str(2**63), '\\"']


@functools.cache
def scanner():
    return Scanner(KernelCache())


def in_room(text):
    """With digits behind it, which the scanner must not take for the text's."""
    room = room_for(len(text) + 1)
    room.base[:] = ord("1")
    room[: len(text)] = np.frombuffer(text, np.uint8)
    return room[: len(text)]


def or_refusal(work):
    try:
        return work()
    except AnyshapeError as error:
        return type(error), error.detail, error.field


def contents(given):
    if isinstance(given, Untyped):
        return (
            given.kind,
            given.shape,
            [or_refusal(lambda dtype=dtype: given.typed(dtype).tobytes()) for dtype in NUMPY],
        )
    return given.dtype, given.shape, hasattr(given, "raw") and given.raw().tobytes()


def summary(fields):
    request = Requests(Graphs(Pool(1 << 30))).to_execute(fields)
    tensors = {name: contents(given) for name, given in request.bindings.given.items()}
    return repr(request.program.calls), request.echo, request.store, request.bindings.refs, tensors


def check(data):
    text = data.replace(b"#", FILLER)
    expected = or_refusal(lambda: summary(json_text.parse(text)))
    assert or_refusal(lambda: summary(json_arrays.parse(in_room(text), scanner(), lambda fields: fields))) == expected
    assert json_text.memory_to_parse(in_room(text)) == json_text.memory_to_parse(text)
