"""A column-then-row swiglu block in PyTorch's DTensor, on one-thread processes that talk through gloo on loopback."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

import numpy as np

from benchmarks import peers

PATIENCE_SECONDS = 300


@contextmanager
def swiglu_block(ranks: int, arrays: dict[str, np.ndarray]) -> Iterator[tuple[np.ndarray, Callable[[], object]]]:
    """The result, and a call that computes it again and leaves it on the ranks."""
    context = multiprocessing.get_context("spawn")
    pipes, ends = zip(*(context.Pipe() for _ in range(ranks)))

    def answers() -> list[np.ndarray]:
        if not all(pipe.poll(PATIENCE_SECONDS) for pipe in pipes):
            raise TimeoutError("a DTensor rank did not answer")
        return [pipe.recv() for pipe in pipes]

    def call() -> object:
        for pipe in pipes:
            pipe.send_bytes(b"")
        return answers()

    with tempfile.TemporaryDirectory() as folder:
        processes = [
            context.Process(target=_rank, args=(rank, ranks, folder, arrays, end), daemon=True)
            for rank, end in enumerate(ends)
        ]
        try:
            for process, end in zip(processes, ends):
                process.start()
                end.close()
            yield answers()[0], call
        finally:
            for process in processes:
                process.kill()
                process.join()


def _rank(rank: int, ranks: int, folder: str, arrays: dict[str, np.ndarray], pipe: Connection) -> None:
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    peers.keep_pages()
    import torch
    from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=ranks)
    mesh = DeviceMesh("cpu", list(range(ranks)))
    placements = {"x": Replicate(), "gate": Shard(1), "up": Shard(1), "down": Shard(0)}
    x, gate, up, down = (distribute_tensor(torch.tensor(arrays[name]), mesh, [at]) for name, at in placements.items())

    def block() -> torch.Tensor:
        partial = (torch.nn.functional.silu(x @ gate) * (x @ up)) @ down
        return partial.redistribute(mesh, [Replicate()]).to_local()

    pipe.send(block().numpy())
    with suppress(EOFError):
        while True:
            pipe.recv_bytes()
            block()
            pipe.send(None)
