"""What it costs to change a layout: the elements received, summed over the ranks."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator

from anyshape_kernels.sharding.layout import Layout, block_size, share


@functools.lru_cache(1 << 14)
def cost(shape: tuple[int, ...], old: Layout, new: Layout) -> int:
    """A rank receives its new block from each term that is summed away, less what it holds of that block already."""
    if old == new or 0 in shape:
        return 0
    terms = math.prod(old.mesh[axis] for axis in old.partial if axis not in new.partial)
    return terms * math.prod(shape) * _ranks_off(new.mesh, new.dims_mapping) - _held_in_both(shape, old, new)


def _ranks_off(mesh: tuple[int, ...], axes: tuple[int, ...]) -> int:
    return math.prod(size for axis, size in enumerate(mesh) if axis not in axes)


def _held_in_both(shape: tuple[int, ...], old: Layout, new: Layout) -> int:
    """The overlap of the old and the new block, summed over the ranks.

    An axis that cuts one dimension now and another afterwards links the two. So the dimensions form chains and rings,
    and the sum is a product with a factor for each of them.
    """
    before, after, parts = old.dims_mapping, new.dims_mapping, (*old.mesh, 1)
    total = _ranks_off(old.mesh, before + after)
    linked = [dim for dim in range(len(shape)) if before[dim] != after[dim]]
    total *= math.prod(size for dim, size in enumerate(shape) if dim not in linked)
    while linked:
        heads = [dim for dim in linked if before[dim] < 0 or before[dim] not in after]
        dim: int | None = (heads or linked)[0]
        assert dim is not None
        # By the place along the current axis, and in a ring also by that along the first.
        weights = Counter({(0 if heads else place, place): 1 for place in range(parts[before[dim]])})
        while dim is not None and dim in linked:
            linked.remove(dim)
            previous, weights = weights, Counter()
            for (first, place), weight in previous.items():
                for other, overlap in _overlaps(shape[dim], parts[before[dim]], place, parts[after[dim]]):
                    weights[first, other] += weight * overlap
            dim = old.dim_cut_by(after[dim]) if after[dim] >= 0 else None
        total *= sum(weight for (first, last), weight in weights.items() if heads or first == last)
    return total


def _overlaps(size: int, parts: int, place: int, new_parts: int) -> Iterator[tuple[int, int]]:
    """Each new shard that meets an old one, and by how much."""
    held, block = share(size, block_size(size, parts), place), block_size(size, new_parts)
    for other in range(held.start // block, block_size(held.stop, block)):
        yield other, min(held.stop, (other + 1) * block) - max(held.start, other * block)
