"""Attention, a block of queries against a block of keys at a time, with a running maximum and sum for each row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape_kernels import dims
from anyshape_kernels.compiler.loops import Buffer, Routine, View
from anyshape_kernels.compiler.strides import contiguous
from anyshape_kernels.cpu.attention_grad import schedule_grad as schedule_grad
from anyshape_kernels.cpu.attention_rows import (
    BATCH,
    BLOCK_QUERIES,
    CAUSAL,
    GROUPS,
    HEAD,
    IN_PARTS,
    KEY_SIZE,
    KEYS,
    MASK,
    MASK_KIND,
    OUT,
    PART,
    PARTS,
    QUERIES,
    VALUE_SIZE,
    VECTOR_BYTES,
    K,
    Layer,
    Placed,
    Q,
    V,
    attention_step,
    block_scratch,
    divided,
    gather_block,
    matrix_of,
    store_divided,
    visible_keys,
    weigh,
)
from anyshape_kernels.cpu.gemm import FEW_ROWS, MOST_SCRATCH, flipped, moved, multiply, multiply_packed, pack, rows_at
from anyshape_kernels.cpu.gemm_blocks import PANEL_BYTES, STREAMED_ROWS, TILE_ROWS, Matrix
from anyshape_kernels.cpu.jit import inlined, inner, kernel_source
from anyshape_kernels.cpu.lanes import eq, exp, fma, load, load_splat, maximum, mul, resize, select, splat, store, sub
from anyshape_kernels.cpu.step import COLUMNS, FIRST_ROW, OPERAND_WORDS, OPERANDS, ROWS, SCRATCH, Operand, Step
from anyshape_kernels.dims import Dim, ceil_div, product
from anyshape_kernels.dtypes import ITEMSIZE, DType

# More rows in a block repay packing its keys and values better, but make fewer tasks.
FEWEST_ROWS, MOST_ROWS = 96, 192
BLOCK_KEYS = 512
# The most bytes in a key and its value with which a packed block of them fits the scratch.
WIDEST_PACKED = MOST_SCRATCH // BLOCK_KEYS - PANEL_BYTES
# Packed keys meet a strip of rows at a time. Its scores stay in the first-level cache, and stop at a causal mask.
STRIP_ROWS = 2 * TILE_ROWS[0]

# With few queries the heads alone may be too few tasks, so the keys are cut into parts that are merged afterwards.
ENOUGH_TASKS = 16
SHORTEST_PART = 256
MERGED_ROWS = 16

# A row of values is followed by two numbers: its largest score so far, and the sum of its weights.
STATISTICS = 2

# The merge's operands and params.
PARTIALS, MERGED, MERGED_PARTS = range(OPERANDS, OPERANDS + 3 * OPERAND_WORDS, OPERAND_WORDS)
PART_BYTES = MERGED_PARTS + 1


def schedule(routine: Routine) -> list[Step]:
    tensors, (out,) = dict(zip((Q, K, V, MASK), map(Placed, routine.operands))), routine.results
    layer = Layer.of(tensors, routine.params["causal"])
    if layer.causal or not layer.queries <= FEW_ROWS:
        return [attending(layer, tensors | {OUT: Placed(out)})]

    parts = dims.maximum(1, dims.minimum(layer.keys // SHORTEST_PART, ENOUGH_TASKS // (layer.batches * layer.heads)))
    rows, length = product(out.shape[:-1]), layer.value_size + STATISTICS
    shape, dtype = (*out.shape[:-1], length), out.buffer.dtype
    partials = View(Buffer(dtype, parts * rows * length), shape, contiguous(shape))
    merging = Step(
        merge_source(dtype),
        (rows, layer.value_size),
        (MERGED_ROWS, layer.value_size),
        (Operand(partials.buffer, 0, (length, 0)), Operand(out.buffer, out.access.offset, (layer.value_size, 0))),
        (parts, rows * length * ITEMSIZE[dtype]),
        cost=partials.buffer.size * ITEMSIZE[dtype],
    )
    return [attending(layer, tensors | {OUT: Placed(partials, (0, 0, rows * length))}, parts, in_parts=True), merging]


def merge_source(dtype: DType) -> str:
    return kernel_source(merge, dtype, VECTOR_BYTES // ITEMSIZE[dtype])


def attending(layer: Layer, tensors: dict[Any, Placed], parts: Dim = 1, in_parts: bool = False) -> Step:
    """In parts, the rows of the result keep their statistics."""
    dtype = tensors[Q].view.buffer.dtype
    is_tall = dims.minimum(1, layer.batches * layer.heads * layer.groups * layer.queries // (ENOUGH_TASKS * MOST_ROWS))
    queries = dims.maximum(1, (FEWEST_ROWS + is_tall * (MOST_ROWS - FEWEST_ROWS)) // layer.groups)
    scratch = block_scratch(layer, MOST_ROWS, layer.key_size + layer.value_size + BLOCK_KEYS, ITEMSIZE[dtype])
    tasks = layer.batches, layer.heads, parts, ceil_div(layer.queries, queries)
    return attention_step(attend, layer, tensors, tasks, queries, in_parts, scratch, merge_source(dtype))


@inner
def shrinking(old_top: Any, new_top: Any, dtype: str, lanes: int) -> Any:
    """What weights are multiplied by when their row's largest score rises, even from minus infinity."""
    return select(eq(old_top, new_top), splat(1, dtype, lanes), exp(sub(old_top, new_top)))


