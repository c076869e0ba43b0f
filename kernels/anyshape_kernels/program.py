"""What a caller asks for: op calls wired by name. A single op is a program of one call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from anyshape_kernels.dtypes import DType
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.untyped import Untyped

T = TypeVar("T")
Number = bool | int | float
# A name (of an input, an earlier call, or one of its results: "top.values", "parts.0"), a bare number, or a list.
Argument = str | Number | list["Argument"]
# Inputs are flat: the items of a list "x" are "x.0", "x.1", and the name "x" stands for all of them.
Inputs = Mapping[str, Tensor | Spec | Untyped]
# A dtype and a shape, either of which may be left open.
Declaration = tuple[DType | None, tuple[int | str, ...] | None]


@dataclass(frozen=True)
class Call:
    name: str | None
    op: str
    inputs: Mapping[str, Argument]
    attrs: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Program:
    """Plans are cached by this object's identity, so callers keep it and use it again."""

    calls: tuple[Call, ...]
    # None gives the results of the only call, under the op's own output names.
    outputs: tuple[str, ...] | None = None
    # Optional declarations of inputs. Dimensions are integers, -1, or expressions whose names attributes may use.
    declared: Mapping[str, Declaration] = field(default_factory=dict)

    @cached_property
    def reshards(self) -> bool:
        """Whether it is sharded even if no input has a layout."""
        return any(call.op == "reshard" for call in self.calls)

    @staticmethod
    def of_op(op: str, inputs: Mapping[str, Argument], attrs: Mapping[str, Any]) -> Program:
        return Program((Call(None, op, inputs, attrs),))


def flatten(results: Mapping[str, T | list[T]]) -> dict[str, T]:
    """Names the items of a list `x` as `x.0`, `x.1`."""
    flat = {}
    for name, result in results.items():
        if isinstance(result, list):
            flat.update({f"{name}.{index}": item for index, item in enumerate(result)})
        else:
            flat[name] = result
    return flat
