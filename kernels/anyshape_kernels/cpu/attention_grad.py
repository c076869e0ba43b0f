"""The gradient of attention. A block of queries meets all its keys at once, so the scores are recomputed only once.

Tasks that would add to the same gradient get a copy of it each, and the copies are summed in order afterwards.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape_kernels.compiler.loops import Buffer, Routine, View
from anyshape_kernels.compiler.strides import contiguous
from anyshape_kernels.cpu.attention_rows import (
    BATCH,
    BATCH_TASKS,
    BATCHES,
    BLOCK_QUERIES,
    GROUPS,
    HEAD,
    HEAD_TASKS,
    HEADS,
    K_GRAD,
    KEY_SIZE,
    KEYS,
    MASK,
    MASK_GRAD,
    MASK_KIND,
    OUT,
    PART,
    PARTS,
    Q_GRAD,
    QUERIES,
    V_GRAD,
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
from anyshape_kernels.cpu.gemm import flipped, multiply, rows_at
from anyshape_kernels.cpu.jit import inner
from anyshape_kernels.cpu.lanes import add, first, fma, fold, load, mul, ramp, scatter, splat, store, sub
from anyshape_kernels.cpu.partial_sums import sum_source, summing
from anyshape_kernels.cpu.step import SCRATCH, STATUS, Step
from anyshape_kernels.cpu.tape import stopped
from anyshape_kernels.cpu.threading_primitives import words_at
from anyshape_kernels.dims import Dim, eq, maximum, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.tensor import Shape

# A block has as many rows as keep its scores within BLOCK_SCORES, between these bounds.
MOST_ROWS, FEWEST_ROWS = 96, 48
BLOCK_SCORES = 1 << 18
# More tasks suit more cores, but take more copies.
ENOUGH_TASKS = 8


def schedule_grad(routine: Routine) -> list[Step]:
    tensors = dict(zip((Q, K, V, OUT, MASK), map(Placed, routine.operands)))
    layer = Layer.of(tensors, routine.params["causal"])
    q_grad, k_grad, v_grad, *mask_grad = routine.results
    dtype = q_grad.buffer.dtype

    rows = minimum(MOST_ROWS, maximum(FEWEST_ROWS, BLOCK_SCORES // layer.keys))
    queries = maximum(1, rows // layer.groups)
    scratch = block_scratch(layer, MOST_ROWS, layer.key_size + layer.value_size + 2 * layer.keys, ITEMSIZE[dtype])

    # Along an axis that the mask's gradient is summed over, a few tasks take turns through the batches or heads.
    summed = [False] * 3
    if mask_grad:
        summed = [bool(eq(mask_grad[0].shape[axis], 1)) for axis in (0, 1, 3)]
    batches = minimum(layer.batches, ENOUGH_TASKS) if summed[0] else layer.batches
    heads = minimum(layer.heads, shares(layer.batches)) if summed[1] else layer.heads
    parts = minimum((layer.queries - 1) // queries + 1, shares(layer.batches * layer.heads))
    tasks = batches, heads, parts

    totals: dict[Any, tuple[View, Shape]] = {K_GRAD: (k_grad, (1, 1, parts)), V_GRAD: (v_grad, (1, 1, parts))}
    if mask_grad:
        totals[MASK_GRAD] = mask_grad[0], tuple(count if shared else 1 for count, shared in zip(tasks, summed))
    tensors[Q_GRAD] = Placed(q_grad)
    before, after = [], []
    for number, (total, copies) in totals.items():
        tensors[number], clearing, adding = accumulator(total, copies)
        before.append(clearing)
        after += adding
    step = attention_step(differentiate, layer, tensors, (*tasks, 1), queries, False, scratch, sum_source(dtype))
    return [*before, step, *after]


def shares(tasks: Dim) -> Dim:
    """Into how many pieces each of so many tasks must be cut to make enough."""
    return (ENOUGH_TASKS - 1) // tasks + 1


def accumulator(total: View, copies: Shape) -> tuple[Placed, Step, list[Step]]:
    """Where tasks add their share of `total`, the step that clears it, and any that then adds up the copies."""
    count = product(copies)
    if eq(count, 1):
        return Placed(total), summing(total, total.buffer, 0), []
    shape: tuple[Dim, ...] = (*copies, *total.shape)
    every = View(Buffer(total.buffer.dtype, product(shape)), shape, contiguous(shape))
    one = View(every.buffer, total.shape, contiguous(total.shape))
    return Placed(one, every.access.strides[:3]), summing(every, every.buffer, 0), [summing(total, every.buffer, count)]


@inner
def differentiate(frame: Any, dtype: str, lanes: int) -> None:
    for batch in range(frame[BATCH], frame[BATCHES], frame[BATCH_TASKS]):
        for head in range(frame[HEAD], frame[HEADS], frame[HEAD_TASKS]):
            # Parts take blocks in turn, which evens out a causal mask's work.
            for query in range(frame[PART] * frame[BLOCK_QUERIES], frame[QUERIES], frame[PARTS] * frame[BLOCK_QUERIES]):
                if stopped(words_at(frame[STATUS])):
                    return
                differentiate_block(frame, batch, head, query, dtype, lanes)


@inner
def differentiate_block(frame: Any, batch: int, head: int, query: int, dtype: str, lanes: int) -> None:
    size, groups, key_size, value_size = VECTOR_BYTES // lanes, frame[GROUPS], frame[KEY_SIZE], frame[VALUE_SIZE]
    queries = min(frame[BLOCK_QUERIES], frame[QUERIES] - query)
    zero, assign, accumulate = np.int64(0), np.bool_(False), np.bool_(True)
    rows, keys = queries * groups, visible_keys(frame, query + queries - 1, zero, frame[KEYS])
    k, v = matrix_of(frame, K, batch, head, zero, zero), matrix_of(frame, V, batch, head, zero, zero)
    k_grad, v_grad = (
        matrix_of(frame, K_GRAD, batch, head, zero, zero),
        matrix_of(frame, V_GRAD, batch, head, zero, zero),
    )

    block = rows_at(frame[SCRATCH], key_size, k_grad)
    out_grad = rows_at(block.address + rows * block.row, value_size, k_grad)
    weights = rows_at(out_grad.address + rows * out_grad.row, keys + lanes, k_grad)
    slopes = rows_at(weights.address + rows * weights.row, keys + lanes, k_grad)
    scratch = slopes.address + rows * slopes.row
    gather_block(block, frame, Q, batch, head, query, queries, key_size)
    gather_block(out_grad, frame, OUT, batch, head, query, queries, value_size)
    multiply(weights, block, flipped(k), rows, keys, key_size, assign, scratch, zero)
    multiply(slopes, out_grad, flipped(v), rows, keys, value_size, assign, scratch, zero)

    # `weights` turns from scores into probabilities, and `slopes` from the gradient of those into that of the scores.
    hidden, ones = splat(-math.inf, dtype, lanes), splat(1, dtype, lanes)
    for row in range(rows):
        position, group = query + row // groups, row % groups
        visible = visible_keys(frame, position, zero, keys)
        weight_at, slope_at = weights.address + row * weights.row, slopes.address + row * slopes.row
        mask = matrix_of(frame, MASK, batch, head, position, group)
        _, total = weigh(weight_at, keys, visible, mask, frame[MASK_KIND], hidden, dtype, lanes)
        if first(total) == 0:
            visible = 0
        inverse, mean = divided(ones, total, dtype, lanes), splat(0, dtype, lanes)
        for j in range(0, keys, lanes):
            weight = mul(load(weight_at + j * size, dtype, lanes), inverse)
            store(weight_at + j * size, weight)
            mean = fma(weight, load(slope_at + j * size, dtype, lanes, visible - j), mean)
        mean = fold(mean, "add")
        mask_grad = matrix_of(frame, MASK_GRAD, batch, head, position, group)
        for j in range(0, keys, lanes):
            left, at = visible - j, mask_grad.address + j * mask_grad.column
            slope = sub(load(slope_at + j * size, dtype, lanes, left), mean)
            slope = mul(load(weight_at + j * size, dtype, lanes), slope)
            store(slope_at + j * size, slope)
            if mask_grad.column:
                store(at, add(load(at, dtype, lanes, left), slope), left)
            elif mask_grad.address:
                scatter(ramp(at, 0, lanes), slope, left, "add")

    multiply(v_grad, flipped(weights), out_grad, keys, value_size, rows, accumulate, scratch, zero)
    multiply(k_grad, flipped(slopes), block, keys, key_size, rows, accumulate, scratch, zero)
    multiply(block, slopes, k, rows, key_size, keys, assign, scratch, zero)
    for row in range(rows):
        q_grad = matrix_of(frame, Q_GRAD, batch, head, query + row // groups, row % groups)
        store_divided(q_grad.address, block.address + row * block.row, key_size, ones, dtype, lanes)
