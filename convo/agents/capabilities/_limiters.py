"""The transforms that shorten a history. A call and its results stay or go together, and the latest always stay."""

import bisect
import itertools
from collections.abc import Mapping
from typing import Any

from convo.agents.capabilities._helpers import should_transform_message
from convo.agents.capabilities._texts import rewritten, texts_in, tokens_in
from convo.models._fitting import turns_of
from convo.models._tokens import DEFAULT_MODEL, count_text, first_tokens
from convo.runtime._errors import ConfigError
from convo.runtime._messages import MessageDict


class MessageHistoryLimiter:
    """Keeps the latest `max_messages`. With `keep_first_message`, the first message is one of them."""

    def __init__(self, max_messages: int | None = None, keep_first_message: bool = False) -> None:
        self._max_messages = checked_count("max_messages", max_messages, least=1)
        self._keep_first_message = keep_first_message

    def apply_transform(self, messages: list[MessageDict]) -> list[MessageDict]:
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
        before, after = len(pre_transform_messages), len(post_transform_messages)
        return f"Kept {after} of {before} messages.", after < before


class MessageTokenLimiter:
    """Cuts the end off each long message, then drops the oldest until `max_tokens` of text are left.

    It does nothing to a history of fewer than `min_tokens`. A message that matches `filter_dict` is never cut; with
    `exclude_filter=False`, only such a message is.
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
