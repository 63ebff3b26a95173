"""The transforms that reword messages and drop none."""

from collections.abc import Mapping
from typing import Any

from convo.agents.capabilities import _helpers as helpers
from convo.agents.capabilities._limiters import checked_count
from convo.agents.capabilities._protocols import TextCompressor
from convo.agents.capabilities._texts import rewritten, tokens_in, with_text_added
from convo.cache import AbstractCache, InMemoryCache
from convo.runtime._errors import MisuseError
from convo.runtime._left_out import LeftOutError
from convo.runtime._messages import MessageDict, content_text, is_call_result


class TextMessageContentName:
    """Puts each speaker's name at the "start" or the "end" of their text. The results of tools get none."""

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
        return [self._named(message) if self._needs_name(message) else message for message in messages]

    def get_logs(
        self, pre_transform_messages: list[MessageDict], post_transform_messages: list[MessageDict]
    ) -> tuple[str, bool]:
        changed = sum(old != new for old, new in zip(pre_transform_messages, post_transform_messages, strict=False))
        return f"Named the speaker in {changed} of {len(post_transform_messages)} messages.", changed > 0

    def _needs_name(self, message: MessageDict) -> bool:
        if not message.get("name") or is_call_result(message) or helpers.is_content_text_empty(message.get("content")):
            return False
        return helpers.should_transform_message(message, self._filter_dict, self._exclude_filter)

    def _named(self, message: MessageDict) -> MessageDict:
        label, text = self._format_string.format(name=message["name"]), content_text(message["content"])
        if self._position == "start":
            return message if self._deduplicate and text.startswith(label) else with_text_added(message, before=label)
        return message if self._deduplicate and text.endswith(label) else with_text_added(message, after=label)


class TextMessageCompressor:
    """Passes each text through `text_compressor`, once the history has `min_tokens`.

    A text is compressed once: the result is kept in `cache`, or else in memory.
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
        if not helpers.min_tokens_reached(messages, self._min_tokens):
            return list(messages)
        return [
            rewritten(message, self._compressed)
            if helpers.should_transform_message(message, self._filter_dict, self._exclude_filter)
            else message
            for message in messages
        ]

    def get_logs(
        self, pre_transform_messages: list[MessageDict], post_transform_messages: list[MessageDict]
    ) -> tuple[str, bool]:
        before, after = tokens_in(pre_transform_messages), tokens_in(post_transform_messages)
        return f"Compressed {before} tokens to {after}.", after < before

    def _compressed(self, text: str) -> str:
        if not text:
            return text
        compressor = type(self._text_compressor).__qualname__
        key = helpers.cache_key(text, compressor, self._compression_params)
        if stored := helpers.cache_content_get(self._cache, key):
            return str(stored[0])
        result = self._text_compressor.compress_text(text, **self._compression_params)
        shorter = result.get("compressed_prompt") if isinstance(result, Mapping) else None
        if not isinstance(shorter, str):
            raise MisuseError(f'{compressor}.compress_text must return {{"compressed_prompt": text}}.')
        helpers.cache_content_set(self._cache, key, shorter)
        return shorter
