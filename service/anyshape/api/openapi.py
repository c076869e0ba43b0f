"""The OpenAPI document. Routes read their own bodies, so it is made from their table and not by FastAPI."""

from __future__ import annotations

import functools
import inspect
import re
from typing import Any

import orjson
from pydantic.json_schema import models_json_schema

from anyshape.api import models, problems
from anyshape.api.catalogue import TYPED_PATH
from anyshape.api.exchange import BINARY
from anyshape.api.routes import ROUTES, Content, Route
from anyshape.api.schemas import REF_TEMPLATE, PlainSchema, optional, ref, schema_of, with_names
from anyshape.service import VERSION
from anyshape_kernels.ops import OPS, Op

DESCRIPTION = """Tensor ops as a service, right on empty, symbolic and huge shapes.

`/v1/execute` runs any op or graph. Each op and each gradient also has a typed route, with an example that runs as it
is. Errors are `application/problem+json`."""

_SWIGLU = {"op": "swiglu", "inputs": {"x": {"dtype": "float32", "shape": [1, 4], "data": [1, 2, 3, 4]}}}
_EXAMPLES: dict[Content, Any] = {
    models.ExecuteRequest: _SWIGLU,
    models.InferRequest: {
        "op": "reshape",
        "inputs": {"x": {"dtype": "float32", "shape": ["B", 8, 3]}},
        "attrs": {"shape": [-1, 8]},
    },
    models.Tensor: {"dtype": "float32", "shape": [2, 2], "data": [1, 2, 3, 4]},
}
_PARAMETER_EXAMPLES = {"op": "swiglu", "name": "w", "rank": 0}
_PROBLEM = {"description": "A problem", "content": {problems.MEDIA_TYPE: {"schema": ref("Problem")}}}


@functools.cache
def document() -> bytes:
    contents = [models.Problem, *(content for route in ROUTES for content in (route.request, route.reply))]
    used: list[Any] = [content for content in dict.fromkeys(contents) if isinstance(content, type)]
    _, found = models_json_schema(
        [(model, "validation") for model in used],
        ref_template=REF_TEMPLATE,
        schema_generator=PlainSchema,
    )
    schemas = found["$defs"]
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        if route.path != TYPED_PATH:
            paths.setdefault(route.pattern, {})[route.method.lower()] = _operation(route)
    options = {
        name: schema_of(annotation)
        for name, annotation in inspect.get_annotations(models.Options, eval_str=True).items()
    }
    for op in OPS.values():
        name = f"{op.name.title().replace('_', '')}Request"
        schemas[name] = _typed_request(op, options)
        paths[TYPED_PATH.format(op=op.name)] = {"post": _typed_operation(op, name)}
    return orjson.dumps(
        {
            "openapi": "3.1.0",
            "info": {"title": "anyshape", "version": VERSION, "description": DESCRIPTION},
            "paths": paths,
            "components": {
                "schemas": with_names(schemas),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
            "security": [{}, {"token": []}],
        },
        option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE,
    )


def _operation(route: Route) -> dict[str, Any]:
    operation = _head(route.handler.__name__, route.tag, inspect.getdoc(route.handler) or "")
    parameters = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": schema_of(int if name == "rank" else str),
            "example": _PARAMETER_EXAMPLES[name],
        }
        for name in re.findall(r"{(\w+)", route.path)
    ] + [{"name": name, "in": "query", "schema": schema} for name, schema in route.query.items()]
    if parameters:
        operation["parameters"] = parameters
    if route.request:
        operation["requestBody"] = {"required": True, "content": _content(route.request, _EXAMPLES.get(route.request))}
    return operation | _responses(route.reply)


def _head(name: str, tag: str, doc: str) -> dict[str, Any]:
    summary, _, rest = doc.partition("\n\n")
    head = {"operationId": name, "tags": [tag], "summary": " ".join(summary.split())}
    return head | {"description": rest} if rest else head


def _responses(reply: Content) -> dict[str, Any]:
    done = {"200": {"description": "Done", "content": _content(reply)}} if reply else {"204": {"description": "Done"}}
    return {"responses": done | {"default": _PROBLEM}}


def _content(content: Content, example: Any = None) -> dict[str, Any]:
    """One media type only: with two, the generated Python client fails on import."""
    if isinstance(content, bytes):
        return {content.decode(): {"schema": {"type": "string"} | ({"format": "binary"} if content == BINARY else {})}}
    assert content
    return _json(content.__name__, example)


def _json(schema: str, example: Any) -> dict[str, Any]:
    return {"application/json": {"schema": ref(schema)} | ({} if example is None else {"example": example})}


def _typed_operation(op: Op, schema: str) -> dict[str, Any]:
    example = {name: _as_tensor(value) for name, value in op.example["inputs"].items()} | op.example["attrs"]
    body = {"requestBody": {"required": True, "content": _json(schema, example)}}
    return _head(op.name, "ops", op.doc) | body | _responses(models.ExecuteReply)


def _as_tensor(value: Any) -> Any:
    """The schema has none of the short forms that people may write."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {"items": value} if value and isinstance(value[0], dict) else {"data": value}
    return {"shape": [], "data": [value]}


def _typed_request(op: Op, options: dict[str, Any]) -> dict[str, Any]:
    fields = {each.name: ref("Tensor") for each in op.inputs}
    for attr in op.attrs:
        schema = ref("Dist") if attr.type.text == "dist" else schema_of(attr.annotation)
        text = f"`{attr.type.text}`"
        if not attr.required:
            schema, text = optional(schema), f"{text}, by default `{orjson.dumps(attr.default).decode()}`"
        fields[attr.name] = schema | {"description": text}
    required = [each.name for each in op.inputs if not each.optional] + [
        attr.name for attr in op.attrs if attr.required
    ]
    schema = {"type": "object", "properties": fields | options, "additionalProperties": False}
    return schema | {"required": required} if required else schema
