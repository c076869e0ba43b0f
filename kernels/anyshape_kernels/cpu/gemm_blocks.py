"""The register tiles of matrix products, emitted as LLVM IR so that their shapes can follow the CPU.

They make one kernel for each dtype of the operand `b`, which matmul and attention call by address. `b` is widened as
it is loaded; `a` and `c` are of the widened dtype. Strides count bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from anyshape_kernels.cpu.lanes import REGISTER_BYTES, REGISTERS
from anyshape_kernels.cpu.lanes.binding import Word
from anyshape_kernels.cpu.lanes.casts import cast
from anyshape_kernels.cpu.lanes.memory import CACHE_LINE, load, load_splat, load_strided, prefetch, store
from anyshape_kernels.cpu.lanes.vector import (
    SCALAR,
    Vec,
    at_most,
    builder,
    constant,
    emitting,
    fma,
    numbers,
    repeat,
    select,
)
from anyshape_kernels.dtypes import ITEMSIZE, DType, widened

COPY, OUTER_PRODUCTS, DOT_PRODUCTS = range(3)

# Largest first. Those after it take what is left at an edge.
TILE_ROWS = (6, 4, 3, 2, 1)
TILE_VECTORS = (4, 2, 1) if REGISTERS == 32 else (2, 1)
DOT_ROWS = (4, 3, 2, 1) if REGISTERS == 32 else (2, 1)
DOT_STREAMS = (4, 1)
PANEL_BYTES = TILE_VECTORS[0] * REGISTER_BYTES

PREFETCH_ROWS = 16
PREFETCH_BYTES = 1024


class Matrix(NamedTuple):
    """Elements in memory, with the address of the kernel that reads their dtype."""

    address: int
    row: int
    column: int
    itemsize: int
    blocks: int


MATRIX_WORDS = len(Matrix._fields)


class Strided(NamedTuple):
    """A Matrix as the emitter sees it."""

    address: Word
    row: Word
    column: Word

    def at(self, i: Word | int, j: Word | int) -> Word:
        return self.address + self.row * i + self.column * j

    def in_panel(self, i: Word, j: Word, itemsize: int) -> Word:
        """Columns are adjacent within a panel, and `column` only places the panels. Plain rows are such a layout."""
        within = j & PANEL_BYTES // itemsize - 1
        return self.at(i, j - within) + within * itemsize


class Blocks:
    """Emits the operations on one request: the words (operation, m, n, k, accumulate), then c, a and b."""

    def __init__(self, request: Word, dtype: DType):
        words = [load(request + 8 * word, "int64", SCALAR) for word in range(5 + 3 * MATRIX_WORDS)]
        self.dtype, self.wide = dtype, widened(dtype)
        self.size, self.wide_size = ITEMSIZE[dtype], ITEMSIZE[self.wide]
        self.lanes = REGISTER_BYTES // self.wide_size
        self.operation, self.m, self.n, self.k, self.accumulate = words[:5]
        self.c, self.a, self.b = (Strided(*words[start : start + 3]) for start in range(5, len(words), MATRIX_WORDS))
        self.zero, self.zeros = self.m.like(0), constant(0, self.wide, self.lanes)

    def dispatch(self) -> None:
        emitters = {COPY: self.copy, OUTER_PRODUCTS: self.outer_products, DOT_PRODUCTS: self.dot_products}
        for operation, emit in emitters.items():
            with builder().if_then(self.operation.eq(operation).value):
                emit()

    def read(self, address: Word, count: Word | None = None) -> Vec:
        return cast(load(address, self.dtype, self.lanes, count), self.wide)

    def copy(self) -> None:
        """c = b, for m rows and n columns. Rows of c are in panels, and are padded to whole registers."""
        b, lanes = self.b, self.lanes

        def along_rows(i: Word, j: Word) -> Vec:
            prefetch(b.at(i + PREFETCH_ROWS, j))
            return self.read(b.at(i, j), self.n - j)

        def one_by_one(i: Word, j: Word) -> Vec:
            return cast(load_strided(b.at(i, j), b.column, self.dtype, lanes, self.n - j), self.wide)

        def fill(read: Callable[[Word, Word], Vec]) -> None:
            def vector(i: Word, j: Word) -> None:
                store(self.c.in_panel(i, j, self.wide_size), read(i, j))

            each(self.zero, self.m, 1, lambda i: each(self.zero, self.n, lanes, partial(vector, i)))

        def square(j: Word, i: Word) -> None:
            # Squares at an edge overlap their neighbour or repeat the last column, so that nothing past b is read.
            i = at_most(i, self.m - lanes)
            starts = [b.at(i, at_most(j + column, self.n - 1)) for column in range(lanes)]
            for start in starts:
                prefetch(start + b.column * lanes)
            for row, v in enumerate(transposed([self.read(start) for start in starts])):
                store(self.c.in_panel(i + row, j, self.wide_size), v)

        adjacent = b.column.eq(self.size) | self.n.eq(1)
        transposes = ~adjacent & b.row.eq(self.size) & (self.m >= lanes)
        with builder().if_then(adjacent.value):
            fill(along_rows)
        with builder().if_then(transposes.value):
            each(self.zero, self.n, lanes, lambda j: each(self.zero, self.m, lanes, partial(square, j)))
        with builder().if_then((~adjacent & ~transposes).value):
            fill(one_by_one)

    def outer_products(self) -> None:
        """c (+)= a @ b. Rows of b are in panels and are read in whole registers; those of c are contiguous."""

        def strip(rows: int, i: Word) -> None:
            j = self.zero
            for vectors in TILE_VECTORS:
                stop = self.n - (vectors - 1) * self.lanes
                j = each(j, stop, vectors * self.lanes, partial(self._outer_tile, rows, vectors, i))

        self._by_rows(TILE_ROWS, strip)

    def _outer_tile(self, rows: int, vectors: int, i: Word, j: Word) -> None:
        lanes = self.lanes
        places = [self.c.at(i + row, j) + v * REGISTER_BYTES for row in range(rows) for v in range(vectors)]
        counts = [*[None] * (vectors - 1), self.n - j - (vectors - 1) * lanes] * rows
        for place in places[:: CACHE_LINE // REGISTER_BYTES]:
            prefetch(place)

        # The bound never binds. It hides that the rows are evenly spaced, or LLVM would chain their addresses, and
        # that chain takes longer than a narrow tile's arithmetic.
        starts = [at_most(self.a.at(i + row, 0), 1 << 62) for row in range(rows)]

        def step(left: Word, along: Word, b: Word, *totals: Vec) -> list[Vec]:
            for offset in range(0, vectors * lanes * self.size, CACHE_LINE):
                prefetch(b + self.b.row * PREFETCH_ROWS + offset)
            of_b = [self.read(b + v * lanes * self.size) for v in range(vectors)]
            sums: list[Vec] = []
            for row, start in enumerate(starts):
                x = load_splat(start + along, self.wide, lanes)
                sums += [fma(x, y, totals[row * vectors + v]) for v, y in enumerate(of_b)]
            return [left - 1, along + self.a.column, b + self.b.row, *sums]

        state = self.k, self.zero, self.b.in_panel(self.zero, j, self.size)
        totals = repeat(lambda left, *_: left.ne(0), step, *state, *[self.zeros] * len(places))[3:]
        self._write(places, totals, counts)

    def dot_products(self) -> None:
        """c (+)= a @ b, where a and b are both contiguous along k, which fills a register at least."""
        distance = self.k.like(PREFETCH_BYTES // self.size)
        whole_columns = distance // self.k
        further = distance - whole_columns * self.k

        def ahead(p: Word) -> Word:
            """The bytes from the start of a column to the element that is read `distance` after its element p."""
            wrapped = select(p + further < self.k, 0, self.b.column - self.k * self.size)
            return self.b.column * whole_columns + (p + further) * self.size + wrapped

        def strip(streams: int, apart: Word, j: Word) -> None:
            columns = [j + apart * stream for stream in range(streams)]
            self._by_rows(DOT_ROWS, partial(self._dot_tile, columns, ahead))

        # Memory serves several long runs that lie far apart faster than one, or than neighbours read in turn.
        first = self.zero
        for streams in DOT_STREAMS:
            apart = (self.n - first) // streams
            each(first, first + apart, 1, partial(strip, streams, apart))
            first = first + apart * streams

    def _dot_tile(self, columns: list[Word], ahead: Callable[[Word], Word], rows: int, i: Word) -> None:
        lanes, line = self.lanes, CACHE_LINE // self.size

        def add(p: Word, totals: Sequence[Vec], masked: Callable[[Vec], Vec]) -> list[Vec]:
            of_a = [masked(load(self.a.at(i + row, 0) + p * self.wide_size, self.wide, lanes)) for row in range(rows)]
            of_b = (masked(self.read(self.b.at(0, j) + p * self.size)) for j in columns)
            return [fma(x, y, totals[at * rows + row]) for at, y in enumerate(of_b) for row, x in enumerate(of_a)]

        def cache_line(p: Word, *totals: Vec) -> list[Vec]:
            later = ahead(p)
            for j in columns:
                prefetch(self.b.at(0, j) + later)
            sums = list(totals)
            for offset in range(0, line, lanes):
                sums = add(p + offset, sums, lambda v: v)
            return [p + line, *sums]

        def register(p: Word, *totals: Vec) -> list[Vec]:
            """The last one moves back to end at k, and drops the lanes that are counted already."""
            start, index = at_most(p, self.k - lanes), f"int{self.zeros.bits}"
            fresh = numbers(range(lanes), index) >= (p - start).to(index).broadcast(lanes)
            return [p + lanes, *add(start, totals, lambda v: select(fresh, v, 0))]

        state = repeat(lambda p, *_: p <= self.k - line, cache_line, self.zero, *[self.zeros] * (rows * len(columns)))
        totals = lane_sums(repeat(lambda p, *_: p < self.k, register, *state)[1:])
        self._write([self.c.at(i + row, j) for j in columns for row in range(rows)], totals, [None] * len(totals))

    def _by_rows(self, heights: Sequence[int], strip: Callable[[int, Word], None]) -> None:
        i = self.zero
        for rows in heights:
            i = each(i, self.m - (rows - 1), rows, partial(strip, rows))

    def _write(self, places: list[Word], totals: list[Vec], counts: Sequence[Word | None]) -> None:
        """Totals start from zero and meet c only here, so that a long sum is added up block by block."""
        with builder().if_else(self.accumulate.ne(0).value) as (adding, assigning):
            with adding:
                for place, total, count in zip(places, totals, counts):
                    store(place, total + load(place, self.wide, total.n, count), count)
            with assigning:
                for place, total, count in zip(places, totals, counts):
                    store(place, total, count)


@intrinsic(prefer_literal=True)
def serve(_context: Any, request: Any, dtype: Any) -> Any:
    def generate(context: Any, into: ir.IRBuilder, _signature: Any, args: Any) -> Any:
        with emitting(into):
            Blocks(Vec(into.ptrtoint(args[0], ir.IntType(64)), "int64"), dtype.literal_value).dispatch()
        return context.get_dummy_value()

    return types.none(request, dtype), generate


@intrinsic
def submit(_context: Any, blocks: Any, request: Any) -> Any:
    """Calls the kernel at `blocks` on a tuple of int64 and Matrix, which lies in memory as plain words."""

    def generate(context: Any, into: ir.IRBuilder, _signature: Any, args: Any) -> Any:
        words = cgutils.alloca_once_value(into, args[1])
        into.call(into.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [words.type]).as_pointer()), [words])
        return context.get_dummy_value()

    return types.none(types.int64, request), generate


def each(start: Word, stop: Word, step: int, visit: Callable[[Word], object]) -> Word:
    """Emits a loop over `range(start, stop, step)`, and gives the first value that was not visited."""

    def advance(i: Word) -> list[Word]:
        visit(i)
        return [i + step]

    return repeat(lambda i: i < stop, advance, start)[0]


def exchanged(u: Vec, v: Vec, run: int) -> tuple[Vec, Vec]:
    """Swaps the odd runs of lanes in u with the even runs in v."""
    even = [lane + (u.n - run if lane & run else 0) for lane in range(u.n)]
    return u.shuffle(even, v), u.shuffle([lane + run for lane in even], v)


def transposed(rows: list[Vec]) -> list[Vec]:
    for run in (1 << level for level in range(len(rows).bit_length() - 1)):
        for i in (i for i in range(len(rows)) if not i & run):
            rows[i], rows[i + run] = exchanged(rows[i], rows[i + run], run)
    return rows


def lane_sums(vectors: list[Vec]) -> list[Vec]:
    """The total of each vector, in one lane. Folding them together takes far fewer shuffles than one at a time."""
    count, lanes = len(vectors), vectors[0].n
    for run in (1 << level for level in range(lanes.bit_length() - 1)):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        vectors = [even + odd for even, odd in (exchanged(u, v, run) for u, v in pairs)]
    return [vectors[i // lanes].shuffle([i % lanes]) for i in range(count)]
