"""Making vectors, and operations across their lanes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anyshape_kernels import dtypes
from anyshape_kernels.cpu.lanes.arithmetic import COMBINE
from anyshape_kernels.cpu.lanes.binding import Word
from anyshape_kernels.cpu.lanes.casts import cast
from anyshape_kernels.cpu.lanes.vector import ELEMENTS, Vec, at_least, branch, constant, numbers, select

# Were partial vectors said to be rarer, LLVM would spill on their path, which short rows take all the time.
FULL_FOR_A_PARTIAL = 12


def by_count(count: Word | None, n: int, partial: Callable[[Word], Vec | None], full: Callable[[], Vec | None]) -> Any:
    """`full` if there is no count or it covers all n lanes, else `partial` of a count from 0 to n - 1."""
    if count is None or (count.literal or 0) >= n:
        return full()
    return branch(count < n, lambda: partial(at_least(count, 0)), full, FULL_FOR_A_PARTIAL)


def leading(count: Word, n: int, bits: int) -> Vec:
    """True in the first `count` <= n lanes. Comparing at the width of the data saves reshaping the mask."""
    dtype = f"int{max(bits, 8)}"
    return numbers(range(n), dtype) < count.to(dtype).broadcast(n)


def lowest_bit(bits: Word) -> Vec:
    return (~bits & bits - 1).apply("ctpop")


def splat(scalar: Vec, dtype: str, n: int) -> Vec:
    return cast(scalar, dtype).broadcast(n)


def from_bits(bits: Word, dtype: str, n: int) -> Vec:
    low = bits.to(f"uint{max(ELEMENTS[dtype].bits, 8)}")
    return (low.ne(0) if dtype == "bool" else low.view(dtype)).broadcast(n)


def ramp(start: Word, step: Word, n: int) -> Vec:
    return start.broadcast(n) + numbers(range(n), "int64") * step.broadcast(n)


def identity(combine: str, dtype: str, n: int) -> Vec:
    if ELEMENTS[dtype].kind == "half":
        return cast(identity(combine, "float32", n), dtype)
    return constant(dtypes.identity(combine, dtype), dtype, n)


def first(v: Vec) -> Vec:
    """Lane 0 as a scalar; a half comes as float32."""
    return cast(v[0], "float32") if v.kind == "half" else v[0]


def last(v: Vec) -> Vec:
    return v.shuffle([v.n - 1] * v.n)


def resize(v: Vec, n: int) -> Vec:
    return v.broadcast(n)


def keep(v: Vec, count: Word, other: Vec) -> Vec:
    return by_count(count, v.n, lambda some: select(leading(some, v.n, v.bits), v, other), lambda: v)


def fold(v: Vec, combine: str) -> Vec:
    """The total in every lane, found by combining halves."""
    total = v
    while total.n > 1:
        half = total.n // 2
        total = COMBINE[combine](total.shuffle(range(half)), total.shuffle(range(half, total.n)))
    return total.broadcast(v.n)


def prefix(v: Vec, combine: str) -> Vec:
    neutral = identity(combine, v.dtype, v.n)
    if combine == "add" and v.kind == "float":
        neutral = -neutral  # LLVM would shift plain zeros in with an expand instruction, which is slow
    for distance in (1 << level for level in range(v.n.bit_length() - 1)):
        v = COMBINE[combine](neutral.shuffle(range(v.n - distance, 2 * v.n - distance), v), v)
    return v
