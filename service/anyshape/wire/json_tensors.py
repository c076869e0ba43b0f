"""Reads the tensors of a JSON request."""

from __future__ import annotations

import binascii
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from anyshape import limits
from anyshape.api import models
from anyshape.names import check_name
from anyshape_kernels.dtypes import ITEMSIZE, DType
from anyshape_kernels.errors import Invalid, InvalidShape, TooLarge
from anyshape_kernels.program import Number
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.tracing import MAX_RANK, Described
from anyshape_kernels.untyped import Numbers, Untyped, spelled_number, to_array
from anyshape_kernels.wording import brief


def as_number(value: Any) -> Number | None:
    if isinstance(value, str):
        return spelled_number(value)
    return value if isinstance(value, int | float) else None


def items_of(value: Any, where: str, is_list: bool = False) -> list[Any] | None:
    """The items if `value` is a list of tensors. A bare list of numbers is one only for an input that `is_list`."""
    if isinstance(value, list):
        return value if is_list or dict in map(type, value) else None
    if not isinstance(value, dict) or value.get("items") is None:
        return None
    items = models.validate(models.TensorSpec, value, where).items
    if others := [name for name, given in value.items() if name != "items" and given is not None]:
        raise Invalid(f"{where} has both items and {others[0]}; each item has its own", field=where)
    return items


def check_shape(shape: Any, where: str, symbolic: bool = False) -> tuple[Any, ...]:
    if len(shape) > MAX_RANK:
        raise InvalidShape(f"{where} has {len(shape)} dimensions, and the limit is {MAX_RANK}", field=where)
    for size in shape:
        if not ((type(size) is int and -symbolic <= size < 1 << 63) or (symbolic and isinstance(size, str))):
            allowed = ", -1 or an expression" if symbolic else "; only infer takes -1 and names"
            message = (
                f"{where} has shape {brief(list(shape))}, but a dimension is an integer below 2^63, from 0{allowed}"
            )
            raise InvalidShape(message, field=where)
    # Even an empty tensor has strides, which must fit 64 bits.
    if not symbolic and math.prod(filter(None, shape)) >= 1 << 63:
        raise InvalidShape(f"{where} has shape {list(shape)}, whose sizes multiply past 2^63", field=where)
    return tuple(shape)


def check_as_said(what: str, found: Any, said: models.Tensor, field: str) -> None:
    dtype, shape = found.dtype, list(found.shape)
    if said.dtype not in (None, dtype) or said.shape not in (None, shape):
        other = f"{said.dtype or dtype} {brief(shape if said.shape is None else said.shape)}"
        raise Invalid(f"{what} is {dtype} {shape}, not {other}", field=field)


def normalise_bools(raw: np.ndarray) -> None:
    """Any byte but 0 is true, and must become 1."""
    np.minimum(raw, 1, out=raw)


