import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np
import orjson

import anyshape
from benchmarks import peers
from benchmarks.bench import Bench, near
from benchmarks.caller import Caller
from benchmarks.contest import OURS, shapes
from benchmarks.peers import servers
from benchmarks.peers.servers import environments, triton_client
from benchmarks.report import duration, table, verdict
from benchmarks.sections.service import SMALL, json_body, json_outputs, serve_on_cpu, swiglu
from tests.ops.case import Case
from tests.ops.judge import assert_values
from tests.ops.table import case_of
from tests.serving import Server

TITLE = "Beside other servers"
ORDER = 31
BINARY_PEERS = ("Triton", "KServe")
# The least bytes of a large input, with a width to be near.
LARGE = {1 << 20: 1024, 32 << 20: 4096}
MILLION = (1000, 1000)
TOO_SLOW_SECONDS = 2
METHOD = f"""\
Each server has processes of its own, on loopback and on the cores that the client also uses. Results are checked
first, then the servers take turns at one repeated request, and the best batch counts. The peers compute with NumPy.
They batch nothing, log no requests and keep their allocator's pages, and MLServer has neither its worker pool nor
gzip; we run as shipped, with our request log. The first run installs the peers under `~/.cache/anyshape-peers`, and
needs Linux and Python 3.11. They are {environments.versions()}."""
BINARY_METHOD = f"""\
Float32 `swiglu` of one tensor, NumPy in to NumPy out on a connection that is kept: with our Python client, and with
tritonclient's binary HTTP for both peers. Triton runs the model through PyTriton. The ratio is to the faster peer. If
the slower one takes over {TOO_SLOW_SECONDS} s for its first call, that call is its only one."""
JSON_METHOD = """\
Float32 `silu` with a million JSON numbers in and a million out, sent with up to 17 digits as Python's floats are. The
client of both servers is a raw socket. The first row leaves out the caller's encoding and decoding. The second has
both, through lists and orjson, and a new connection."""

ArrayCall = Callable[[np.ndarray], np.ndarray]


def shape_holding(rng: np.random.Generator, nbytes: int, width: int) -> tuple[int, int]:
    even_width = 2 * near(rng, width // 2)[0]
    return math.ceil(nbytes / 4 / even_width), even_width


def check(case: Case, calls: Mapping[str, ArrayCall]) -> dict[str, float]:
    """Seconds for the call of each that was checked."""
    seconds = {}
    for name, call in calls.items():
        start = time.perf_counter()
        out = call(case.inputs["x"])
        seconds[name] = time.perf_counter() - start
        assert_values(case, {"out": out}, name)
    return seconds


def binary_row(bench: Bench, calls: Mapping[str, ArrayCall], shape: tuple[int, int], target: int) -> list[str]:
    case = swiglu(bench, shape)
    x, seconds = case.inputs["x"], check(case, calls)
    slower = max(BINARY_PEERS, key=seconds.__getitem__)
    once = slower if seconds[slower] > TOO_SLOW_SECONDS else None
    seconds |= bench.race({name: partial(call, x) for name, call in calls.items() if name != once}, batch=0.1)
    ratio = min(seconds[name] for name in BINARY_PEERS) / seconds[OURS]
    times = [duration(seconds[name]) + " (one call)" * (name == once) for name in calls]
    return [f"{shapes(case)}, {x.nbytes >> 10:,} KiB", *times, verdict(f"{ratio:.2f}x, of {target}x", ratio >= target)]


def binary_table(bench: Bench, ours: Server) -> str:
    targets = {SMALL: 2} | {shape_holding(bench.rng("serving"), *size): 5 for size in LARGE.items()}
    with ExitStack() as stack:
        calls: dict[str, ArrayCall] = {OURS: stack.enter_context(anyshape.connect(ours.url, progress=False)).swiglu}
        for name in BINARY_PEERS:
            server = stack.enter_context(servers.serve(name, "swiglu"))
            calls[name] = stack.enter_context(triton_client.connect(server, "swiglu"))
        rows = [binary_row(bench, calls, shape, target) for shape, target in targets.items()]
    return table(["Input", *calls, "Ratio"], rows)


def our_caller(server: Server, x: np.ndarray) -> Caller:
    return Caller(server.address, "/v1/execute", json_body(case_of("silu", {"x": x})))


def mlserver_caller(server: Server, x: np.ndarray) -> Caller:
    given = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
    return Caller(server.address, "/v2/models/silu/infer", orjson.dumps({"inputs": [given]}))


def mlserver_output(reply: memoryview) -> np.ndarray:
    (out,) = orjson.loads(reply)["outputs"]
    return np.float32(out["data"]).reshape(out["shape"])


def json_table(bench: Bench, ours: Server) -> str:
    x = bench.rng("serving").standard_normal(MILLION, np.float32)
    with servers.serve("MLServer", "silu") as peer:
        calls: dict[str, ArrayCall] = {
            OURS: lambda x: json_outputs(our_caller(ours, x)())["out"],
            "MLServer": lambda x: mlserver_output(mlserver_caller(peer, x)()),
        }
        check(case_of("silu", {"x": x}), calls)
        prepared = bench.race({OURS: our_caller(ours, x), "MLServer": mlserver_caller(peer, x)}, rounds=4)
        whole = bench.race({name: partial(call, x) for name, call in calls.items()}, rounds=3)
    ratio = prepared["MLServer"] / prepared[OURS]
    rows = [
        [
            "A prepared request",
            verdict(f"{duration(prepared[OURS])}, of 0.3 s", prepared[OURS] < 0.3),
            duration(prepared["MLServer"]),
            verdict(f"{ratio:.2f}x, of 5x", ratio >= 5),
        ],
        ["NumPy in to NumPy out", *map(duration, whole.values()), f"{whole['MLServer'] / whole[OURS]:.2f}x"],
    ]
    return table(["Round trip", *calls, "Ratio"], rows)


def measure(bench: Bench) -> str:
    # For the clients' buffers.
    peers.keep_pages()
    with serve_on_cpu(bench) as ours:
        return "\n\n".join([METHOD, BINARY_METHOD, binary_table(bench, ours), JSON_METHOD, json_table(bench, ours)])
