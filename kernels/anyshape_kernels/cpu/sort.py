"""argsort, as a merge sort of blocks (see sort_blocks.py) that drops what cannot be among the first k.

A tile sorts whole rows in its scratch. Where rows are too few or too long for that, it sorts a part of a row, and
later steps merge the parts in pairs, each tile making its own stretch of the result. If all of such a row is wanted,
it goes to the radix sort instead (see sort_radix.py). Short rows may be counted, and a few best take no merging.
"""

from __future__ import annotations

from typing import Any

from anyshape_kernels.compiler.loops import Buffer, Routine, View
from anyshape_kernels.compiler.strides import contiguous, reshaped
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.sort_blocks import (
    BLOCK_WORDS,
    FEW,
    MOST_COUNTED,
    contenders,
    copy_block,
    enter,
    enter_one,
    lowest_bit,
    merge_block,
    select_few,
    sort_block,
    sort_by_counting,
)
from anyshape_kernels.cpu.sort_radix import LONGEST_ROW, radix_source, radix_steps
from anyshape_kernels.cpu.step import (
    COLUMNS,
    FIRST_COLUMN,
    FIRST_ROW,
    OPERAND_WORDS,
    OPERANDS,
    ROWS,
    SCRATCH,
    Operand,
    Step,
)
from anyshape_kernels.cpu.threading_primitives import words_at
from anyshape_kernels.dims import Dim, ceil_div, maximum, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE

# A part is sorted within the second-level cache.
PART = 1 << 15
ENOUGH_ROWS = 8
LONGEST_WHOLE_ROW = 1 << 20
TILE_ELEMENTS = 1 << 10
# Indices below this share a word with a key of up to 32 bits.
PACKED_INDICES = 2**32 - 1
# Room for candidates beyond twice k, so that a small k does not sort again after every few.
SPARE_ROOM = 2 * BLOCK_WORDS

SOURCE, TARGET, PARAMS = (OPERANDS + operand * OPERAND_WORDS for operand in range(3))
K, TARGET_PLANE, FLIP, CAPACITY = range(PARAMS, PARAMS + 4)
# A merge has these after the first two. SPAN is the number of elements behind each run that it reads.
SOURCE_PLANE, LENGTH, SPAN = range(PARAMS + 2, PARAMS + 5)