@dataclass
class Bindings:
    """Tensors by input name: those that came with a request or a graph, and those to find in the store at each run."""

    specs_only: bool = False  # for infer: shapes may be symbolic, and typed data is not converted
    given: dict[str, Any] = field(default_factory=dict)
    refs: dict[str, str] = field(default_factory=dict)
    # Refs that came with a dtype or a shape, which the resident tensor must have.
    expected: dict[str, models.Tensor] = field(default_factory=dict)
    attached: dict[str, models.Tensor] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)

    def add(self, name: str, value: Any, where: str) -> None:
        """Reads one tensor: an object, a bare nested list or a bare number."""
        if len(self.given) + len(self.refs) >= limits.REQUEST_TENSORS:
            raise TooLarge(f"a request may hold {limits.REQUEST_TENSORS} tensors, and this has more")
        if not isinstance(value, dict):
            if not isinstance(value, list) and as_number(value) is None:
                hint = f'; a resident tensor is {{"ref": {brief(value)}}}' if isinstance(value, str) else ""
                raise Invalid(f"{where} must be a tensor, a list or a number, not {brief(value)}{hint}", field=where)
            value = {"data": value}
        elif len(value) == 1 and isinstance(value.get("ref"), str):
            self.refs[name] = value["ref"]
            return

        tensor = models.validate(models.TensorSpec if self.specs_only else models.Tensor, value, where)
        sources = [source for source in ("data", "base64", "ref", "items") if value.get(source) is not None]
        if len(sources) > 1:
            raise Invalid(f"{where} has both {sources[0]} and {sources[1]}, and may have only one", field=where)
        if tensor.items is not None:
            raise Invalid(f"{where} must be one tensor, not a list of them", field=where)
        self._lay_out(name, tensor.dist, where)
        if tensor.ref is not None:
            self.refs[name] = check_name(tensor.ref, where)
            self.expected[name] = tensor
        elif tensor.data is not None:
            self.given[name] = self._from_data(tensor, where)
        elif tensor.dtype is None or tensor.shape is None:
            missing = "dtype" if tensor.dtype is None else "shape"
            raise Invalid(f"{where} has no data, so it needs a {missing}", field=f"{where}.{missing}")
        elif self.specs_only:
            self.given[name] = Described(tensor.dtype, check_shape(tensor.shape, where, symbolic=True))
        elif tensor.base64 is None:
            self.given[name] = Spec(tensor.dtype, check_shape(tensor.shape, where))
        else:
            self.given[name] = _from_base64(tensor.base64, tensor.dtype, check_shape(tensor.shape, where), where)

    def describe(self, name: str, value: Any, where: str) -> None:
        """Reads what the JSON says of a tensor that comes in a binary body."""
        self.attached[name] = tensor = models.validate(models.Tensor, value, where)
        self._lay_out(name, tensor.dist, where)

    def _lay_out(self, name: str, dist: Any, where: str) -> None:
        if dist is None:
            return
        try:
            layout = Layout.from_json(dist)
        except Invalid as error:
            raise Invalid(f"{where}: {error.detail}", field=f"{where}.dist") from None
        # A graph may name one resident tensor in several places.
        if (first := self.layouts.setdefault(name, layout)) != layout:
            raise Invalid(f"{brief(name)} is given two layouts, {first} and {layout}", field="dist")

    @property
    def has_uninitialised(self) -> bool:
        return Spec in map(type, self.given.values())

    def with_residents(self, found: dict[str, Any]) -> dict[str, Any]:
        """Every input, given the tensor that each ref names."""
        for key, wanted in self.expected.items():
            check_as_said(f"the resident tensor {brief(wanted.ref)}", found[key], wanted, key)
        return self.given | found

    def _from_data(self, tensor: models.Tensor, where: str) -> Tensor | Untyped | Described:
        values, nested = _flatten(tensor.data, where)
        shape = check_shape(nested if tensor.shape is None else tensor.shape, where)
        if math.prod(shape) != len(values) or (
            len(nested) > 1 and nested != (shape if values else shape[: len(nested)])
        ):
            found = f"is nested as {list(nested)}" if len(nested) > 1 else f"has {len(values)} values"
            raise InvalidShape(f"{where} has shape {list(shape)}, but its data {found}", field=f"{where}.data")
        try:
            if tensor.dtype is None:
                return Untyped(values, shape)
            if self.specs_only:
                return Described(tensor.dtype, shape)
            array = to_array(values, tensor.dtype)
        except Invalid as error:
            raise type(error)(f"{where}: {error.detail}", field=f"{where}.data") from None
        return Tensor(tensor.dtype, shape, array.ctypes.data, array)


def _flatten(data: Any, where: str) -> tuple[Sequence[Any], tuple[int, ...]]:
    if type(data) is Numbers:
        return data, data.shape
    values = [data]
    shape: list[int] = []
    while values and isinstance(values[0], list):
        size = len(values[0])
        if set(map(type, values)) != {list} or set(map(len, values)) != {size}:
            odd = next(row for row in values if not isinstance(row, list) or len(row) != size)
            message = f"{where} is ragged: at depth {len(shape)} a list of {size} stands beside {brief(odd)}"
            raise InvalidShape(message, field=f"{where}.data")
        shape.append(size)
        values = values[0] if len(values) == 1 else list(chain.from_iterable(values))
    return values, tuple(shape)


def _from_base64(text: str, dtype: DType, shape: tuple[int, ...], where: str) -> Tensor:
    try:
        # The base64 command and MIME encoders break their lines.
        data = binascii.a2b_base64("".join(text.split()), strict_mode=True)
    except ValueError as error:
        raise Invalid(f"{where}.base64 is not base64: {error}", field=f"{where}.base64") from None
    if len(data) != (nbytes := math.prod(shape) * ITEMSIZE[dtype]):
        message = f"{where} is {dtype} {list(shape)}, which takes {nbytes} bytes, but its base64 holds {len(data)}"
        raise InvalidShape(message, field=f"{where}.base64")
    raw = np.frombuffer(data, np.uint8).copy()
    if dtype == "bool":
        normalise_bools(raw)
    return Tensor(dtype, shape, raw.ctypes.data, raw)
