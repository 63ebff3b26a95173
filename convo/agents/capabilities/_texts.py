"""Reads and rewrites the text in a message, wherever it is: a string, parts of a list, or the answers of tools."""

from collections.abc import Callable, Iterable
from typing import Any

from convo.models._tokens import DEFAULT_MODEL, count_text
from convo.runtime._messages import MessageDict


def texts_in(message: MessageDict) -> list[str]:
    """Each piece of text that a model would read."""
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    rewritten(message, note)
    return found


def tokens_in(messages: Iterable[MessageDict], model: str = DEFAULT_MODEL) -> int:
    return sum(count_text(text, model) for message in messages for text in texts_in(message))


def rewritten(message: MessageDict, change: Callable[[str], str]) -> MessageDict:
    """A copy with each piece of text changed. Images, and the arguments of calls, stay as they are."""
    if message.get("tool_responses"):
        responses = [rewritten(response, change) for response in message["tool_responses"]]
        message = message | {"tool_responses": responses}
        if message.get("role") == "tool":  # its content only repeats the responses
            return message | {"content": "\n\n".join(text for each in responses for text in texts_in(each))}
    content = message.get("content")
    if isinstance(content, list):
        return message | {"content": [_rewritten_part(part, change) for part in content]}
    return message | {"content": change(content)} if isinstance(content, str) else dict(message)


def with_text_added(message: MessageDict, before: str = "", after: str = "") -> MessageDict:
    content = message["content"]
    if isinstance(content, str):
        return message | {"content": before + content + after}
    head, tail = ([{"type": "text", "text": text}] if text else [] for text in (before, after))
    return message | {"content": [*head, *content, *tail]}


def _rewritten_part(part: Any, change: Callable[[str], str]) -> Any:
    if isinstance(part, dict) and isinstance(part.get("text"), str):
        return part | {"text": change(part["text"])}
    return change(part) if isinstance(part, str) else part
