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
from anyshape_kernels.cpu.lanes.features import AVX512
from anyshape_kernels.cpu.lanes.interleaving import exchanged, transposed
from anyshape_kernels.cpu.lanes.memory import CACHE_LINE, load, load_splat, load_strided, prefetch, store
from anyshape_kernels.cpu.lanes.vector import (
    SCALAR,
    Vec,
    at_most,
    builder,
    constant,
    each,
    emitting,
    fma,
    numbers,
    repeat,
    select,
)
from anyshape_kernels.dtypes import ITEMSIZE, DType, widened

# Only the kernel for pairs tells a copy of the right operand from one of the left.
COPY, COPY_RIGHT, OUTER_PRODUCTS, DOT_PRODUCTS = range(4)

# Largest first. Those after it take what is left at an edge.
TILE_ROWS = (6, 4, 3, 2, 1)
TILE_VECTORS = (4, 2, 1) if REGISTERS == 32 else (2, 1)
DOT_ROWS = (4, 3, 2, 1)
DOT_STREAMS = (4, 1)
PANEL_BYTES = TILE_VECTORS[0] * REGISTER_BYTES
# The totals that leave registers enough for the operands of a tile that is not of the usual shape.
TOTALS = REGISTERS // 2
# So few rows of a narrow panel are too little work for a tile, so they take several panels.
FLAT_ROWS = 2

PREFETCH_ROWS = 16
PREFETCH_BYTES = 1024
# Up to this many rows, b passes by only once, and the wait for memory weighs as much as the arithmetic.
STREAMED_ROWS = 32
# Whether a row of b may end within a register. Elsewhere a masked load is too slow for an inner loop.
RAGGED_ROWS = AVX512

