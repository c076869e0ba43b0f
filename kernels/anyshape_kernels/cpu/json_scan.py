"""Finds the long, rectangular arrays of numbers in JSON text, and reads them with no Python object for each number."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from anyshape_kernels.cpu.decimals import DECLINED, INTEGER, read_number
from anyshape_kernels.cpu.jit import inner, kernel_source
from anyshape_kernels.cpu.team import EntryPoint
from anyshape_kernels.cpu.threading_primitives import words_at
from anyshape_kernels.runtime.cache import KernelCache
from anyshape_kernels.untyped import Numbers

# Zeros after the text end every loop, so that none needs to know its length.
PADDING = 8
LEAST_VALUES = 512
MOST_LEVELS = 32
# The frame. SHAPE and SEEN, the items so far in each open list, have a word for each level.
TEXT, WORDS, IS_INTEGER, START, END, RANK, SHAPE = range(7)
SEEN = SHAPE + MOST_LEVELS
OPEN, CLOSE, COMMA, COLON, QUOTE, BACKSLASH, SPACE, TAB, NEWLINE, RETURN = b'[],:"\\ \t\n\r'


@intrinsic
def bytes_at(context: Any, address: Any) -> Any:
    pointer = types.CPointer(types.uint8)
    return pointer(types.int64), lambda context, builder, signature, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )


@inner
def skip_space(text: Any, at: int) -> int:
    while text[at] <= SPACE and (text[at] == SPACE or text[at] == NEWLINE or text[at] == TAB or text[at] == RETURN):
        at += 1
    return at


@inner
def read_row(frame: Any, at: int, count: int) -> tuple[int, int]:
    """Reads numbers with commas between them. Gives their end, and the count of values with these."""
    text, words, is_integer = bytes_at(frame[TEXT]), words_at(frame[WORDS]), bytes_at(frame[IS_INTEGER])
    while True:
        at, bits, kind = read_number(text, skip_space(text, at))
        if kind == DECLINED:
            return DECLINED, count
        words[count], is_integer[count] = bits, kind == INTEGER
        at, count = skip_space(text, at), count + 1
        if text[at] != COMMA:
            return at, count
        at += 1


@inner
def read_array(frame: Any, at: int) -> int:
    """The end of the array at `at`, if it is long and rectangular and every number in it could be read."""
    text, rank, count = bytes_at(frame[TEXT]), 0, np.int64(0)
    while text[at] == OPEN and rank < MOST_LEVELS:
        frame[SHAPE + rank] = frame[SEEN + rank] = 0
        at, rank = skip_space(text, at + 1), rank + 1
    frame[RANK] = rank
    while True:
        level, before = rank - 1, count
        at, count = read_row(frame, at, count)
        if at == DECLINED:
            return DECLINED
        frame[SEEN + level] = count - before
        while text[at] == CLOSE:
            if frame[SHAPE + level] != 0 and frame[SHAPE + level] != frame[SEEN + level]:
                return DECLINED
            frame[SHAPE + level], frame[SEEN + level] = frame[SEEN + level], 0
            if level == 0:
                return at + 1 if count >= LEAST_VALUES else DECLINED
            at, level = skip_space(text, at + 1), level - 1
            frame[SEEN + level] += 1
        if text[at] != COMMA:
            return DECLINED
        for _ in range(level, rank - 1):
            at = skip_space(text, at + 1)
            if text[at] != OPEN:
                return DECLINED
        at += 1


@inner
def find_array(frame: Any) -> None:
    """Reads the first array from END on that is a field's value or the whole text. Without one, END is DECLINED."""
    text, at = bytes_at(frame[TEXT]), frame[END]
    in_string, value_is_next = False, at == 0
    while text[at]:
        byte = text[at]
        if in_string:
            in_string = byte != QUOTE
            at += byte == BACKSLASH
        elif byte > SPACE:
            if byte == OPEN and value_is_next:
                frame[START], frame[END] = at, read_array(frame, at)
                if frame[END] != DECLINED:
                    return
            in_string, value_is_next = byte == QUOTE, byte == COLON
        at += 1
    frame[END] = DECLINED


def room_for(length: int) -> np.ndarray:
    """Memory for a text of up to `length` bytes, with space behind it for the padding."""
    return np.empty(length + PADDING, np.uint8)[:length]


class Scanner:
    def __init__(self, cache: KernelCache):
        """Compiles, unless the cache has the code."""
        self._find = EntryPoint(cache.module(kernel_source(find_array)).kernel.address)

    def arrays(self, text: np.ndarray) -> Iterator[tuple[int, int, Numbers]]:
        """The start, end and values of each array that it can read. `text` is the start of a `room_for` it."""
        text = np.frombuffer(text.base, np.uint8, len(text) + PADDING)  # type: ignore[arg-type]
        text[-PADDING:] = 0
        # A value takes two bytes at least. Pages that are never written take no memory.
        words, is_integer = np.empty(len(text) // 2, np.int64), np.empty(len(text) // 2, np.bool_)
        frame = np.zeros(SEEN + MOST_LEVELS, np.int64)
        while True:
            frame[:START] = text.ctypes.data, words.ctypes.data, is_integer.ctypes.data
            self._find(frame.ctypes.data)
            start, end, rank, *sizes = frame[START:SEEN].tolist()
            if end == DECLINED:
                return
            count = math.prod(shape := tuple(sizes[:rank]))
            yield start, end, Numbers(words[:count], is_integer[:count], shape)
            words, is_integer = words[count:], is_integer[count:]
