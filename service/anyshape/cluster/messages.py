"""Programs, inputs and errors as the JSON that passes between the server and the ranks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from anyshape.cluster.link import Message
from anyshape_kernels import errors
from anyshape_kernels.program import Call, Inputs, Program
from anyshape_kernels.sharding.layout import Layout
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.untyped import Untyped

_EXAMPLES = {"bool": False, "int": 0, "float": 0.0}
_ERRORS = {kind.code: kind for kind in vars(errors).values() if hasattr(kind, "code")}


def write_program(program: Program) -> Message:
    calls = [[call.name, call.op, dict(call.inputs), dict(call.attrs)] for call in program.calls]
    return {"calls": calls, "outputs": program.outputs, "declared": dict(program.declared)}


def read_program(fields: Message) -> Program:
    declared = {name: (dtype, _as_tuple(shape)) for name, (dtype, shape) in fields["declared"].items()}
    return Program(tuple(Call(*call) for call in fields["calls"]), _as_tuple(fields["outputs"]), declared)


def write_inputs(specs: Inputs, layouts: Mapping[str, Layout]) -> Message:
    def one(given: Tensor | Spec | Untyped) -> list[Any]:
        if isinstance(given, Untyped):
            return ["untyped", given.kind, given.shape]
        return ["uninitialised" if isinstance(given, Spec) else "tensor", given.dtype, given.shape]

    return {
        "specs": {name: one(given) for name, given in specs.items()},
        "layouts": {name: layout.as_json() for name, layout in layouts.items()},
    }


def read_inputs(fields: Message) -> tuple[Inputs, dict[str, Layout]]:
    def one(form: str, kind: Any, shape: list[int]) -> Tensor | Spec | Untyped:
        if form == "untyped":
            return Untyped([_EXAMPLES[kind]], ()).with_shape(tuple(shape))
        return Spec(kind, tuple(shape)) if form == "uninitialised" else Tensor(kind, tuple(shape), 0, None)

    return (
        {name: one(*given) for name, given in fields["specs"].items()},
        {name: Layout.from_json(dist) for name, dist in fields["layouts"].items()},
    )


def write_error(error: errors.AnyshapeError) -> Message:
    return {"code": error.code, "detail": error.detail, "op": error.op, "node": error.node, "field": error.field}


def read_error(fields: Message) -> errors.AnyshapeError:
    kind = _ERRORS.get(fields["code"], errors.AnyshapeError)
    return kind(fields["detail"], op=fields["op"], node=fields["node"], field=fields["field"])


def _as_tuple(items: list[Any] | None) -> Any:
    return None if items is None else tuple(items)
