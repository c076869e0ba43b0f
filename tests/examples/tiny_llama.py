"""A random Llama-shaped model, and the plainest way to run it: in NumPy, with no cache."""

import ml_dtypes
import numpy as np

from examples.llama import Config

CONFIG = Config(
    hidden_size=48,
    num_hidden_layers=2,
    num_attention_heads=6,
    num_key_value_heads=3,
    rms_norm_eps=1e-5,
    rope_theta=100,
    eos_token_id=2,
)
VOCABULARY, INNER = 23, 60


def random_file():
    rng, width, keys = np.random.default_rng(0), CONFIG.hidden_size, CONFIG.num_key_value_heads * CONFIG.head_size
    layer = {
        "input_layernorm": [width],
        "self_attn.q_proj": [width, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.o_proj": [width, width],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [INNER, width],
        "mlp.up_proj": [INNER, width],
        "mlp.down_proj": [width, INNER],
    }
    shapes = {f"layers.{n}.{name}": shape for n in range(CONFIG.num_hidden_layers) for name, shape in layer.items()}
    shapes |= {"embed_tokens": [VOCABULARY, width], "norm": [width]}
    return {
        f"model.{name}.weight": rng.normal(len(shape) == 1, 0.25, shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }


FILE = random_file()


def weight(name):
    return FILE[f"model.{name}.weight"].astype(np.float64)


def normed(x, name):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + CONFIG.rms_norm_eps) * weight(name)


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def rotated(x):
    half = CONFIG.head_size // 2
    angles = np.arange(len(x))[:, None, None] * CONFIG.rope_theta ** -(np.arange(half) / half)
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], axis=-1)


def next_token_scores(tokens):
    x, length = weight("embed_tokens")[list(tokens)], len(tokens)
    for layer in (f"layers.{n}" for n in range(CONFIG.num_hidden_layers)):
        h = normed(x, f"{layer}.input_layernorm")
        q, k, v = ((h @ weight(f"{layer}.self_attn.{p}_proj").T).reshape(length, -1, CONFIG.head_size) for p in "qkv")
        k, v = k.repeat(CONFIG.group, axis=1), v.repeat(CONFIG.group, axis=1)
        scores = np.einsum("qhd,khd->hqk", rotated(q), rotated(k)) / CONFIG.head_size**0.5
        shares = np.exp(log_softmax(np.where(np.tri(length), scores, -np.inf)))
        x = x + np.einsum("hqk,khd->qhd", shares, v).reshape(length, -1) @ weight(f"{layer}.self_attn.o_proj").T
        h = normed(x, f"{layer}.post_attention_layernorm")
        gate, up = (h @ weight(f"{layer}.mlp.{part}_proj").T for part in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(f"{layer}.mlp.down_proj").T
    return log_softmax(normed(x[-1], "norm") @ weight("embed_tokens").T)


def greedy(prompt, limit, end):
    text = []
    while len(text) < limit and text[-1:] != [end]:
        text.append(int(next_token_scores(prompt + text).argmax()))
    return text


def beam_search(prompt, limit, end, width):
    """Each beam carries its whole text."""
    beams, ended = [(0.0, [])], []
    for length in range(1, limit + 1):
        longer = [
            (total + score, [*text, token])
            for total, text in beams
            for token, score in enumerate(next_token_scores(prompt + text))
        ]
        longer.sort(reverse=True)
        ended += [(total / length, text) for total, text in longer[:width] if text[-1] == end or length == limit]
        beams = [(total, text) for total, text in longer if text[-1] != end][:width]
        if len(ended) >= width and beams[0][0] / length <= sorted(ended)[-width][0]:
            break
    return max(ended)[1]
