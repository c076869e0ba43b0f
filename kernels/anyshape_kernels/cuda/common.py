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
    words,
)
from anyshape_kernels.cuda.step import BLOCK, HEADER, WARP


@device
def failed_earlier(frame: int) -> bool:
    """Whether an earlier step failed a check. This step's own failures do not count, so all its threads agree."""
    status, faults_before = words(frame - 8 * HEADER, HEADER)
    return 0 < words(status, 1)[0] <= faults_before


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
    outer = quotient(flat, size)
    return outer, flat - outer * size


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
def team_size(wanted: int) -> int:
    """The power of two that covers `wanted` threads, or a whole block."""
    size = 1
    while size < wanted and size < BLOCK:
        size *= 2
    return size


@device
def team_scan(v: Lanes, combine: Any, identity: Lanes, size: int, spread: int) -> tuple[Lanes, Lanes]:
    """The totals of `v` over the members before this one and over its whole team, lane by lane and in a fixed order.

    A team is `size` threads that lie `spread` apart, both powers of two. The whole block must call this together,
    and it uses the first `BLOCK * footprint(v)` bytes of shared memory.
    """
    me, distance, end = thread(), spread, size * spread
    before = identity
    while distance < end and distance < WARP:
        other = shuffle(v, me ^ distance)
        if me & distance:
            before = combine(other, before)
        v = combine(v, other)
        distance *= 2
    if distance < end:
        share(me * footprint(v), v)
        barrier()
        v, peer = identity, me & ~(end - distance)
        last = peer + end
        while peer < last:
            if peer == me:
                before = combine(v, before)
            v = combine(v, shared(peer * footprint(v), v))
            peer += distance
        barrier()
    return before, v
