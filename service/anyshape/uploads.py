"""Reads bodies into memory that the budget has granted first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from anyshape.budget import Budget
from anyshape.errors import Malformed
from anyshape.limits import REQUEST_TENSORS
from anyshape.names import check_name
from anyshape.repeats import Repeat
from anyshape.requests import Request, Requests
from anyshape.wire import json_arrays, json_text
from anyshape.wire.body import Body
from anyshape.wire.json_tensors import check_as_said, check_shape, normalise_bools
from anyshape.wire.safetensors import PREFIX_BYTES, Header, header_length, parse_header
from anyshape.workers import Caller, Workers
from anyshape_kernels.cpu.json_scan import Scanner, room_for
from anyshape_kernels.errors import TooLarge
from anyshape_kernels.runtime.cache import KernelCache
from anyshape_kernels.runtime.memory import Block, size_class
from anyshape_kernels.runtime.recent import Recent
from anyshape_kernels.tensor import ALIGNMENT, Tensor
from anyshape_kernels.wording import brief

T = TypeVar("T")
Text = TypeVar("Text", bytes, np.ndarray)

# The cost of parsing one byte of JSON, in bytes that a kernel would move meanwhile.
_PARSE_COST = 12
# A shorter body gains too little from the scanner to be worth a wait while that compiles.
LONG_JSON = 128 << 10
_SMALL_HEADER = 16 << 10
_CACHED_HEADER_BYTES = 32 << 20


@dataclass
class BinaryRequest:
    request: Request
    header: Header
    offsets: dict[str, int]  # in one block, where each tensor is aligned whatever its place in the file
    nbytes: int
    repeat: Repeat | None = None

    def tensors(self, block: Block | None) -> dict[str, Tensor]:
        """Without a block, they are good only for their dtypes and shapes."""
        address = block.address if block else 0
        return {
            name: Tensor(entry.dtype, entry.shape, address + self.offsets[name], block)
            for name, entry in self.header.entries.items()
        }


class Uploads:
    def __init__(self, budget: Budget, workers: Workers, requests: Requests, cache: KernelCache, json_bytes: int):
        self._budget, self._workers, self._requests, self._json_bytes = budget, workers, requests, json_bytes
        self._headers: Recent[BinaryRequest] = Recent(_CACHED_HEADER_BYTES)
        self._cache = cache
        self._scanner: Scanner | None = None

    async def json(self, caller: Caller, body: Body, read: Callable[[Any], T]) -> T:
        """Gives what `read` makes of the parsed body."""
        if body.length is not None:
            self._check_json_size(body.length)
            await self._budget.reserve(caller, body.length)
        text = bytearray()
        while part := await body.some(self._json_bytes):
            self._check_json_size(len(text) + len(part))
            if body.length is None:
                await self._budget.reserve(caller, len(part))
            text += part
        return await self._parse(caller, bytes(text), lambda whole: read(json_text.parse(whole)))

    async def json_with_data(self, caller: Caller, body: Body, nest: json_arrays.Nest, read: Callable[[Any], T]) -> T:
        """Gives what `read` makes of `nest` of the parsed body, and is quicker than `json` on long tensors."""
        length = body.length or 0
        if not (LONG_JSON <= length <= self._json_bytes and (scanner := await self._load_scanner(caller))):
            return await self.json(caller, body, lambda fields: read(nest(fields)))
        await self._budget.reserve(caller, length)
        # With a byte to spare, the reading goes on until it has seen the body end.
        room = room_for(length + 1)
        whole = room[: await body.read_into(room.data)]
        return await self._parse(caller, whole, lambda text: read(json_arrays.parse(text, scanner, nest)))

    async def binary_request(self, caller: Caller, body: Body) -> BinaryRequest:
        """Reads a body of `/v1/execute/binary` as far as its data."""
        text = await self._header_text(caller, body)
        binary = self._headers.get(text)
        if not (binary and self._requests.is_current(binary.request)):
            binary = await self._parse(caller, text, self._binary_request)
            graph = binary.request.graph
            # An entry outlives its graph's place in that cache, so it must not hold much of the budget.
            if len(text) <= _SMALL_HEADER and (
                not graph or (graph.reserved and graph.reserved.nbytes <= _SMALL_HEADER)
            ):
                self._headers.put(text, binary, 16 * (1000 + len(text)) + (graph.nbytes if graph else 0))
        _check_data_length(body, text, binary.header)
        return binary

    async def header(self, caller: Caller, body: Body) -> Header:
        """Reads a safetensors file as far as its data."""
        text = await self._header_text(caller, body)
        header = await self._parse(caller, text, _checked_header)
        _check_data_length(body, text, header)
        return header

    async def apart(self, caller: Caller, header: Header) -> list[Tensor]:
        """Memory for a file's tensors, each in its own block so that each can be freed alone."""
        pool, entries = self._budget.pool, header.entries.values()
        nbytes = sum(size_class(entry.nbytes) for entry in entries)
        blocks = await self._budget.take(
            caller, nbytes, lambda: [pool.take(entry.nbytes) for entry in entries], to_keep=True
        )
        return [Tensor(entry.dtype, entry.shape, block.address, block) for entry, block in zip(entries, blocks)]

    async def fill(self, caller: Caller, body: Body, header: Header, tensors: Mapping[str, Tensor]) -> None:
        """Reads the rest of the body into the tensors, which are in the header's order."""
        found = 0
        for tensor in tensors.values():
            raw = tensor.raw()
            found += await body.read_into(raw.data)
            if tensor.dtype == "bool":
                await self._workers.run(caller, len(raw), partial(normalise_bools, raw))
        if found == header.data_bytes and await body.some(1):
            raise Malformed(f"the safetensors header describes {found} bytes of data, and more follow it")
        header.check_length(found)

    def forget_headers(self) -> None:
        """They keep their graphs, and so the memory that those have reserved."""
        self._headers = Recent(_CACHED_HEADER_BYTES)

    async def _load_scanner(self, caller: Caller) -> Scanner | None:
        if not self._scanner:
            with suppress(TooLarge):  # a process that may load no more kernels can still read JSON
                self._scanner = await self._workers.compile(caller, partial(Scanner, self._cache))
        return self._scanner

    async def _header_text(self, caller: Caller, body: Body) -> bytes:
        length = header_length(await body.read(PREFIX_BYTES), body.length)
        if length > _SMALL_HEADER:
            await self._budget.reserve(caller, length)
        return await body.read(length)

    async def _parse(self, caller: Caller, text: Text, parse: Callable[[Text], T]) -> T:
        nbytes = await self._workers.run(caller, len(text), lambda: json_text.memory_to_parse(text))
        await self._budget.reserve(caller, nbytes)
        return await self._workers.run(caller, _PARSE_COST * len(text), lambda: parse(text))

    def _binary_request(self, text: bytes) -> BinaryRequest:
        header = _checked_header(text)
        if "request" not in header.metadata:
            raise Malformed('the safetensors header needs __metadata__["request"], the JSON text of the request')
        fields = json_text.parse(header.metadata["request"].encode(errors="surrogatepass"), '__metadata__["request"]')
        offsets, end = {}, 0
        for name, entry in header.entries.items():
            offsets[name] = end
            end += entry.nbytes + -entry.nbytes % ALIGNMENT
        request = self._requests.to_execute(fields, header.entries)
        for name, said in request.bindings.attached.items():
            check_as_said(f"the file's tensor {brief(name)}", header.entries[name], said, name)
        return BinaryRequest(request, header, offsets, end)

    def _check_json_size(self, nbytes: int) -> None:
        if nbytes > self._json_bytes:
            raise TooLarge(
                f"a JSON body may have {self._json_bytes} bytes, and this has at least {nbytes}: send large tensors "
                "as safetensors, to /v1/execute/binary or POST /v1/tensors"
            )


def _checked_header(text: bytes) -> Header:
    header = parse_header(text)
    if len(header.entries) > REQUEST_TENSORS:
        raise TooLarge(f"a request may hold {REQUEST_TENSORS} tensors, and this has {len(header.entries)}")
    for name, entry in header.entries.items():
        check_shape(entry.shape, check_name(name, "the safetensors header"))
    return header


def _check_data_length(body: Body, text: bytes, header: Header) -> None:
    if body.length is not None:
        header.check_length(body.length - PREFIX_BYTES - len(text))
