"""AutoGen's wrappers over pydantic. The module's name is private, but programs import from it, so it stays."""

from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import JsonSchemaValue

from convo.tools._hints import resolve_annotation

__all__ = ["PYDANTIC_V1", "JsonSchemaValue", "evaluate_forwardref", "model_dump", "model_dump_json", "type2schema"]

PYDANTIC_V1 = False


def model_dump(model: BaseModel) -> dict[str, Any]:
    """The fields of `model`, such as the message in a response, as a dictionary."""
    return model.model_dump()


def model_dump_json(model: BaseModel) -> str:
    """The fields of `model` as JSON text."""
    return model.model_dump_json()


def type2schema(t: Any) -> JsonSchemaValue:
    """The JSON schema of the type `t`."""
    return TypeAdapter(t).json_schema()


def evaluate_forwardref(
    value: Any, globalns: dict[str, Any] | None = None, localns: dict[str, Any] | None = None
) -> Any:
    """Resolve an annotation that is, or holds, a string or a `ForwardRef`.

    Args:
        value: The annotation.
        globalns: The names that it may use.
        localns: More names, which win over those.

    Returns:
        The type, or `value` itself if it uses a name that was not given.
    """
    return resolve_annotation(value, {**(globalns or {}), **(localns or {})}, value)
