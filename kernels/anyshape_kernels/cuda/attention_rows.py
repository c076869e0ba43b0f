"""Attention for few queries, and gradients. A block owns a row of a result and walks the other sequence by BLOCKs.

Each thread scores one position, and then the block blends those positions' rows into its own. No score is ever stored
and no two blocks add to one place, so memory is linear in the lengths and every run gives the same bits.
"""

import math
from functools import cache
from typing import Any, NamedTuple

from anyshape_kernels.compiler.body import bits
from anyshape_kernels.compiler.loops import ADDITIVE_MASK, BOOL_MASK
from anyshape_kernels.cuda.common import split, team_scan, team_size
from anyshape_kernels.cuda.lanes import (
    Lanes,
    add,
    barrier,
    block,
    blocks,
    cast,
    device,
    div,
    eq,
    exp,
    first,
    fma,
    fold,
    from_bits,
    load,
    maximum,
    mul,
    quotient,
    resize,
    select,
    share,
    shared,
    store,
    sub,
    thread,
    wait_for_earlier,
    words,
)
from anyshape_kernels.cuda.step import BLOCK, Kernel
from anyshape_kernels.dtypes import ITEMSIZE, DType

# The frame, by byte: the sizes B, H, G, Q, K, D and E, two switches, and then the operands. Each of those is an address
# and its strides along batch, head, group, position and the last axis. For a mask the last two are query and key.
OPERAND_BYTES = 48
Q, K, V, MASK, OUT, STATISTICS, FIRST_GRAD, SECOND_GRAD = range(72, 72 + 8 * OPERAND_BYTES, OPERAND_BYTES)
# A thread waits for memory once for this many terms of a score.
DOT_LANES = 16

# A batch, a head and a group.
Head = tuple[int, int, int]


@device
def row_of(operand: int, head: Head, position: int) -> tuple[int, int, int]:
    """The address of a row, the stride to the next, and the stride within it."""
    start, batch_stride, head_stride, group_stride, down, across = words(operand, 6)
    return (
        start + head[0] * batch_stride + head[1] * head_stride + head[2] * group_stride + position * down,
        down,
        across,
    )


@device
def unflatten(flat: int, heads: int, groups: int, length: int) -> tuple[Head, int]:
    rest, position = split(flat, length)
    rest, group = split(rest, groups)
    batch, head = split(rest, heads)
    return (batch, head, group), position


