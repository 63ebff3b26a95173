"""Replies that must fit a pydantic model."""

import json
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError

from convo.models._dialects import Dialect
from convo.models._schemas import fits_strict_mode, without_bounds
from convo.runtime._messages import MessageDict, content_text

if TYPE_CHECKING:
    from pydantic import BaseModel

_MAX_PROBLEMS_SHOWN = 10


def schema_class(response_format: object) -> "type[BaseModel] | None":
    """Return `response_format` if it is a pydantic model class, and otherwise None."""
    if not isinstance(response_format, type):
        return None
    from pydantic import BaseModel

    return response_format if issubclass(response_format, BaseModel) else None


def with_schema(
    options: dict[str, Any], messages: list[MessageDict], dialect: Dialect
) -> tuple[dict[str, Any], list[MessageDict]]:
    """Return `options` and `messages` with a pydantic `response_format` converted to what `dialect` accepts."""
    model_class = schema_class(options.get("response_format"))
    if model_class is None:
        return options, messages
    options = {key: value for key, value in options.items() if key != "response_format"}
    if wanted := _response_format(model_class, dialect.response_format):
        options["response_format"] = wanted
    if not (wanted and dialect.shows_schema):
        messages = with_schema_in_prompt(model_class, messages)
    return options, messages


def with_schema_in_prompt(model_class: "type[BaseModel]", messages: list[MessageDict]) -> list[MessageDict]:
    """Return `messages` with a request for JSON that fits `model_class` added to the system message."""
    request = f"Reply with only a JSON object that fits this schema: {json.dumps(model_class.model_json_schema())}"
    if messages and messages[0].get("role") == "system":
        return [messages[0] | {"content": f"{content_text(messages[0]['content'])}\n\n{request}"}, *messages[1:]]
    return [{"role": "system", "content": request}, *messages]


def bare_json(text: str) -> str:
    """Return `text` without the code fence that models put around JSON."""
    text = text.strip()
    if not text.startswith(("{", "[")) and text.count("```") >= 2:
        text = text.partition("```")[2].rpartition("```")[0].removeprefix("json").strip()
    return text


def schema_problems(model_class: "type[BaseModel]", text: str) -> str | None:
    """Say why the JSON in `text` does not fit `model_class`, or return None if it does."""
    try:
        model_class.model_validate_json(text)
    except ValidationError as error:
        return describe(error)
    return None


def describe(error: ValidationError) -> str:
    """Summarise a validation `error` on one line, for a model to correct. The input is not quoted."""
    found = error.errors(include_input=False, include_url=False)[:_MAX_PROBLEMS_SHOWN]
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ") for each in found)


@lru_cache(maxsize=64)
def _response_format(model_class: "type[BaseModel]", accepted: str) -> dict[str, Any] | None:
    """The `response_format` for a server whose dialect has `accepted`, or None if the prompt must do."""
    if accepted in ("json", "none"):
        return {"type": "json_object"} if accepted == "json" else None
    import openai

    schema: Any = openai.pydantic_function_tool(model_class)["function"]["parameters"]
    if accepted == "strict":
        schema = without_bounds(schema)
    if not (strict := fits_strict_mode(schema)):
        if accepted == "strict":
            return None
        schema = model_class.model_json_schema()
    name = re.sub(r"[^\w-]", "_", model_class.__name__, flags=re.ASCII)
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema, "strict": strict}}
