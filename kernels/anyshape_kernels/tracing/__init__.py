"""From a program and its inputs' specs to a graph of primitives. `infer` and `execute` both come this way."""

from anyshape_kernels.ops.attributes import MAX_RANK
from anyshape_kernels.tracing.inference import Described, Inference, infer
from anyshape_kernels.tracing.tracer import MAX_NODES, Traced, trace

__all__ = ["MAX_NODES", "MAX_RANK", "Described", "Inference", "Traced", "infer", "trace"]
