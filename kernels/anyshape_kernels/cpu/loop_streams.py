"""Light work with totals along the rows, done in several places at once.

One row's last steps then overlap another's. Memory gives more too: the CPU's own prefetcher runs only so far ahead of
each stream, and asking for lines does not make it follow another.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from anyshape_kernels.compiler.body import stages
from anyshape_kernels.compiler.exprs import Exprs, has_kind, roots, walk
from anyshape_kernels.compiler.loops import Access, Buffer, Loop
from anyshape_kernels.compiler.strides import sliced
from anyshape_kernels.cpu.lanes.memory import STREAMS
from anyshape_kernels.cpu.loop_measures import FAR_BYTES, is_slow, may_repeat_points, span
from anyshape_kernels.cpu.loop_rows import AlongRows
from anyshape_kernels.dims import Dim, all_of, ceil_div, product

# Each stream has a copy of a row's work, which takes time to compile.
MOST_VALUES = 24
# With fewer rows, those that are done twice would count. Fewer points would not repay a kernel of their own.
FEWEST_ROWS, FEWEST_POINTS = 128, 1 << 16
# Parts of a shorter one would end before the prefetcher had found them.
SHORTEST_ROW_IN_TURNS = 1 << 15


def is_light_row_program(loop: Loop) -> bool:
    """Whether it has totals along the rows, and little else."""
    exprs = walk(roots(loop.stores))
    is_light = len(exprs) <= MOST_VALUES and not any(map(is_slow, exprs))
    return loop.axis == len(loop.shape) - 1 and has_kind(loop, "reduce") and is_light and may_repeat_points(loop)


def is_plain_total(loop: Loop) -> bool:
    """Whether it is also one pass along the dense rows of one operand, and stores only what a row has one of."""
    if not is_light_row_program(loop):
        return False
    first, *later = stages(loop, len(loop.shape) - 1, keep_costly=False)
    loads = [(expr.access.strides[-1], expr.args) for expr in first.values if expr.kind == "load" and expr.access]
    return loads == [(1, ())] and not first.stores and not any(stage.has_pass for stage in later)


def with_rows_side_by_side(loop: Loop) -> Loop | None:
    """Each row does the work of one from each of `STREAMS` parts. The last part may repeat rows of the one before."""
    *outer, rows, columns = loop.shape
    if not (is_light_row_program(loop) and all_of(rows >= FEWEST_ROWS, product(loop.shape) >= FEWEST_POINTS)):
        return None
    share, exprs = ceil_div(rows, STREAMS), Exprs()

    def part(start: Dim) -> Loop:
        moved = partial(sliced, starts=(*[0] * len(outer), start, 0), steps=(1,) * len(loop.shape))
        return exprs.moved_loop(loop, (*outer, share, columns), loop.axis, moved)

    parts = [part(number * share) for number in range(STREAMS - 1)] + [part(rows - share)]
    return replace(parts[0], stores=[store for each in parts for store in each.stores])


def takes_turns(loop: Loop) -> bool:
    return is_plain_total(loop) and bool(all_of(span(loop) >= FAR_BYTES, loop.shape[-1] >= SHORTEST_ROW_IN_TURNS))


class InTurns(AlongRows):
    """For a few long rows. It takes the vectors of a row from `STREAMS` parts in turn."""

    def read_ahead(self, buffer: Buffer, access: Access, is_indexed: bool) -> None:
        """The parts are streams enough."""

    @contextmanager
    def each_vector(self, start: str | None = "0", stop: str = "columns") -> Iterator[None]:
        turn = STREAMS * self.lanes
        # An odd number of vectors keeps the parts out of each other's cache sets.
        self.line(f"share = (columns // {turn} - 1 | 1) * {self.lanes}")
        with self.counting("column", start, stop, self.lanes):
            self.line("taken = column")
            with self.block(f"if taken < {STREAMS} * share"):
                self.line(f"column = (taken // {self.lanes} & {STREAMS - 1}) * share + taken // {turn} * {self.lanes}")
            self.line("count = columns - column")
            yield
            self.line("column = taken")
