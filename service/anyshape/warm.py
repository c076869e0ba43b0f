"""Compiles the kernels that most callers need into the cache, so that their first requests do not wait."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from anyshape_kernels.cpu.json_scan import Scanner
from anyshape_kernels.program import Program
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.tensor import Tensor

Call = tuple[str, dict[str, Tensor], dict[str, Any]]


def _described(*shape: int, dtype: Any = "float32") -> Tensor:
    """Preparing a job reads no data. Kernels take their sizes as arguments, so these stand for others."""
    return Tensor(dtype, shape, 0, None)


def calls() -> Iterator[Call]:
    rows, ids, heads = _described(64, 128), _described(8, 4, 5, dtype="int64"), _described(2, 32, 4, 16)
    for op in ("relu", "gelu", "silu", "sigmoid", "tanh", "exp", "softmax", "log_softmax", "swiglu", "sum", "mean"):
        yield op, {"x": rows}, {}
    for op in ("add", "subtract", "multiply", "divide", "swiglu"):
        yield op, {"x": rows, "y": rows}, {}
    for op in ("sum", "mean", "max", "argmax"):
        yield op, {"x": rows}, {"axis": -1}
    yield "sum", {"x": rows}, {"axis": 0}
    yield "transpose", {"x": rows}, {"perm": [1, 0]}
    yield "swiglu_grad", {"x": rows, "out_grad": _described(64, 64)}, {}
    yield "swiglu_grad", {"x": rows, "y": rows, "out_grad": rows}, {}
    yield "matmul", {"x": rows, "y": _described(128, 96)}, {}
    yield "matmul_grad", {"x": rows, "y": _described(128, 96), "out_grad": _described(64, 96)}, {}
    yield "layer_norm", {"x": rows, "weight": _described(128), "bias": _described(128)}, {"normalized_shape": [128]}
    yield "rms_norm", {"x": rows, "weight": _described(128)}, {"normalized_shape": [128]}
    yield "embedding", {"x": ids, "weight": rows}, {}
    yield "gather_tree", {"ids": ids, "parents": ids}, {}
    yield "scaled_dot_product_attention", {"query": heads, "key": heads, "value": heads}, {"is_causal": True}


def warm(cache_dir: Path | None) -> None:
    engine = Engine("cpu", cache_dir=cache_dir)
    try:
        engine.warm_up()
        Scanner(engine.cache)
        for op, inputs, attrs in calls():
            engine.prepare(Program.of_op(op, {name: name for name in inputs}, attrs), inputs)
    finally:
        engine.close()
