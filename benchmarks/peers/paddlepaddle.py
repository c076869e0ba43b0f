"""Each op in Paddle, whose names and arguments are mostly ours."""

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
from ml_dtypes import bfloat16

from tests.ops.table import ROWS

set_threads = paddle.base.core.set_num_threads
gradients = paddle.grad

NO_KERNEL = {"rms_norm"}


def tensor(array: np.ndarray, traced: bool) -> paddle.Tensor:
    """Paddle takes and gives bfloat16 as uint16."""
    return paddle.to_tensor(array.view(np.uint16) if array.dtype == bfloat16 else array, stop_gradient=not traced)


def array(result: paddle.Tensor) -> np.ndarray:
    return result.numpy().view(bfloat16) if result.dtype == paddle.bfloat16 else result.numpy()


OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(home, name) for home in (F, paddle) for name in ROWS.keys() - NO_KERNEL if hasattr(home, name)},
    "stop_gradient": lambda x: x.detach(),
    "max": paddle.amax,
    "min": paddle.amin,
    "softmax": F.softmax,
    "log_softmax": F.log_softmax,
    "uniform": lambda shape, seed, dtype: paddle.uniform(shape, dtype),
    "normal": lambda shape, seed, dtype: paddle.randn(shape, dtype),
    "slice": lambda x, **attrs: paddle.slice(x, **attrs),
    "take_along_axis": lambda x, indices, axis: paddle.take_along_axis(x, indices, axis, broadcast=False),
    "put_along_axis": lambda x, **others: paddle.put_along_axis(x, **others, broadcast=False),
    "cross_entropy": lambda x, label: F.cross_entropy(x, label),
}
