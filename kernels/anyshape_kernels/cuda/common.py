"""Device functions that several kernels use."""

from typing import Any

from anyshape_kernels.cuda.lanes import (
    Lanes,
    barrier,
    block,
    blocks,
    check,
    device,
    footprint,
    quotient,
    share,
    shared,
    shuffle,
    thread,
    threads,
    words,
)
from anyshape_kernels.cuda.step import BLOCK, HEADER, MOST_THREADS, WARP


@device
def checked(v: Lanes, ok: Lanes, count: int, frame: int, fault: int) -> Lanes:
    status, faults_before = words(frame - 8 * HEADER, HEADER)
    return check(v, ok, count, status, faults_before + fault)


@device
def own_items() -> tuple[int, int]:
    """This thread's first item and the distance to its next, when each thread of the grid works alone."""
    return block() * BLOCK + thread(), blocks() * BLOCK


@device
def split(flat: int, size: int) -> tuple[int, int]:
    outer = 0 if flat < size else quotient(flat, size)
    return outer, flat - outer * size


@device
def split_bits(flat: int, shift: int) -> tuple[int, int]:
    """As `split` by `1 << shift`."""
    return flat >> (shift & 15), flat & ((1 << (shift & 15)) - 1)


@device
def locate(axes: int, rank: int, flat: int) -> tuple[int, int]:
    """Two operands' byte offsets at a flat index. `axes` holds what `step.axes_words` gave for them."""
    left = right = 0
    for axis in range(rank):
        size, left_stride, right_stride = words(axes + 24 * axis, 3)
        flat, at = split(flat, size)
        left += at * left_stride
        right += at * right_stride
    return left, right


@device
def lanes_within(columns: int, woven: int, spread_shift: int, width: int, vectors: int) -> int:
    """How many of a thread's lanes lie less than `columns` after its first. See `lane_layout`."""
    columns = min(max(columns, 0), WARP * width * vectors) & 0xFFFF
    if woven:
        return quotient(columns + WARP - 1, WARP)
    whole = quotient(columns, width) >> (spread_shift & 7)
    return min(whole * width + min(columns - (whole * width << (spread_shift & 7)), width), width * vectors) & 0xFF


@device
def team_size(wanted: int) -> int:
    """The power of two that covers `wanted` threads, or a whole block."""
    size = 1
    while size < wanted and size < BLOCK:
        size *= 2
    return size


@device
def team_scan(v: Lanes, combine: Any, identity: Lanes, size: int, spread: int) -> tuple[Lanes, Lanes]:
    """The totals of `v` over the members before this one and over its whole team, lane by lane and in a fixed order.

    A team is `size` threads that lie `spread` apart. Both are powers of two, unless the teams fill the block. The whole
    block must call this together, and it uses the first `threads() * footprint(v)` bytes of shared memory.
    """
    me, end, before = thread(), size * spread, identity
    distance = 1
    while distance < WARP:
        if spread <= distance < end:
            other = shuffle(v, me ^ distance)
            if me & distance:
                before = combine(other, before)
            v = combine(v, other)
        distance *= 2
    distance = max(distance, spread)
    if distance < end:
        share(me * footprint(v), v)
        barrier()
        v, peer = identity, (me & -end if end < threads() else 0) + (me & (distance - 1))
        last = peer + end
        # With a fixed bound the compiler spends nothing on working out the trip count.
        for _ in range(MOST_THREADS // WARP):
            if peer == me:
                before = combine(v, before)
            v = combine(v, shared(peer * footprint(v), v))
            peer += distance
            if peer >= last:
                break
        barrier()
    return before, v
