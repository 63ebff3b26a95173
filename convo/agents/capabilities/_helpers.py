"""Helpers for writing a transform, under the names that AutoGen's `transforms_util` gives them."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from convo.agents.capabilities._texts import texts_in, tokens_in
from convo.cache import AbstractCache
from convo.models._config_lists import filter_config
from convo.runtime._messages import MessageDict, is_call_result
from convo.types import MessageContentType


def cache_key(content: MessageContentType, *args: object) -> str:
    return hashlib.sha256(json.dumps([content, *args], default=repr).encode()).hexdigest()


def cache_content_get(cache: AbstractCache | None, key: str) -> tuple[Any, ...] | None:
    """The content and extra values that were stored under `key`, or None."""
    stored = None if cache is None else cache.get(key)
    return tuple(stored) if stored else None


def cache_content_set(cache: AbstractCache | None, key: str, content: MessageContentType, *extra_values: Any) -> None:
    if cache is not None:
        cache.set(key, (content, *extra_values))


def count_text_tokens(content: MessageContentType) -> int:
    return tokens_in([{"content": content}])


def min_tokens_reached(messages: list[MessageDict], min_tokens: int | None) -> bool:
    return not min_tokens or tokens_in(messages) >= min_tokens


def is_content_right_type(content: Any) -> bool:
    return isinstance(content, str | list)


def is_content_text_empty(content: MessageContentType) -> bool:
    return not any(texts_in({"content": content}))


def should_transform_message(message: MessageDict, filter_dict: Mapping[str, Any] | None, exclude: bool) -> bool:
    """Whether the message matches the filter; with `exclude`, whether it does not. With no filter, always."""
    return bool(filter_config([message], filter_dict, exclude))


def is_tool_call_valid(messages: list[MessageDict]) -> bool:
    """False if the messages begin with a result, whose call must then have been cut off."""
    return not (messages and is_call_result(messages[0]))
