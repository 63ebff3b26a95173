"""Measures requests and replies in tokens: for a budget beforehand, and for a server that does not count them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from convo.models._structured import schema_class
from convo.models._tokens import USUAL_IMAGE_TOKENS, estimate_text
from convo.runtime._forecast import CallSize
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict, called_functions, content_text

_REPLY_LIMITS = frozenset({
    "max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "max_new_tokens", "num_predict",
    "n_predict",
})  # fmt: skip
_CHOICE_COUNTS = frozenset({"n", "best_of", "candidate_count", "candidateCount", "num_return_sequences"})
_IN_PROMPT = frozenset({"tools", "functions", "response_format", "system", "instructions", "documents"})
_IMAGE_PARTS = ("image_url", "image", "input_image")

_USUAL_BETWEEN_MESSAGES = 4
_MOST_PER_MESSAGE = 16
_MOST_TO_INTRODUCE_TOOLS = 1000  # the instructions that a server puts around tools or a schema
_LEAST_PER_IMAGE, _GENEROUS_PER_IMAGE = 85, 5000
_MOST_PER_IMAGE = 50_000  # gpt-4o-mini bills up to 48,169


@dataclass(slots=True)
class _Contents:
    """What a model reads or writes."""

    texts: list[str] = field(default_factory=list)
    messages: int = 0
    images: int = 0
    other_media: int = 0

    def add_message(self, message: Mapping[str, Any]) -> None:
        responses = message.get("tool_responses") or ()
        for response in responses:
            self.add_message(response)
        if responses and message.get("role") == "tool":  # its content only repeats them
            return
        content = message.get("content")
        for part in content if isinstance(content, list) else [content]:
            self._add_part(part)
        calls = called_functions(message)
        self.messages += 1 + len(calls)
        self.texts += map(_as_text, calls)
        if name := message.get("name"):
            self.texts.append(str(name))

    def _add_part(self, part: Any) -> None:
        if not isinstance(part, Mapping) or "type" not in part:
            self.texts.append(content_text(part))
        elif part.get("type") in _IMAGE_PARTS:
            self.images += 1
        elif isinstance(text := part.get("text"), str):
            self.texts.append(text)
        else:
            self.other_media += 1

    def estimate(self, per_image: int = USUAL_IMAGE_TOKENS) -> int:
        return sum(map(estimate_text, self.texts)) + (self.images + self.other_media) * per_image


def estimate_prompt(messages: Iterable[MessageDict], options: Mapping[str, Any]) -> int:
    """The usual number of tokens in a request, with the tools and schema in its `options`."""
    contents = _contents(messages, _prompt_settings(options))
    return contents.estimate() + max(0, contents.messages - 1) * _USUAL_BETWEEN_MESSAGES


def estimate_reply(choices: Sequence[Mapping[str, Any]]) -> int:
    """The usual number of tokens in all the `choices` of a normalised response, with their reasoning."""
    reasoning = [each.get("reasoning") or "" for each in choices]
    return _contents((each["message"] for each in choices), reasoning).estimate()


def call_size(messages: Sequence[MessageDict], entry_options: Sequence[Mapping[str, Any]]) -> CallSize:
    """The size of a call that sends `messages` to any entry of a config list, given each one's request options."""
    settings = max(map(_prompt_settings, entry_options), key=_byte_count)
    contents = _contents(messages, settings)
    characters, size = sum(map(len, contents.texts)), _byte_count(contents.texts)
    media = contents.images + contents.other_media
    # A poor tokenizer spells other scripts out byte by byte.
    generous_text = min(size, contents.estimate(per_image=0) * 3 // 2 + size - characters)
    returned = _byte_count(_as_text(each[PROVIDER_FIELDS]) for each in messages if PROVIDER_FIELDS in each)
    framing = contents.messages * _MOST_PER_MESSAGE + (_MOST_TO_INTRODUCE_TOOLS if settings else 0)
    replies = [(_largest(each, _REPLY_LIMITS), _largest(each, _CHOICE_COUNTS) or 1) for each in entry_options]
    return CallSize(
        least=(characters + size) // 12 + contents.images * _LEAST_PER_IMAGE,
        generous=generous_text + (returned + framing) // 2 + media * _GENEROUS_PER_IMAGE,
        most=size + returned + framing + media * _MOST_PER_IMAGE,
        has_media=media > 0,
        is_bounded=not contents.other_media,
        reply_limit=max(limit * choices for limit, choices in replies),
        choices=max(choices for _, choices in replies),
    )


def _contents(messages: Iterable[MessageDict], texts: Iterable[str]) -> _Contents:
    contents = _Contents(list(texts))
    for message in messages:
        contents.add_message(message)
    return contents


def _settings(options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each setting, including those that are nested, as in `extra_body`."""
    for name, value in options.items():
        if isinstance(value, dict) and name not in _IN_PROMPT:
            yield from _settings(value)
        else:
            yield name, value


def _prompt_settings(options: Mapping[str, Any]) -> list[str]:
    return [_as_text(value) for name, value in _settings(options) if name in _IN_PROMPT]


def _largest(options: Mapping[str, Any], names: frozenset[str]) -> int:
    return max((as_count(value) for name, value in _settings(options) if name in names), default=0)


def as_count(value: Any) -> int:
    """`value` as a whole number, or 0 if it is negative or no number."""
    try:
        return 0 if isinstance(value, bool) else max(0, int(float(value)))
    except (TypeError, ValueError, OverflowError):
        return 0


def _as_text(value: Any) -> str:
    schema = schema_class(value)
    return json.dumps(schema.model_json_schema() if schema else value, ensure_ascii=False, default=str, skipkeys=True)


def _byte_count(texts: Iterable[str]) -> int:
    return sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts)