def schedule(routine: Routine) -> list[Step]:
    x, (out,) = with_rows(routine.operands[0]), routine.results
    *batch, length = x.shape
    k, rows, itemsize = out.shape[-1], product(batch), ITEMSIZE[x.buffer.dtype]
    words = 1 if itemsize <= 4 and length <= PACKED_INDICES else 2
    flip = -int(routine.params["descending"])
    # All are listed as helpers, so that they are compiled now and not when another size first needs one.
    sorting, merging = kernel_source(sort_rows, x.buffer.dtype, words), kernel_source(merge_parts, words)
    kernels = sorting, merging, radix_source(x.buffer.dtype)
    in_parts = length > PART and (rows < ENOUGH_ROWS or length > LONGEST_WHOLE_ROW)
    if in_parts and k >= length and length <= LONGEST_ROW:
        return radix_steps(x, out.buffer, flip, kernels)

    def runs_of(span: Dim) -> tuple[View, Dim]:
        """Where the sorted runs of `span` elements each go, and the distance between their planes."""
        shape = (*batch, ceil_div(length, span), minimum(k, span))
        if span >= length:
            return View(out.buffer, shape, contiguous(shape)), 0
        plane = product(shape) + BLOCK_WORDS
        return View(Buffer("int64", words * plane), shape, contiguous(shape)), 8 * plane

    span = PART if in_parts else length
    runs, plane = runs_of(span)
    capacity = minimum(span, 2 * k + SPARE_ROOM)
    steps = [
        Step(
            sorting,
            shape=x.shape,
            tile=(maximum(1, TILE_ELEMENTS // span), span),
            operands=(Operand(x.buffer, *x.access), Operand(runs.buffer, 0, (*runs.access.strides[:-2], 0))),
            params=(k, plane, flip, capacity),
            cost=rows * (length * itemsize + ceil_div(length, span) * (capacity + FEW) * words * 64),
            scratch=2 * words * 8 * (ceil_div(capacity, BLOCK_WORDS) + 1) * BLOCK_WORDS,
            helpers=kernels,
        )
    ]
    while span < length:
        merged, merged_plane = runs_of(2 * span)
        pairs = Operand(runs.buffer, 0, (*runs.access.strides[:-2], 2 * runs.shape[-1], 0))
        operands = pairs, Operand(merged.buffer, *merged.access)
        params = k, merged_plane, plane, length, span
        steps.append(Step(merging, merged.shape, (1, PART), operands, params, product(merged.shape) * words * 16))
        runs, plane, span = merged, merged_plane, 2 * span
    return steps


def with_rows(x: View) -> View:
    """As a matrix if its strides allow, so that a tile can take many short rows."""
    shape = (product(x.shape[:-1]), x.shape[-1])
    access = reshaped(x.access, x.shape, shape)
    return x if access is None else View(x.buffer, shape, access)


@inner
def merge(
    target: int, target_plane: int, wanted: int, left: int, lefts: int, right: int, rights: int, plane: int, words: int
) -> None:
    """Writes the first `wanted` entries of two sorted runs."""
    block = BLOCK_WORDS // words
    while wanted > 0:
        taken = merge_block(target, target_plane, wanted, left, lefts, right, rights, plane, words)
        left, lefts = left + 8 * taken, lefts - taken
        right, rights = right + 8 * (block - taken), rights - (block - taken)
        target, wanted = target + 8 * block, wanted - block


@inner
def sort_rows(frame: Any, dtype: str, words: int) -> None:
    length, stride, flip = frame[COLUMNS], frame[SOURCE + 2], frame[FLIP]
    start, capacity, target_plane = frame[FIRST_COLUMN], frame[CAPACITY], frame[TARGET_PLANE]
    k, block = min(frame[K], length), BLOCK_WORDS // words
    plane = 8 * ((capacity + BLOCK_WORDS - 1) // BLOCK_WORDS + 1) * BLOCK_WORDS
    front, back = frame[SCRATCH], frame[SCRATCH] + words * plane
    for row in range(frame[ROWS]):
        source = frame[SOURCE] + row * frame[SOURCE + 1]
        target = frame[TARGET] + row * frame[TARGET + 1] + 8 * (start // PART) * min(frame[K], PART)
        if k <= FEW:
            select_few(target, target_plane, k, source, stride, start, length, flip, dtype, words)
            continue
        if words == 2 and length <= MOST_COUNTED and target_plane == 0:
            sort_by_counting(target, k, source, stride, length, flip, frame[SCRATCH], dtype)
            continue
        held = seen = min(length, capacity)
        for at in range(0, held, block):
            enter(front + 8 * at, plane, source + at * stride, stride, start + at, held - at, flip, dtype, words)
        while True:
            for at in range(0, held, block):
                sort_block(front + 8 * at, plane, held - at, words)
            run = block
            while run < held:
                for at in range(0, held, 2 * run):
                    middle = min(at + run, held)
                    lefts, rights = min(middle - at, k), min(min(held - middle, run), k)
                    left, right = front + 8 * at, front + 8 * middle
                    merge(back + 8 * at, plane, min(lefts + rights, k), left, lefts, right, rights, plane, words)
                front, back, run = back, front, 2 * run
            # From here on only what beats the k-th best so far is held. A tie does not, as its index is higher.
            held, bar = k, words_at(front)[k - 1]
            while seen < length and held + block <= capacity:
                found = contenders(bar, source + seen * stride, stride, length - seen, flip, dtype, words)
                while found:
                    at = seen + lowest_bit(found)
                    enter_one(front + 8 * held, plane, source + at * stride, start + at, flip, dtype, words)
                    held, found = held + 1, found & found - 1
                seen += block
            if held == k:
                break
        for at in range(0, k, block):
            copy_block(target + 8 * at, target_plane, front + 8 * at, plane, k - at, words)


@inner
def merge_parts(frame: Any, words: int) -> None:
    span, skipped = frame[SPAN], frame[FIRST_COLUMN]
    longest, elements = min(frame[K], span), frame[LENGTH] - 2 * span * frame[FIRST_ROW]
    lefts, rights = min(longest, elements), max(0, min(longest, elements - span))
    left, right = frame[SOURCE], frame[SOURCE] + 8 * lefts
    # Of the entries before this tile, find how many come from the left, which wins ties between keys.
    low, high = max(0, skipped - rights), min(skipped, lefts)
    while low < high:
        middle = (low + high) // 2
        if words_at(left)[middle] <= words_at(right)[skipped - middle - 1]:
            low = middle + 1
        else:
            high = middle
    wanted, others = min(frame[COLUMNS], lefts + rights - skipped), skipped - low
    left, right = left + 8 * low, right + 8 * others
    merge(
        frame[TARGET],
        frame[TARGET_PLANE],
        wanted,
        left,
        lefts - low,
        right,
        rights - others,
        frame[SOURCE_PLANE],
        words,
    )
