import functools
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anyshape_kernels.program import Program
from benchmarks import contest, peers
from benchmarks.bench import Bench, near
from benchmarks.inputs import aligned
from benchmarks.report import duration, table, verdict
from tests.compiler.graphs import graph, node, tensors

TITLE = "Fused graphs"
ORDER = 35
METHOD = """\
Graphs of plain ops in float32, taking turns in process with the same formulas in eager PyTorch and in three
compilers, each given static shapes: `torch.compile`, `jax.jit`, and ONNX Runtime on PyTorch's export. Attention is each
library's own op. Every result is checked against PyTorch in float64."""
EAGER = "PyTorch eager"
ROW = {"axis": -1, "keepdim": True}

RMS_NORM = graph(
    node("square", "square", x="x"),
    node("mean", "mean", ROW, x="square"),
    node("shifted", "add", x="mean", y=1e-5),
    node("scale", "rsqrt", x="shifted"),
    node("unit", "multiply", x="x", y="scale"),
    node("out", "multiply", x="unit", y="w"),
)
LAYER_NORM = graph(
    node("mean", "mean", ROW, x="x"),
    node("centred", "subtract", x="x", y="mean"),
    node("square", "square", x="centred"),
    node("variance", "mean", ROW, x="square"),
    node("shifted", "add", x="variance", y=1e-5),
    node("scale", "rsqrt", x="shifted"),
    node("unit", "multiply", x="centred", y="scale"),
    node("scaled", "multiply", x="unit", y="w"),
    node("out", "add", x="scaled", y="b"),
)
BLOCK = graph(
    node("gate", "matmul", x="x", y="g"),
    node("up", "matmul", x="x", y="u"),
    node("hidden", "swiglu", x="gate", y="up"),
    node("out", "matmul", x="hidden", y="d"),
)
BLOCK_GRADIENT = graph(
    *BLOCK.calls,
    node("square", "square", x="out"),
    node("loss", "sum", x="square"),
    *(node(f"d{name}", "grad", of="loss", wrt=name) for name in "xgud"),
    outputs=("dx", "dg", "du", "dd"),
)
ATTENTION = graph(node("out", "scaled_dot_product_attention", {"is_causal": True}, query="q", key="k", value="v"))
ADAM = graph(
    node("old_m", "multiply", x="m", y=0.9),
    node("new_m", "add", {"alpha": 0.1}, x="old_m", y="g"),
    node("old_v", "multiply", x="v", y=0.999),
    node("square", "square", x="g"),
    node("new_v", "add", {"alpha": 0.001}, x="old_v", y="square"),
    node("root", "sqrt", x="new_v"),
    node("safe", "add", x="root", y=1e-8),
    node("step", "divide", x="new_m", y="safe"),
    node("new_w", "subtract", {"alpha": 1e-3}, x="w", y="step"),
    outputs=("new_w", "new_m", "new_v"),
)


def rms_norm(x: Any, w: Any) -> Any:
    return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * w


def layer_norm(x: Any, w: Any, b: Any) -> Any:
    return rms_norm(x - x.mean(-1, keepdim=True), w) + b


def block(x: Any, g: Any, u: Any, d: Any) -> Any:
    import torch

    return (torch.nn.functional.silu(x @ g) * (x @ u)) @ d


def block_gradient(*leaves: Any) -> Any:
    import torch

    return torch.func.grad(lambda *each: block(*each).square().sum(), argnums=(0, 1, 2, 3))(*leaves)


def attention(q: Any, k: Any, v: Any) -> Any:
    from benchmarks.peers import pytorch

    return pytorch.attention(q, k, v, is_causal=True).contiguous()


def adam(w: Any, g: Any, m: Any, v: Any) -> Any:
    m, v = (m * 0.9).add(g, alpha=0.1), (v * 0.999).add(g.square(), alpha=0.001)
    return w.sub(m / (v.sqrt() + 1e-8), alpha=1e-3), m, v


