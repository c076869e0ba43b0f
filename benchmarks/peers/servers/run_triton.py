"""Serves `swiglu` with Triton, through PyTriton."""

import signal
import sys

import numpy as np
from formulas import swiglu
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig


def infer(requests: list) -> list[dict[str, np.ndarray]]:
    return [{"out": swiglu(request["x"])} for request in requests]


if __name__ == "__main__":
    # So that leaving the block below ends Triton's own processes and frees their shared memory.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    config = TritonConfig(http_address="127.0.0.1", http_port=int(sys.argv[1]), allow_grpc=False, allow_metrics=False)
    x, out = (Tensor(name=name, dtype=np.float32, shape=(-1, -1)) for name in ("x", "out"))
    with Triton(config=config, workspace="workspace") as triton:
        triton.bind("swiglu", infer, [x], [out], config=ModelConfig(batching=False))
        triton.serve()
