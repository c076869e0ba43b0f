"""What the peer servers compute, in NumPy."""

import numpy as np


def silu(x: np.ndarray) -> np.ndarray:
    return x / (1 + np.exp(-x))


def swiglu(x: np.ndarray) -> np.ndarray:
    half = x.shape[-1] // 2
    return silu(x[..., :half]) * x[..., half:]
