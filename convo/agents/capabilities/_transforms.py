"""The built-in transforms: two that shorten a history, and two that reword messages and drop none."""

import bisect
import itertools
from collections.abc import Mapping
from typing import Any

from convo.agents.capabilities._helpers import (
    cache_content_get,
    cache_content_set,
    cache_key,
    is_content_text_empty,
    min_tokens_reached,
    rewritten,
    should_transform_message,
    texts_in,
    tokens_in,
    with_text_added,
)
from convo.agents.capabilities._protocols import TextCompressor
from convo.cache import AbstractCache, InMemoryCache
from convo.models._fitting import turns_of
from convo.models._tokens import DEFAULT_MODEL, count_text, first_tokens
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._left_out import LeftOutError
from convo.runtime._messages import MessageDict, content_text, is_call_result


class MessageHistoryLimiter:
    """A transform that keeps the latest messages. A tool call and its results stay or go together.

    Args:
        max_messages: How many to keep. None keeps all.
        keep_first_message: Whether the first message, which is usually the task, is always one of them.
    """

    def __init__(self, max_messages: int | None = None, keep_first_message: bool = False) -> None:
        self._max_messages = checked_count("max_messages", max_messages, least=1)
        self._keep_first_message = keep_first_message

    def apply_transform(self, messages: list[MessageDict]) -> list[MessageDict]:
        """The latest of `messages`, as a new list."""
        if self._max_messages is None or len(messages) <= self._max_messages:
            return list(messages)
        turns = turns_of(messages)
        first = turns.pop(0) if self._keep_first_message else []
        room = self._max_messages - len(first)
        fitting = sum(total <= room for total in itertools.accumulate(map(len, reversed(turns))))
        return [*first, *itertools.chain.from_iterable(turns[-max(fitting, 1) :])]

    def get_logs(
        self, pre_transform_messages: list[MessageDict], post_transform_messages: list[MessageDict]
    ) -> tuple[str, bool]:
        """How many of `pre_transform_messages` are in `post_transform_messages`, and whether any was dropped."""
        before, after = len(pre_transform_messages), len(post_transform_messages)
        return f"Kept {after} of {before} messages.", after < before


class MessageTokenLimiter:
    """A transform that cuts the end off each long message, and then drops the oldest messages until the rest fit.

    Images and the arguments of tool calls are neither counted nor cut.

    Args:
        max_tokens_per_message: The most tokens of text in one message. None sets no limit.
        max_tokens: The most tokens of text in all. None sets no limit.
        min_tokens: A history with fewer tokens is left as it is.
        model: Whose tokenizer counts.
        filter_dict: Picks messages by their fields, as in `{"role": ["system"]}`.
        exclude_filter: If true, the picked messages are never cut. If false, only they are.
    """

    def __init__(
        self,
        max_tokens_per_message: int | None = None,
        max_tokens: int | None = None,
        min_tokens: int | None = None,
        model: str = DEFAULT_MODEL,
        filter_dict: Mapping[str, Any] | None = None,
        exclude_filter: bool = True,
    ) -> None:
        self._max_tokens_per_message = checked_count("max_tokens_per_message", max_tokens_per_message)
        self._max_tokens = checked_count("max_tokens", max_tokens)
        self._min_tokens = checked_count("min_tokens", min_tokens)
        if min_tokens is not None and max_tokens is not None and min_tokens > max_tokens:
            raise ConfigError(f"min_tokens ({min_tokens}) is above max_tokens ({max_tokens}). Lower it.")
        self._model = model
        self._filter_dict = filter_dict
        self._exclude_filter = exclude_filter

    def apply_transform(self, messages: list[MessageDict]) -> list[MessageDict]:
        """What fits of `messages`, as a new list."""
        if self._min_tokens and tokens_in(messages, self._model) < self._min_tokens:
            return list(messages)
        kept: list[list[MessageDict]] = []
        room = self._max_tokens
        for turn in reversed(turns_of(messages)):
            if self._max_tokens_per_message is not None:
                turn = [cut for message in turn for cut in self._cut([message], self._max_tokens_per_message)]
            if room is not None and (room := room - (size := tokens_in(turn, self._model))) < 0:
                turn = self._cut(turn, room + size)
                if not kept or 0 < tokens_in(turn, self._model) <= room + size:
                    kept.append(turn)
                break
            kept.append(turn)
        return list(itertools.chain.from_iterable(reversed(kept)))

    def get_logs(
        self, pre_transform_messages: list[MessageDict], post_transform_messages: list[MessageDict]
    ) -> tuple[str, bool]:
        """The tokens in `pre_transform_messages` and in `post_transform_messages`, and whether any were cut."""
        before, after = (tokens_in(each, self._model) for each in (pre_transform_messages, post_transform_messages))
        return f"Kept {after} of {before} tokens.", after < before

    def _cut(self, messages: list[MessageDict], budget: int) -> list[MessageDict]:
        """Cut the longest texts first, so that one tool's flood does not silence the others."""
        budget -= tokens_in(itertools.filterfalse(self._may_cut, messages), self._model)
        sizes = [count_text(text, self._model) for each in filter(self._may_cut, messages) for text in texts_in(each)]
        if sum(sizes) <= budget:
            return messages
        caps = range(1, budget + 1)
        cap = bisect.bisect_right(caps, budget, key=lambda cap: sum(min(size, cap) for size in sizes))
        return [
            rewritten(each, lambda text: first_tokens(text, cap, self._model)) if self._may_cut(each) else each
            for each in messages
        ]

    def _may_cut(self, message: MessageDict) -> bool:
        return should_transform_message(message, self._filter_dict, self._exclude_filter)


