"""Each op in PyTorch, taking the arguments of the forms that the benchmark times."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

from benchmarks.peers import Positional

set_threads = torch.set_num_threads
gradients = torch.autograd.grad


def tensor(array: np.ndarray, traced: bool) -> torch.Tensor:
    """Shares the array's memory. NumPy's bfloat16 is not PyTorch's, so it goes by its bits."""
    if array.dtype == bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).requires_grad_(traced)
    return torch.from_numpy(array).requires_grad_(traced)


def array(result: torch.Tensor) -> np.ndarray:
    result = result.detach()
    return result.view(torch.int16).numpy().view(bfloat16) if result.dtype == torch.bfloat16 else result.numpy()


def unary(function: Callable[..., Any]) -> Positional:
    return Positional(function, lambda x: (x,))


def binary(function: Callable[..., Any]) -> Positional:
    return Positional(function, lambda x, y: (x, y))


def along(function: Callable[..., Any]) -> Positional:
    return Positional(function, lambda x, axis=-1: (x, axis))


def reduction(function: Callable[..., Any]) -> Positional:
    return Positional(function, lambda x, axis=None, keepdim=False: (x, axis, keepdim))


def attention(query: Any, key: Any, value: Any, is_causal: bool) -> torch.Tensor:
    heads_first = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    return F.scaled_dot_product_attention(*heads_first, is_causal=is_causal).transpose(1, 2)


UNARY = """abs neg square sign floor ceil round exp expm1 log log1p log2 sqrt rsqrt reciprocal sin cos tanh erf sigmoid
    isnan isinf isfinite logical_not relu flatten tril argsort"""
BINARY = """add subtract multiply divide floor_divide remainder pow maximum minimum not_equal less_equal greater_equal
    logical_and logical_or logical_xor matmul"""
ALONG = "cumsum softmax log_softmax squeeze unsqueeze flip concat var"
REDUCTIONS = "sum mean prod all any argmax argmin logsumexp"

OPS: dict[str, Callable[..., Any] | Positional] = {
    **{name: unary(getattr(torch, name)) for name in UNARY.split()},
    **{name: unary(getattr(F, name)) for name in ("silu", "gelu", "softplus", "leaky_relu")},
    **{name: binary(getattr(torch, name)) for name in BINARY.split()},
    **{name: along(getattr(torch, name)) for name in ALONG.split()},
    **{name: reduction(getattr(torch, name)) for name in REDUCTIONS.split()},
    "equal": binary(torch.eq),
    "less_than": binary(torch.lt),
    "greater_than": binary(torch.gt),
    "max": reduction(torch.amax),
    "min": reduction(torch.amin),
    # Ours shares its input's memory, so a copy would be an unfair rival.
    "assign": lambda x: x.view_as(x),
    "reshard": lambda x, dist: x.view_as(x),
    "stop_gradient": unary(torch.Tensor.detach),
    "swiglu": lambda x, y: F.silu(x) * y,
    # Written out, since autograd would also run the forward product, which the gradient does not need.
    "swiglu_grad": lambda x, y, out_grad: (torch.ops.aten.silu_backward(out_grad * y, x), out_grad * F.silu(x)),
    "cast": lambda x, dtype: x.to(getattr(torch, dtype)),
    "clip": lambda x, min, max: x.clamp(min, max),
    "scale": lambda x, scale, bias: torch.add(bias, x, alpha=scale),
    "where": lambda condition, x, y: torch.where(condition, x, y),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.permute(perm),
    "expand": lambda x, shape: x.expand(shape),
    "tile": lambda x, repeat_times: x.tile(repeat_times),
    "stack": lambda x: torch.stack(x),
    "split": lambda x, num_or_sections, axis: x.chunk(num_or_sections, axis),
    "slice": lambda x, axes, starts, ends: x[starts[0] : ends[0], starts[1] : ends[1]],
    "strided_slice": lambda x, axes, starts, ends, strides: x[:, starts[0] : ends[0] : strides[0]],
    "triu": lambda x, diagonal: x.triu(diagonal),
    "full": lambda shape, fill_value, dtype: torch.full(shape, fill_value, dtype=getattr(torch, dtype)),
    "arange": lambda start, end: torch.arange(start, end),
    "pad": lambda x, pad: F.pad(x, pad[2:] + pad[:2]),
    "uniform": lambda shape, seed, dtype: torch.empty(shape, dtype=getattr(torch, dtype)).uniform_(-1, 1),
    "normal": lambda shape, seed, dtype: torch.randn(shape, dtype=getattr(torch, dtype)),
    "gather": lambda x, index: x.index_select(0, index),
    "gather_nd": lambda x, index: x[index.unbind(-1)],
    "take_along_axis": lambda x, indices, axis: x.gather(axis, indices),
    "put_along_axis": lambda x, indices, values, axis, reduce: x.scatter_add(axis, indices, values),
    "index_select": lambda x, index, axis: x.index_select(axis, index),
    "index_add": lambda x, index, value, axis: x.index_add(axis, index, value),
    "embedding": lambda x, weight: F.embedding(x, weight),
    "one_hot": lambda x, num_classes: torch.zeros(len(x), num_classes).scatter_(1, x[:, None].long(), 1.0),
    "topk": Positional(torch.topk, lambda x, k: (x, k)),
    # Ties decide where a gradient goes.
    "sort": lambda x: x.sort(stable=x.requires_grad).values,
    "linear": lambda x, weight, bias: torch.addmm(bias, x, weight),
    "layer_norm": lambda x, weight, bias, normalized_shape: F.layer_norm(x, normalized_shape, weight, bias),
    "rms_norm": lambda x, weight, normalized_shape: F.rms_norm(x, normalized_shape, weight, 1e-5),
    "scaled_dot_product_attention": attention,
    "cross_entropy": lambda x, label: F.cross_entropy(x, label),
}
