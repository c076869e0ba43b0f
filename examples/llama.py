"""A Llama-shaped language model whose weights and key-value cache stay on an anyshape server.

The cache is a list of slots, and a mask says which slots each new token sees. So one forward pass serves a prompt, a
later turn, a greedy step, and a step of beam search, whose beams share the cache as branches of a tree.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from anyshape import Client, Dist, Handle, Resident, ops

# From a tensor's name to its layout on a mesh, or None to keep it whole.
Layout = Callable[[str], Dist | None]


@dataclass(frozen=True)
class Config:
    """The fields of a Hugging Face config.json that the model needs."""

    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    rms_norm_eps: float
    rope_theta: float
    eos_token_id: int

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def group(self) -> int:
        """The query heads for each key head."""
        return self.num_attention_heads // self.num_key_value_heads


def packed(config: Config, file: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The weights in their own dtype, as a few large tensors, with the matrices that read one input joined.

    The first axis is the layer. The rows of "qkv" go by key head: its queries, its key, then its value. Those of
    "gate_up" go in as many parts, each a share of the gate and then of up. So both can be cut along axis 1, "out" and
    "down" along axis 2, and the cache along axis 1.
    """

    def stacked(name: str) -> np.ndarray:
        return np.stack([file[f"model.layers.{layer}.{name}.weight"] for layer in range(config.num_hidden_layers)])

    def joined(*names: str) -> np.ndarray:
        layers, width = config.num_hidden_layers, config.hidden_size
        parts = [stacked(name).reshape(layers, config.num_key_value_heads, -1, width) for name in names]
        return np.concatenate(parts, axis=2).reshape(layers, -1, width)

    return {
        "embedding": file["model.embed_tokens.weight"],
        "attention_norm": stacked("input_layernorm"),
        "qkv": joined("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "out": stacked("self_attn.o_proj"),
        "mlp_norm": stacked("post_attention_layernorm"),
        "gate_up": joined("mlp.gate_proj", "mlp.up_proj"),
        "down": stacked("mlp.down_proj"),
        "final_norm": file["model.norm.weight"],
        "frequencies": frequencies(config),
        "scales": scales(config),
    }


def frequencies(config: Config) -> np.ndarray:
    """Rotary angles for one step of position, as [the heads of a group, the halves of a head, half a head].

    The first half turns backwards, which gives its sine the sign that it needs. The last head is the value: it stays.
    """
    exponents = np.arange(0, config.head_size, 2, dtype=np.float32) / config.head_size
    forwards = 1 / np.float32(config.rope_theta) ** exponents
    table = np.zeros((config.group + 2, 2, len(forwards)), np.float32)
    table[:-1] = [-forwards, forwards]
    return table


def scales(config: Config) -> np.ndarray:
    """For each head of a group. Scaling the queries as they are turned saves each layer a kernel."""
    return np.array([config.head_size**-0.5] * config.group + [1, 1], np.float32).reshape(-1, 1, 1)


def project(x: Handle, weight: Handle) -> Handle:
    # The matrix product reads bfloat16 in place, so the cast makes no copy.
    return x.matmul(weight.cast("float32"), transpose_y=True)


class Llama:
    """Activations are float32. The output layer is the embedding."""

    def __init__(self, client: Client, config: Config, file: Mapping[str, np.ndarray], layout: Layout = lambda _: None):
        self.client, self.config, self._layout = client, config, layout
        self._weights = {name: client.put(array, dist=layout(name)) for name, array in packed(config, file).items()}

    def cache_shape(self, batch: int | str, slots: int | str) -> list[int | str]:
        """Of one layer's keys and values, each as the two halves of a head."""
        return [batch, self.config.num_key_value_heads, 2, slots, 2, self.config.head_size // 2]

    def empty_cache(self) -> list[Resident]:
        empty = self.client.put(np.zeros(self.cache_shape(1, 0), np.float32), dist=self._layout("cache"))
        return [empty.assign().keep() for _ in range(self.config.num_hidden_layers)]

    def forward(self, tokens: Handle, slots: Handle, mask: Handle, cache: list[Handle]) -> Handle:
        """The hidden states of `tokens` [B, T], whose keys and values go into `slots` [T] of the cache.

        `mask` [T, S] tells which of the first S slots each token sees, its own included.
        """
        positions = mask.sum(axis=1) - 1
        angles = positions.cast("float32").unsqueeze([1, 2, 3, 4]) * self._weights["frequencies"]
        rotation = angles.cos() * self._weights["scales"], angles.sin() * self._weights["scales"]
        x = tokens.embedding(self._weights["embedding"]).cast("float32")
        for layer, stored in enumerate(cache):
            x = x + self._attention(layer, x, rotation, slots, mask, stored)
            x = x + self._mlp(layer, x)
        return x

    def logits(self, x: Handle) -> Handle:
        return project(self._normed(x, self._weights["final_norm"]), self._weights["embedding"])

    def _attention(
        self, layer: int, x: Handle, rotation: tuple[Handle, Handle], slots: Handle, mask: Handle, stored: Handle
    ) -> Handle:
        config, (batch, length, _), (cos, sin) = self.config, x.shape, rotation
        x = project(self._normed(x, self._weights["attention_norm"][layer]), self._matrix("qkv", layer))
        halves = x.reshape([batch, length, config.num_key_value_heads, config.group + 2, 2, config.head_size // 2])
        queries, new = (halves * cos + halves.flip(4) * sin).split([config.group, 2], axis=3)

        # Nothing else reads the old cache, so the server writes into it in place.
        cache = stored.put_along_axis(slots.unsqueeze([0, 1, 2, 4, 5]), new.transpose([0, 2, 3, 1, 4, 5]), axis=3)
        stored.update(cache)
        seen = cache[:, :, :, : mask.shape[1]].flatten(4).transpose([0, 3, 1, 2, 4])
        keys, values = (part.flatten(2, 3) for part in seen.split(2, axis=3))
        mixed = ops.scaled_dot_product_attention(queries.flatten(4).flatten(2, 3), keys, values, mask, scale=1)
        return project(mixed.flatten(2), self._matrix("out", layer))

    def _mlp(self, layer: int, x: Handle) -> Handle:
        x = project(self._normed(x, self._weights["mlp_norm"][layer]), self._matrix("gate_up", layer))
        *tokens, width = x.shape
        parts = self.config.num_key_value_heads
        return project(x.reshape([*tokens, parts, width // parts]).swiglu().flatten(2), self._matrix("down", layer))

    def _matrix(self, name: str, layer: int) -> Handle:
        return self._weights[name][layer : layer + 1]

    def _normed(self, x: Handle, weight: Handle) -> Handle:
        return x.rms_norm([self.config.hidden_size], weight.cast("float32"), self.config.rms_norm_eps)
