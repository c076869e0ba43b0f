"""The small runnable request that the catalogue shows for each op, in the API's JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anyshape_kernels import primitives as p
from anyshape_kernels.dtypes import NUMPY, DType
from anyshape_kernels.ops.operands import Input
from anyshape_kernels.value import Value

_MATRICES = ([[1, 2, 3], [4, 5, 6]], [[3, 2, 1], [2, 1, 4]])


def _tensor(data: Any, dtype: DType) -> dict[str, Any]:
    array = np.array(data, NUMPY[dtype])
    return {"dtype": dtype, "shape": list(array.shape), "data": array.ravel().tolist()}


def request(inputs: Sequence[Input], sample: Mapping[str, Any]) -> dict[str, Any]:
    """`sample` has attributes, and nested lists for those inputs that a default matrix does not suit."""
    attrs, tensors = dict(sample), {}
    for position, each in enumerate(inputs):
        dtype: DType = "int64" if "int64" in each.dtypes and not each.shares_dtype else "float32"
        dtype = dtype if dtype in each.dtypes else each.dtypes[-1]
        if each.is_list:
            tensors[each.name] = {"items": [_tensor(data, dtype) for data in _MATRICES]}
        elif each.name in attrs or not each.optional:
            tensors[each.name] = _tensor(attrs.pop(each.name, _MATRICES[position % 2]), dtype)
    return {"inputs": tensors, "attrs": attrs}


def placeholders(example: Mapping[str, Any]) -> dict[str, Any]:
    """Values to trace an example with."""

    def placeholder(tensor: Mapping[str, Any]) -> Any:
        if "items" in tensor:
            return [placeholder(item) for item in tensor["items"]]
        return p.constant(0, tensor["dtype"], tuple(tensor["shape"]))

    return {name: placeholder(tensor) for name, tensor in example["inputs"].items()}


def ones_like(x: Value | list[Value]) -> dict[str, Any]:
    if isinstance(x, list):
        return {"items": [ones_like(item) for item in x]}
    return _tensor(np.ones(np.array(x.shape, int)), x.dtype)
