import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np
import orjson

from anyshape.wire.safetensors import pack
from benchmarks.bench import Bench, near, seconds_each
from benchmarks.caller import Caller
from benchmarks.report import duration, table
from benchmarks.sections.service import checked_caller, json_outputs, mebibytes, memory_of, reset_peak, serve_on_cpu
from tests.ops.table import case_of
from tests.serving import Server

TITLE = "Growth"
ORDER = 41
# The smaller size, which the larger is ten times.
ELEMENTS = {"binary": 1_000_000, "JSON": 100_000}
OPS = ("tanh", "sum", "sort")
RESIDENTS, RESIDENT_WIDTH = (2_000, 20_000), 256
METHOD = """\
Each job is done at one size and at ten times that size, through `anyshape serve` and a raw socket, with results checked
first. Inputs are float32 vectors. The time of an op is its best round trip, and its memory is how far a new server's
resident memory rises during the first call at that size. The smaller input may fit a cache that the larger does not.
Resident tensors are of 1 KiB, uploaded as one file to each of two servers that then take turns; those times are
medians. The last column is the growth that the job itself asks for."""

Row = list[str]


def row(what: str, pair: list[float], text: Callable[[float], str], needed: float) -> Row:
    small, large = pair
    return [what, text(small), text(large), f"{large / small:.1f}x" if small > 0 else "-", f"{needed:.3g}x"]


def element_rows(bench: Bench, form: str, op: str) -> Iterator[Row]:
    rng = bench.rng(f"growth {form}")
    (count,) = near(rng, ELEMENTS[form])
    # Positive, so that a long sum does not cancel.
    tiny, *cases = (case_of(op, {"x": rng.random(size, np.float32)}) for size in (100, count, 10 * count))
    # Puts the kernels on disk, or the compiler's memory would count.
    for case in (tiny, *cases):
        case.run(bench.engine)
    # A new server, since an old one would reuse the memory that it pooled for the last op.
    with serve_on_cpu(bench) as server:
        checked_caller(server, tiny, form)
        callers, peaks = {}, []
        for name, case in zip(("small", "large"), cases):
            before = reset_peak(server)
            callers[name] = checked_caller(server, case, form)
            peaks.append(memory_of(server, "VmHWM") - before)
        seconds = bench.race(callers, rounds=3)
    what = f"`{op}` of {count:,} elements, {form}"
    work = 10 * math.log(10 * count, count) if op == "sort" else 10
    yield row(f"{what}: time", list(seconds.values()), duration, work)
    yield row(f"{what}: memory", peaks, mebibytes, 10)


def fill(server: Server, values: np.ndarray) -> int:
    """Keeps each row as a tensor, and gives the memory that this took."""

    def upload(rows: np.ndarray) -> None:
        Caller(server.address, "/v1/tensors", b"".join(pack({f"t{k}": x for k, x in enumerate(rows)}, {})))()

    upload(values[:1])
    before = memory_of(server, "VmRSS")
    upload(values)
    return memory_of(server, "VmRSS") - before


def checked_resident_callers(server: Server, values: np.ndarray) -> dict[str, Caller]:
    """Calling them in order leaves the store as it was."""
    by_ref = {"op": "neg", "inputs": {"x": {"ref": f"t{len(values) - 1}"}}}
    given = orjson.dumps({"dtype": "float32", "data": values[0].tolist()})
    put = Caller(server.address, "/v1/tensors/extra", given, "PUT")
    execute = Caller(server.address, "/v1/execute", orjson.dumps(by_ref))
    delete = Caller(server.address, "/v1/tensors/extra", b"", "DELETE")
    put()
    assert len(orjson.loads(lister(server)())["tensors"]) == len(values) + 1
    assert np.array_equal(json_outputs(execute())["out"], -values[-1])
    delete()
    assert orjson.loads(lister(server)())["tensors"].keys() == {f"t{k}" for k in range(len(values))}
    return {"store one more": put, "`neg` of one by its ref": execute, "delete one": delete}


def lister(server: Server) -> Caller:
    return Caller(server.address, "/v1/tensors", b"", "GET")


def medians(callers: list[dict[str, Caller]], rounds: int) -> dict[str, list[float]]:
    """For each job, the seconds on each server. A race would not do: it repeats one call, and a delete cannot be."""
    times = [[[seconds_each(call, 1) for call in jobs.values()] for jobs in callers] for _ in range(rounds)]
    return dict(zip(callers[0], np.median(times, axis=0).T.tolist()))


def resident_rows(bench: Bench) -> Iterator[Row]:
    stores = [bench.rng("residents").random((count, RESIDENT_WIDTH), np.float32) for count in RESIDENTS]
    with ExitStack() as stack:
        servers = [stack.enter_context(serve_on_cpu(bench)) for _ in stores]
        memory = list(map(fill, servers, stores))
        constant = medians(list(map(checked_resident_callers, servers, stores)), 1 if bench.quick else 1000)
        linear = medians([{"list them all": lister(server)} for server in servers], 1 if bench.quick else 21)
    what = f"{RESIDENTS[0]:,} resident tensors"
    for job, seconds in (constant | linear).items():
        yield row(f"{what}: {job}", seconds, duration, 10 if job in linear else 1)
    yield row(f"{what}: memory", memory, mebibytes, 10)


def measure(bench: Bench) -> str:
    rows = [each for form in ELEMENTS for op in OPS for each in element_rows(bench, form, op)]
    header = ["Job", "At that size", "At ten times", "Growth", "Needed"]
    return f"{METHOD}\n\n" + table(header, [*rows, *resident_rows(bench)])
