import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import anyshape
from anyshape import Spec
from benchmarks import limits, peers
from benchmarks.bench import Bench
from benchmarks.report import duration, table, verdict
from benchmarks.sections.service import memory_of
from examples.decoding import Decoder
from examples.llama import Llama
from tests.serving import Server, serve

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TITLE = "A language model"
ORDER = 50
MESSAGES = [
    "What is the capital of France?",
    "Write a Python function that reverses a string.",
    "Explain in two sentences why the sky is blue.",
    "List three fruits, and say what colour each is.",
    "Tell me a short story about a lighthouse keeper.",
]
BEAMS, CHECKED_TOKENS, TIMED_TOKENS, PROMPT_TOKENS, STEADY_STEPS = 4, 96, 64, 256, 1000
METHOD = f"""\
SmolLM2-135M-Instruct, as `examples/chat.py` runs it: through the client and HTTP, with bfloat16 weights, float32
activations and one request for each token. It needs `pip install '.[examples]'`. First its tokens are checked to equal
those of `transformers` in float32, on {len(MESSAGES)} prompts, greedy and with {BEAMS} beams, for up to \
{CHECKED_TOKENS} tokens. Decoding is the
time for {TIMED_TOKENS} tokens less that for one, after a short prompt and with no end token. `transformers` runs \
`generate` in
this process, on as many threads, and the ratio is to its faster dtype. Figures are tokens per second."""

# (prompt, most tokens, end token or None, beams) -> the new tokens
Generate = Callable[[list[int], int, int | None, int], list[int]]


class Ours(NamedTuple):
    server: Server
    model: Llama
    decoder: Decoder
    tokenizer: "Tokenizer"
    prompts: list[list[int]]

    @property
    def generate(self) -> Generate:
        return decoder_generator(self.decoder)


def decoder_generator(decoder: Decoder) -> Generate:
    def generate(prompt: list[int], limit: int, end: int | None, beams: int) -> list[int]:
        if beams == 1:
            return list(decoder.greedy(prompt, limit, end))
        return decoder.beam_search(prompt, limit, end, beams)

    return generate


@contextmanager
def started(bench: Bench, cache: str) -> Iterator[tuple[Ours, float]]:
    """The model on a new server, and the time from the start to the end of a greedy reply and of a beam search."""
    from examples import chat

    start = time.perf_counter()
    flags = "--device", "cpu", "--threads", bench.threads, "--cache-dir", cache
    with serve(*flags) as server, anyshape.connect(server.url, progress=False) as client:
        model, tokenizer = chat.load(client)
        prompts = list(map(chat.Chat(model, tokenizer).prompt, MESSAGES))
        ours = Ours(server, model, Decoder(model), tokenizer, prompts)
        for prompt, beams in zip(prompts, (1, BEAMS)):
            ours.generate(prompt, 8, None, beams)
        yield ours, time.perf_counter() - start


def peer(bench: Bench, dtype: str) -> Generate:
    peers.load(bench.threads)
    import torch
    from transformers import AutoModelForCausalLM

    from examples.chat import MODEL

    return generator(AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype)))


def generator(model: Any) -> Generate:
    import torch

    def generate(prompt: list[int], limit: int, end: int | None, beams: int) -> list[int]:
        tokens = torch.tensor([prompt], device=model.device)
        options = {"max_new_tokens": limit, "eos_token_id": end, "num_beams": beams, "do_sample": False}
        return model.generate(tokens, attention_mask=torch.ones_like(tokens), **options)[0, len(prompt) :].tolist()

    return generate


def check_tokens(ours: Ours, reference: Generate) -> None:
    for (message, prompt), beams in itertools.product(zip(MESSAGES, ours.prompts), (1, BEAMS)):
        arguments = prompt, CHECKED_TOKENS, ours.model.config.eos_token_id, beams
        if (got := ours.generate(*arguments)) != (want := reference(*arguments)):
            got_text, want_text = ours.tokenizer.decode_batch([got, want])
            raise AssertionError(f"{message!r} with {beams} beams gives {got_text!r}, not {want_text!r}")


def speed_row(what: str, speeds: dict[str, float], target: float | None) -> list[Any]:
    ours, *rivals = speeds.values()
    ratio = f"{ours / max(rivals):.2f}x"
    return [
        what,
        *(f"{speed:.1f}" for speed in speeds.values()),
        verdict(f"{ratio}, of {target}x", ours >= target * max(rivals)) if target else ratio,
    ]


def decoding(bench: Bench, contenders: dict[str, Generate], prompt: list[int], beams: int) -> dict[str, float]:
    def race(limit: int) -> dict[str, float]:
        calls = {name: partial(generate, prompt, limit, None, beams) for name, generate in contenders.items()}
        return bench.race(calls, rounds=3)

    for _ in range(2):  # the second finds the prompt in our cache, and needs another plan
        contenders["anyshape"](prompt, 2, None, beams)
    first, whole = race(1), race(TIMED_TOKENS)
    return {name: (TIMED_TOKENS - 1) / (whole[name] - first[name]) for name in contenders}


