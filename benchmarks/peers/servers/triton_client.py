"""NumPy in to NumPy out through tritonclient's binary HTTP, which Triton and KServe both speak."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np

from benchmarks.peers.servers.environments import environment
from tests.serving import Server


@contextmanager
def connect(server: Server, model: str) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    # Borrowed into this process, where our own client runs too. It comes last, so NumPy stays ours.
    packages = str(next(environment("tritonclient").glob("lib/*/site-packages")))
    sys.path.append(packages)
    try:
        from tritonclient import http

        def call(x: np.ndarray) -> np.ndarray:
            given = http.InferInput("x", list(x.shape), "FP32").set_data_from_numpy(x, binary_data=True)
            wanted = http.InferRequestedOutput("out", binary_data=True)
            return client.infer(model, [given], outputs=[wanted]).as_numpy("out")

        with closing(http.InferenceServerClient(server.url.removeprefix("http://"), network_timeout=120)) as client:
            yield call
    finally:
        sys.path.remove(packages)
