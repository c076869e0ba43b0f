"""JSON values as elements: which dtypes can hold them, and rounding them once."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal, NoReturn

import numpy as np

from anyshape_kernels.dtypes import FLOATS, NUMPY, DType
from anyshape_kernels.errors import Invalid
from anyshape_kernels.tensor import Shape

Kind = Literal["bool", "int", "float"]

DEFAULT_DTYPES: dict[Kind, DType] = {"bool": "bool", "int": "int64", "float": "float32"}
NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_INTEGER = re.compile(r"-?[0-9]{1,400}")
_NUMBERS = {bool, int, float}
_DROPPED_BITS = {"float64": 0, "float32": 29, "float16": 42, "bfloat16": 45}


class Numbers(Sequence[Any]):
    """A flat list of Python's ints and floats, kept as the 64 bits of each, and the shape that it was nested in."""

    def __init__(self, words: np.ndarray, is_integer: np.ndarray, shape: tuple[int, ...]):
        self._integers, self._floats, self._is_integer, self.shape = words, words.view(np.float64), is_integer, shape
        count = np.count_nonzero(is_integer)
        self.types: set[type] = {float} if count == 0 else {int} if count == len(words) else {int, float}

    def __len__(self) -> int:
        return len(self._integers)

    def __getitem__(self, index: Any) -> Any:
        return (self._integers if self._is_integer[index] else self._floats).item(index)

    def __iter__(self) -> Iterator[Any]:
        each = zip(self._is_integer.data, self._integers.data, self._floats.data)
        return (integer if is_integer else real for is_integer, integer, real in each)

    def __array__(self, dtype: Any, copy: bool | None = None) -> np.ndarray:
        """What NumPy makes of the list, as int64 or float64."""
        if float not in self.types:
            return np.array(self._integers, dtype, copy=copy)
        floats = np.where(self._is_integer, 0, self._floats) if int in self.types else self._floats
        if dtype == np.int64 and not -(2.0**63) <= floats.min() <= floats.max() < 2.0**63:
            raise OverflowError
        array = np.array(floats, dtype, copy=copy)
        if int in self.types:
            np.copyto(array, self._integers, where=self._is_integer)
        return array


class Untyped:
    """Data that came with no dtype. Each use of it decides one."""

    __slots__ = ("_values", "kind", "shape")

    def __init__(self, values: Sequence[Any], shape: Shape):
        self._values, types = _numbers(values)
        self.shape = shape
        self.kind: Kind = "float" if float in types or not types else "int" if int in types else "bool"

    def with_shape(self, shape: Shape) -> Untyped:
        """The same kind of data, for tracing: it has no values."""
        other = Untyped((), shape)
        other.kind = self.kind
        return other

    def typed(self, dtype: DType) -> np.ndarray:
        return to_array(self._values, dtype).reshape(self.shape)  # type: ignore[arg-type]


def spelled_number(text: str) -> int | float | None:
    """The number in a string that stands where a number may: a non-finite one, or an integer too big for JavaScript."""
    return int(text) if _INTEGER.fullmatch(text) and abs(int(text)) >= 2**53 else NON_FINITE.get(text)


def to_array(values: Sequence[Any], dtype: DType) -> np.ndarray:
    """A flat array. Floats round, to infinity if need be; a value that any other dtype cannot hold is refused."""
    numbers, types = _numbers(values)
    return _floats(numbers, dtype) if dtype in FLOATS else _integers(numbers, types, dtype)


def round_to(numbers: np.ndarray, dtype: DType) -> np.ndarray:
    """float64 numbers in any float dtype, rounded once."""
    with np.errstate(all="ignore"):
        if dtype in ("float32", "float64"):
            return numbers.astype(dtype, copy=False)
        # Halves go by way of float32. Rounding to odd there keeps the second rounding from meeting a false tie.
        single = numbers.astype(np.float32)
        bits = single.view(np.uint32)
        bits -= np.abs(single) > np.abs(numbers)
        bits |= np.abs(single) < np.abs(numbers)
        return single.astype(NUMPY[dtype])


def _numbers(values: Sequence[Any]) -> tuple[Sequence[Any], set[type]]:
    """The values with strings read as numbers, and their types."""
    types = values.types if type(values) is Numbers else set(map(type, values))
    if types <= _NUMBERS:
        return values, types
    numbers = [value if type(value) in _NUMBERS else _read(value, index) for index, value in enumerate(values)]
    return numbers, set(map(type, numbers))


def _read(value: Any, index: int) -> int | float:
    if isinstance(value, str):
        if value in NON_FINITE:
            return NON_FINITE[value]
        if _INTEGER.fullmatch(value):
            return int(value)
    _refuse(value, index, 'is not a number; a string may only be "NaN", "Infinity", "-Infinity" or an integer')


def _refuse(value: Any, index: int, reason: str) -> NoReturn:
    if isinstance(value, list | dict):
        shown = "list" if isinstance(value, list) else "object"
    elif isinstance(value, int) and value.bit_length() > 128:
        shown = f"integer of {value.bit_length()} bits"
    else:
        shown = f"value {'null' if value is None else repr(value[:40] if isinstance(value, str) else value)}"
    raise Invalid(f"the {shown} at position {index} {reason}")


def _integers(numbers: Sequence[Any], types: set[type], dtype: DType) -> np.ndarray:
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # NumPy raises these for NaN, for infinity and past 64 bits.
    with suppress(OverflowError, ValueError):
        array = np.array(numbers, np.int64)
        whole = float not in types or np.array_equal(array, np.array(numbers, np.float64))
        if whole and low <= array.min(initial=0) and array.max(initial=0) <= high:
            return array.astype(dtype, copy=False)
    index = next(i for i, number in enumerate(numbers) if not low <= number <= high or number % 1)
    _refuse(numbers[index], index, f"does not fit {dtype}, which holds whole numbers from {low} to {high}")


def _floats(numbers: Sequence[Any], dtype: DType) -> np.ndarray:
    dropped = _DROPPED_BITS[dtype]
    try:
        array = np.array(numbers, np.float64, copy=None if dropped else True)
    except OverflowError:
        array = np.array([_saturated(number) for number in numbers])
    # Reaching float64 was a rounding too. It matters only if it ended just between two values of the narrower type.
    if dropped and np.count_nonzero(ties := array.view(np.uint64) & (1 << dropped) - 1 == 1 << dropped - 1):
        array = array.copy()
        for index in np.flatnonzero(ties & np.isfinite(array)).tolist():
            array[index] = _towards_text(numbers[index])
    return round_to(array, dtype)


def _saturated(number: int | float) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _towards_text(number: int | float) -> float:
    """`number` as a float64, moved one step towards what the caller wrote if that was not exactly it."""
    rounded = float(number)
    # Up to 15 digits survive the parser. Text with more is the name of a float64, and stands for just that.
    short = f"{rounded:.15g}"
    written = number if isinstance(number, int) or float(short) != rounded else Decimal(short)
    return rounded if written == rounded else math.nextafter(rounded, math.inf if written > rounded else -math.inf)