# Reads a vector, given its address, dtype, lanes and count.
Fetch = Callable[[Word, str, int, Word | None], Vec]
# Gives the register of a copy that starts at (i, j) and lies along an axis. The flag promises that b fills it.
Run = Callable[[Word, Word, int, Fetch, bool], Vec]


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

    def emitters(self) -> dict[int, Callable[[], None]]:
        return {COPY: self.copy, OUTER_PRODUCTS: self.outer_products, DOT_PRODUCTS: self.dot_products}

    def dispatch(self) -> None:
        for operation, emit in self.emitters().items():
            with builder().if_then(self.operation.eq(operation).value):
                emit()

    def read(self, address: Word, count: Word | None = None) -> Vec:
        return cast(load(address, self.dtype, self.lanes, count), self.wide)

    def multiply_add(self, x: Vec, y: Vec, total: Vec) -> Vec:
        return fma(x, y, total)

    def copy(self) -> None:
        """c = b, for m rows and n columns."""

        def run(i: Word, j: Word, axis: int, fetch: Fetch, whole: bool) -> Vec:
            count = None if whole else (self.n - j if axis else self.m - i)
            return cast(fetch(self.b.at(i, j), self.dtype, self.lanes, count), self.wide)

        self.arrange(run, self.size)

    def arrange(self, run: Run, size: int, spans: tuple[int, int] = (1, 1)) -> None:
        """Fills c, whose rows are in panels and are padded to whole registers.

        An element of c stands for `spans` rows and columns of b, whose elements have `size` bytes.
        """
        b, lanes = self.b, self.lanes
        m, n = ((length + (span - 1)) // span for length, span in zip((self.m, self.n), spans))

        def prefetching(ahead: Word, address: Word, dtype: str, width: int, count: Word | None) -> Vec:
            prefetch(address + ahead)
            return load(address, dtype, width, count)

        def one_by_one(address: Word, dtype: str, width: int, count: Word | None) -> Vec:
            return load_strided(address, b.column, dtype, width, count)

        def fill(fetch: Fetch, vectors: int, i: Word, start: Word) -> Word:
            """Copies a row, several whole registers at a time or else any one, and gives the first column left."""

            def some(j: Word) -> None:
                place = self.c.in_panel(i, j, self.wide_size)
                for v in range(vectors):
                    store(place + v * REGISTER_BYTES, run(i, j + v * lanes, 1, fetch, vectors > 1))

            return each(start, self.n // spans[1] - (vectors * lanes - 1) if vectors > 1 else n, vectors * lanes, some)

        def square(j: Word, i: Word) -> None:
            # Squares at an edge overlap their neighbour or repeat the last column, so that nothing past b is read.
            i, fetch = at_most(i, m - lanes), partial(prefetching, b.column * (lanes * spans[1]))
            columns = [run(i, at_most(j + column, n - 1), 0, fetch, spans[0] == 1) for column in range(lanes)]
            for row, v in enumerate(transposed(columns)):
                store(self.c.in_panel(i + row, j, self.wide_size), v)

        adjacent = b.column.eq(size) | self.n.eq(1)
        transposes = ~adjacent & b.row.eq(size) & (m >= lanes)
        with builder().if_then(adjacent.value):
            along = partial(fill, partial(prefetching, b.row * PREFETCH_ROWS))
            each(self.zero, m, 1, lambda i: along(1, i, along(TILE_VECTORS[0], i, self.zero)))
        with builder().if_then(transposes.value):
            each(self.zero, n, lanes, lambda j: each(self.zero, m, lanes, partial(square, j)))
        with builder().if_then((~adjacent & ~transposes).value):
            each(self.zero, m, 1, lambda i: fill(one_by_one, 1, i, self.zero))

    def outer_products(self) -> None:
        """c (+)= a @ b. Rows of b are in panels, and those of c are contiguous."""

        def strip(j: Word, end: Word, rows: int, i: Word) -> None:
            for vectors in tile_widths(rows):
                stop = end - (vectors - 1) * self.lanes
                j = each(j, stop, vectors * self.lanes, partial(self._outer_tile, rows, vectors, i))

        # Only the first rows to meet a panel fetch it from memory, so few rows finish each panel before the next.
        is_streamed = (self.m > FLAT_ROWS) & (self.m <= STREAMED_ROWS)
        width = select(is_streamed, PANEL_BYTES // self.wide_size, self.n)
        each(
            self.zero, self.n, width, lambda j: self._by_rows(TILE_ROWS, partial(strip, j, at_most(j + width, self.n)))
        )

    def _outer_tile(self, rows: int, vectors: int, i: Word, j: Word) -> None:
        lanes = self.lanes
        places = [self.c.at(i + row, j) + v * REGISTER_BYTES for row in range(rows) for v in range(vectors)]
        counts = [*[None] * (vectors - 1), self.n - j - (vectors - 1) * lanes] * rows
        for place in places[:: CACHE_LINE // REGISTER_BYTES]:
            prefetch(place)

        # The bound never binds. It hides that the rows are evenly spaced, or LLVM would chain their addresses, and
        # that chain takes longer than a narrow tile's arithmetic.
        starts = [at_most(self.a.at(i + row, 0), 1 << 62) for row in range(rows)]

        first = self.b.in_panel(self.zero, j, self.size)
        panels = [divmod(v * lanes, PANEL_BYTES // self.wide_size) for v in range(vectors)]
        offsets = [self.b.column * (p * PANEL_BYTES // self.wide_size) + within * self.size for p, within in panels]

        def step(left: Word, along: Word, b: Word, *totals: Vec) -> list[Vec]:
            # Narrower tiles lose more by this than they gain.
            for offset in offsets[:: CACHE_LINE // (lanes * self.size)] if AVX512 else ():
                prefetch(b + self.b.row * PREFETCH_ROWS + offset)
            of_b = [self.read(b + offset, count if RAGGED_ROWS else None) for offset, count in zip(offsets, counts)]
            sums: list[Vec] = []
            for row, start in enumerate(starts):
                x = load_splat(start + along, self.wide, lanes)
                sums += [self.multiply_add(x, y, totals[row * vectors + v]) for v, y in enumerate(of_b)]
            return [left - 1, along + self.a.column, b + self.b.row, *sums]

        state = self.k, self.zero, first
        totals = repeat(lambda left, *_: left.ne(0), step, *state, *[self.zeros] * len(places))[3:]
        self._write(places, totals, counts)

    def dot_products(self) -> None:
        """c (+)= a @ b, where a and b are both contiguous along k, which fills a register at least."""
        # Rows that take several passes over a column fetch the next one meanwhile, each pass its share.
        distance = select(self.m > DOT_ROWS[0], self.k, 0) + PREFETCH_BYTES // self.size
        share = self.m.like(1 << 16) // self.m
        whole_columns = distance // self.k
        further = distance - whole_columns * self.k

        def ahead(products: Word) -> Word:
            """The bytes from the start of a column to what is prefetched once it has given so many products."""
            p = products * share >> 16
            wrapped = select(p + further < self.k, 0, self.b.column - self.k * self.size)
            return self.b.column * whole_columns + (p + further) * self.size + wrapped

        def strip(streams: int, apart: Word, j: Word) -> None:
            def tiles(rows: int, i: Word) -> None:
                together = streams if rows * streams <= TOTALS else streams // 2

                def tile(stream: Word) -> None:
                    self._dot_tile([j + apart * (stream + k) for k in range(together)], ahead, rows, i)

                each(self.zero, j.like(streams), together, tile)

            self._by_rows(DOT_ROWS, tiles)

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
            later = ahead(i * self.k + p * rows)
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


def tile_widths(rows: int) -> tuple[int, ...]:
    """In vectors."""
    return (TOTALS // rows, *TILE_VECTORS) if rows <= FLAT_ROWS and REGISTERS < 32 else TILE_VECTORS


def serving(blocks: Callable[[Word], Blocks], *parameters: Any) -> Any:
    """The signature and the code of an intrinsic whose first parameter is a request."""

    def generate(context: Any, into: ir.IRBuilder, _signature: Any, args: Any) -> Any:
        with emitting(into):
            blocks(Vec(into.ptrtoint(args[0], ir.IntType(64)), "int64")).dispatch()
        return context.get_dummy_value()

    return types.none(*parameters), generate


@intrinsic(prefer_literal=True)
def serve(_context: Any, request: Any, dtype: Any) -> Any:
    return serving(lambda words: Blocks(words, dtype.literal_value), request, dtype)


@intrinsic
def submit(_context: Any, blocks: Any, request: Any) -> Any:
    """Calls the kernel at `blocks` on a tuple of int64 and Matrix, as plain words, and gives the first word back."""

    def generate(context: Any, into: ir.IRBuilder, _signature: Any, args: Any) -> Any:
        words = cgutils.alloca_once_value(into, args[1])
        into.call(into.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [words.type]).as_pointer()), [words])
        return into.extract_value(into.load(words), 0)

    return types.int64(types.int64, request), generate


def lane_sums(vectors: list[Vec]) -> list[Vec]:
    """The total of each vector. Folding them together takes far fewer shuffles than one at a time.

    They are scalars, since for SSE4 LLVM aborts on these sums as float64 vectors of one lane.
    """
    count, lanes = len(vectors), vectors[0].n
    for run in (1 << level for level in range(lanes.bit_length() - 1)):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        vectors = [even + odd for even, odd in (exchanged(u, v, run) for u, v in pairs)]
    return [vectors[i // lanes][i % lanes] for i in range(count)]
