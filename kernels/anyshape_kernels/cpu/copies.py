"""Plain copies that shuffles do quicker than a loop's kernel, which would move their lanes one by one."""

from __future__ import annotations

from functools import partial
from typing import Any

from anyshape_kernels.compiler.loops import Loop
from anyshape_kernels.compiler.strides import same
from anyshape_kernels.cpu import lanes
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.lanes import REGISTER_BYTES, REGISTERS
from anyshape_kernels.cpu.lanes.binding import Word, expose
from anyshape_kernels.cpu.lanes.interleaving import transposed
from anyshape_kernels.cpu.lanes.memory import CACHE_LINE, load, prefetch, store
from anyshape_kernels.cpu.lanes.vector import at_most, each, select
from anyshape_kernels.cpu.loop_measures import FAR_BYTES, is_transposed, span
from anyshape_kernels.cpu.step import COLUMNS, FIRST_COLUMN, OPERAND_WORDS, OPERANDS, ROWS, SCRATCH, Operand, Step
from anyshape_kernels.dims import Dim, all_of, hint, product
from anyshape_kernels.dtypes import ITEMSIZE

TRANSPOSED_TILE_ROWS, TRANSPOSED_TILE_BYTES = 256, 512
STAGED_ROW_BYTES = TRANSPOSED_TILE_BYTES + CACHE_LINE

SOURCE, TARGET, WIDTH = range(OPERANDS, OPERANDS + 3 * OPERAND_WORDS, OPERAND_WORDS)


def source_and_target(loop: Loop) -> tuple[Operand, Operand] | None:
    """If the loop is one plain copy."""
    write, *others = loop.stores
    read = write.value
    if others or write.index or read.kind != "load" or read.args or not read.access:
        return None
    return Operand(read.detail, *read.access), Operand(write.buffer, *write.access)


