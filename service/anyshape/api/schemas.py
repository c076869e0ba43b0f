"""JSON schemas in the forms that client generators handle."""

from __future__ import annotations

import functools
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

REF_TEMPLATE = "#/components/schemas/{model}"
_NULL = {"type": "null"}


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

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def optional(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Java sends [] for an unset array unless it is nullable, which would read as a 0-d shape or as no axes."""
    return {"anyOf": [schema, _NULL]} if schema.get("type") == "array" else schema


@functools.cache
def schema_of(annotation: Any) -> JsonSchemaValue:
    return TypeAdapter(annotation).json_schema(schema_generator=PlainSchema)


def ref(name: str) -> JsonSchemaValue:
    return {"$ref": REF_TEMPLATE.format(model=name)}
