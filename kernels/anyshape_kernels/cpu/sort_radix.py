"""argsort of long rows, as a radix sort from the lowest digit, whose passes move one word for each element.

A first step finds the least and the greatest key. Only the bits of their difference are sorted by, and the passes that
this leaves over do nothing. A pass is two steps: each part of a row counts its digits, and then moves its entries.
An entry is an index below the next few digits of its key, which are read again from the element when they run out.
"""

from __future__ import annotations

import math
from typing import Any

from anyshape_kernels.compiler.loops import Buffer, View
from anyshape_kernels.compiler.strides import contiguous
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.lanes import across, arithmetic, prefetch
from anyshape_kernels.cpu.lanes.binding import Word, expose
from anyshape_kernels.cpu.lanes.memory import store
from anyshape_kernels.cpu.lanes.vector import Vec, repeat
from anyshape_kernels.cpu.sort_blocks import BLOCK_WORDS, keys_at
from anyshape_kernels.cpu.step import COLUMNS, FIRST_COLUMN, OPERAND_WORDS, OPERANDS, SCRATCH, Operand, Step
from anyshape_kernels.cpu.threading_primitives import words_at
from anyshape_kernels.dims import ceil_div, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE, DType
from anyshape_kernels.runtime import machine

# The cache lines that a pass is writing, one for each value of a digit, stay in the second-level cache.
DIGIT_BITS = 11
INDEX_BITS = 31
LONGEST_ROW = 1 << INDEX_BITS
INDEX = LONGEST_ROW - 1
DIGITS_IN_ENTRY = (64 - INDEX_BITS) // DIGIT_BITS

# Every part reads the counts of all the others, and leaves half-written lines where it meets them.
SHORTEST_PART, MOST_PARTS = 1 << 14, min(32, 2 * machine.cores())

# A part's tally: its least and greatest key, and a count for each value of a digit.
LEAST, GREATEST, COUNTS = range(3)
TALLY_WORDS = COUNTS + (1 << DIGIT_BITS)

BOUND, COUNT, MOVE = range(3)
ELEMENTS, RESULT, SPARE, TALLIES, PARAMS = range(OPERANDS, OPERANDS + 5 * OPERAND_WORDS, OPERAND_WORDS)
STAGE, PASS, STRIDE, FLIP, PART_LENGTH, PARTS = range(PARAMS, PARAMS + 6)


def radix_source(dtype: DType) -> str:
    return kernel_source(radix_step, dtype)


def radix_steps(x: View, out: Buffer, flip: int, helpers: tuple[str, ...]) -> list[Step]:
    *batch, length = x.shape
    *batch_strides, stride = x.access.strides
    itemsize = ITEMSIZE[x.buffer.dtype]
    part = ceil_div(length, minimum(MOST_PARTS, ceil_div(length, SHORTEST_PART)))
    parts = ceil_div(length, part)
    tallies, rows = (*batch, parts * TALLY_WORDS), contiguous(x.shape).strides[:-1]
    # Each is at the start of the row, whichever part the tile has.
    operands = (
        Operand(x.buffer, x.access.offset, (*batch_strides, 0)),
        Operand(out, 0, (*rows, 0)),
        Operand(Buffer("int64", product(x.shape)), 0, (*rows, 0)),
        Operand(Buffer("int64", product(tallies)), 0, (*contiguous(tallies).strides[:-1], 0)),
    )
    passes = range(math.ceil(8 * itemsize / DIGIT_BITS))
    stages = [(BOUND, 0), *((stage, number) for number in passes for stage in (COUNT, MOVE))]
    source, params = radix_source(x.buffer.dtype), (stride * itemsize, flip, part, parts)
    cost, scratch = 16 * product(x.shape), 8 << DIGIT_BITS
    return [Step(source, x.shape, (1, part), operands, (*at, *params), cost, scratch, (), helpers) for at in stages]


