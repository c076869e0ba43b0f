"""The ops as the API shows them: their descriptions, and the flat fields of their typed routes."""

from __future__ import annotations

import functools
from typing import Any

import orjson

from anyshape.api import models
from anyshape.errors import NotFound
from anyshape_kernels.errors import Invalid
from anyshape_kernels.ops import OPS, Op
from anyshape_kernels.wording import brief, nearest

TYPED_PATH = "/v1/ops/{op}/execute"


def find(name: str) -> Op:
    if name not in OPS:
        raise NotFound(f"there is no op {brief(name)}{nearest(name, OPS)}", op=name)
    return OPS[name]


def describe(op: Op) -> dict[str, Any]:
    return {
        "name": op.name,
        "family": op.family,
        "doc": op.doc,
        "dtypes": op.dtypes,
        "inputs": [{name: getattr(each, name) for name in models.OpInput.model_fields} for each in op.inputs],
        "attrs": [
            {"name": attr.name, "type": attr.type.text, "required": attr.required}
            | ({} if attr.required else {"default": attr.default})
            for attr in op.attrs
        ],
        "outputs": [{"name": each.name, "is_list": each.is_list} for each in op.outputs],
        "example": {"op": op.name, **op.example},
    }


@functools.cache
def as_json() -> bytes:
    return orjson.dumps({"ops": [describe(op) for op in OPS.values()]})


def nest_fields(op: Op, fields: Any) -> Any:
    """A typed route's body as one for `/v1/execute`. Generated clients send null for a field that is not set."""
    if not isinstance(fields, dict):
        return fields
    request: dict[str, Any] = {"op": op.name, "inputs": {}, "attrs": {}}
    places = (
        dict.fromkeys(models.Options.model_fields, request)
        | {each.name: request["inputs"] for each in op.inputs}
        | {each.name: request["attrs"] for each in op.attrs}
    )
    for name, value in fields.items():
        if name not in places:
            hint = nearest(name, places) or f"; its fields are {', '.join(places)}"
            raise Invalid(f"{op.name}: the request has no field {brief(name)}{hint}", op=op.name, field=name)
        if value is not None:
            places[name][name] = value
    return request
