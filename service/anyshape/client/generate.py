"""Writes the ops as methods. After changing an op, run `python -m anyshape.client.generate`."""

import json
import textwrap
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from anyshape_kernels.dtypes import ALL
from anyshape_kernels.ops import OPS, Op

TARGET = Path(__file__).with_name("generated.py")
WIDTH = 120

OPENING = '''\
"""The ops as methods. Written by `python -m anyshape.client.generate`: do not edit."""

# fmt: off

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from anyshape.client.arrays import Items

if TYPE_CHECKING:
    from anyshape.client import specs
    from anyshape.client.arrays import TensorLike
    from anyshape.client.handle import Handle

T = TypeVar("T")
'''
CLASS = '''

class {heading}:
    """{doc}"""

    @abstractmethod
    def _apply(self, op: str, inputs: dict[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """The op's outputs, by name."""
'''


def source() -> str:
    ops = [OPS[name] for name in sorted(OPS)]
    on_handles = [op for op in ops if op.inputs and not op.inputs[0].is_list and not _is_gradient(op)]
    return "".join(
        [
            OPENING,
            CLASS.format(heading="Ops(ABC, Generic[T])", doc="Every op and gradient, giving tensors of the type T."),
            *(_method(op, "T") for op in ops),
            CLASS.format(heading="HandleMethods(ABC)", doc="The ops whose first input is one tensor: this one."),
            *(_method(op, "Handle") for op in on_handles),
        ]
    )


def _is_gradient(op: Op) -> bool:
    return op.name.endswith("_grad")


def _method(op: Op, tensor: str) -> str:
    # Each parameter's declaration, and its default if it has one.
    parameters: list[tuple[str, str | None]] = []
    inputs: dict[str, str] = {}
    for each in op.inputs:
        if tensor == "Handle" and not inputs:
            inputs[each.name] = "self"
            continue
        inputs[each.name] = f"Items({each.name})" if each.is_list else each.name
        kind = "Iterable[TensorLike]" if each.is_list else "TensorLike"
        parameters.append((f"{each.name}: {kind} | None", "None") if each.optional else (f"{each.name}: {kind}", None))
    for attr in op.attrs:
        kind = "specs.Dist" if attr.name == "dist" else _type(attr.annotation, op.takes_dims(attr.name))
        default = json.dumps(attr.default) if isinstance(attr.default, str) else repr(attr.default)
        parameters.append((f"{attr.name}: {kind}", None if attr.required else default))
    parameters.sort(key=lambda parameter: parameter[1] is not None)
    declared = ["self", *(text if default is None else f"{text} = {default}" for text, default in parameters)]

    arguments = [f'"{op.name}"', _dict(inputs), _dict({attr.name: attr.name for attr in op.attrs})]
    kinds = [f"list[{tensor}]" if output.is_list else tensor for output in op.outputs]
    names = [f'["{output.name}"]' for output in op.outputs]
    if _is_gradient(op):  # which gradients there are depends on the call
        returns, body = f"dict[str, {kinds[0]}]", _wrapped("return self._apply(", arguments, ")", 8)
    elif len(kinds) == 1:
        returns, body = kinds[0], _wrapped("return self._apply(", arguments, f"){names[0]}", 8)
    else:
        returns = f"tuple[{', '.join(kinds)}]"
        body = _wrapped("outputs = self._apply(", arguments, ")", 8)
        body += f"        return {', '.join(f'outputs{name}' for name in names)}\n"
    return f"\n{_wrapped(f'def {op.name}(', declared, f') -> {returns}:', 4)}{_docstring(op.doc)}{body}"


def _type(annotation: Any, takes_dims: bool) -> str:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return " | ".join(_type(arg, takes_dims) for arg in args)
    if origin is Literal:
        return "specs.DTypeLike" if args == ALL else f"Literal{json.dumps(args)}"
    if origin is list:
        return f"Sequence[{_type(args[0], takes_dims)}]"
    return (
        "None" if annotation is NoneType else "specs.Size" if annotation is int and takes_dims else annotation.__name__
    )


def _dict(items: dict[str, str]) -> list[str]:
    return [f'"{name}": {value}' for name, value in items.items()]


def _wrapped(opening: str, items: list[Any], closing: str, indent: int, ending: str = "") -> str:
    """On one line if that fits. An item that is a list is a dict's entries."""
    margin = " " * indent
    flat = ", ".join(item if isinstance(item, str) else f"{{{', '.join(item)}}}" for item in items)
    if len(line := f"{margin}{opening}{flat}{closing}{ending}") <= WIDTH:
        return f"{line}\n"
    lines = [f"{margin}    {x},\n" if isinstance(x, str) else _wrapped("{", x, "}", indent + 4, ",") for x in items]
    return f"{margin}{opening}\n{''.join(lines)}{margin}{closing}{ending}\n"


def _docstring(doc: str) -> str:
    margin = " " * 8
    if "\n" not in doc and len(line := f'{margin}"""{doc}"""') <= WIDTH:
        return f"{line}\n"
    parts = [textwrap.fill(part, WIDTH - len(margin), break_on_hyphens=False) for part in f'"""{doc}'.split("\n\n")]
    return textwrap.indent("\n\n".join(parts) + '\n"""\n', margin)


if __name__ == "__main__":
    TARGET.write_text(source())