@expose
def bound(tally: Word, source: Word, stride: Word, count: Word, flip: Word, dtype: str) -> None:
    first = keys_at(source, stride, count, flip, dtype, 1).broadcast(BLOCK_WORDS)

    def widen(at: Word, least: Vec, greatest: Vec) -> list[Vec]:
        keys = across.keep(
            keys_at(source + at * stride, stride, count - at, flip, dtype, BLOCK_WORDS), count - at, first
        )
        return [at + BLOCK_WORDS, arithmetic.minimum(least, keys), arithmetic.maximum(greatest, keys)]

    _, least, greatest = repeat(lambda at, *_: at < count, widen, count.like(0), first, first)
    store(tally + 8 * LEAST, across.fold(least, "minimum")[0].to("int64"))
    store(tally + 8 * GREATEST, across.fold(greatest, "maximum")[0].to("int64"))


@expose
def bits_between(least: Word, greatest: Word) -> Vec:
    """The difference may need all 64."""
    span = (greatest - least).as_uint()
    for level in range(6):
        span = span | span >> (1 << level)
    return span.apply("ctpop").as_int()


@expose
def enter(
    target: Word,
    row: Word,
    stride: Word,
    index: Word,
    count: Word,
    flip: Word,
    least: Word,
    done: Word,
    dtype: str,
    n: int,
) -> None:
    """Writes the entries of up to n elements from `index` on, leaving out the bits of their keys that are `done`."""
    keys = keys_at(row + index * stride, stride, count, flip, dtype, n).to("int64") - least.broadcast(n)
    store(target, arithmetic.shr(keys, done.broadcast(n)) << INDEX_BITS | across.ramp(index, index.like(1), n), count)


@inner
def radix_step(frame: Any, dtype: str) -> None:
    row, stride, flip, start, count = frame[ELEMENTS], frame[STRIDE], frame[FLIP], frame[FIRST_COLUMN], frame[COLUMNS]
    tallies, own = words_at(frame[TALLIES]), start // frame[PART_LENGTH] * TALLY_WORDS
    if frame[STAGE] == BOUND:
        bound(frame[TALLIES] + 8 * own, row + start * stride, stride, count, flip, dtype)
        return

    least, greatest = tallies[LEAST], tallies[GREATEST]
    for tally in range(0, frame[PARTS] * TALLY_WORDS, TALLY_WORDS):
        least, greatest = min(least, tallies[tally + LEAST]), max(greatest, tallies[tally + GREATEST])
    bits = bits_between(least, greatest)
    number, passes = frame[PASS], max(1, (bits + DIGIT_BITS - 1) // DIGIT_BITS)
    if number >= passes:
        return
    width = (bits + passes - 1) // passes
    shift, top_digit = INDEX_BITS + number % DIGITS_IN_ENTRY * width, (1 << width) - 1
    # The entries go back and forth so as to end in the result.
    source, target = (frame[SPARE], frame[RESULT]) if (passes - number) % 2 else (frame[RESULT], frame[SPARE])
    source += 8 * start
    entries = words_at(source)

    if frame[STAGE] == COUNT:
        counts = words_at(frame[TALLIES] + 8 * (own + COUNTS))
        for digit in range(top_digit + 1):
            counts[digit] = 0
        for at in range(0, count, BLOCK_WORDS):
            end = min(at + BLOCK_WORDS, count)
            if number == 0:
                enter(source + 8 * at, row, stride, start + at, count - at, flip, least, 0, dtype, BLOCK_WORDS)
            elif number % DIGITS_IN_ENTRY == 0:
                for i in range(at, end):
                    enter(source + 8 * i, row, stride, entries[i] & INDEX, 1, flip, least, number * width, dtype, 1)
            for i in range(at, end):
                counts[entries[i] >> shift & top_digit] += 1
        return

    places = words_at(frame[SCRATCH])
    for digit in range(top_digit + 1):
        for tally in range(0, frame[PARTS] * TALLY_WORDS, TALLY_WORDS):
            if tally == own:
                places[digit] = target
            target += 8 * tallies[tally + COUNTS + digit]
    kept = INDEX if number == passes - 1 else -1
    for i in range(count):
        entry = entries[i]
        digit = entry >> shift & top_digit
        place = places[digit]
        places[digit] = place + 8
        # Stores wait for their lines one by one, and no CPU foresees so many streams of them.
        prefetch(place + 8)
        words_at(place)[0] = entry & kept
