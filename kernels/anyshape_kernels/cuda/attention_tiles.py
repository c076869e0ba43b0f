"""Attention for many queries. A block takes a tile of queries and of value columns, and walks the keys by tiles.

A thread's lanes are four queries. Its squares hold their scores for four keys, and their results in four columns.
"""

import math

from anyshape_kernels.compiler.body import bits
from anyshape_kernels.compiler.loops import ADDITIVE_MASK, BOOL_MASK
from anyshape_kernels.cuda.attention_rows import (
    MASK,
    OUT,
    K,
    Q,
    V,
    online_softmax,
    row_of,
    unflatten,
)
from anyshape_kernels.cuda.common import split
from anyshape_kernels.cuda.lanes import (
    Lanes,
    add,
    block,
    blocks,
    device,
    exp,
    from_bits,
    le,
    load,
    maximum,
    mul,
    quotient,
    ramp,
    select,
    share,
    store,
    sub,
    thread,
    wait_for_earlier,
    words,
)
from anyshape_kernels.cuda.step import Kernel
from anyshape_kernels.cuda.tiles import LEFT, RIGHT, SIDE, TILE, Square, fetcher, multiply_tiles, vector_at
from anyshape_kernels.dtypes import ITEMSIZE, DType


def forward_by_tiles(dtype: DType, stored: DType) -> Kernel:
    itemsize, lowest = ITEMSIZE[dtype], bits(-math.inf, dtype)
    fetch_stored, fetch_queries = fetcher(LEFT, stored, dtype), fetcher(RIGHT, dtype, dtype)
    raised, normalised = online_softmax(dtype, 4, SIDE)

    @device
    def masked(frame: int, mask: tuple[int, int, int], query: int, key: int, scored: Lanes) -> Lanes:
        _, _, _, queries, keys, _, _, causal, kind = words(frame, 9)
        (start, down, across), hidden = mask, from_bits(lowest, dtype, 4)
        if key >= keys:
            return hidden
        if kind == BOOL_MASK:
            scored = select(load(start + key * across, down, "bool", 4, queries - query), scored, hidden)
        elif kind == ADDITIVE_MASK:
            scored = add(scored, load(start + key * across, down, dtype, 4, queries - query))
        if causal and key > query:
            scored = select(le(ramp(key, 0, 4), ramp(query, 1, 4)), scored, hidden)
        return scored

    @device
    def scaled(square: Square, by: Lanes) -> Square:
        return mul(square[0], by), mul(square[1], by), mul(square[2], by), mul(square[3], by)

    def kernel(frame: int) -> None:
        batches, heads, groups, queries, keys, depth, width, causal = words(frame, 8)
        wait_for_earlier()
        # Neighbours hold the same queries, so that a warp can total their scores alone.
        x, y = split(thread(), SIDE)
        zero = from_bits(0, dtype, 4)
        query_tiles, column_tiles = quotient(queries + TILE - 1, TILE), quotient(width + TILE - 1, TILE)
        for tile in range(block(), batches * heads * groups * query_tiles * column_tiles, blocks()):
            rest, left = split(tile, column_tiles)
            head, top = unflatten(rest, heads, groups, query_tiles)
            # The longest causal rows go first, or they would leave the card idle at the end.
            top, left = (query_tiles - 1 - top) * TILE, left * TILE
            query, column = top + 4 * x, left + 4 * y
            peak, total, out = from_bits(lowest, dtype, 4), zero, (zero, zero, zero, zero)
            for first in range(0, min(keys, top + TILE) if causal else keys, TILE):
                scores = zero, zero, zero, zero
                for done in range(0, depth, TILE):
                    at, down, across = row_of(frame + K, head, first)
                    fetch_stored(at + done * across, down, across, keys - first, depth - done)
                    at, down, across = row_of(frame + Q, head, top)
                    fetch_queries(at + done * across, down, across, queries - top, depth - done)
                    scores = multiply_tiles(scores, y, x, depth - done, itemsize)
                at, down, across = row_of(frame + V, head, first)
                fetch_stored(at + left * across, across, down, width - left, keys - first)

                mask, key = row_of(frame + MASK, head, query), first + 4 * y
                s0, s1 = masked(frame, mask, query, key, scores[0]), masked(frame, mask, query, key + 1, scores[1])
                s2, s3 = masked(frame, mask, query, key + 2, scores[2]), masked(frame, mask, query, key + 3, scores[3])
                peak, shift, earlier = raised(peak, total, maximum(maximum(s0, s1), maximum(s2, s3)))
                s0, s1, s2, s3 = exp(sub(s0, shift)), exp(sub(s1, shift)), exp(sub(s2, shift)), exp(sub(s3, shift))
                total, scale = normalised(earlier, add(add(s0, s1), add(s2, s3)))
                share(vector_at(RIGHT, 4 * y, x, itemsize), mul(s0, scale))
                share(vector_at(RIGHT, 4 * y + 1, x, itemsize), mul(s1, scale))
                share(vector_at(RIGHT, 4 * y + 2, x, itemsize), mul(s2, scale))
                share(vector_at(RIGHT, 4 * y + 3, x, itemsize), mul(s3, scale))
                out = multiply_tiles(scaled(out, mul(earlier, scale)), y, x, keys - first, itemsize)

            at, down, _ = row_of(frame + OUT, head, query)
            at += column * itemsize
            store(at, down, out[0], queries - query if column < width else 0)
            store(at + itemsize, down, out[1], queries - query if column + 1 < width else 0)
            store(at + 2 * itemsize, down, out[2], queries - query if column + 2 < width else 0)
            store(at + 3 * itemsize, down, out[3], queries - query if column + 3 < width else 0)

    return kernel
