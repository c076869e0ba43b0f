"""Between a whole tensor and the shards that ranks hold, on the CPU."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import EllipsisType

import numpy as np

from anyshape_kernels.dtypes import ITEMSIZE, DType, widened
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.sharding.layout import Layout, coordinates
from anyshape_kernels.sharding.plan import Feed
from anyshape_kernels.tensor import Tensor
from anyshape_kernels.tracing.declared import blaming_input
from anyshape_kernels.untyped import Untyped


def allocated(dtype: DType, shape: tuple[int, ...], pool: Pool) -> Tensor:
    block = pool.take(math.prod(shape) * ITEMSIZE[dtype])
    return Tensor(dtype, shape, block.address, block)


def feed_tensor(feed: Feed, given: Tensor | Untyped) -> Tensor:
    if isinstance(given, Tensor):
        return given
    with blaming_input(feed.name):
        return Tensor.from_numpy(given.typed(feed.dtype))


def shard(whole: Tensor, layout: Layout, rank: int, pool: Pool) -> Tensor:
    """Along a partial axis the first rank gets the elements and the others zeros. It shares memory where it can."""
    shape = layout.local_shape(whole.shape, rank)
    if 0 in shape:
        return allocated(whole.dtype, shape, pool)
    is_first, view = _is_first_term(layout, rank), whole.numpy()[_index(layout, whole.shape, rank)]
    if is_first and view.flags.c_contiguous:
        return Tensor(whole.dtype, shape, view.ctypes.data, whole.owner)
    piece = allocated(whole.dtype, shape, pool)
    piece.numpy()[...] = view if is_first else 0
    return piece


def assemble(
    pieces: Mapping[int, Tensor] | Sequence[Tensor], shape: tuple[int, ...], layout: Layout, pool: Pool
) -> Tensor:
    """The whole tensor, from the shards of `layout.holders()`. Halves are summed in float32 and rounded once."""
    holders, dtype = layout.holders(), pieces[0].dtype
    if len(holders) == 1:
        return pieces[0]
    total = allocated(widened(dtype) if layout.partial else dtype, shape, pool)
    with np.errstate(all="ignore"):
        for rank in holders:
            if 0 not in pieces[rank].shape:
                block = total.numpy()[_index(layout, shape, rank)]
                if _is_first_term(layout, rank):
                    block[...] = pieces[rank].numpy()
                else:
                    block += pieces[rank].numpy()
        if total.dtype == dtype:
            return total
        rounded = allocated(dtype, shape, pool)
        rounded.numpy()[...] = total.numpy()
    return rounded


def _is_first_term(layout: Layout, rank: int) -> bool:
    place = coordinates(layout.mesh, rank)
    return not any(place[axis] for axis in layout.partial)


def _index(layout: Layout, shape: tuple[int, ...], rank: int) -> tuple[slice | EllipsisType, ...]:
    # The ellipsis keeps a 0-d array from becoming a scalar.
    return (*(slice(held.start, held.stop) for held in layout.block(shape, rank)), ...)
