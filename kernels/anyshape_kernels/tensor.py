"""A tensor's description (`Spec`) and a tensor with data (`Tensor`) are separate things."""

from __future__ import annotations

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Literal

import numpy as np

from anyshape_kernels.dims import Dim
from anyshape_kernels.dtypes import FROM_NUMPY, ITEMSIZE, NUMPY, DType

Device = Literal["cpu", "cuda"]
Shape = tuple[Dim, ...]
# Of the memory that we allocate: a cache line, and the widest vector.
ALIGNMENT = 64


@dataclass(frozen=True, slots=True)
class Spec:
    """A dtype and a shape. As an input to `execute` it is an uninitialised tensor."""

    dtype: DType
    shape: Shape


class Tensor:
    """Row-major elements at `address`, which stay valid for as long as `owner` lives."""

    __slots__ = ("address", "device", "dtype", "owner", "shape")

    def __init__(self, dtype: DType, shape: tuple[int, ...], address: int, owner: object, device: Device = "cpu"):
        self.dtype, self.shape, self.address, self.owner, self.device = dtype, shape, address, owner, device

    @staticmethod
    def from_numpy(array: np.ndarray) -> Tensor:
        """Shares the array's memory, unless it is strided or misaligned."""
        array = np.require(array, requirements=["C", "A"])
        return Tensor(FROM_NUMPY[array.dtype], array.shape, array.ctypes.data, array)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEMSIZE[self.dtype]

    def raw(self) -> np.ndarray:
        """The bytes of a CPU tensor, shared and flat."""
        assert self.device == "cpu"
        if not self.nbytes:
            return np.empty(0, np.uint8)
        layout = {"version": 3, "typestr": "|u1", "shape": (self.nbytes,), "data": (self.address, False)}
        return np.asarray(SimpleNamespace(__array_interface__=layout, owner=self.owner))

    def numpy(self) -> np.ndarray:
        """The elements of a CPU tensor, shared."""
        return self.raw().view(NUMPY[self.dtype]).reshape(self.shape)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)} on {self.device})"
