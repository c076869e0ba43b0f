import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np
import orjson

import anyshape
from anyshape.wire.safetensors import unpack
from benchmarks import echo
from benchmarks.bench import Bench, seconds_each
from benchmarks.caller import Caller
from benchmarks.report import duration, table, verdict
from tests.ops.case import Case
from tests.ops.judge import assert_values
from tests.ops.table import ROWS, case_of
from tests.serving import Server, binary_body, serve

TITLE = "The service"
ORDER = 30
METHOD = """\
`anyshape serve` runs in a process of its own, on the cores that the client also uses. The client is a raw socket on
loopback that repeats a prepared request and reads the whole reply, so these times leave out encoding and decoding on
the caller's side; the Python client's rows are NumPy in to NumPy out. A repeated request is computed anew each time,
but finds its plan ready. Round trips are float32 `swiglu` of one tensor, whose result is half its size. The echo is
a bare FastAPI route that returns the same body, under the same uvicorn settings. Unseen kernels are those of ops and
gradients drawn from the test table, on an empty cache; the cost of one is the time of a first request over its count
of new kernels."""
SMALL, LARGE = (8, 128), (4096, 4096)
ROUND_TRIPS = [("binary", (256, 1024)), ("binary", LARGE), ("JSON", SMALL), ("JSON", (1000, 1000))]
NEW_OPS, CONNECTIONS = 30, 16

Row = list[str]


def swiglu(bench: Bench, shape: tuple[int, int]) -> Case:
    return case_of("swiglu", {"x": bench.rng("service").standard_normal(shape, np.float32)})


def binary(case: Case) -> bytes:
    return binary_body({"op": case.op, "attrs": case.attrs}, case.arrays)


def json_body(case: Case) -> bytes:
    inputs = {
        name: {"dtype": "float32", "shape": x.shape, "data": x.ravel().tolist()} for name, x in case.arrays.items()
    }
    return orjson.dumps({"op": case.op, "inputs": inputs})


def json_outputs(reply: memoryview) -> dict[str, np.ndarray]:
    return {name: np.float32(x["data"]).reshape(x["shape"]) for name, x in orjson.loads(reply)["outputs"].items()}


def serve_on_cpu(bench: Bench, *flags: object) -> AbstractContextManager[Server]:
    return serve("--device", "cpu", "--threads", bench.threads, *flags)


def checked_caller(server: Server, case: Case, form: str = "binary") -> Caller:
    if form == "binary":
        caller = Caller(server.address, "/v1/execute/binary", binary(case))
        assert_values(case, unpack(caller())[0])
        return caller
    caller = Caller(server.address, "/v1/execute", json_body(case))
    assert_values(case, json_outputs(caller()))
    return caller


def all_at_once(callers: list[Caller]) -> None:
    for caller in callers:
        caller.send()
    for caller in callers:
        caller.reply()


def against_echo(bench: Bench, server: Server) -> list[Row]:
    case = swiglu(bench, SMALL)
    with echo.serve() as address:
        bare = Caller(address, "/echo", binary(case))
        assert bare() == binary(case)
        seconds = bench.race({"ours": checked_caller(server, case), "echo": bare}, batch=0.2)
        crowds = {
            "ours": [checked_caller(server, case) for _ in range(CONNECTIONS)],
            "echo": [Caller(address, "/echo", binary(case)) for _ in range(CONNECTIONS)],
        }
        together = bench.race({name: partial(all_at_once, crowd) for name, crowd in crowds.items()}, batch=0.2)
    ratio, share = seconds["ours"] / seconds["echo"], together["echo"] / together["ours"]
    return [
        ["Echo of the 8x128 binary body", duration(seconds["echo"]), ""],
        [
            "Round trip, binary, 8x128",
            duration(seconds["ours"]),
            verdict(f"{ratio:.2f}x the echo, of 1.5x", ratio <= 1.5),
        ],
        [
            f"The same on {CONNECTIONS} connections",
            f"{CONNECTIONS / together['ours']:,.0f} a second",
            verdict(f"{share:.0%} of the echo's, of 70%", share >= 0.7),
        ],
    ]


def round_trip(bench: Bench, server: Server, form: str, shape: tuple[int, int]) -> Row:
    seconds = bench.race({"ours": checked_caller(server, swiglu(bench, shape), form)})["ours"]
    return [f"Round trip, {form}, {shape[0]}x{shape[1]}", duration(seconds), ""]


