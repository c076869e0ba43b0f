"""JSON schemas in the forms that client generators handle."""

from __future__ import annotations

import functools
from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from anyshape.api.models import Device, Encoding
from anyshape_kernels.dtypes import DType

REF_TEMPLATE = "#/components/schemas/{model}"
_NAME = "x-name"  # pydantic writes some models out in place, and drops their titles
_NULL = {"type": "null"}
_ENUMS = {get_args(DType): "DType", get_args(Device): "Device", get_args(Encoding): "Encoding"}


class PlainSchema(GenerateJsonSchema):
    def int_schema(self, schema: Any) -> JsonSchemaValue:
        # With no format, Go and Java take 32 bits.
        return super().int_schema(schema) | {"format": "int64"}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return super().float_schema(schema) | {"format": "double"}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        # openapi-typescript makes a field with a default required.
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return optional(self.generate_inner(schema["schema"]))

    def union_schema(self, schema: Any) -> JsonSchemaValue:
        # Unions break generated clients, and the empty schema takes anything.
        return {}

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return super().model_schema(schema) | {_NAME: schema["cls"].__name__}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def optional(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Java sends [] for an unset array unless it is nullable, which would read as a 0-d shape or as no axes."""
    return {"anyOf": [schema, _NULL]} if schema.get("type") == "array" else schema


@functools.cache
def schema_of(annotation: Any) -> JsonSchemaValue:
    return TypeAdapter(annotation).json_schema(schema_generator=PlainSchema)


def with_names(schemas: dict[str, JsonSchemaValue]) -> dict[str, JsonSchemaValue]:
    """Makes a component of every enum and model, so that a generated client has one well-named class for each."""
    components = {name: {"type": "string", "enum": words} for words, name in _ENUMS.items()}

    def named(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        if name := _ENUMS.get(tuple(schema.get("enum", ()))):
            return ref(name) | {key: value for key, value in schema.items() if key == "description"}
        schema = {key: named(value) for key, value in schema.items()}
        if name := schema.pop(_NAME, None):
            components[name] = schema
            return ref(name)
        return schema

    for name, schema in schemas.items():
        named(schema | {_NAME: name})
    return components


def ref(name: str) -> JsonSchemaValue:
    return {"$ref": REF_TEMPLATE.format(model=name)}
