"""SmolLM2 cut over MPI ranks: `python -m examples.tensor_parallel [--ranks 3] [MESSAGE]`.

The model's code is that of `examples.chat`. Only the layouts of its weights and its cache differ.
"""

import argparse

import anyshape
from anyshape import Dist
from examples.llama import Layout

# Each block is cut by columns and then by rows, so it costs one all-reduce. Attention is cut by key head.
DIMS_MAPPINGS = {
    "qkv": [-1, 0, -1],
    "cache": [-1, 0, -1, -1, -1, -1],
    "out": [-1, -1, 0],
    "gate_up": [-1, 0, -1],
    "down": [-1, -1, 0],
    "embedding": [0, -1],
}


def tensor_parallel(ranks: int) -> Layout:
    return lambda name: Dist([ranks], DIMS_MAPPINGS[name]) if name in DIMS_MAPPINGS else None


def main() -> None:
    # Only downloading the model needs the extra `examples`.
    from examples.chat import Chat, load

    parser = argparse.ArgumentParser(prog="python -m examples.tensor_parallel", description=__doc__)
    parser.add_argument("message", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--ranks", type=int, default=3, help="3, the default, gives each rank one key head")
    parser.add_argument("--tokens", type=int, default=40, help="the most in the reply (40)")
    options = parser.parse_args()

    replies = []
    with anyshape.local(cluster=f"local:{options.ranks}") as client:
        for title, layout in (("Whole", lambda _: None), (f"On {options.ranks} ranks", tensor_parallel(options.ranks))):
            replies.append(list(Chat(*load(client, layout)).reply(options.message, 1, options.tokens)))
            print(f"{title}: {''.join(replies[-1])}\n", flush=True)
    if replies[0] != replies[1]:
        raise SystemExit("The replies differ.")
    print(f"The same {len(replies[0])} tokens.")


if __name__ == "__main__":
    main()
