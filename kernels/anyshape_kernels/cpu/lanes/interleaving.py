"""Transposing: squares in registers, and between dense rows of a few elements and columns `pitch` bytes apart.

Zipping the two halves of n rows of w elements moves place i to 2i modulo nw - 1. Doing so log2(n) times moves element
c of row r from rw + c to cn + r, for any w, and each vector of each round is one shuffle of two others.
"""

from __future__ import annotations

from collections.abc import Sequence

from anyshape_kernels.cpu.lanes.binding import Word
from anyshape_kernels.cpu.lanes.features import REGISTER_BYTES
from anyshape_kernels.cpu.lanes.memory import load, store, stream
from anyshape_kernels.cpu.lanes.vector import Vec, each


def exchanged(u: Vec, v: Vec, run: int) -> tuple[Vec, Vec]:
    """Swaps the odd runs of lanes in u with the even runs in v."""
    even = [lane + (u.n - run if lane & run else 0) for lane in range(u.n)]
    return u.shuffle(even, v), u.shuffle([lane + run for lane in even], v)


def transposed(rows: list[Vec]) -> list[Vec]:
    for run in (1 << level for level in range(len(rows).bit_length() - 1)):
        for i in (i for i in range(len(rows)) if not i & run):
            rows[i], rows[i + run] = exchanged(rows[i], rows[i + run], run)
    return rows


def _in_rounds(vectors: list[Vec], sources: Sequence[int]) -> list[Vec]:
    """In each round, place i of the vectors laid end to end takes what was at `sources[i]`."""
    n = vectors[0].n

    def picked(places: Sequence[int]) -> Vec:
        one, other = places[0] // n, places[-1] // n
        return vectors[one].shuffle([place % n + n * (place // n != one) for place in places], vectors[other])

    for _ in range(n.bit_length() - 1):
        vectors = [picked(sources[start : start + n]) for start in range(0, len(sources), n)]
    return vectors


def deinterleave(dense: Word, columns: Word, pitch: Word, rows: Word, itemsize: int, width: int) -> None:
    """Columns are written in whole registers, so each needs room to the end of its last."""
    n, dtype = REGISTER_BYTES // itemsize, f"uint{8 * itemsize}"
    zipped = [place // 2 + place % 2 * (n * width // 2) for place in range(n * width)]

    def visit(row: Word) -> None:
        start, left = dense + row * (width * itemsize), (rows - row) * width
        vectors = [load(start + k * REGISTER_BYTES, dtype, n, left - k * n) for k in range(width)]
        for k, column in enumerate(_in_rounds(vectors, zipped)):
            store(columns + pitch * k + row * itemsize, column)

    each(rows.like(0), rows, n, visit)


def interleave(dense: Word, columns: Word, pitch: Word, rows: Word, huge: Word, itemsize: int, width: int) -> None:
    """The inverse. A `huge` result is streamed."""
    n, dtype = REGISTER_BYTES // itemsize, f"uint{8 * itemsize}"
    unzipped = [*range(0, n * width, 2), *range(1, n * width, 2)]

    def visit(row: Word) -> None:
        start, left = dense + row * (width * itemsize), (rows - row) * width
        vectors = [load(columns + pitch * k + row * itemsize, dtype, n) for k in range(width)]
        for k, mixed in enumerate(_in_rounds(vectors, unzipped)):
            stream(start + k * REGISTER_BYTES, mixed, left - k * n, huge)

    each(rows.like(0), rows, n, visit)