def client_trip(bench: Bench, server: Server, shape: tuple[int, int]) -> Row:
    case = swiglu(bench, shape)
    with anyshape.connect(server.url, progress=False) as client:
        assert_values(case, {"out": client.swiglu(**case.inputs)})
        seconds = bench.race({"ours": lambda: client.swiglu(**case.inputs)})["ours"]
    return [f"Round trip, Python client, {shape[0]}x{shape[1]}", duration(seconds), ""]


def memory_of(server: Server, field: str) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) << 10


def reset_peak(server: Server) -> int:
    """Lowers the server's VmHWM to the memory that it holds now, and gives that."""
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    return memory_of(server, "VmHWM")


def mebibytes(nbytes: float) -> str:
    return f"{nbytes / 2**20:.1f} MiB"


def peak_memory(bench: Bench, server: Server) -> Row:
    """The server must have run nothing large yet, or it would reuse that memory."""
    case = swiglu(bench, LARGE)
    checked_caller(server, swiglu(bench, SMALL))
    before = reset_peak(server)
    checked_caller(server, case)
    extra, needed = memory_of(server, "VmHWM") - before, case.inputs["x"].nbytes * 3 // 2
    target = verdict(f"{extra / needed:.2f}x inputs and outputs, of 1.1x", extra <= 1.1 * needed)
    return ["Peak memory of a 64 MiB binary call", mebibytes(extra), target]


def unseen_cases(bench: Bench) -> list[Case]:
    rng, cases = bench.rng("unseen"), []
    for row in ROWS.values():
        if "float32" in row.dtypes(form := row.forms[0]):
            cases.append(case := row.case(form, "float32", [9] * len(form.size_names), rng))
            cases += [case.gradient(case.random_cotangents(rng))] if row.dtypes(form, gradient=True) else []
    return [cases[k] for k in rng.permutation(len(cases))[: 2 * (3 if bench.quick else NEW_OPS)]]


def first_request(server: Server, case: Case) -> float:
    return seconds_each(Caller(server.address, "/v1/execute/binary", binary(case)), 1)


def kernel_cost(bench: Bench, server: Server, cases: list[Case]) -> Row:
    costs, seen = [], set()
    for case in cases:
        sources = {kernel["source"] for kernel in bench.engine.explain(case.program, case.tensors)["kernels"]}
        if new := sources - seen:
            costs += [first_request(server, case) / len(new)] * len(new)
        seen |= sources
    median = statistics.median(costs)
    return [f"Median cost of an unseen kernel, of {len(costs)}", duration(median), verdict("0.5 s", median < 0.5)]


def delay_by_compiling(bench: Bench, server: Server, cases: list[Case]) -> Row:
    warm, worst = checked_caller(server, swiglu(bench, SMALL)), 0.0
    with ThreadPoolExecutor(1) as other_caller:
        compiling = other_caller.submit(lambda: [first_request(server, case) for case in cases])
        while not compiling.done():
            worst = max(worst, seconds_each(warm, 1))
            time.sleep(0.002)
        compiling.result()
    return ["Slowest warm request while others compile", duration(worst), verdict("0.25 s", worst <= 0.25)]


def measure(bench: Bench) -> str:
    with tempfile.TemporaryDirectory() as cache:
        cases = unseen_cases(bench)
        with serve_on_cpu(bench, "--cache-dir", cache) as server:
            compiling = [kernel_cost(bench, server, cases[::2]), delay_by_compiling(bench, server, cases[1::2])]
        start = time.perf_counter()
        with serve_on_cpu(bench, "--cache-dir", cache) as server:
            seconds = time.perf_counter() - start
            ready = ["Time to ready, with a warm cache", duration(seconds), verdict("5 s", seconds <= 5)]
            memory = peak_memory(bench, server)
            trips = against_echo(bench, server) + [round_trip(bench, server, *trip) for trip in ROUND_TRIPS]
            trips += [client_trip(bench, server, shape) for shape in (SMALL, (256, 1024), LARGE)]
    return f"{METHOD}\n\n" + table(["What", "Measured", "Limit"], [*trips, memory, ready, *compiling])
