"""Traces beams back through time. A tile's beams all step together, so memory is read a row at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape_kernels.compiler.loops import Routine
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.lanes import first, load, prefetch, prefetch_to_write, report, store
from anyshape_kernels.cpu.lanes.memory import CACHE_LINE
from anyshape_kernels.cpu.step import (
    COLUMNS,
    FIRST_COLUMN,
    OPERAND_WORDS,
    OPERANDS,
    ROWS,
    SCRATCH,
    STATUS,
    Operand,
    Step,
)
from anyshape_kernels.cpu.threading_primitives import words_at
from anyshape_kernels.dims import ceil_div, maximum, minimum, product
from anyshape_kernels.dtypes import ITEMSIZE

# The beams of a tile: enough that threads seldom share a cache line, and few enough to stay in the first-level cache.
FEWEST_BEAMS, MOST_BEAMS = 32, 2048
ENOUGH_TILES = 4

IDS, PARENTS, OUT, PARAMS = (OPERANDS + operand * OPERAND_WORDS for operand in range(4))
STEPS, WIDTH, IDS_TIME, IDS_BEAM, PARENTS_TIME, PARENTS_BEAM, OUT_TIME = range(PARAMS, PARAMS + 7)


def schedule(routine: Routine) -> list[Step]:
    """Rows are the batch and columns are beams; the kernel walks through time itself."""
    (ids, parents), (out,) = routine.operands, routine.results
    steps, batch, width = out.shape
    dtype = out.buffer.dtype
    operands, params = [], [steps, width]
    for view in (ids, parents, out):
        offset, (time, row, beam) = view.access
        operands.append(Operand(view.buffer, offset, (row, beam if view is out else 0)))
        params += [time * ITEMSIZE[dtype], beam * ITEMSIZE[dtype]]
    beams = maximum(FEWEST_BEAMS, ceil_div(batch * width, ENOUGH_TILES))
    return [
        Step(
            kernel_source(trace_beams, dtype, ITEMSIZE[dtype]),
            shape=(batch, width),
            tile=(minimum(ceil_div(beams, width), maximum(1, MOST_BEAMS // width)), MOST_BEAMS),
            operands=tuple(operands),
            params=tuple(params[:-1]),  # the beams of the result are adjacent
            cost=product(out.shape) * 24,
            scratch=8 * MOST_BEAMS,
            faults=(routine.params["fault"],),
        )
    ]


@inner
def trace_beams(frame: Any, dtype: str, itemsize: int) -> None:
    """Only the parents that some beam follows are checked, so those of the first time step may be anything."""
    rows, columns, width, steps = frame[ROWS], frame[COLUMNS], frame[WIDTH], frame[STEPS]
    ids_beam, parents_beam = frame[IDS_BEAM], frame[PARENTS_BEAM]
    ids_row, parents_row, out_row = frame[IDS + 1], frame[PARENTS + 1], frame[OUT + 1]
    ids_time, parents_time, out_time = frame[IDS_TIME], frame[PARENTS_TIME], frame[OUT_TIME]
    current = words_at(frame[SCRATCH])
    for row in range(rows):
        for column in range(columns):
            current[row * columns + column] = frame[FIRST_COLUMN] + column
    for time in range(steps - 1, -1, -1):
        ids, parents = frame[IDS] + time * ids_time, frame[PARENTS] + time * parents_time
        out = frame[OUT] + time * out_time
        for row in range(rows):
            for column in range(columns):
                beam = current[row * columns + column]
                if np.uint64(beam) >= np.uint64(width):  # a negative one too
                    report(frame[STATUS], 1, beam)
                    return
                store(out + column * itemsize, load(ids + beam * ids_beam, dtype, 1))
                current[row * columns + column] = first(load(parents + beam * parents_beam, dtype, 1))
            # The jump back to the step before is one that the hardware does not foresee.
            ahead = 0
            while ahead < columns * itemsize:
                prefetch(ids - ids_time + ahead)
                prefetch(parents - parents_time + ahead)
                prefetch_to_write(out - 2 * out_time + ahead)  # sooner, as another core may hold it
                ahead += CACHE_LINE
            ids, parents, out = ids + ids_row, parents + parents_row, out + out_row
