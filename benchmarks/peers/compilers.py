"""The compilers that fused graphs are timed against. Each takes a PyTorch formula and its inputs, and gives a call."""

import functools
import logging
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import onnxruntime
import torch
from torch.fx.experimental.proxy_tensor import make_fx

Formula = Callable[..., Any]
# The first with an op for attention.
ONNX_OPSET = 23


def torch_compile(formula: Formula, inputs: Sequence[torch.Tensor], threads: int) -> Callable[[], Any]:
    return functools.partial(torch.compile(formula, dynamic=False), *inputs)


def onnx_runtime(formula: Formula, inputs: Sequence[torch.Tensor], threads: int) -> Callable[[], Any]:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # Tracing before dispatch keeps attention one op, but leaves a gradient in a form that cannot be exported.
    module = make_fx(formula, pre_dispatch="gradient" not in formula.__name__)(*inputs).eval()
    with warnings.catch_warnings(action="ignore"):
        exported = torch.onnx.export(module, tuple(inputs), opset_version=ONNX_OPSET, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString(), options)
    return functools.partial(session.run, None, {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs)})


def jax_jit(formula: Formula, inputs: Sequence[torch.Tensor], threads: int) -> Callable[[], Any]:
    os.environ["PJRT_NPROC"] = str(threads)
    # Or each call would be handed to another thread, which we would then wait for.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jitted = jax.jit(IN_JAX[formula.__name__])
    arrays = [jax.device_put(x.numpy(), jax.devices("cpu")[0]) for x in inputs]
    return lambda: jax.block_until_ready(jitted(*arrays))


def rms_norm(x: Any, w: Any) -> Any:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w


def block(x: Any, g: Any, u: Any, d: Any) -> Any:
    return (jax.nn.silu(x @ g) * (x @ u)) @ d


def adam(w: Any, g: Any, m: Any, v: Any) -> Any:
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return w - 1e-3 * m / (jax.numpy.sqrt(v) + 1e-8), m, v


# By the names of the PyTorch formulas.
IN_JAX = {
    "rms_norm": rms_norm,
    "layer_norm": lambda x, w, b: rms_norm(x - x.mean(-1, keepdims=True), w) + b,
    "block": block,
    "block_gradient": jax.grad(lambda *leaves: (block(*leaves) ** 2).sum(), argnums=(0, 1, 2, 3)),
    "attention": functools.partial(jax.nn.dot_product_attention, is_causal=True),
    "adam": adam,
}
COMPILERS = {"`torch.compile`": torch_compile, "JAX": jax_jit, "ONNX Runtime": onnx_runtime}
