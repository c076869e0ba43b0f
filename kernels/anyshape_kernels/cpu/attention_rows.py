"""What attention and its gradient share: the frame, blocks of query rows, and the weights of one row.

A block holds, for one key head, some queries times the G query heads that share it, in that order.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anyshape_kernels.compiler.loops import ADDITIVE_MASK, BOOL_MASK, NO_MASK, View, mask_kind
from anyshape_kernels.cpu.gemm import (
    MOST_SCRATCH,
    MULTIPLIED_FOR_A_BYTE_MOVED,
    ROW_PADDING,
    blocks_source,
    copy,
)
from anyshape_kernels.cpu.gemm_blocks import Matrix
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.lanes import (
    REGISTER_BYTES,
    add,
    div,
    eq,
    exp,
    fold,
    keep,
    load,
    load_strided,
    lt,
    select,
    splat,
    store,
    sub,
)
from anyshape_kernels.cpu.step import OPERAND_WORDS, OPERANDS, Operand, Step
from anyshape_kernels.dims import Dim, maximum, minimum
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.tensor import Shape

# Two registers' worth hides the latency of a running total.
VECTOR_BYTES = 2 * REGISTER_BYTES

# Operands. In the gradient OUT is that of the result. They are NumPy integers because Numba compiles a function
# anew for each literal that it is passed.
TENSORS = 9
Q, K, V, MASK, OUT, Q_GRAD, K_GRAD, V_GRAD, MASK_GRAD = np.arange(TENSORS)
# Three more operands are the coordinates of the task: a batch, a head and a part.
BATCH, HEAD, PART, STRIDES = OPERANDS + OPERAND_WORDS * np.arange(TENSORS, TENSORS + 4)
# Params: each tensor's byte strides by batch, head, position, group and item, and its itemsize; then a Layer.
TENSOR_WORDS = 6
LAYER = STRIDES + TENSORS * TENSOR_WORDS

# Its exponential is 0 even in float64.
VANISHES_BELOW = -750.0


class Layer(NamedTuple):
    batches: Dim
    heads: Dim
    groups: Dim
    queries: Dim
    keys: Dim
    key_size: Dim
    value_size: Dim
    causal: int
    mask: int

    @staticmethod
    def of(tensors: dict[Any, Placed], causal: bool) -> Layer:
        batches, queries, heads, groups, key_size = tensors[Q].view.shape
        _, keys, _, value_size = tensors[V].view.shape
        kind = mask_kind(tensors[MASK].view if MASK in tensors else None)
        return Layer(batches, heads, groups, queries, keys, key_size, value_size, int(causal), kind)

    def cost(self, itemsize: int) -> Dim:
        """Of reading the keys and values, and of multiplying by them."""
        nbytes = self.batches * self.heads * self.keys * (self.key_size + self.value_size) * itemsize
        return nbytes + nbytes * self.groups * self.queries // MULTIPLIED_FOR_A_BYTE_MOVED


BATCHES, HEADS, GROUPS, QUERIES, KEYS, KEY_SIZE, VALUE_SIZE, CAUSAL, MASK_KIND = LAYER + np.arange(9)
# Then how the work is cut: tasks along the three coordinates, queries in a block, and whether a merge follows.
BATCH_TASKS, HEAD_TASKS, PARTS, BLOCK_QUERIES, IN_PARTS, BLOCKS = MASK_KIND + np.arange(1, 7)


class Placed(NamedTuple):
    """A tensor, and the elements between the copies of it that tasks have along their three coordinates."""

    view: View
    copies: Shape = (0, 0, 0)


def attention_step(
    function: Any,
    layer: Layer,
    tensors: dict[Any, Placed],
    tasks: Shape,
    block_queries: Dim,
    in_parts: bool,
    scratch: Dim,
    sequel: str,
) -> Step:
    """`tasks` counts batches, heads, parts and blocks of queries.

    `sequel` is a kernel that only some sizes run afterwards. It is compiled now, so that no new size has to.
    """
    dtype = tensors[Q].view.buffer.dtype
    operands: list[Operand] = []
    params: list[Dim] = []
    for number in range(TENSORS):
        if placed := tensors.get(number):
            view, itemsize = placed.view, ITEMSIZE[placed.view.buffer.dtype]
            operands.append(Operand(view.buffer, view.access.offset, (*placed.copies, 0, 0)))
            params += [*(stride * itemsize for stride in in_common_order(view, number)), itemsize]
        else:
            operands.append(Operand(None, 0, (0,) * 5))
            params += [0] * TENSOR_WORDS
    operands += [Operand(None, 0, tuple(int(axis == coordinate) for axis in range(5))) for coordinate in range(3)]
    params += [*layer, *tasks[:3], block_queries, int(in_parts)]
    blocks = [blocks_source(tensors.get(number, tensors[Q]).view.buffer.dtype) for number in (Q, K, V)]
    cost = layer.cost(ITEMSIZE[dtype])
    source = kernel_source(function, dtype, VECTOR_BYTES // ITEMSIZE[dtype])
    return Step(source, (*tasks, 1), (1, 1), tuple(operands), tuple(params), cost, scratch, (), (*blocks, sequel))


def in_common_order(view: View, number: int) -> Shape:
    strides = [0 if size == 1 else stride for size, stride in zip(view.shape, view.access.strides)]
    if len(strides) == 4:
        strides.insert(3, 0)
    order = (0, 1, 3, 2, 4) if number in (MASK, MASK_GRAD) else (0, 2, 1, 3, 4)
    return tuple(strides[axis] for axis in order)


def block_scratch(layer: Layer, most_rows: int, row_elements: Dim, itemsize: int) -> Dim:
    """Room for `multiply`, and for a block whose rows hold so many elements in at most four padded pieces."""
    rows = minimum(layer.queries * layer.groups, maximum(most_rows, layer.groups))
    return MOST_SCRATCH + rows * (row_elements * itemsize + 4 * (VECTOR_BYTES + ROW_PADDING))


@inner
def matrix_of(frame: Any, tensor: int, batch: int, head: int, position: int, group: int) -> Matrix:
    """The positions from `position` on, by their items."""
    word = STRIDES + tensor * TENSOR_WORDS
    address = frame[OPERANDS + tensor * OPERAND_WORDS] + batch * frame[word] + head * frame[word + 1]
    address += position * frame[word + 2] + group * frame[word + 3]
    blocks = frame[BLOCKS + (tensor if tensor <= V else Q)]
    return Matrix(address, frame[word + 2], frame[word + 4], frame[word + 5], blocks)


@inner
def visible_keys(frame: Any, position: int, key: int, keys: int) -> int:
    """How many of the `keys` from `key` on are not hidden from a query by a causal mask."""
    return min(keys, position + 1 - key) if frame[CAUSAL] else keys


@inner
def gather_block(
    block: Matrix, frame: Any, tensor: int, batch: int, head: int, query: int, queries: int, length: int
) -> None:
    for group in range(frame[GROUPS]):
        rows = Matrix(block.address + group * block.row, frame[GROUPS] * block.row, *block[2:])
        copy(rows, matrix_of(frame, tensor, batch, head, query, group), queries, length)


@inner
def divided(x: Any, total: Any, dtype: str, lanes: int) -> Any:
    """x over the sum of its row's weights. A row with no visible key gives zeros."""
    zeros = splat(0, dtype, lanes)
    return select(eq(total, zeros), zeros, div(x, total))


