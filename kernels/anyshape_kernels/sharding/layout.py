"""How a tensor lies on a mesh of ranks, which are counted row-major."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anyshape_kernels.dims import Dim, show
from anyshape_kernels.errors import Invalid
from anyshape_kernels.wording import brief, nearest

MAX_RANKS = 65_536
MAX_AXES = 16

Mesh = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Layout:
    """Along a mesh axis that neither cuts a dimension nor is partial, the ranks hold copies."""

    mesh: Mesh
    # For each dimension, the mesh axis that cuts it, or -1.
    dims_mapping: tuple[int, ...]
    # The sorted mesh axes along which the tensor is the sum of what the ranks hold. For bool the sum is `or`.
    partial: tuple[int, ...] = ()

    @staticmethod
    def replicated(mesh: Mesh, rank: int) -> Layout:
        return Layout(mesh, (-1,) * rank)

    @staticmethod
    def from_json(dist: Any) -> Layout:
        """Reads the API's `dist`. Whether it makes sense is for `check` to say."""
        fields = _fields(dist, "dist", ("mesh", "dims_mapping", "partial"))
        mesh = _integers(_fields(fields.get("mesh"), "mesh", ("shape",)).get("shape"), "mesh.shape")
        partial = () if fields.get("partial") is None else _integers(fields["partial"], "partial")
        return Layout(mesh, _integers(fields.get("dims_mapping"), "dims_mapping"), tuple(sorted(partial)))

    def as_json(self) -> dict[str, Any]:
        return {
            "mesh": {"shape": list(self.mesh)},
            "dims_mapping": list(self.dims_mapping),
            "partial": list(self.partial),
        }

    def __str__(self) -> str:
        mesh, mapping, partial = (brief(list(part)) for part in (self.mesh, self.dims_mapping, self.partial))
        return f"(mesh {mesh}, dims_mapping {mapping}, partial {partial})"

    def check(self, shape: Sequence[Dim]) -> None:
        """The one check of a layout. Sizes play no part in it: shards may be uneven or empty."""
        if reason := self._fault(len(shape)):
            raise Invalid(f"the layout {self} does not fit the shape {show(shape)}: {reason}", field="dist")

    def _fault(self, rank: int) -> str | None:
        if min(self.mesh, default=1) < 1:
            return "each mesh axis needs at least one rank"
        if len(self.mesh) > MAX_AXES or math.prod(self.mesh) > MAX_RANKS:
            return f"a mesh may have {MAX_AXES} axes and {MAX_RANKS} ranks"
        if len(self.dims_mapping) != rank:
            return f"dims_mapping needs {rank} entries, one for each dimension, but has {len(self.dims_mapping)}"
        used = set()
        for axis in (*(axis for axis in self.dims_mapping if axis != -1), *self.partial):
            if not 0 <= axis < len(self.mesh):
                return f"the mesh has no axis {brief(axis)}"
            if axis in used:
                return f"mesh axis {axis} is used twice"
            used.add(axis)
        return None

    def dim_cut_by(self, axis: int) -> int | None:
        return self.dims_mapping.index(axis) if axis in self.dims_mapping else None

    def block(self, shape: Sequence[int], rank: int) -> tuple[range, ...]:
        """The indices that a rank holds, along each dimension."""
        place = coordinates(self.mesh, rank)
        return tuple(
            range(size) if axis < 0 else share(size, block_size(size, self.mesh[axis]), place[axis])
            for size, axis in zip(shape, self.dims_mapping)
        )

    def local_shape(self, shape: Sequence[int], rank: int) -> tuple[int, ...]:
        return tuple(map(len, self.block(shape, rank)))

    def holders(self) -> list[int]:
        """The ranks whose shards make up the tensor: of each set of copies, the first."""
        ranks = [0]
        for axis, size in enumerate(self.mesh):
            differing = size if axis in self.dims_mapping or axis in self.partial else 1
            ranks = [rank * size + index for rank in ranks for index in range(differing)]
        return ranks


def block_size(size: int, parts: int) -> int:
    """The size of the first of `parts` shards. All are as large, until the dimension runs out."""
    return -(-size // parts)


def share(size: int, block: int, index: int) -> range:
    return range(min(size, index * block), min(size, (index + 1) * block))


def coordinates(mesh: Mesh, rank: int) -> tuple[int, ...]:
    return tuple(rank // math.prod(mesh[axis + 1 :]) % size for axis, size in enumerate(mesh))


def peers(mesh: Mesh, rank: int, axis: int) -> range:
    """The ranks that differ from `rank` only along `axis`, in order and with itself among them."""
    stride = math.prod(mesh[axis + 1 :])
    first = rank - rank // stride % mesh[axis] * stride
    return range(first, first + mesh[axis] * stride, stride)


def _fields(value: Any, name: str, allowed: tuple[str, ...]) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise Invalid(f"{name} must be an object with {', '.join(allowed)}, but is {brief(value)}", field="dist")
    for key in value:
        if key not in allowed:
            raise Invalid(f"{name} has no field {brief(key)}{nearest(str(key), allowed)}", field="dist")
    return value


def _integers(value: Any, name: str) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or any(type(item) is not int for item in value):
        raise Invalid(f"{name} must be a list of integers, but is {brief(value)}", field="dist")
    return tuple(value)
