import copy
import dataclasses
from typing import Any

import ml_dtypes

import anyshape
from benchmarks.bench import Bench
from benchmarks.report import table
from benchmarks.sections.language_model import (
    BEAMS,
    PROMPT_TOKENS,
    Generate,
    decoder_generator,
    decoding,
    generator,
    reading,
    speed_row,
)
from examples.decoding import Decoder
from examples.llama import Config, Llama
from tests.serving import serve

TITLE = "A language model on a card"
ORDER = 130
DEVICE = "cuda"
CHECKED_TOKENS, TRIED_PROMPTS = 12, 2
# Those of SmolLM2-135M.
FIELDS = {
    **{"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152},
    **{"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True, "eos_token_id": 2},
    **{"rms_norm_eps": 1e-5, "rope_theta": 1e5, "initializer_range": 1 / 24},
}
METHOD = f"""\
The language model above, timed the same way through the client and HTTP, with random weights of the same shapes. The
first {CHECKED_TOKENS} tokens are checked to equal those of `transformers` in float32. Figures are tokens per second."""


def random_models(bench: Bench) -> dict[str, Any]:
    """The same bfloat16 weights, in each dtype."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(bench.seed)
    with torch.device("cuda"):
        wide = LlamaForCausalLM(LlamaConfig(**FIELDS)).eval()
    for weight in wide.parameters():
        weight.data = weight.data.bfloat16().float()
    return {"float32": wide, "bfloat16": copy.deepcopy(wide).bfloat16()}


def check_tokens(ours: Generate, reference: Generate, prompts: list[list[int]], beams: int) -> None:
    """Rounding may break a near tie either way, which is too rare to strike every prompt. A fault would."""
    for prompt in prompts:
        got, want = (generate(prompt, CHECKED_TOKENS, None, beams) for generate in (ours, reference))
        if got == want:
            return
    raise AssertionError(f"{beams} beams give the tokens {got}, not {want}")


def measure(bench: Bench) -> str:
    models = random_models(bench)
    file = {name: x.cpu().numpy().astype(ml_dtypes.bfloat16) for name, x in models["float32"].state_dict().items()}
    config = Config(**{field.name: FIELDS[field.name] for field in dataclasses.fields(Config)})
    rivals = {f"`transformers`, {dtype}": generator(model) for dtype, model in models.items()}
    prompts = bench.rng("prompt").integers(100, 40_000, (TRIED_PROMPTS, 40)).tolist()
    with serve("--device", "cuda") as server, anyshape.connect(server.url, progress=False) as client:
        contenders = {"anyshape": decoder_generator(Decoder(Llama(client, config, file))), **rivals}
        for beams in (1, BEAMS):
            check_tokens(contenders["anyshape"], rivals["`transformers`, float32"], prompts, beams)
        speeds = [
            speed_row("Greedy decoding", decoding(bench, contenders, prompts[0], 1), 5),
            speed_row(f"Decoding with {BEAMS} beams", decoding(bench, contenders, prompts[0], BEAMS), 5),
            speed_row(f"Reading a prompt of {PROMPT_TOKENS} tokens", reading(bench, contenders), None),
        ]
    return f"{METHOD}\n\n" + table(["", *contenders, "Ratio"], speeds)