def online_softmax(dtype: DType, n: int, size: int) -> tuple[Any, Any]:
    """The two halves of a step that takes in more scores, for `n` queries whose scores `size` neighbours hold."""
    lowest, unit = bits(-math.inf, dtype), bits(1, dtype)

    @device
    def raised(peak: Lanes, total: Lanes, own_peak: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        """The new peak, what to take from each score before its exponential, and the total so far on that scale."""
        nothing = from_bits(lowest, dtype, n)
        new_peak = maximum(peak, team_scan(own_peak, maximum, nothing, size, 1)[1])
        shift = select(eq(new_peak, nothing), from_bits(0, dtype, n), new_peak)
        return new_peak, shift, mul(total, exp(sub(peak, shift)))

    @device
    def normalised(earlier: Lanes, own_total: Lanes) -> tuple[Lanes, Lanes]:
        """The new total, and what turns a part of it into a probability."""
        zero, one = from_bits(0, dtype, n), from_bits(unit, dtype, n)
        total = add(earlier, team_scan(own_total, add, zero, size, 1)[1])
        return total, div(one, select(eq(total, zero), one, total))

    return raised, normalised


class Helpers(NamedTuple):
    score: Any
    slope: Any
    absorb: Any
    gradients: Any
    blend_stored: Any
    blend: Any


@cache
def helpers(dtype: DType, stored: DType) -> Helpers:
    """Device functions for queries of `dtype` and keys and values of `stored`."""
    itemsize, lowest = ITEMSIZE[dtype], bits(-math.inf, dtype)
    weights = 4 * BLOCK * itemsize
    raised, normalised = online_softmax(dtype, 1, BLOCK)

    @device
    def dot(left: int, right: int, head: Head, query: int, key: int, length: int) -> Lanes:
        (x, _, x_step), (y, _, y_step) = row_of(left, head, query), row_of(right, head, key)
        total, done = from_bits(0, dtype, DOT_LANES), 0
        while done < length:
            theirs = load(y + done * y_step, y_step, stored, DOT_LANES, length - done)
            total = fma(load(x + done * x_step, x_step, dtype, DOT_LANES, length - done), cast(theirs, dtype), total)
            done += DOT_LANES
        return fold(total, "add")

    @device
    def score(frame: int, head: Head, query: int, key: int) -> Lanes:
        """-inf for a key that is hidden, or past an end."""
        _, _, _, queries, keys, depth, _, causal, kind = words(frame, 9)
        if query >= queries or key >= keys or (causal != 0 and key > query):
            return from_bits(lowest, dtype, 1)
        mask, _, step = row_of(frame + MASK, head, query)
        if kind == BOOL_MASK and not first(load(mask + key * step, 0, "bool", 1, 1)):
            return from_bits(lowest, dtype, 1)
        added = load(mask + key * step, 0, dtype, 1, 1 if kind == ADDITIVE_MASK else 0)
        return add(dot(frame + Q, frame + K, head, query, key, depth), added)

    @device
    def slope(frame: int, head: Head, query: int, key: int, scored: Lanes) -> Lanes:
        """The gradient of a probability."""
        hidden = first(eq(scored, from_bits(lowest, dtype, 1)))
        return dot(frame + OUT, frame + V, head, query, key, 0 if hidden else words(frame, 7)[6])

    @device
    def absorb(scored: Lanes, peak: Lanes, total: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
        """A step of online softmax: the new peak and total, this thread's probability, and the earlier ones' factor."""
        peak, shift, earlier = raised(peak, total, scored)
        own = exp(sub(scored, shift))
        total, scale = normalised(earlier, own)
        return peak, total, mul(own, scale), mul(earlier, scale)

    @device
    def gradients(frame: int, head: Head, query: int, key: int) -> tuple[Lanes, Lanes]:
        """A probability and the gradient of its score, from the query's peak, total and mean slope."""
        scored, zero = score(frame, head, query, key), from_bits(0, dtype, 1)
        if first(eq(scored, from_bits(lowest, dtype, 1))):
            return zero, zero
        at = row_of(frame + STATISTICS, head, query)[0]
        probability = div(exp(sub(scored, load(at, 0, dtype, 1, 1))), load(at + itemsize, 0, dtype, 1, 1))
        mean = load(at + 2 * itemsize, 0, dtype, 1, 1)
        return probability, mul(probability, sub(slope(frame, head, query, key, scored), mean))

    def blender(source: DType) -> Any:
        @device
        def blend(weight: Lanes, rows: Any, count: int, out: int, width: int, kept: Lanes, fresh: bool) -> None:
            """Adds `count` rows, each by one thread's weight, to `kept` times the row at `out`, or to 0 if `fresh`."""
            (start, down, across), zero, count = rows, from_bits(0, dtype, 4), min(count, BLOCK)
            share(weights + thread() * itemsize, weight)
            barrier()
            spread = team_size(quotient(width + 3, 4))
            size, done = quotient(BLOCK, spread), 0
            member, slot = split(thread(), spread)
            while done < width:
                column, total, row = done + 4 * slot, zero, member
                while row < count:
                    # Two rows at a time, so that their loads overlap.
                    at, other = start + row * down + column * across, row + size
                    v = load(at, across, source, 4, width - column)
                    more = load(at + size * down, across, source, 4, width - column if other < count else 0)
                    total = fma(resize(shared(weights + row * itemsize, weight), 4), cast(v, dtype), total)
                    if other < count:
                        total = fma(resize(shared(weights + other * itemsize, weight), 4), cast(more, dtype), total)
                    row += 2 * size
                total = team_scan(total, add, zero, size, spread)[1]
                if member == 0:
                    old = load(out + column * itemsize, itemsize, dtype, 4, 0 if fresh else width - column)
                    store(out + column * itemsize, itemsize, fma(old, resize(kept, 4), total), width - column)
                done += 4 * spread
            barrier()

        return blend

    return Helpers(score, slope, absorb, gradients, blender(stored), blender(dtype))


def forward(dtype: DType, stored: DType) -> Kernel:
    score, _, absorb, _, blend, _ = helpers(dtype, stored)
    lowest = bits(-math.inf, dtype)

    def kernel(frame: int) -> None:
        batches, heads, groups, queries, keys, _, width, causal = words(frame, 8)
        wait_for_earlier()
        for row in range(block(), batches * heads * groups * queries, blocks()):
            head, query = unflatten(row, heads, groups, queries)
            out, seen = row_of(frame + OUT, head, query)[0], min(keys, query + 1) if causal else keys
            peak, total = from_bits(lowest, dtype, 1), from_bits(0, dtype, 1)
            for done in range(0, seen, BLOCK):
                peak, total, weight, kept = absorb(score(frame, head, query, done + thread()), peak, total)
                blend(weight, row_of(frame + V, head, done), seen - done, out, width, kept, done == 0)

    return kernel


def query_gradient(dtype: DType, stored: DType) -> Kernel:
    """It also leaves each query's statistics for the kernels that follow."""
    score, slope, absorb, gradients, blend, _ = helpers(dtype, stored)
    itemsize, lowest, unit = ITEMSIZE[dtype], bits(-math.inf, dtype), bits(1, dtype)

    def kernel(frame: int) -> None:
        batches, heads, groups, queries, keys, depth, _, causal = words(frame, 8)
        wait_for_earlier()
        zero, one = from_bits(0, dtype, 1), from_bits(unit, dtype, 1)
        for row in range(block(), batches * heads * groups * queries, blocks()):
            head, query = unflatten(row, heads, groups, queries)
            out, seen = row_of(frame + FIRST_GRAD, head, query)[0], min(keys, query + 1) if causal else keys
            peak, total, mean = from_bits(lowest, dtype, 1), zero, zero
            for done in range(0, seen, BLOCK):
                scored = score(frame, head, query, done + thread())
                peak, total, weight, kept = absorb(scored, peak, total)
                mean = fma(weight, slope(frame, head, query, done + thread(), scored), mul(kept, mean))
            mean = team_scan(mean, add, zero, BLOCK, 1)[1]
            if thread() == 0:
                at = row_of(frame + STATISTICS, head, query)[0]
                store(at, 0, peak, 1)
                store(at + itemsize, 0, total, 1)
                store(at + 2 * itemsize, 0, mean, 1)
            barrier()
            for done in range(0, seen, BLOCK):
                weight = gradients(frame, head, query, done + thread())[1]
                blend(weight, row_of(frame + K, head, done), seen - done, out, depth, one, done == 0)

    return kernel


def key_gradients(dtype: DType, stored: DType) -> Kernel:
    _, _, _, gradients, _, blend = helpers(dtype, stored)
    unit = bits(1, dtype)

    def kernel(frame: int) -> None:
        batches, heads, groups, queries, keys, depth, width = words(frame, 7)
        wait_for_earlier()
        one = from_bits(unit, dtype, 1)
        for row in range(block(), batches * heads * keys, blocks()):
            own, key = unflatten(row, heads, 1, keys)
            k_grad, v_grad = row_of(frame + FIRST_GRAD, own, key)[0], row_of(frame + SECOND_GRAD, own, key)[0]
            for group in range(groups):
                head = own[0], own[1], group
                for done in range(0, queries, BLOCK):
                    probability, weight = gradients(frame, head, done + thread(), key)
                    count, fresh = queries - done, group == 0 and done == 0
                    blend(weight, row_of(frame + Q, head, done), count, k_grad, depth, one, fresh)
                    blend(probability, row_of(frame + OUT, head, done), count, v_grad, width, one, fresh)

    return kernel


def mask_gradient(dtype: DType, stored: DType) -> Kernel:
    """A team adds up the scores that one element of the mask was broadcast to."""
    gradients, itemsize = helpers(dtype, stored).gradients, ITEMSIZE[dtype]

    @device
    def coordinates(flat: int, shape: Any) -> tuple[Head, int, int]:
        rest, key = split(flat, shape[4])
        head, query = unflatten(rest, shape[1], shape[2], shape[3])
        return head, query, key

    @device
    def volume(shape: Any) -> int:
        return shape[0] * shape[1] * shape[2] * shape[3] * shape[4]

    def kernel(frame: int) -> None:
        wait_for_earlier()
        out, own, summed = (
            words(frame + FIRST_GRAD, 1)[0],
            words(frame + FIRST_GRAD + 8, 5),
            words(frame + FIRST_GRAD + 48, 5),
        )
        size, zero = team_size(volume(summed)), from_bits(0, dtype, 1)
        teams, (slot, member) = quotient(BLOCK, size), split(thread(), size)
        for leader in range(block() * teams, volume(own), blocks() * teams):
            item, total = leader + slot, zero
            (b, h, g), query, key = coordinates(item, own)
            for other in range(member, volume(summed) if item < volume(own) else 0, size):
                head, more_query, more_key = coordinates(other, summed)
                head = b + head[0], h + head[1], g + head[2]
                total = add(total, gradients(frame, head, query + more_query, key + more_key)[1])
            total = team_scan(total, add, zero, size, 1)[1]
            store(out + item * itemsize, 0, total, 1 if member == 0 and item < volume(own) else 0)

    return kernel
