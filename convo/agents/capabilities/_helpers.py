"""What transforms are made of: reading and rewriting a message's text, and AutoGen's `transforms_util`."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from convo.cache import AbstractCache
from convo.models._config_lists import filter_config
from convo.models._tokens import DEFAULT_MODEL, count_text
from convo.runtime._messages import MessageDict, is_call_result
from convo.types import MessageContentType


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


def cache_key(content: MessageContentType, *args: object) -> str:
    """A key that is the same for the same `content` and the same further arguments."""
    return hashlib.sha256(json.dumps([content, *args], default=repr).encode()).hexdigest()


def cache_content_get(cache: AbstractCache | None, key: str) -> tuple[Any, ...] | None:
    """The content and the extra values that `cache` holds under `key`. None if it holds none, or is None itself."""
    stored = None if cache is None else cache.get(key)
    return tuple(stored) if stored else None


def cache_content_set(cache: AbstractCache | None, key: str, content: MessageContentType, *extra_values: Any) -> None:
    """Store `content` and any extra values under `key`, unless `cache` is None."""
    if cache is not None:
        cache.set(key, (content, *extra_values))


def count_text_tokens(content: MessageContentType) -> int:
    """The tokens of the text in `content`, which is a string or a list of parts."""
    return tokens_in([{"content": content}])


def min_tokens_reached(messages: list[MessageDict], min_tokens: int | None) -> bool:
    """Whether the text of `messages` has at least `min_tokens`. True if that is None."""
    return not min_tokens or tokens_in(messages) >= min_tokens


def is_content_right_type(content: Any) -> bool:
    """Whether `content` is a string or a list of parts."""
    return isinstance(content, str | list)


def is_content_text_empty(content: MessageContentType) -> bool:
    """Whether `content` has no text, though it may have images."""
    return not any(texts_in({"content": content}))


def should_transform_message(message: MessageDict, filter_dict: Mapping[str, Any] | None, exclude: bool) -> bool:
    """Whether `message` matches `filter_dict`; or with `exclude`, whether it does not. True if there is no filter."""
    return bool(filter_config([message], filter_dict, exclude))


def is_tool_call_valid(messages: list[MessageDict]) -> bool:
    """False if `messages` begin with a tool's result, whose call must then have been cut off."""
    return not (messages and is_call_result(messages[0]))