def reading(bench: Bench, contenders: dict[str, Generate]) -> dict[str, float]:
    rng = bench.rng("prompts")

    def read_new_prompt(generate: Generate) -> None:  # new, or our cache would hold it already
        generate(rng.integers(100, 40_000, PROMPT_TOKENS).tolist(), 1, None, 1)

    seconds = bench.race({name: partial(read_new_prompt, generate) for name, generate in contenders.items()}, rounds=3)
    return {name: PROMPT_TOKENS / each for name, each in seconds.items()}


def share_of_peak(bench: Bench, ours: Ours, tokens_per_second: float) -> list[str]:
    """Counts only the products with the layers' weights."""
    specs = ours.model.client.tensors().values()
    weights = sum(a * b * c for a, b, c in (s.shape for s in specs if s.dtype == "bfloat16" and len(s.shape) == 3))
    share = 2 * weights * tokens_per_second / limits.peak_flops(bench, bench.threads)
    return ["Reading a prompt, as a share of the FMA peak", f"{share:.0%}", verdict("70%", share >= 0.7)]


def share_of_bandwidth(bench: Bench, ours: Ours, what: str, tokens_per_second: float) -> list[str]:
    """Each step must read every weight."""
    nbytes = sum(limits.nbytes(spec) for spec in ours.model.client.tensors().values() if spec.dtype == "bfloat16")
    most = limits.bandwidth(bench, limits.read, nbytes, bench.threads) / nbytes
    what += f", as a share of the {most:.0f} a second at which a plain loop reads {nbytes / 1e6:.0f} MB"
    return [what, f"{tokens_per_second / most:.0%}", ""]


def inference(bench: Bench, ours: Ours) -> list[str]:
    tensors = Spec("int64", ["B", "T"]), Spec("int64", ["T"]), Spec("bool", ["T", "S"])
    cache = [Spec("float32", ours.model.cache_shape("B", "C")) for _ in ours.decoder.cache]
    graph = ours.decoder.best_token.graph(*tensors, cache)
    graph.id = None  # so that the whole of it is sent
    call = partial(ours.model.client.infer, graph)
    assert str(call().outputs[0].shape[0]) == "B"
    seconds = bench.race({"infer": call}, rounds=3)["infer"]
    what = f"`infer` of all {len(graph.calls)} nodes, with symbolic batch and length"
    return [what, duration(seconds), verdict("0.3 s", seconds <= 0.3)]


def memory_growth(bench: Bench, ours: Ours) -> list[str]:
    def memory_after(steps: int) -> int:
        for _ in range(steps):  # the cache holds the prompt, so each is one step over its last token
            ours.generate(ours.prompts[0], 1, None, 1)
        return memory_of(ours.server, "VmRSS")

    steps = STEADY_STEPS // 10 if bench.quick else STEADY_STEPS
    before = memory_after(20)
    growth = (memory_after(steps) - before) / 2**20
    what = f"Growth of the server's {before >> 20} MiB over {steps:,} steps at one length"
    return [what, f"{growth:.1f} MiB", verdict("2 MiB", growth <= 2)]


def measure(bench: Bench) -> str:
    # Loading these also downloads the model, which must not count as a cost of the cold cache.
    rivals = {f"`transformers`, {dtype}": peer(bench, dtype) for dtype in ("float32", "bfloat16")}
    with tempfile.TemporaryDirectory() as cache:
        with started(bench, cache) as (ours, cold):
            check_tokens(ours, rivals["`transformers`, float32"])
        with started(bench, cache) as (ours, warm):
            contenders: dict[str, Generate] = {"anyshape": ours.generate, **rivals}
            prompt_speeds = reading(bench, contenders)
            speeds, others = [], []
            for what, beams, target in (("Greedy decoding", 1, 4), (f"Decoding with {BEAMS} beams", BEAMS, 5)):
                found = decoding(bench, contenders, ours.prompts[0], beams)
                speeds.append(speed_row(what, found, target))
                others.append(share_of_bandwidth(bench, ours, what, found["anyshape"]))
            speeds.append(speed_row(f"Reading a prompt of {PROMPT_TOKENS} tokens", prompt_speeds, None))
            others += [
                share_of_peak(bench, ours, prompt_speeds["anyshape"]),
                ["From the server's start to a reply of each kind", duration(warm), ""],
                ["What an empty kernel cache adds to that", duration(cold - warm), verdict("30 s", cold - warm < 30)],
                inference(bench, ours),
                memory_growth(bench, ours),
            ]
    return "\n\n".join(
        [METHOD, table(["", *contenders, "Ratio"], speeds), table(["What", "Measured", "Limit"], others)]
    )
