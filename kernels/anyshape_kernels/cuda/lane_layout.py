"""How many lanes a thread of a loop's kernel holds, and which columns they stand for.

A thread holds a few *vectors* of `width` lanes. `spread` neighbouring threads take a *group* of columns together, so
that each access of theirs is to adjacent memory: a vector apiece, then the next vector apiece. Where long rows are not
aligned for 16-byte accesses, lanes are *woven* instead: a warp takes a lane apiece, then the next lane apiece. Either
way a thread's lanes are in the order of their columns.
"""

from __future__ import annotations

from typing import NamedTuple

from anyshape_kernels.compiler.body import is_costly, varying
from anyshape_kernels.compiler.exprs import walk
from anyshape_kernels.compiler.loops import Loop
from anyshape_kernels.cuda.step import WARP
from anyshape_kernels.dtypes import ITEMSIZE

# For each thread: enough bytes on their way to keep memory busy, or more where a row is to stay in registers.
BYTES_LOADED, BYTES_LOADED_TO_KEEP = 64, 128
# What one value of a thread may take in registers. Down columns, each lane also has totals of its own.
BYTES_IN_A_VALUE, BYTES_IN_A_STRIP = 128, 32
# Lanes times operations. This bounds a kernel's code, and so the time to compile it.
MOST_OPERATIONS, COSTLY_OPERATIONS = 1024, 8
# With this spread a block covers a tile that is about square.
SPREAD_OF_A_TRANSPOSE = min(4, WARP)


class LaneLayout(NamedTuple):
    width: int
    vectors: int
    most_spread: int
    # Whether something is read down the rows, so that neighbouring groups should lie in neighbouring rows.
    transposes: bool = False
    # Whether a row is wanted again after a total along it.
    revisits: bool = False

    @property
    def lanes(self) -> int:
        return self.width * self.vectors


def lane_layout(loop: Loop) -> LaneLayout:
    last = len(loop.shape) - 1
    wide = varying(loop, last)
    loads = [(expr, expr.access.strides) for expr in wide if expr.kind == "load" and expr.access]
    moved = [ITEMSIZE[expr.dtype] for expr, _ in loads]
    moved += [ITEMSIZE[store.buffer.dtype] for store in loop.stores if store.access.strides[-1] != 0]
    held = max((ITEMSIZE[expr.dtype] for expr in wide), default=1)
    # 16 bytes of the narrowest operand, unless the widest would pass 32 or registers run short.
    width = max(4, min(16 // min(moved, default=4), 32 // max(moved, default=4), 64 // held))
    if any(store.index for store in loop.stores):
        return LaneLayout(width, 1, 1)

    along, scans = loop.axis == last, any(expr.kind == "scan" for expr in wide)
    # A row that is the same for every row, such as a weight, comes from the cache.
    streams = [expr for expr, strides in loads if not last or expr.args or any(each != 0 for each in strides[:-1])]
    revisits = along and not scans and any(expr.kind == "reduce" for expr in walk(wide))
    loaded = BYTES_LOADED_TO_KEEP if revisits else BYTES_LOADED
    in_a_value = BYTES_IN_A_VALUE if along or loop.axis is None else BYTES_IN_A_STRIP
    most_lanes = min(
        loaded // max(2, sum(ITEMSIZE[expr.dtype] for expr in streams)),
        in_a_value // max(8 if scans else 4, held),
        MOST_OPERATIONS // max(1, sum(COSTLY_OPERATIONS if is_costly(expr) else 1 for expr in wide)),
    )
    vectors = 1 << max(0, (most_lanes // width).bit_length() - 1)
    reads_down = (strides[-1] not in (0, 1, -1) and strides[-2:-1] == (1,) for _, strides in loads)
    transposes = loop.axis is None and any(reads_down)
    # A scan needs each thread's lanes to be adjacent.
    most_spread = 1 if along and scans else SPREAD_OF_A_TRANSPOSE if transposes else WARP
    return LaneLayout(width, vectors, most_spread, transposes, revisits)
