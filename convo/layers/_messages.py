"""Conversions to and from `AgentMessage`, and the values of its `type` that agents set themselves."""

from collections.abc import Mapping
from typing import Any

from convo.layers._data_text import data_text
from convo.layers.schema import ActionReturn, AgentMessage
from convo.runtime._errors import MisuseError
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict

ACTION = "action"  # a model's reply that is not yet its answer
OBSERVATION = "observation"
SUMMARY = "summary"

ENVIRONMENT = "environment"  # Lagent's role for a tool's result


def as_message(given: Any) -> AgentMessage:
    """Make an `AgentMessage` from a string, a dict or another message, which is copied so that edits do not leak."""
    if isinstance(given, AgentMessage):
        return given.model_copy(deep=True)
    if isinstance(given, str):
        return AgentMessage(content=given)
    if isinstance(given, Mapping) and "content" in given:
        return AgentMessage.model_validate(given)
    raise MisuseError(f"A message is a string or an AgentMessage, not {given!r}. Pass several as separate arguments.")


def text_of(message: AgentMessage) -> str:
    content = message.content
    if isinstance(content, ActionReturn):
        return content.format_result()
    return "" if content is None else data_text(content)


def to_model_message(message: AgentMessage, reader: str) -> MessageDict:
    """Convert `message` to OpenAI's format, with the role that it has for the agent named `reader`."""
    extra = message.extra_info if isinstance(message.extra_info, Mapping) else {}
    if message.type == OBSERVATION and "tool_call_id" in extra:
        return {"role": "tool", "tool_call_id": extra["tool_call_id"], "content": text_of(message)}
    if message.sender == reader and message.type not in (OBSERVATION, SUMMARY):
        calls = {key: extra[key] for key in ("tool_calls", PROVIDER_FIELDS) if key in extra}
        return {"role": "assistant", "content": text_of(message), **calls}
    return {"role": "user", "content": message.content if _is_content_parts(message.content) else text_of(message)}


def with_usual_roles(messages: list[MessageDict]) -> list[MessageDict]:
    """Servers and chat templates know no environment. It becomes the user: a result must not speak as the system."""
    return [
        {"role": "user", "content": each["content"]} if each.get("role") == ENVIRONMENT else each for each in messages
    ]


def _is_content_parts(content: Any) -> bool:
    """Whether this is text and pictures in OpenAI's format, rather than data."""
    parts = content if isinstance(content, list) else []
    return bool(parts) and all(isinstance(each, dict) and each.get("type") in ("text", "image_url") for each in parts)
