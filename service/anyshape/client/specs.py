"""Descriptions of tensors: dtype, shape and layout."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from anyshape.client import drawing
from anyshape.client.arrays import as_json
from anyshape.client.errors import Invalid, from_inference
from anyshape_kernels.dims import Dim, Sizes, Sym, parse
from anyshape_kernels.dtypes import ALL, DType
from anyshape_kernels.errors import AnyshapeError

DTypeLike = DType | np.dtype | type
# A number, a dimension of a handle, or an expression over the names of dimensions.
Size = Dim | str


def as_dim(size: Size) -> Dim:
    if not isinstance(size, str):
        return size if isinstance(size, Sym) else operator.index(size)
    try:
        expression = parse(size)
        with Sizes.inferring() as sizes:
            return expression.evaluate({name: sizes.name(name) for name in expression.names})
    except AnyshapeError as error:
        raise from_inference(error) from None


@dataclass(frozen=True, init=False)
class Dist:
    """How a tensor lies on a mesh of ranks, which fill it in row-major order.

    `dims_mapping[d]` is the mesh axis that cuts dimension `d`, or -1. Along the mesh axes in `partial`, the true value
    is the sum of the ranks' values.
    """

    mesh: tuple[int, ...]
    dims_mapping: tuple[int, ...]
    partial: tuple[int, ...]

    def __init__(self, mesh: Iterable[int], dims_mapping: Iterable[int], partial: Iterable[int] = ()):
        vars(self).update(mesh=tuple(mesh), dims_mapping=tuple(dims_mapping), partial=tuple(partial))

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> Dist:
        return Dist(fields["mesh"]["shape"], fields["dims_mapping"], fields.get("partial") or ())

    def as_json(self) -> dict[str, Any]:
        return as_json({"mesh": {"shape": self.mesh}, "dims_mapping": self.dims_mapping, "partial": self.partial})

    def _repr_html_(self) -> str:
        return drawing.mesh(self.mesh, self.dims_mapping, self.partial)


@dataclass(frozen=True, init=False, repr=False)
class Spec:
    """A tensor without its data. A dimension is a number, or an expression over names such as "B" or "2*T"."""

    dtype: DType
    shape: tuple[Dim, ...]
    dist: Dist | None

    def __init__(self, dtype: DTypeLike, shape: Iterable[Size], dist: Dist | None = None):
        dims = tuple(size if type(size) is int else as_dim(size) for size in shape)
        if (name := as_json(dtype)) not in ALL:
            raise Invalid(f"the dtype {name!r} is not among {', '.join(ALL)}")
        if any(type(size) is int and size < 0 for size in dims):
            raise Invalid(f"the shape {list(dims)} has a negative size: give a name to one that varies")
        vars(self).update(dtype=name, shape=dims, dist=dist)

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> Spec:
        return Spec(fields["dtype"], fields["shape"], Dist.from_json(fields["dist"]) if fields.get("dist") else None)

    def as_json(self) -> dict[str, Any]:
        fields = {"dtype": self.dtype, "shape": as_json(self.shape)}
        return fields | {"dist": self.dist.as_json()} if self.dist else fields

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def _repr_html_(self, title: str = "") -> str:
        return drawing.tensor(title, self.dtype, self.shape) + (self.dist._repr_html_() if self.dist else "")