@inner
def times(c: Matrix, a: Matrix, b: Matrix, m: int, n: int, k: int, adds: bool, scratch: int, is_packed: bool) -> None:
    if is_packed:
        multiply_packed(c, a, b, m, n, k, adds)
    else:
        multiply(c, a, b, m, n, k, adds, scratch, np.int64(0))


@inlined
def absorb(frame: Any, scores: Any, values: int, started: bool, dtype: str, lanes: int) -> None:
    """Turns a row's scores into weights, and brings its values and statistics so far to their scale."""
    size, value_size = VECTOR_BYTES // lanes, frame[VALUE_SIZE]
    (at, count, visible, mask), statistics = scores, values + value_size * size
    old_top = load_splat(statistics, dtype, lanes) if started else splat(-math.inf, dtype, lanes)
    top, total = weigh(at, count, visible, mask, frame[MASK_KIND], old_top, dtype, lanes)
    if started:
        factor = shrinking(old_top, top, dtype, lanes)
        total = fma(load_splat(statistics + size, dtype, lanes), factor, total)
        for j in range(0, value_size, lanes):
            left = value_size - j
            store(values + j * size, mul(load(values + j * size, dtype, lanes, left), factor), left)
    store(statistics, resize(top, 1))
    store(statistics + size, resize(total, 1))


@inner
def attend(frame: Any, dtype: str, lanes: int) -> None:
    size, groups, key_size, value_size = VECTOR_BYTES // lanes, frame[GROUPS], frame[KEY_SIZE], frame[VALUE_SIZE]
    batch, head, query = frame[BATCH], frame[HEAD], frame[FIRST_ROW] * frame[BLOCK_QUERIES]
    queries = min(frame[BLOCK_QUERIES], frame[QUERIES] - query)
    rows, first_key = queries * groups, frame[KEYS] * frame[PART] // frame[PARTS]
    zero = np.int64(0)
    last_key = visible_keys(frame, query + queries - 1, zero, frame[KEYS] * (frame[PART] + 1) // frame[PARTS])

    like = matrix_of(frame, Q, batch, head, query, zero)
    block = rows_at(frame[SCRATCH], key_size, like)
    values = rows_at(block.address + rows * block.row, value_size + STATISTICS, like)
    scores = rows_at(values.address + rows * values.row, min(BLOCK_KEYS, frame[KEYS]) + lanes, like)
    scratch = scores.address + rows * scores.row
    gather_block(block, frame, Q, batch, head, query, queries, key_size)

    is_packed = frame[QUERIES] * groups > STREAMED_ROWS and (key_size + value_size) * size <= WIDEST_PACKED
    height = STRIP_ROWS if is_packed else rows
    for key in range(first_key, last_key, BLOCK_KEYS):
        keys, started = min(BLOCK_KEYS, last_key - key), key > first_key
        k, v = flipped(matrix_of(frame, K, batch, head, key, zero)), matrix_of(frame, V, batch, head, key, zero)
        if is_packed:
            k, rest = pack(k, key_size, keys, like, scratch)
            v, _ = pack(v, keys, value_size, like, rest)
        # Under a causal mask, the rows before this one see none of these keys.
        for top in range(max(key - query, 0) * groups if frame[CAUSAL] else 0, rows, height):
            strip = min(height, rows - top)
            seen = visible_keys(frame, query + (top + strip - 1) // groups, key, keys)
            times(scores, moved(block, top, zero), k, strip, seen, key_size, np.bool_(False), scratch, is_packed)
            for row in range(top, top + strip):
                position, group = query + row // groups, row % groups
                mask = moved(matrix_of(frame, MASK, batch, head, position, group), zero, key)
                own = scores.address + (row - top) * scores.row, seen, visible_keys(frame, position, key, keys), mask
                absorb(frame, own, values.address + row * values.row, started, dtype, lanes)
            times(moved(values, top, zero), scores, v, strip, value_size, seen, started, scratch, is_packed)

    for row in range(rows):
        at = values.address + row * values.row
        out = matrix_of(frame, OUT, batch, head, query + row // groups, row % groups).address
        store_divided(out, at, value_size, load_splat(at + (value_size + 1) * size, dtype, lanes), dtype, lanes)
        if frame[IN_PARTS]:
            store(out + value_size * size, load(at + value_size * size, dtype, STATISTICS))


@inner
def merge(frame: Any, dtype: str, lanes: int) -> None:
    """Averages the results of the parts by the weight that each had."""
    size, length = VECTOR_BYTES // lanes, frame[COLUMNS]
    zeros = splat(0, dtype, lanes)
    for row in range(frame[ROWS]):
        for j in range(0, length, lanes):
            top, total, value = splat(-math.inf, dtype, lanes), zeros, zeros
            for part in range(frame[MERGED_PARTS]):
                at = frame[PARTIALS] + row * frame[PARTIALS + 1] + part * frame[PART_BYTES]
                old_top, part_top = top, load_splat(at + length * size, dtype, lanes)
                top = maximum(old_top, part_top)
                factor = shrinking(old_top, top, dtype, lanes)
                weight = mul(load_splat(at + (length + 1) * size, dtype, lanes), shrinking(part_top, top, dtype, lanes))
                total = fma(total, factor, weight)
                value = fma(value, factor, mul(weight, load(at + j * size, dtype, lanes, length - j)))
            store(frame[MERGED] + row * frame[MERGED + 1] + j * size, divided(value, total, dtype, lanes), length - j)
