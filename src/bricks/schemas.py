"""JSON Schemas as models are shown them."""

from __future__ import annotations

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema


class _WithoutTitles(GenerateJsonSchema):
    """A field's title only repeats its name, and is paid for on every call."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    """With the root spelt out, which a recursive type's otherwise is not."""
    schema = adapter.json_schema(schema_generator=_WithoutTitles)
    if reference := schema.pop("$ref", None):
        schema |= schema["$defs"][reference.rpartition("/")[2]]
    schema.pop("title", None)
    return schema
