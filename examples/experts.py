"""Trains a small mixture of swiglu experts, one request for each step: `python -m examples.experts [--url URL]`.

Rows are routed by a fixed rule, so the experts' shares differ at every step, and the last expert often gets no rows.
Its input is then an empty tensor and its gradients are zeros, with no special case here.
"""

import argparse
from collections.abc import Iterator

import numpy as np

import anyshape
from anyshape import Handle, ops

FEATURES, HIDDEN, BATCH, RATE = 8, 32, 32, 0.03
# Rows go to an expert by where their first feature lies among these bounds.
BOUNDS = [0.0, 1.9]
EXPERTS = len(BOUNDS) + 1


def train(client: anyshape.Client, steps: int) -> Iterator[tuple[float, list[int]]]:
    """For each step, the loss and the number of rows that each expert got."""
    rng = np.random.default_rng(0)

    def matrix(rows: int, columns: int) -> np.ndarray:
        return rng.standard_normal((rows, columns), np.float32) / rows**0.5

    experts = [(client.put(matrix(FEATURES, 2 * HIDDEN)), client.put(matrix(HIDDEN, FEATURES))) for _ in range(EXPERTS)]
    teachers = np.stack([matrix(FEATURES, FEATURES) for _ in range(EXPERTS)])

    # Each expert's share has a name, so one trace serves every split of the batch.
    @client.function(shares=[[f"N{expert}"] for expert in range(EXPERTS)])
    def step(x: Handle, target: Handle, shares: list[Handle]) -> Handle:
        y = ops.full(x.shape, 0)
        for rows, (up, down) in zip(shares, experts):
            y = y.index_add(rows, (x[rows] @ up).swiglu() @ down, axis=0)
        loss = (y - target).square().sum() / BATCH
        weights = [weight for expert in experts for weight in expert]
        for weight, gradient in zip(weights, anyshape.grad(loss, weights)):
            weight.update(weight - RATE * gradient)
        return loss

    for _ in range(steps):
        x = rng.standard_normal((BATCH, FEATURES), np.float32)
        routes = np.digitize(x[:, 0], BOUNDS)
        shares = [np.flatnonzero(routes == expert) for expert in range(EXPERTS)]
        target = np.tanh(np.einsum("bi,bio->bo", x, teachers[routes]))
        yield step(x, target, shares).item(), [len(rows) for rows in shares]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.experts", description="Train a mixture of experts.")
    parser.add_argument("--url", help="of a running server; by default a private one is started")
    url = parser.parse_args().url
    with anyshape.connect(url) if url else anyshape.local() as client:
        for number, (loss, shares) in enumerate(train(client, 500)):
            if number % 25 == 0:
                print(f"step {number:3}  loss {loss:.3f}  rows for each expert {shares}")


if __name__ == "__main__":
    main()
