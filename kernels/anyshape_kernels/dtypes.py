"""The ten element types."""

import math
from typing import Literal, get_args

import ml_dtypes
import numpy as np

DType = Literal["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]

ALL: tuple[DType, ...] = get_args(DType)
INTEGERS: tuple[DType, ...] = ("int8", "uint8", "int16", "int32", "int64")
INDICES: tuple[DType, ...] = ("int32", "int64")
HALVES: tuple[DType, ...] = ("float16", "bfloat16")
FLOATS: tuple[DType, ...] = (*HALVES, "float32", "float64")
NUMBERS: tuple[DType, ...] = (*INTEGERS, *FLOATS)

NUMPY: dict[DType, np.dtype] = {name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in ALL}
FROM_NUMPY: dict[np.dtype, DType] = {dtype: name for name, dtype in NUMPY.items()}
ITEMSIZE: dict[DType, int] = {name: dtype.itemsize for name, dtype in NUMPY.items()}


def widened(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return "float32" if dtype in HALVES else dtype


def accumulated(dtype: DType) -> DType:
    """The type that a long sum or product of `dtype` is carried in: float32 would stop growing."""
    return "float64" if dtype == "float32" else dtype


def identity(combine: str, dtype: str) -> bool | int | float:
    """The total of no elements."""
    if combine in ("add", "mul"):
        return int(combine == "mul")
    if dtype == "bool":
        return combine == "minimum"
    limits = (-math.inf, math.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return limits[combine == "minimum"]
