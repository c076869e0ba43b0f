"""What a kernel whose passes run along the rows prefetches.

The CPU's own prefetchers leave memory idle while later passes work in the cache, and they foresee neither a jump to a
row's end nor an index. Even along a plain run they keep too few lines on their way.
"""

from __future__ import annotations

import functools
import math

from anyshape_kernels.compiler.body import Stage
from anyshape_kernels.compiler.loops import Access, Buffer
from anyshape_kernels.compiler.strides import same
from anyshape_kernels.cpu.lanes.features import AVX512
from anyshape_kernels.cpu.lanes.memory import CACHE_LINE, STREAMS
from anyshape_kernels.cpu.loop_measures import FAR_BYTES, IS_FAR, IS_LARGE, is_slow, span, widest_element
from anyshape_kernels.cpu.loop_source import TileWriter
from anyshape_kernels.dims import all_of
from anyshape_kernels.dtypes import ITEMSIZE

# Rows of more elements than this are a run of memory, as are those with no gaps. So many bytes are asked for ahead.
LONG_RUN, READ_AHEAD = 1 << 13, 4 << 10 if AVX512 else 1 << 10
# Runs that come from memory are asked for a block ahead. Each takes two blocks of the second-level cache.
STAGGERED_BYTES = 64 << 10
# More operands are streams enough as they are.
MOST_STAGGERED = 2
# In bytes. The next of a longer row would push this one out of the second-level cache.
LONGEST_READ_AHEAD = 1 << 17
# The next of a shorter one is too near to arrive in time.
SHORTEST_SHARED_ROW = 1 << 13


class ReadsAhead(TileWriter):
    @functools.cached_property
    def fresh_reads(self) -> list[tuple[Buffer, Access, bool]]:
        """Each with whether it has an index. A row that all the rows share is in the cache already."""
        values = dict.fromkeys(expr for stage in self.passes for expr in stage.values if expr in self.wide)
        reads = [(expr.detail, expr.access, bool(expr.args)) for expr in values if expr.kind == "load" and expr.access]
        return [read for read in reads if read[1].strides[-2] != 0 or read[2]] or reads

    @property
    def only_reads(self) -> bool:
        return not any(each.stores for each in self.passes)

    @functools.cached_property
    def passes_share_reading(self) -> bool:
        """Whether rows come from memory, which would otherwise idle through a light pass that writes nothing."""
        in_order = all(access.strides[-1] == 1 and not is_indexed for _, access, is_indexed in self.fresh_reads)
        is_light = len(self.fresh_reads) <= MOST_STAGGERED and not any(map(is_slow, self.wide))
        if not (in_order and is_light and len(self.passes) >= (2 if self.only_reads else 3)):
            return False
        row = self.loop.shape[-1] * widest_element(self.loop)
        return bool(all_of(span(self.loop) >= FAR_BYTES, row >= SHORTEST_SHARED_ROW, row < LONGEST_READ_AHEAD))

    def point(self, stage: Stage) -> None:
        # Beside this many streams and nothing to write, asking for lines only takes the buffers that they need.
        is_saturated = len(self.fresh_reads) >= STREAMS and self.only_reads
        if self.passes_share_reading:
            for buffer, access, _ in self.fresh_reads:
                self.read_share(buffer, access, self.passes.index(stage))
        elif stage is self.passes[min(1, len(self.passes) - 1)] and not is_saturated:
            for buffer, access, is_indexed in self.fresh_reads:
                self.read_ahead(buffer, access, is_indexed)
            for store in stage.stores:
                if store.index and store.access.strides[-1] == 0:
                    self.read_next_row(store.buffer, store.access, f"{IS_LARGE} and {is_whole_row(store.buffer)}")
        super().point(stage)

    def read_ahead(self, buffer: Buffer, access: Access, is_indexed: bool) -> None:
        stride = access.strides[-1]
        if stride not in ((0,) if is_indexed else (-1, 1)):
            return
        # Heavier work waits for its arithmetic, which staggering would only add to.
        is_heavy = any(map(is_slow, self.wide))
        if stride != 1 or is_heavy or len(self.fresh_reads) > MOST_STAGGERED:
            self.read_nearby(buffer, access)
            return
        with self.block(f"if {IS_FAR} and {self.is_run(buffer, access)}"):
            for line in self.cache_lines(self.corner(buffer, access)[0], buffer):
                self.line(f"prefetch(staggered({line}, {STAGGERED_BYTES}))")
        with self.block("else"):
            self.read_nearby(buffer, access)

    def read_share(self, buffer: Buffer, access: Access, turn: int) -> None:
        """Between them, the passes go once through the next row."""
        number, itemsize, turns = self.number((buffer, access)), ITEMSIZE[buffer.dtype], len(self.passes)
        # A shift in place of a division.
        along = f"(({turn} * columns + column) * {math.ceil((itemsize << 12) / turns)} >> 12)"
        # Staggering runs on past a row's end, and gains nothing beside a stream of stores.
        staggers = self.only_reads and same(access.strides[-2], self.loop.shape[-1])
        for offset in range(0, math.ceil(self.lanes * itemsize / turns), CACHE_LINE):
            line = f"at{number} + (row + 1) * down{number} + {along} + {offset}"
            self.line(f"prefetch(staggered({line}, {STAGGERED_BYTES}))" if staggers else f"prefetch({line})")

    def read_nearby(self, buffer: Buffer, access: Access) -> None:
        stride, has_one_pass = access.strides[-1], len(self.passes) == 1
        if stride == 1 and has_one_pass:
            self.read_on(buffer, access, IS_LARGE)
            return
        self.read_next_row(buffer, access, is_whole_row(buffer))
        if stride == -1 and has_one_pass:
            self.read_on(buffer, access, f"not ({is_whole_row(buffer)})")

    def is_run(self, buffer: Buffer, access: Access) -> str:
        down = f"down{self.number((buffer, access))}"
        return f"((width > {LONG_RUN}) | ({down} == width * {access.strides[-1] * ITEMSIZE[buffer.dtype]}))"

    def read_on(self, buffer: Buffer, access: Access, condition: str) -> None:
        """Further along a run. What lies past the end of another row may be no part of the operand."""
        along, down = access.strides[-1] * READ_AHEAD, f"down{self.number((buffer, access))}"
        distance = f"({along} if {self.is_run(buffer, access)} else rows_ahead * {down})"
        self.prefetch(f"{self.corner(buffer, access)[0]} + {distance}", buffer, condition)

    def read_next_row(self, buffer: Buffer, access: Access, condition: str) -> None:
        """In the order of memory, whichever way it will be walked."""
        number, itemsize = self.number((buffer, access)), ITEMSIZE[buffer.dtype]
        start = f"at{number} + (row + 1) * down{number}" + f" - (columns - 1) * {itemsize}" * (access.strides[-1] == -1)
        self.prefetch(f"{start} + column * {itemsize}", buffer, condition)


def is_whole_row(buffer: Buffer) -> str:
    """Whether the next row is what a tile reads next, and is short enough to ask for."""
    return f"columns == width and columns < {LONGEST_READ_AHEAD // ITEMSIZE[buffer.dtype]}"
