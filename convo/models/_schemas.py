"""JSON schemas in the forms that servers accept."""

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]

_NAMED_SUBSCHEMAS = ("properties", "$defs", "definitions")
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_BOUNDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
)
_STRICT_KEYWORDS = _BOUNDS | {
    "type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "$ref", "$defs",
    "title", "description", "format", "pattern",
}  # fmt: skip
_STRICT_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_LEFT_TO_VALIDATION = _BOUNDS | {"minLength", "maxLength", "uniqueItems", "default"}


def portable_function(function: dict[str, Any]) -> dict[str, Any]:
    """A tool's `function`, with its parameters' schema in a form that means the same and that all servers take."""
    if "parameters" not in function or function.get("strict"):
        return function
    return function | {"parameters": _mapped(function["parameters"], _portable)}


def fits_strict_mode(schema: Schema) -> bool:
    """Whether `schema` uses only what a server's strict mode can enforce."""
    parts: list[Schema] = []

    def collect(part: Schema) -> Schema:
        parts.append(part)
        return part

    _mapped(schema, collect)
    return schema.get("type") == "object" and all(map(_is_strict, parts))


def without_bounds(schema: Schema) -> Schema:
    """`schema` without the limits on numbers and lengths, which Anthropic refuses."""
    unbounded: Schema = _mapped(schema, lambda part: {k: v for k, v in part.items() if k not in _LEFT_TO_VALIDATION})
    return unbounded


def _mapped(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy of `schema`, with `change` applied to a copy of each schema in it."""
    if isinstance(schema, list):
        return [_mapped(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _SUBSCHEMAS:
            copy[key] = _mapped(value, change)
        elif key in _NAMED_SUBSCHEMAS and isinstance(value, dict):
            copy[key] = {name: _mapped(each, change) for name, each in value.items()}
    return change(copy)


def _portable(schema: Schema) -> Schema:
    if schema.get("required") == [] and not schema.get("properties"):  # Groq refuses it
        del schema["required"]
    if schema.get("type") == "array" and "items" not in schema:  # OpenAI and Gemini demand it, even of a tuple
        members = schema.get("prefixItems", [{}])
        kinds = [each for position, each in enumerate(members) if each not in members[:position]]
        schema["items"] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
    return schema


def _is_strict(schema: Schema) -> bool:
    return (
        schema.keys() <= _STRICT_KEYWORDS
        and bool(schema.keys() & {"type", "anyOf", "$ref", "enum", "const"})
        and schema.get("format") in _STRICT_FORMATS
        and schema.get("additionalProperties", False) is False
        and (schema.get("type") != "array" or "items" in schema)
    )
