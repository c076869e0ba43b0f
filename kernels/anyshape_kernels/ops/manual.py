"""Writes the reference page of the ops: `python -m anyshape_kernels.ops.manual > docs/ops.md`."""

import json
import sys
from collections.abc import Iterator, Sequence

from anyshape_kernels import dtypes
from anyshape_kernels.dtypes import DType
from anyshape_kernels.ops import OPS, Op
from anyshape_kernels.ops.attributes import Attribute
from anyshape_kernels.ops.operands import Input

_GROUPS = {"any dtype": dtypes.ALL, "integers": dtypes.INTEGERS, "floats": dtypes.FLOATS}
_ANY_DTYPE = " | ".join(f'"{dtype}"' for dtype in dtypes.ALL)

_HEADER = """\
# Ops

Generated from the op functions by `python -m anyshape_kernels.ops.manual > docs/ops.md`.
[semantics.md](semantics.md) has the rules that they share, and `GET /v1/ops/{op}` has an example of each.

In a signature the inputs come before the semicolon and the attributes after it. `x?` is optional, `x[]` is a list of
tensors, and `dim` is an integer that in a graph may also be an expression over dimension names. The integers are int8,
uint8, int16, int32 and int64; the floats are float16, bfloat16, float32 and float64.

A gradient op takes the same inputs and attributes, and `out_grad` (`values_grad` for `topk`). It gives `<input>_grad`
for each float input.
"""


def _dtypes(allowed: Sequence[DType]) -> str:
    names: list[str] = list(allowed)
    for group, members in _GROUPS.items():
        if set(members) <= set(names):
            names = [group if name in members else name for name in names]
    return ", ".join(dict.fromkeys(names))


def _input(each: Input) -> str:
    return each.name + "[]" * each.is_list + "?" * each.optional


def _attribute(each: Attribute) -> str:
    kind = each.type.text.replace(_ANY_DTYPE, "dtype")
    if each.type.takes_dims:
        kind = kind.replace("int", "dim")
    return f"{each.name}: {kind}" + ("" if each.required else f" = {json.dumps(each.default)}")


def _entry(op: Op) -> str:
    parameters = ", ".join(map(_input, op.inputs)) + "; " * bool(op.attrs) + ", ".join(map(_attribute, op.attrs))
    outputs = ", ".join(each.name + "[]" * each.is_list for each in op.outputs)
    facts = [f"{'Takes' if op.inputs else 'Gives'} {_dtypes(op.dtypes)}."]
    facts += [f"`{each.name}`: {_dtypes(each.dtypes)}." for each in op.inputs if not each.shares_dtype]
    facts += [f"Gradient: `{op.name}_grad`."] * op.differentiable
    return f"### {op.name}\n\n    {op.name}({parameters}) -> {outputs}\n\n{op.doc}\n\n{' '.join(facts)}\n"


def _sections() -> Iterator[str]:
    families: dict[str, list[Op]] = {}
    for op in sorted(OPS.values(), key=lambda op: op.family):
        if not op.name.endswith("_grad"):
            families.setdefault(op.family, []).append(op)
    yield _HEADER
    rows = [f"| {name} | {', '.join(f'[{op.name}](#{op.name})' for op in ops)} |\n" for name, ops in families.items()]
    yield "| Family | Ops |\n|---|---|\n" + "".join(rows)
    for name, ops in families.items():
        yield f"## {name.capitalize()}\n\n{sys.modules[ops[0].function.__module__].__doc__}\n"
        yield from map(_entry, ops)


def page() -> str:
    return "\n".join(_sections())


if __name__ == "__main__":
    print(page(), end="")
