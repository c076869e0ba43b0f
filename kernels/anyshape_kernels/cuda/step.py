"""One launch: a kernel, how many blocks run it, and the int64 words that it reads.

A kernel is `void(int64 frame)`, where `frame` is the device address of its words. Sizes and addresses are all there and
spare blocks do nothing, so a kernel depends on neither, and a CUDA graph of them only on rough sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from anyshape_kernels.compiler.body import Word
from anyshape_kernels.compiler.loops import Buffer, Fault, View
from anyshape_kernels.cuda import SIMULATED
from anyshape_kernels.dims import Dim, minimum
from anyshape_kernels.dtypes import ITEMSIZE
from anyshape_kernels.tensor import Shape

# A simulated thread is a Python thread, so there these are as few as still take every path.
# Threads in a warp and in a usual block, both powers of two, and in the largest block.
WARP, BLOCK, MOST_THREADS = (2, 4, 6) if SIMULATED else (32, 256, 512)
# The blocks that keep a card busy, and the most that a kernel needs if it strides over its work.
BUSY_BLOCKS, STRIDING_BLOCKS = (4, 2) if SIMULATED else (2048, 4096)

# From this compute capability on, a kernel can be started while the one before it ends.
STARTS_EARLY_FROM = 9

# Two words lie before each frame: the address of the plan's status, and how many faults the steps before it have.
HEADER = 2

Kernel = Callable[[int], None]


class Address(NamedTuple):
    """The address of an element of a buffer."""

    buffer: Buffer
    offset: Dim = 0


@dataclass(frozen=True)
class Step:
    # A module that defines the plain function `kernel`.
    source: str
    words: Sequence[Word | Address]
    # The launch may get more.
    blocks: Dim = 1
    shared_bytes: int = 0
    faults: tuple[Fault, ...] = ()
    # The points that it visits, or as many as the whole card would visit meanwhile. Left at 0 where memory bounds them.
    work: Dim = 0
    threads: Dim = BLOCK

    @property
    def cost(self) -> Dim:
        """However small, a step may have to wait its turn at the card, so it never counts as quick."""
        return (1 << 18) + self.work

    @property
    def buffers(self) -> list[Buffer]:
        return [word.buffer for word in self.words if isinstance(word, Address)]


class Launch(NamedTuple):
    """A step with all that is left open settled."""

    kernel: Any
    blocks: int
    threads: int
    shared_bytes: int
    frame: int


def striding(blocks: Dim) -> Dim:
    """For a kernel whose blocks go on to further work, where this many would each have one piece."""
    return minimum(blocks, STRIDING_BLOCKS)


def start_of(view: View) -> Address:
    return Address(view.buffer, view.access.offset)


def byte_strides(view: View) -> Shape:
    return tuple(stride * ITEMSIZE[view.buffer.dtype] for stride in view.access.strides)


def axes_words(shape: Shape, *strides: Shape) -> list[Dim]:
    """For each axis, innermost first, its size and then each operand's stride."""
    return [word for axis in reversed(list(zip(shape, *strides))) for word in axis]


def instance(factory: Callable[..., Kernel], *dtypes: str) -> str:
    """The source of the kernel that `factory`, a function of this package, makes for these dtypes."""
    name = factory.__name__
    return f"from {factory.__module__} import {name}\n\nkernel = {name}({', '.join(map(repr, dtypes))})\n"
