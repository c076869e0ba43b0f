import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

import anyshape
from anyshape import Handle, ops
from anyshape_kernels.program import Call, Program
from benchmarks import limits, peers
from benchmarks.bench import Bench, near
from benchmarks.contest import agree
from benchmarks.inputs import aligned
from benchmarks.report import duration, table, verdict
from tests.compiler.graphs import tensors
from tests.serving import serve

TITLE = "An encoder"
ORDER = 45
LAYERS, WIDTH, HEADS, VOCABULARY, EPSILON = 12, 768, 12, 30_522, 1e-12
BATCHES = {"One sentence": (1, 16), "A batch": (8, 128)}
TARGET = 1.5
METHOD = f"""\
BERT-base ({LAYERS} layers, {WIDTH} wide, {HEADS} heads) with random float32 weights, as one graph from tokens to
the last hidden states. All sentences of a batch but the first are padded and masked. The peer is `BertModel` of
`transformers`, eager and in inference mode, and our results are checked against it. The client sends tokens over HTTP
to a server that keeps the weights, and receives the states. The contenders take turns, and the best batch counts.
The share of the peak counts only the products with the layers' weights."""


def encode(weights: Mapping[str, Handle], tokens: Handle, segments: Handle, mask: Handle) -> Handle:
    def dense(name: str, x: Handle) -> Handle:
        return x.linear(weights[f"{name}.weight"], weights[f"{name}.bias"])

    def normed(name: str, x: Handle) -> Handle:
        return x.layer_norm([WIDTH], weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"], EPSILON)

    def added(name: str, branch: Handle, x: Handle) -> Handle:
        return normed(name, dense(f"{name}.dense", branch) + x)

    batch, length = tokens.shape
    words, kinds, places = (weights[f"embeddings.{x}_embeddings.weight"] for x in ("word", "token_type", "position"))
    x = normed("embeddings", tokens.embedding(words) + segments.embedding(kinds) + places[:length])
    for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
        parts = (dense(f"{layer}.attention.self.{part}", x) for part in ("query", "key", "value"))
        heads = (part.reshape([batch, length, HEADS, WIDTH // HEADS]) for part in parts)
        mixed = ops.scaled_dot_product_attention(*heads, mask.unsqueeze([1, 2]))
        x = added(f"{layer}.attention.output", mixed.flatten(2), x)
        x = added(f"{layer}.output", dense(f"{layer}.intermediate.dense", x).gelu(), x)
    return x


def random_model(bench: Bench) -> tuple[Any, dict[str, np.ndarray]]:
    """The peer, and its weights as our ops take them."""
    peers.load(bench.threads)
    import torch
    from transformers import BertConfig, BertModel

    torch.manual_seed(bench.seed)
    model = BertModel(BertConfig(), add_pooling_layer=False).eval().requires_grad_(False)
    for vector in (x for x in model.parameters() if x.ndim == 1):
        vector += torch.randn_like(vector) / 10  # biases start as 0 and scales as 1, which would hide a mix-up
    named = {name: x if name.startswith("embeddings") else x.t() for name, x in model.named_parameters()}
    return model, {name: aligned(bench, x.numpy()) for name, x in named.items()}


def sentences(rng: np.random.Generator, batch: int, length: int) -> dict[str, np.ndarray]:
    places, lengths = np.arange(length), np.r_[length, rng.integers(length // 2, length, batch - 1)][:, None]
    tokens = rng.integers(VOCABULARY, size=(batch, length))
    return {"tokens": tokens, "segments": (places >= lengths // 2).astype(np.int64), "mask": places < lengths}


def as_program(graph: Mapping[str, Any]) -> Program:
    """The client's graph for the engine, with each resident tensor as an input of its name."""

    def call(node: Mapping[str, Any]) -> Call:
        inputs = {key: x["ref"] if isinstance(x, dict) else x for key, x in node["inputs"].items()}
        return Call(node["name"], node["op"], inputs, node["attrs"])

    return Program(tuple(map(call, graph["nodes"])), tuple(graph["outputs"]))


def measure_batch(bench: Bench, model: Any, weights: Mapping[str, np.ndarray], remote: Any, name: str) -> list[str]:
    import torch

    rng, (batch, length) = bench.rng(name), BATCHES[name]
    given = sentences(rng, batch, *near(rng, length))
    tokens, segments, mask = map(torch.from_numpy, given.values())

    @torch.inference_mode()
    def peer() -> Any:
        return model(tokens, attention_mask=mask, token_type_ids=segments).last_hidden_state

    local = functools.partial(bench.engine.execute, as_program(remote.graph(**given).json), tensors(**weights, **given))
    results = [out.numpy() for out in local().values()] + [remote(**given)]
    if not agree(results, [peer().numpy()] * 2, looseness=10, wrong_share=0):
        raise AssertionError(f"the encoder is wrong on {tuple(tokens.shape)} tokens")
    seconds = bench.race({"local": local, "client": lambda: remote(**given), "peer": peer}, rounds=5, batch=0.1)
    ratios = [seconds["peer"] / seconds[way] for way in ("local", "client")]
    judged = [verdict(f"{ratio:.2f}, of {TARGET}", ratio >= TARGET) for ratio in ratios]
    multiplied = sum(x.size for key, x in weights.items() if key.startswith("encoder") and x.ndim == 2)
    share = 2 * multiplied * tokens.numel() / seconds["local"] / limits.peak_flops(bench, bench.threads)
    return [name, "x".join(map(str, tokens.shape)), *map(duration, seconds.values()), *judged, f"{share:.0%}"]


def measure(bench: Bench) -> str:
    model, weights = random_model(bench)
    with (
        serve("--device", "cpu", "--threads", bench.threads) as server,
        anyshape.connect(server.url, progress=False) as client,
    ):
        resident = {name: client.put(array, name) for name, array in weights.items()}
        remote = client.function(functools.partial(encode, resident))
        rows = [measure_batch(bench, model, weights, remote, name) for name in BATCHES]
    header = [
        "Input",
        "Tokens",
        "In process",
        "Through the client",
        "PyTorch",
        "Ratio in process",
        "Through the client",
        "Of the FMA peak",
    ]
    return f"{METHOD}\n\n{table(header, rows)}"
