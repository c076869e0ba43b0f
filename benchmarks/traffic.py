"""One client of the soak. It sends a random mix of requests, and checks each reply."""

import http.client
import json
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from anyshape.wire.safetensors import Piece, pack, slices, unpack

LARGEST = 256 << 20
# Each is a method of Client, with its share of the requests.
MIX = {"small": 0.45, "stored": 0.1, "json": 0.1, "binary": 0.1, "bad": 0.15, "abandoned": 0.1}
BINARY = "/v1/execute/binary"
HUGE = {"op": "full", "attrs": {"shape": [1 << 20, 1 << 20], "fill_value": 1}}
BAD: list[tuple[Any, int]] = [
    (b'{"op": "sum",', 400),
    (b"[" * 100_000, 400),
    ({"op": "summ"}, 422),
    ({"op": "add", "inputs": {"x": [1, 2], "y": [1, 2, 3]}}, 422),
    ({"op": "index_select", "inputs": {"x": [1.0, 2.0], "index": [5]}, "attrs": {"axis": 0}}, 422),
    ({"op": "neg", "inputs": {"x": {"dtype": "int8", "data": [1] * 300_000 + [300]}}}, 422),
    ({"op": "neg", "inputs": {"x": {"ref": "absent"}}}, 404),
    (HUGE, 413),
]
# Minutes of work in a few bytes.
ENDLESS = {
    "graph": {
        "nodes": [
            {"name": "wide", "op": "expand", "inputs": {"x": "x"}, "attrs": {"shape": [1 << 24, 4096]}},
            {"name": "sines", "op": "sin", "inputs": {"x": "wide"}},
            {"name": "total", "op": "sum", "inputs": {"x": "sines"}},
        ],
        "outputs": ["total"],
    }
}


class Busy(Exception):
    pass


class Client:
    def __init__(self, address: tuple[str, int], name: str, values: np.ndarray, rng: np.random.Generator):
        self._connection = http.client.HTTPConnection(*address, timeout=120)
        self._name, self._values, self._rng = name, values, rng
        self._total: np.ndarray | None = None

    def run(self, seconds: float) -> Counter[str]:
        """How many requests of each kind went right, how many were "busy", and how many had each fault."""
        outcomes: Counter[str] = Counter()
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            outcome = kind = str(self._rng.choice(list(MIX), p=list(MIX.values())))
            try:
                getattr(self, f"_{kind}")()
            except Busy:
                outcome = "busy"
            except (AssertionError, OSError, http.client.HTTPException) as error:
                outcome = f"{kind}: {error!r}"
                self._connection.close()
            outcomes[outcome] += 1
        self._connection.close()
        return outcomes

    def json(self, method: str, path: str, request: Any = None, status: int = 200) -> Any:
        text = request if isinstance(request, bytes) else orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)
        return orjson.loads(self._call(method, path, [] if request is None else [text], status))

    def _call(self, method: str, path: str, pieces: Sequence[Piece], status: int = 200) -> bytes:
        self._send(method, path, pieces)
        reply = self._connection.getresponse()
        body = reply.read()
        if reply.status == 503:
            raise Busy
        assert reply.status == status, (reply.status, body[:200])
        return body

    def _send(self, method: str, path: str, pieces: Sequence[Piece], withheld: int = 0) -> None:
        length = sum(map(len, pieces)) + withheld
        self._connection.request(method, path, slices(pieces), {"Content-Length": str(length)})

    def _rows(self, least: int, most: int) -> np.ndarray:
        """A matrix of about `least` to `most` bytes, from a random place among the values."""
        count, width = int(least * (most / least) ** self._rng.random()) // 4, int(self._rng.integers(2, 200))
        rows = max(1, count // width)
        start = self._rng.integers(len(self._values) - rows * width)
        return self._values[start : start + rows * width].reshape(rows, width)

    def _problem(self, x: np.ndarray) -> tuple[str, dict[str, np.ndarray], dict[str, Any], Any]:
        """An op on `x`, its inputs and attributes, and a function for the right rows of its result."""
        match self._rng.integers(3):
            case 0:
                bias = self._rng.integers(-8, 9, x.shape[1]).astype(np.float32)
                return "add", {"x": x, "y": bias}, {}, lambda rows: rows + bias
            case 1:
                return "sum", {"x": x}, {"axis": 1}, lambda rows: rows.sum(1)
        y = self._rng.integers(-8, 9, (x.shape[1], 4)).astype(np.float32)
        return "matmul", {"x": x, "y": y}, {}, lambda rows: np.einsum("ik,kj->ij", rows, y)

    def _as_binary(self, x: np.ndarray) -> None:
        op, inputs, attrs, right = self._problem(x)
        body = pack(inputs, {"request": json.dumps({"op": op, "attrs": attrs})})
        out = unpack(self._call("POST", BINARY, body))[0]["out"]
        assert len(out) == len(x), f"wrong shape from {op}"
        for at in range(0, len(x), 4096):
            assert np.array_equal(out[at : at + 4096], right(x[at : at + 4096])), f"wrong {op}"

    def _as_json(self, x: np.ndarray) -> None:
        op, inputs, attrs, right = self._problem(x)
        tensors = {name: {"dtype": "float32", "data": array} for name, array in inputs.items()}
        out = self.json("POST", "/v1/execute", {"op": op, "inputs": tensors, "attrs": attrs})["outputs"]["out"]
        assert np.array_equal(np.reshape(out["data"], out["shape"]), right(x)), f"wrong {op}"

    def _small(self) -> None:
        (self._as_json if self._rng.integers(2) else self._as_binary)(self._rows(16, 8 << 10))

    def _json(self) -> None:
        # A value takes 4 or 5 characters.
        self._as_json(self._rows(64 << 10, 800 << 10))

    def _binary(self) -> None:
        self._as_binary(self._rows(1 << 20, LARGEST))

    def _stored(self) -> None:
        """Adds to a running total, which shows any update that was lost or made twice."""
        path, step = f"/v1/tensors/{self._name}", self._rng.integers(-8, 9, 1000)
        if self._total is None:
            self.json("PUT", path, {"data": step})
            self._total = step
        inputs = {"x": {"ref": self._name}, "y": step}
        self.json("POST", "/v1/execute", {"op": "add", "inputs": inputs, "store": {"out": self._name}})
        self._total = self._total + step
        assert self.json("GET", path)["data"] == self._total.tolist(), "wrong total"

    def _bad(self) -> None:
        if (k := self._rng.integers(len(BAD) + 1)) < len(BAD):
            self.json("POST", "/v1/execute", *BAD[k])
        else:
            self._call("POST", BINARY, pack({"x": self._rows(1 << 10, 16 << 20)}, {"request": '{"op": "add"}'}), 422)

    def _abandoned(self) -> None:
        header, data = pack({"x": self._rows(1 << 20, LARGEST)}, {"request": '{"op": "neg"}'})
        match self._rng.integers(3):
            case 0:
                sent = int(self._rng.integers(len(data)))
                self._send("POST", BINARY, [header, data[:sent]], withheld=len(data) - sent)
            case 1:
                self._send("POST", BINARY, pack({"x": self._values[:4096]}, {"request": json.dumps(ENDLESS)}))
                time.sleep(self._rng.uniform(0, 0.2))
            case 2:
                self._send("POST", BINARY, [header, data])
                with self._connection.getresponse() as reply:
                    reply.read(1000)
        self._connection.close()
