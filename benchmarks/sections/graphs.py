import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anyshape.wire.safetensors import unpack
from anyshape_kernels.program import Call, Program
from anyshape_kernels.tensor import Tensor
from anyshape_kernels.tracing import Described, infer
from benchmarks.bench import Bench
from benchmarks.caller import Caller
from benchmarks.report import duration, table
from benchmarks.sections.service import mebibytes, memory_of, reset_peak, serve_on_cpu
from tests.ops.judge import assert_close
from tests.ops.table import ROWS
from tests.serving import Server, binary_body

TITLE = "Long graphs"
ORDER = 40
LENGTHS = (2_000, 20_000)
METHOD = """\
A chain of `add`, `tanh`, `multiply` and `softmax` in turn, on 8x128 float32, in process and with its kernels already
compiled. The two lengths take turns. Memory is how far a new server's resident memory rises while it reads, plans and
runs the chain. What is linear in the nodes grows 10 times."""
LINKS = [("add", {"y": "n0"}), ("tanh", {}), ("multiply", {"y": 3.0}), ("softmax", {})]


def chain(length: int) -> Program:
    links = zip(range(length), itertools.cycle(LINKS))
    return Program(tuple(Call(f"n{k + 1}", op, {"x": f"n{k}", **more}, {}) for k, (op, more) in links), (f"n{length}",))


def reference(program: Program, x: np.ndarray) -> np.ndarray:
    values = {"n0": x.astype(np.float64)}
    for call in program.calls:
        operands = {name: values.get(source, source) for name, source in call.inputs.items()}
        values[call.name] = ROWS[call.op].reference(**operands)
    return values[program.outputs[0]]


def calls_on(bench: Bench, program: Program, x: np.ndarray) -> dict[str, Callable[[], object]]:
    inputs = {"n0": Tensor.from_numpy(x)}
    (out,) = bench.engine.execute(program, inputs).values()
    assert_close(out.numpy(), reference(program, x))
    return {
        "`infer`": lambda: infer(program, {"n0": Described("float32", ("B", 128))}),
        # Plans are cached by the program's identity, so a copy is planned anew.
        "First `execute`": lambda: bench.engine.execute(replace(program), inputs),
        "Later `execute`": lambda: bench.engine.execute(program, inputs),
    }


def run_on_server(server: Server, program: Program, x: np.ndarray) -> None:
    nodes = [{"name": call.name, "op": call.op, "inputs": call.inputs} for call in program.calls]
    body = binary_body({"graph": {"nodes": nodes, "outputs": program.outputs}}, {"n0": x})
    (out,) = unpack(Caller(server.address, "/v1/execute/binary", body)())[0].values()
    assert_close(out, reference(program, x))


def server_memory(bench: Bench, program: Program, x: np.ndarray) -> int:
    with serve_on_cpu(bench) as server:
        # Loads the kernels.
        run_on_server(server, chain(10 * len(LINKS)), x)
        before = reset_peak(server)
        run_on_server(server, program, x)
        return memory_of(server, "VmHWM") - before


def measure(bench: Bench) -> str:
    # As in a server. Otherwise the collector's walks of the peers' objects would count as the cost of a long graph.
    bench.engine.warm_up()
    x = bench.rng("chain").normal(size=(8, 128)).astype(np.float32)
    on_short, on_long = (calls_on(bench, chain(length), x) for length in LENGTHS)
    rows = []
    for name in on_short:
        short, long = bench.race({"short": on_short[name], "long": on_long[name]}, rounds=2, batch=0.5).values()
        rows.append([name, duration(short), duration(long), f"{long / short:.1f}x"])
    less, more = (server_memory(bench, chain(length), x) for length in LENGTHS)
    rows.append(["Memory of a first `execute`", mebibytes(less), mebibytes(more), f"{more / less:.1f}x"])
    return f"{METHOD}\n\n" + table(["Call", *(f"{length:,} nodes" for length in LENGTHS), "Growth"], rows)
