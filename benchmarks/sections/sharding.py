import json
from collections.abc import Callable

import numpy as np

import anyshape
from anyshape import Dist
from benchmarks.bench import Bench
from benchmarks.caller import Caller
from benchmarks.peers import dtensor
from benchmarks.report import duration, table, verdict
from tests.serving import Server, serve

TITLE = "Sharding"
ORDER = 60
TOKENS, WIDTH, INNER = 512, 1024, 4096
METHOD = f"""\
`swiglu(x @ gate, x @ up) @ down` in float32, for {TOKENS} tokens of width {WIDTH} and {INNER} inner features.
`gate` and `up` are cut by columns and `down` by rows, and one all-reduce leaves the result on every one-thread rank.
Inputs and the result stay on the ranks. Our time is that of a whole HTTP request to `anyshape serve --cluster local:2`;
DTensor's ranks are told to start through a pipe, and use gloo on loopback."""
CUTS = {"x": [-1, -1], "gate": [-1, 0], "up": [-1, 0], "down": [0, -1]}


def reference(x: np.ndarray, gate: np.ndarray, up: np.ndarray, down: np.ndarray) -> np.ndarray:
    gated = x.astype(np.float64) @ gate
    return (gated / (1 + np.exp(-gated)) * (x.astype(np.float64) @ up)) @ down


def check(got: np.ndarray, want: np.ndarray) -> None:
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max())


def ours(server: Server, ranks: int, arrays: dict[str, np.ndarray], want: np.ndarray) -> Callable[[], object]:
    refs = {name: {"ref": f"{name}-{ranks}"} for name in (*arrays, "out")}
    whole = Dist([ranks], [-1, -1]).as_json()
    nodes = [
        {"name": "gated", "op": "matmul", "inputs": {"x": refs["x"], "y": refs["gate"]}},
        {"name": "raised", "op": "matmul", "inputs": {"x": refs["x"], "y": refs["up"]}},
        {"name": "inner", "op": "swiglu", "inputs": {"x": "gated", "y": "raised"}},
        {"name": "partial", "op": "matmul", "inputs": {"x": "inner", "y": refs["down"]}},
        {"name": "out", "op": "reshard", "inputs": {"x": "partial"}, "attrs": {"dist": whole}},
    ]
    body = json.dumps({"graph": {"nodes": nodes, "outputs": ["out"]}, "store": {"out": refs["out"]["ref"]}}).encode()
    with anyshape.connect(server.url) as client:
        for name, array in arrays.items():
            client.put(array, refs[name]["ref"], dist=Dist([ranks], CUTS[name]))
        collectives = json.loads(bytes(Caller(server.address, "/v1/explain", body)()))["collectives"]
        assert [each["kind"] for each in collectives] == ["all_reduce"] * (ranks > 1), collectives
        call = Caller(server.address, "/v1/execute", body)
        call()
        check(client.fetch(client.tensor(refs["out"]["ref"])), want)
    return call


def measure(bench: Bench) -> str:
    rng = bench.rng("sharding")
    shapes = {"x": (TOKENS, WIDTH), "gate": (WIDTH, INNER), "up": (WIDTH, INNER), "down": (INNER, WIDTH)}
    arrays = {name: rng.standard_normal(shape, np.float32) / np.float32(8) for name, shape in shapes.items()}
    want = reference(**arrays)
    with (
        serve("--device", "cpu", "--threads", 1, "--cluster", "local:2") as server,
        dtensor.swiglu_block(2, arrays) as (result, peer),
    ):
        check(result, want)
        calls = {"one": ours(server, 1, arrays, want), "two": ours(server, 2, arrays, want), "peer": peer}
        one, two, peer = bench.race(calls, batch=0.5).values()
    rows = [
        ["anyshape, one rank", duration(one), ""],
        ["anyshape, two ranks", duration(two), verdict(f"{one / two:.2f}x one rank, of 1.7x", one / two >= 1.7)],
        ["PyTorch DTensor, two ranks", duration(peer), verdict(f"{peer / two:.2f}x our time, of 1x", peer > two)],
    ]
    return f"{METHOD}\n\n" + table(["Run", "Time", "Target"], rows)
