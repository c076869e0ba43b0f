"""Descriptions of tensors: dtype, shape and layout."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from anyshape.client import drawing
from anyshape.client.arrays import as_json
from anyshape.client.errors import Invalid, as_invalid
from anyshape_kernels.dims import Dim, Sizes, Sym, parse
from anyshape_kernels.dtypes import ALL, DType
from anyshape_kernels.sharding.layout import Layout

DTypeLike = DType | np.dtype | type
# A number, a dimension of a handle, or an expression over the names of dimensions.
Size = Dim | str


def as_dim(size: Size) -> Dim:
    if not isinstance(size, str):
        return size if isinstance(size, Sym) else operator.index(size)
    with as_invalid(), Sizes.inferring() as sizes:
        expression = parse(size)
        return expression.evaluate({name: sizes.name(name) for name in expression.names})


class Dist(Layout):
    """How a tensor lies on a mesh of ranks, which fill it in row-major order.

    `dims_mapping[d]` is the mesh axis that cuts dimension `d`, or -1. Along the mesh axes in `partial`, the true value
    is the sum of the ranks' values.
    """

    def __init__(self, mesh: Iterable[int], dims_mapping: Iterable[int], partial: Iterable[int] = ()):
        super().__init__(*(tuple(map(operator.index, part)) for part in (mesh, dims_mapping, sorted(partial))))

    def _repr_html_(self) -> str:
        return drawing.mesh(self)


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
        if dist:
            with as_invalid():
                dist.check(dims)
        vars(self).update(dtype=name, shape=dims, dist=dist)

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> Spec:
        dist = Dist(*astuple(Layout.from_json(fields["dist"]))) if fields.get("dist") else None
        return Spec(fields["dtype"], fields["shape"], dist)

    def as_json(self) -> dict[str, Any]:
        fields = {"dtype": self.dtype, "shape": as_json(self.shape)}
        return fields | {"dist": self.dist.as_json()} if self.dist else fields

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def _repr_html_(self, title: str = "") -> str:
        return drawing.tensor(title, self.dtype, self.shape) + (
            drawing.mesh(self.dist, self.shape) if self.dist else ""
        )
