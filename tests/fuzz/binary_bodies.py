"""Any body is refused with a short 4xx, or read as the safetensors package reads it."""

import asyncio
import json
from contextlib import suppress

import numpy as np
import safetensors

from anyshape.api.problems import status_of
from anyshape.budget import forget_frames
from anyshape.limits import Limits
from anyshape.service import Service
from anyshape.wire.body import Body
from anyshape.wire.safetensors import CODES, unpack
from anyshape.workers import Caller
from anyshape_kernels.errors import AnyshapeError
from anyshape_kernels.runtime.engine import Engine

_X = b'{"x":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]}}'
_LIST = (
    b'{"x.0":{"dtype":"BOOL","shape":[3],"data_offsets":[0,3]},"x.1":{"dtype":"I16","shape":[0],"data_offsets":[3,3]}}'
)
SEEDS = [
    _X + b'\n{"op":"sum","attrs":{"axis":[0]},"store":{"out":"w"},"device":"cpu"}\n12345678',
    _X + b'\n{"op":"add","inputs":{"y":{"dtype":"int8","shape":[2],"data":[1,"2"]}},"encoding":"base64"}\n12345678',
    _X + b'\n{"op":"add","inputs":{"y":{"dtype":"int8","shape":[3],"base64":"AAEC"}}}\n12345678',
    _LIST + b'\n{"op":"concat","inputs":{"x.2":[[1.5,"NaN"]]}}\n\0\1\2',
    _X + b'\n{"graph":{"inputs":{"x":{"shape":["B",1]}},"nodes":[{"name":"h","op":"add","inputs":{"x":"x","y":'
    b'{"ref":"w"}}}],"outputs":["h"]},"inputs":{"z":{"items":[{"data":[]}]}}}\n12345678',
    len(_X).to_bytes(8, "little") + _X + b"12345678",
]
WORDS = [
    *(f'"{word}"' for word in [*CODES, *CODES.values(), "F8_E5M2", "__metadata__", "items", "graph_id", "dist", "NaN"]),
    *("null", "true", "[]", "{}", "-1", "1e400", "0,", r"\ud800", r"\u0000", ".0", str(2**62), str(2**63)),
]

service = Service(Engine("cpu", threads=1, memory=64 << 20), Limits(wait_seconds=1))
loop = asyncio.new_event_loop()


def framed(data):
    """Three lines are a header, a request and data, so that a mutation need not also mend a length and quoting."""
    if data.count(b"\n") < 2:
        return data
    header, request, rest = data.split(b"\n", 2)
    metadata = json.dumps({"request": request.decode(errors="surrogateescape")}).encode()
    header = header.replace(b"{", b'{"__metadata__":%s,' % metadata, 1)
    return len(header).to_bytes(8, "little") + header + rest


def check(data):
    file = framed(data)
    for read in (as_request, as_upload):
        caller, chunks = Caller(), iter([file[:5], file[5:-3], file[5:][-3:]])

        async def next_chunk(chunks=chunks):
            return next(filter(None, chunks), b"")

        try:
            tensors = loop.run_until_complete(read(caller, Body(next_chunk, len(file) if len(data) % 2 else None)))
            compare(tensors, file)
        except AnyshapeError as error:
            assert 400 <= status_of(error) < 500 and len(error.detail.encode()) < 2000, error
            forget_frames(error)
        service.release(caller)
    with suppress(AnyshapeError):
        unpack(file)


async def as_request(caller, body):
    binary = await service.uploads.binary_request(caller, body)
    tensors = binary.tensors(service.engine.host_pool.take(binary.nbytes))
    await service.uploads.fill(caller, body, binary.header, tensors)
    return tensors


async def as_upload(caller, body):
    tensors = await service.residents.put_file(caller, "", body)
    for name in tensors:
        await service.residents.delete(caller, name)
    return tensors


def compare(tensors, file):
    try:
        expected = dict(safetensors.deserialize(file))
    except safetensors.SafetensorError:  # it is stricter about repeated keys and about text that we ignore
        return
    assert tensors.keys() == expected.keys()
    for name, tensor in tensors.items():
        assert (CODES[tensor.dtype], list(tensor.shape)) == (expected[name]["dtype"], expected[name]["shape"])
        data = np.frombuffer(expected[name]["data"], np.uint8)
        assert tensor.raw().tobytes() == (data != 0 if tensor.dtype == "bool" else data).tobytes()
