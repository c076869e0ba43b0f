"""Tensors that have a layout, and the work that is asked of the ranks."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from anyshape_kernels.dtypes import ITEMSIZE, DType
from anyshape_kernels.errors import AnyshapeError, Invalid
from anyshape_kernels.program import Inputs, Program
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.sharding.plan import Feed, Output, ShardedPlan
from anyshape_kernels.tensor import Spec, Tensor

# About what a piece takes beside its elements, which is what bounds a small tensor on a large mesh.
_PIECE_BYTES = 256


class Pieces(Protocol):
    """What the ranks hold of one tensor. They free it when the last reference to this ends."""

    @property
    def lost(self) -> bool: ...

    def fetch(self, shapes: Mapping[int, tuple[int, ...]], dtype: DType) -> dict[int, Tensor]:
        """The pieces of these ranks, which have these shapes, on the server's CPU."""


@dataclass(frozen=True, slots=True)
class Sharded:
    """A resident tensor that stays in pieces. `nbytes` is what they take of the server's budget."""

    dtype: DType
    shape: tuple[int, ...]
    layout: Layout
    nbytes: int
    owner: Pieces

    def piece(self, rank: int) -> Spec:
        size = math.prod(self.layout.mesh)
        if not 0 <= rank < size:
            raise Invalid(f"the mesh {list(self.layout.mesh)} has ranks 0 to {size - 1}, not {rank}", field="rank")
        return Spec(self.dtype, self.layout.local_shape(self.shape, rank))

    def fetch(self, ranks: Sequence[int]) -> dict[int, Tensor]:
        return self.owner.fetch({rank: self.layout.local_shape(self.shape, rank) for rank in ranks}, self.dtype)


@dataclass(frozen=True, slots=True)
class Placed(Spec):
    """An output before it has been computed, or one that is uninitialised."""

    layout: Layout
    nbytes: int


class Assembled(Tensor):
    """An output made whole for a reply, which also tells how it lay on the ranks."""

    __slots__ = ("layout",)

    def __init__(self, whole: Tensor, layout: Layout):
        super().__init__(whole.dtype, whole.shape, whole.address, whole.owner)
        self.layout = layout


@dataclass
class Copy:
    """The place for the ranks' copy of an unsharded resident. The store drops it when that tensor changes."""

    sharded: Sharded | None = None


@dataclass(frozen=True)
class Order:
    """A plan, and all that a rank needs to make the same one."""

    plan: ShardedPlan
    program: Program
    specs: Inputs
    layouts: Mapping[str, Layout]
    device: str | None
    # By flat name, the outputs that stay on the ranks.
    keep: Collection[str]
    copies: Mapping[str, Copy]

    @property
    def sent(self) -> list[str]:
        return [name for name, out in self.plan.outputs.items() if out.initialised and name not in self.keep]

    @property
    def kept(self) -> list[str]:
        return [name for name, out in self.plan.outputs.items() if out.initialised and name in self.keep]

    def copy_of(self, feed: Feed) -> Sharded | None:
        sharded = self.copies[feed.name].sharded if feed.name in self.copies else None
        return sharded if sharded and sharded.layout == feed.layout and not sharded.owner.lost else None


class RankFull(AnyshapeError):
    """A rank's own budget has no room."""


# The outputs that were kept, and for each of the others the pieces of its layout's holders.
Results = tuple[dict[str, Pieces], dict[str, dict[int, Tensor]]]


class Ranks(Protocol):
    # Whether the ranks' memory is this machine's, and so counts against the server's budget.
    share_budget: bool

    def check(self, plan: ShardedPlan) -> None:
        """Raises unless this plan can run now."""

    def run(self, order: Order, feeds: Sequence[Tensor | Sharded], stop: np.ndarray) -> Results:
        """`feeds` are those of the plan. Any that is not yet sharded is whole, and on the CPU."""


def spread_bytes(spec: Feed | Output) -> int:
    """The memory of all its pieces, copies included."""
    mesh = spec.layout.mesh
    copies = math.prod(size for axis, size in enumerate(mesh) if axis not in spec.layout.dims_mapping)
    return copies * math.prod(spec.shape) * ITEMSIZE[spec.dtype] + _PIECE_BYTES * math.prod(mesh)