@inner
def store_divided(target: int, source: int, count: int, total: Any, dtype: str, lanes: int) -> None:
    size = VECTOR_BYTES // lanes
    for j in range(0, count, lanes):
        x = load(source + j * size, dtype, lanes, count - j)
        store(target + j * size, divided(x, total, dtype, lanes), count - j)


@inner
def weigh(
    scores: int, count: int, visible: int, mask: Matrix, kind: int, top: Any, dtype: str, lanes: int
) -> tuple[Any, Any]:
    """Turns a row of scores into exp(score - top), which is 0 past the `visible` ones and where the mask hides.

    Gives `top`, raised to the largest score, and the sum of the weights. The row is written in whole vectors.
    """
    size = VECTOR_BYTES // lanes
    hidden, zeros = splat(-math.inf, dtype, lanes), splat(0, dtype, lanes)
    unmasked = visible & -lanes if kind == NO_MASK else 0
    for j in range(unmasked, count, lanes):
        x, at, left = load(scores + j * size, dtype, lanes), mask.address + j * mask.column, visible - j
        adjacent = mask.column == mask.itemsize
        if kind == BOOL_MASK:
            shown = load(at, "bool", lanes, left) if adjacent else load_strided(at, mask.column, "bool", lanes, left)
            x = select(shown, x, hidden)
        elif kind == ADDITIVE_MASK:
            x = add(x, load(at, dtype, lanes, left) if adjacent else load_strided(at, mask.column, dtype, lanes, left))
        store(scores + j * size, keep(x, left, hidden))
    for j in range(0, count, lanes):
        x = load(scores + j * size, dtype, lanes)
        # A NaN need not win here, since its own weight spoils the sum.
        top = select(lt(top, x), x, top)
    top = fold(top, "maximum")
    shift, total = select(eq(top, hidden), zeros, top), zeros
    for j in range(0, count, lanes):
        x = sub(load(scores + j * size, dtype, lanes), shift)
        if j < unmasked:
            weight = exp(x)
        else:
            # `exp` is several times slower on what vanishes, and a mask may hide by any large number.
            vanishes = lt(x, splat(VANISHES_BELOW, dtype, lanes))
            weight = select(vanishes, zeros, exp(select(vanishes, zeros, x)))
        store(scores + j * size, weight)
        total = add(total, weight)
    return top, fold(total, "add")
