"""Describing a function to a model, and its result."""

from collections.abc import Callable
from typing import Any

from convo.tools._results import result_text
from convo.tools._tool import as_tool, described_schema

__all__ = ["get_function_schema", "serialize_to_str"]


def get_function_schema(
    f: Callable[..., Any], *, name: str | None = None, description: str | None = None
) -> dict[str, Any]:
    """The entry for the `tools` of a request, from type hints and the docstring."""
    return described_schema(as_tool(f, name=name, description=description))


def serialize_to_str(x: Any) -> str:
    """The text that the model would get if a tool returned `x`."""
    return result_text(x)