def transposing(loop: Loop) -> Step | None:
    operands = source_and_target(loop) if is_transposed(loop) else None
    if not operands or operands[0].strides[-2] != 1 or operands[1].strides[-1] != 1:
        return None
    itemsize = ITEMSIZE[loop.stores[0].buffer.dtype]
    nbytes = itemsize * product(loop.shape)
    tile, width = (TRANSPOSED_TILE_ROWS, TRANSPOSED_TILE_BYTES // itemsize), loop.shape[-1]
    if not all_of(span(loop) >= FAR_BYTES, width >= 2 * tile[1]):
        return Step(kernel_source(transpose_tile, itemsize), loop.shape, tile, operands, cost=2 * nbytes)
    source, scratch = kernel_source(stream_transposed_tile, itemsize), TRANSPOSED_TILE_ROWS * STAGED_ROW_BYTES
    return Step(source, loop.shape, tile, operands, (width,), 2 * nbytes, scratch)


@expose
def transpose(
    source: Word, across: Word, target: Word, down: Word, rows: Word, columns: Word, itemsize: int, is_staged: int
) -> None:
    """The source's columns are `across` bytes apart, and the target's rows `down`.

    It writes in order, unless the target is scratch that stays in the cache. Then it reads in order.
    """
    n, dtype = min(REGISTER_BYTES // itemsize, REGISTERS // 2), f"uint{8 * itemsize}"

    def square(is_whole: bool, row: Word, column: Word) -> None:
        start, corner = source + column * across + row * itemsize, target + row * down + column * itemsize
        height, width = rows - row, columns - column
        if is_whole:
            for k in range(n):
                prefetch(start + across * k + (across * n if is_staged else 2 * CACHE_LINE))
            for k, line in enumerate(transposed([load(start + across * k, dtype, n) for k in range(n)])):
                store(corner + down * k, line)
        else:
            # Even a store of no lanes is slow if it points at no memory, so the spare ones repeat the last row.
            lines = [load(start + across * at_most(width - 1, k), dtype, n, height) for k in range(n)]
            for k, line in enumerate(transposed(lines)):
                store(corner + down * at_most(height - 1, k), line, select(height > k, width, 0))

    slow, fast = (columns, rows) if is_staged else (rows, columns)

    def strip(first: Word) -> None:
        """Edges have a loop of their own, or LLVM would work out their addresses for every square."""

        def visit(is_whole: bool, second: Word) -> None:
            square(is_whole, *((second, first) if is_staged else (first, second)))

        edge = each(fast.like(0), select(slow - first < n, 0, fast & -n), n, partial(visit, True))
        each(edge, fast, n, partial(visit, False))

    each(slow.like(0), slow, n, strip)


@inner
def transpose_tile(frame: Any, itemsize: int) -> None:
    source, target, rows, columns = frame[SOURCE], frame[TARGET], frame[ROWS], frame[COLUMNS]
    transpose(source, frame[SOURCE + 2], target, frame[TARGET + 1], rows, columns, itemsize, 0)


@inner
def stream_transposed_tile(frame: Any, itemsize: int) -> None:
    """Only whole lines go past the caches. So each row writes those that start within the tile, to their ends."""
    tile_bytes = frame[COLUMNS] * itemsize
    columns = min(frame[COLUMNS] + CACHE_LINE // itemsize, frame[WIDTH] - frame[FIRST_COLUMN])
    transpose(frame[SOURCE], frame[SOURCE + 2], frame[SCRATCH], STAGED_ROW_BYTES, frame[ROWS], columns, itemsize, 1)
    for row in range(frame[ROWS]):
        staged, target = frame[SCRATCH] + row * STAGED_ROW_BYTES, frame[TARGET] + row * frame[TARGET + 1]
        head = -target & CACHE_LINE - 1
        if frame[FIRST_COLUMN] == 0:
            lanes.store(target, lanes.load(staged, "uint8", CACHE_LINE), head)
        for at in range(head, tile_bytes, CACHE_LINE):
            lanes.stream(target + at, lanes.load(staged + at, "uint8", CACHE_LINE), columns * itemsize - at, 1)


def mirroring(loop: Loop, tile: tuple[Dim, Dim]) -> Step | None:
    """For short, dense rows in reverse order, as in mirroring an image."""
    if not (operands := source_and_target(loop)):
        return None
    (read, write), width, itemsize = operands, loop.shape[-1], ITEMSIZE[loop.stores[0].buffer.dtype]
    is_dense = all(map(same, (*read.strides[-2:], *write.strides[-2:]), (-width, 1, width, 1)))
    if not (is_dense and 2 * width * itemsize <= REGISTER_BYTES and same(width, hint(width))):
        return None
    source = kernel_source(mirror_tile, itemsize, hint(width))
    return Step(source, loop.shape, tile, operands, cost=2 * itemsize * product(loop.shape))


@expose
def mirror(source: Word, target: Word, rows: Word, itemsize: int, width: int) -> None:
    """`source` is the address of the first row to be written, which is the last in memory."""
    n, dtype, row_bytes = REGISTER_BYTES // itemsize, f"uint{8 * itemsize}", width * itemsize
    # The spare lanes come from rows that are still to be read, and go where a later store will overwrite them.
    order = [(n - (lane // width + 1) * width + lane % width) % n for lane in range(n)]

    def several(row: Word) -> None:
        last_rows = load(source - (row - 1) * row_bytes - REGISTER_BYTES, dtype, n)
        store(target + row * row_bytes, last_rows.shuffle(order))

    def one(row: Word) -> None:
        store(target + row * row_bytes, load(source - row * row_bytes, dtype, n, row.like(width)), row.like(width))

    each(each(rows.like(0), rows - n // width, n // width, several), rows, 1, one)


@inner
def mirror_tile(frame: Any, itemsize: int, width: int) -> None:
    mirror(frame[SOURCE], frame[TARGET], frame[ROWS], itemsize, width)
