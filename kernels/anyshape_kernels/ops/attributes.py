"""Attribute types: the annotations that op functions use, and strict readers of JSON values made from them."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from anyshape_kernels.dims import Dim, Sym
from anyshape_kernels.errors import Invalid
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.untyped import NON_FINITE, spelled_number
from anyshape_kernels.wording import brief

MAX_RANK = 32
MAX_PARTS = 65_536
INT64_MAX = 2**63 - 1

Number = int | float
Axes = int | list[int] | None
# Other lists have an item for each axis, and are bounded by MAX_RANK.
Sections = Annotated[list[Dim], MAX_PARTS]
Widths = Annotated[list[Dim], 2 * MAX_RANK]

_REFUSED = object()


class _Type(NamedTuple):
    read: Callable[[Any], Any]  # gives _REFUSED for a value of another type
    text: str
    annotation: Any  # in plain JSON types
    takes_dims: bool = False


def _read_int(value: Any) -> Any:
    value = spelled_number(value) if type(value) is str else value
    return value if type(value) is int and -INT64_MAX - 1 <= value <= INT64_MAX else _REFUSED


def _read_float(value: Any) -> Any:
    if type(value) is str:
        return NON_FINITE.get(value, _REFUSED)
    return float(value) if isinstance(value, float) else _REFUSED


_SCALARS = {
    bool: _Type(lambda value: value if type(value) is bool else _REFUSED, "bool", bool),
    int: _Type(_read_int, "int", int),
    float: _Type(_read_float, "float", float),
    NoneType: _Type(lambda value: None if value is None else _REFUSED, "null", NoneType),
    Sym: _Type(lambda value: value if isinstance(value, Sym) else _REFUSED, "int", int, takes_dims=True),
    Layout: _Type(Layout.from_json, "dist", dict[str, Any]),
}


def _list_of(item: _Type, limit: int) -> _Type:
    def read(value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return _REFUSED
        if len(value) > limit:
            raise Invalid(f"may have {limit} items, but has {len(value)}")
        items = [item.read(each) for each in value]
        return _REFUSED if any(each is _REFUSED for each in items) else items

    return _Type(read, f"{item.text}[]", list[item.annotation], item.takes_dims)  # type: ignore[name-defined]


def _one_of(options: list[_Type]) -> _Type:
    def read(value: Any) -> Any:
        for option in options:
            if (result := option.read(value)) is not _REFUSED:
                return result
        return _REFUSED

    text = " | ".join(dict.fromkeys(option.text for option in options))
    annotation = functools.reduce(operator.or_, [option.annotation for option in options])
    return _Type(read, text, annotation, any(option.takes_dims for option in options))


@functools.cache
def _type_of(annotation: Any, limit: int = MAX_RANK) -> _Type:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_of(*args)
    if origin is list:
        return _list_of(_type_of(args[0]), limit)
    if origin is Literal:
        text = " | ".join(f'"{word}"' for word in args)
        return _Type(lambda value: value if type(value) is str and value in args else _REFUSED, text, annotation)
    if origin in (Union, UnionType):
        return _one_of([_type_of(arg) for arg in args])
    return _SCALARS[annotation]


@dataclass(frozen=True)
class Attribute:
    name: str
    declared: Any
    required: bool
    default: Any

    @functools.cached_property
    def type(self) -> _Type:
        return _type_of(self.declared)

    @property
    def annotation(self) -> Any:
        return self.type.annotation

    def read(self, value: Any) -> Any:
        try:
            result = self.type.read(value)
        except Invalid as error:
            raise (error if error.field else Invalid(f"{self.name} {error}", field=self.name)) from None
        if result is _REFUSED:
            items = value if isinstance(value, list | tuple) else [value]
            too_big = any(type(item) is int and _read_int(item) is _REFUSED for item in items)
            got = "an integer outside int64" if too_big else brief(value)
            raise Invalid(f"{self.name} must be {self.type.text}, but is {got}", field=self.name)
        return result