class Entry(NamedTuple):
    name: str
    program: Program
    peer: Callable[..., Any]
    # Each input's axes, as letters that `sizes` gives in alphabetical order.
    inputs: dict[str, str]
    sizes: list[tuple[int, ...]]
    # Inputs lie between 0 and this.
    largest: float = 1 / 8


MATRICES = [(256, 1024), (4096, 4096)]
WEIGHTS = {"x": "ab", "g": "bc", "u": "bc", "d": "cb"}
ENTRIES = [
    Entry("RMS norm by hand", RMS_NORM, rms_norm, {"x": "ab", "w": "b"}, MATRICES),
    Entry("Layer norm by hand", LAYER_NORM, layer_norm, {"x": "ab", "w": "b", "b": "b"}, MATRICES),
    Entry("Swiglu block", BLOCK, block, WEIGHTS, [(32, 128, 384), (512, 768, 2048)]),
    Entry("Its gradient", BLOCK_GRADIENT, block_gradient, WEIGHTS, [(32, 128, 384), (512, 768, 2048)]),
    Entry(
        "Causal attention", ATTENTION, attention, dict.fromkeys("qkv", "abcd"), [(2, 64, 4, 64), (2, 1024, 8, 64)], 2
    ),
    Entry("Adam step", ADAM, adam, dict.fromkeys("wgmv", "ab"), MATRICES),
]


def measure_entry(bench: Bench, entry: Entry, about: tuple[int, ...]) -> tuple[str, dict[str, float]]:
    peers.load(bench.threads)
    import torch

    from benchmarks.peers.compilers import COMPILERS

    rng = bench.rng(f"{entry.name} {about}")
    sizes = dict(zip("abcd", near(rng, *about)))
    arrays = {
        name: aligned(bench, rng.random([sizes[axis] for axis in axes], np.float32) * entry.largest)
        for name, axes in entry.inputs.items()
    }
    given = [torch.from_numpy(array) for array in arrays.values()]
    wanted = [x.numpy() for x in peers.as_list(entry.peer(*(x.double() for x in given)))]
    ours = functools.partial(bench.engine.execute, entry.program, tensors(**arrays))
    if not contest.agree([out.numpy() for out in ours().values()], wanted, looseness=10, wrong_share=0):
        raise AssertionError(f"{entry.name} is wrong at the sizes {sizes}")
    rivals = {EAGER: functools.partial(entry.peer, *given)}
    rivals |= {name: compiler(entry.peer, given, bench.threads) for name, compiler in COMPILERS.items()}
    for name, call in rivals.items():
        if not contest.roughly_agree(list(map(np.asarray, peers.as_list(call()))), wanted):
            raise AssertionError(f"{name} gets {entry.name} wrong at the sizes {sizes}")
    return "x".join(map(str, sizes.values())), bench.race({contest.OURS: ours, **rivals}, rounds=4, batch=0.03)


def measure(bench: Bench) -> str:
    rows, ratios = [], []
    for entry in ENTRIES:
        for about in entry.sizes:
            sizes, seconds = measure_entry(bench, entry, about)
            ours, eager, *compiled = seconds.values()
            ratios.append([eager / ours, min(compiled) / ours])
            rows.append([entry.name, sizes, *map(duration, seconds.values()), *(f"{x:.2f}" for x in ratios[-1])])
    to_eager, to_best = map(statistics.geometric_mean, zip(*ratios))
    least = min(ratio for _, ratio in ratios)
    blanks = [""] * (1 + len(seconds))
    rows.append(["Geometric mean", *blanks, verdict(f"{to_eager:.2f}, of 3", to_eager >= 3), f"{to_best:.2f}"])
    rows.append(["Worst", *blanks, "", verdict(f"{least:.2f}, of 1", least >= 1)])
    return f"{METHOD}\n\n" + table(["Graph", "Sizes", *seconds, "Ratio to eager", "To the best compiler"], rows)
