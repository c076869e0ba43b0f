"""Chat with SmolLM2-135M-Instruct: `python -m examples.chat [--beams 4] [--url URL] [MESSAGE ...]`."""

import argparse
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import anyshape
from examples.decoding import Decoder
from examples.llama import Config, Layout, Llama

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def load(client: anyshape.Client, layout: Layout = lambda _: None) -> tuple[Llama, Tokenizer]:
    """Downloads the model the first time (270 MB), and uploads its weights."""
    folder = Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))
    fields = json.loads((folder / "config.json").read_text())
    config = Config(**{field.name: fields[field.name] for field in dataclasses.fields(Config)})
    model = Llama(client, config, load_file(folder / "model.safetensors"), layout)
    return model, Tokenizer.from_file(str(folder / "tokenizer.json"))


def turn(role: str, text: str) -> str:
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


class Chat:
    def __init__(self, model: Llama, tokenizer: Tokenizer):
        self._decoder, self._tokenizer, self._end = Decoder(model), tokenizer, model.config.eos_token_id
        self._transcript = turn("system", SYSTEM)

    def prompt(self, message: str) -> list[int]:
        return self._tokenizer.encode(f"{self._transcript}{turn('user', message)}<|im_start|>assistant\n").ids

    def reply(self, message: str, beams: int, limit: int) -> Iterator[str]:
        """The reply's text, as it comes. Beam search knows it only at the end."""
        arguments = self.prompt(message), limit, self._end
        stream, text = DecodeStream(skip_special_tokens=True), ""
        for token in self._decoder.greedy(*arguments) if beams == 1 else self._decoder.beam_search(*arguments, beams):
            piece = stream.step(self._tokenizer, token) or ""
            text += piece
            yield piece
        self._transcript += turn("user", message) + turn("assistant", text)


def typed_messages() -> Iterator[str]:
    try:
        while message := input("> "):
            yield message
    except (EOFError, KeyboardInterrupt):
        print()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.chat", description=f"Chat with {MODEL}.")
    parser.add_argument("messages", nargs="*", help="one for each turn; with none, they are read from the terminal")
    parser.add_argument("--url", help="of a running server; by default a private one is started")
    parser.add_argument("--beams", type=int, default=1, help="1, the default, is greedy decoding")
    parser.add_argument("--tokens", type=int, default=200, help="the most in one reply (200)")
    options = parser.parse_args()
    if min(options.beams, options.tokens) < 1:
        parser.error("--beams and --tokens must be at least 1")

    with anyshape.connect(options.url) if options.url else anyshape.local() as client:
        chat = Chat(*load(client))
        for message in options.messages or typed_messages():
            for piece in chat.reply(message, options.beams, options.tokens):
                print(piece, end="", flush=True)
            print("\n")


if __name__ == "__main__":
    main()