def checked_count(name: str, value: int | None, least: int = 0) -> int | None:
    if value is not None and not (isinstance(value, int) and value >= least):
        raise ConfigError(f"{name} must be None or a whole number of at least {least}, not {value!r}.")
    return value


class TextMessageContentName:
    """A transform that writes each speaker's name into their text. The results of tools get none.

    Args:
        position: Where the name goes: "start" or "end".
        format_string: How it is written. It must contain `{name}`.
        deduplicate: Whether text that already has the name there is left alone.
        filter_dict: Picks messages by their fields, as in `{"role": ["system"]}`.
        exclude_filter: If true, the picked messages are left alone. If false, only they are changed.
    """

    def __init__(
        self,
        position: str = "start",
        format_string: str = "{name}:\n",
        deduplicate: bool = True,
        filter_dict: Mapping[str, Any] | None = None,
        exclude_filter: bool = True,
    ) -> None:
        if position not in ("start", "end"):
            raise MisuseError(f"position is 'start' or 'end', not {position!r}.")
        if not (isinstance(format_string, str) and "{name}" in format_string):
            raise MisuseError(f"format_string must contain {{name}}, which {format_string!r} does not.")
        if not isinstance(deduplicate, bool):
            raise MisuseError(f"deduplicate is True or False, not {deduplicate!r}.")
        self._position = position
        self._format_string = format_string
        self._deduplicate = deduplicate
        self._filter_dict = filter_dict
        self._exclude_filter = exclude_filter

    def apply_transform(self, messages: list[MessageDict]) -> list[MessageDict]:
        """`messages` with the names written in, as a new list."""
        return [self._named(message) if self._needs_name(message) else message for message in messages]

    def get_logs(
        self, pre_transform_messages: list[MessageDict], post_transform_messages: list[MessageDict]
    ) -> tuple[str, bool]:
        """How many of `pre_transform_messages` differ in `post_transform_messages`, and whether any does."""
        changed = sum(old != new for old, new in zip(pre_transform_messages, post_transform_messages, strict=False))
        return f"Named the speaker in {changed} of {len(post_transform_messages)} messages.", changed > 0

    def _needs_name(self, message: MessageDict) -> bool:
        if not message.get("name") or is_call_result(message) or is_content_text_empty(message.get("content")):
            return False
        return should_transform_message(message, self._filter_dict, self._exclude_filter)

    def _named(self, message: MessageDict) -> MessageDict:
        label, text = self._format_string.format(name=message["name"]), content_text(message["content"])
        if self._position == "start":
            return message if self._deduplicate and text.startswith(label) else with_text_added(message, before=label)
        return message if self._deduplicate and text.endswith(label) else with_text_added(message, after=label)


class TextMessageCompressor:
    """A transform that has a compressor shorten each text, once.

    Args:
        text_compressor: An object with `compress_text`. It is required, since convo ships none.
        min_tokens: A history with fewer tokens is left as it is.
        compression_params: Keywords for `compress_text`.
        cache: Where the shortened texts are kept. By default, in memory.
        filter_dict: Picks messages by their fields, as in `{"role": ["system"]}`.
        exclude_filter: If true, the picked messages are left alone. If false, only they are changed.
    """

    def __init__(
        self,
        text_compressor: TextCompressor | None = None,
        min_tokens: int | None = None,
        compression_params: Mapping[str, Any] | None = None,
        cache: AbstractCache | None = None,
        filter_dict: Mapping[str, Any] | None = None,
        exclude_filter: bool = True,
    ) -> None:
        self._min_tokens = checked_count("min_tokens", min_tokens, least=1)
        if text_compressor is None:
            raise LeftOutError("convo.agentchat.contrib.capabilities.text_compressors.LLMLingua")
        self._text_compressor = text_compressor
        self._compression_params = dict(compression_params or {})
        self._cache = InMemoryCache() if cache is None else cache
        self._filter_dict = filter_dict
        self._exclude_filter = exclude_filter

    def apply_transform(self, messages: list[MessageDict]) -> list[MessageDict]:
        """`messages` with their texts shortened, as a new list."""
        if not min_tokens_reached(messages, self._min_tokens):
            return list(messages)
        return [
            rewritten(message, self._compressed)
            if should_transform_message(message, self._filter_dict, self._exclude_filter)
            else message
            for message in messages
        ]

    def get_logs(
        self, pre_transform_messages: list[MessageDict], post_transform_messages: list[MessageDict]
    ) -> tuple[str, bool]:
        """The tokens in `pre_transform_messages` and in `post_transform_messages`, and whether any were saved."""
        before, after = tokens_in(pre_transform_messages), tokens_in(post_transform_messages)
        return f"Compressed {before} tokens to {after}.", after < before

    def _compressed(self, text: str) -> str:
        if not text:
            return text
        compressor = type(self._text_compressor).__qualname__
        key = cache_key(text, compressor, self._compression_params)
        if stored := cache_content_get(self._cache, key):
            return str(stored[0])
        result = self._text_compressor.compress_text(text, **self._compression_params)
        shorter = result.get("compressed_prompt") if isinstance(result, Mapping) else None
        if not isinstance(shorter, str):
            raise MisuseError(f'{compressor}.compress_text must return {{"compressed_prompt": text}}.')
        cache_content_set(self._cache, key, shorter)
        return shorter
