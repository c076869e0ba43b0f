"""One entry of the tape: a kernel, and the tiles that it is called on.

A kernel is `void(int64* frame)`. The tape's driver walks the outer dimensions and the tiles, spreads them over the
threads, and fills the frame, so a kernel knows only one tile of rows and columns, whatever the rank.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from anyshape_kernels.compiler.body import Word
from anyshape_kernels.compiler.loops import Buffer, Fault
from anyshape_kernels.dims import Dim
from anyshape_kernels.tensor import Shape

# The frame: the tile's extent, where it starts, its flat index in the outer dimensions, two addresses, ...
ROWS, COLUMNS, FIRST_ROW, FIRST_COLUMN, OUTER, SCRATCH, STATUS = range(7)
# ... then for each operand its address at the tile's corner and its row and column strides in bytes, then the params.
OPERANDS, OPERAND_WORDS = 7, 3

# The status, which the first failed check fills: 1 + the index of its fault in the step, and the offending value.
FAULT, OFFENDER = range(2)

# As an operand's buffer: the bytes of the thread's scratch, where every tile starts at the same place.
OWN_SCRATCH = Buffer("uint8", 0)


class Operand(NamedTuple):
    """Offset and strides count elements. With no buffer, the frame gets the plain position in place of an address."""

    buffer: Buffer | None
    offset: Dim
    strides: Shape


@dataclass(frozen=True)
class Step:
    # A module that defines the function `kernel`, decorated with `anyshape_kernels.cpu.jit.kernel`.
    source: str
    # Outer dimensions, then rows and columns.
    shape: Shape
    tile: tuple[Dim, Dim]
    operands: tuple[Operand, ...]
    params: tuple[Word, ...] = ()
    # Roughly the bytes that the whole step moves, or work of like duration. Small steps stay on the caller's thread.
    cost: Dim = 0
    # Bytes at frame[SCRATCH] for each thread, aligned to 64 and holding whatever the last tile left.
    scratch: Dim = 0
    faults: tuple[Fault, ...] = ()
    # The sources of kernels that this one calls. Their addresses follow the params in the frame.
    helpers: tuple[str, ...] = ()

    @property
    def buffers(self) -> list[Buffer]:
        return [operand.buffer for operand in self.operands if operand.buffer and operand.buffer is not OWN_SCRATCH]
