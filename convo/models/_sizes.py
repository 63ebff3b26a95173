"""Measures requests and replies in tokens: for a budget beforehand, and for a server that does not count them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from convo.models._prices import context_window
from convo.models._structured import schema_class
from convo.models._tokens import USUAL_IMAGE_TOKENS, estimate_text
from convo.runtime._forecast import DEAREST_IMAGE_TOKENS, ORDINARY_IMAGE_TOKENS, CallSize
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
_LEAST_PER_IMAGE = 85
_MOST_IN_LOW_DETAIL = 3000  # gpt-4o-mini bills 2,833
_GENEROUS_PER_FILE = 5000
_UNKNOWN_CONTEXT_WINDOW = 2_000_000


class _MediaRates(NamedTuple):
    """The most tokens that a model bills for an image (None if unknown), one in low detail, and all files and audio."""

    image: int | None
    low_detail: int
    files: int


_NO_MEDIA = _MediaRates(0, 0, 0)


@lru_cache(maxsize=256)
def _media_rates(model: str) -> _MediaRates:
    window, name = context_window(model), model.lower()
    image = DEAREST_IMAGE_TOKENS if "4o-mini" in name else ORDINARY_IMAGE_TOKENS if window else None
    low_detail = _MOST_IN_LOW_DETAIL if "gpt-4o" in name else ORDINARY_IMAGE_TOKENS  # others may ignore the setting
    return _MediaRates(image, low_detail, window or _UNKNOWN_CONTEXT_WINDOW)


@dataclass(slots=True)
class _Contents:
    """What a model reads or writes."""

    texts: list[str] = field(default_factory=list)
    messages: int = 0
    images: int = 0
    low_detail: int = 0  # of those images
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
            image = part.get("image_url")
            self.low_detail += (image if isinstance(image, Mapping) else part).get("detail") == "low"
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


def call_size(messages: Sequence[MessageDict], options: Mapping[str, Any], model: str) -> CallSize:
    """The size of a request that sends `messages` to `model`, with an entry's request `options`."""
    settings = _prompt_settings(options)
    contents = _contents(messages, settings)
    characters, size = sum(map(len, contents.texts)), _byte_count(contents.texts)
    # A poor tokenizer spells other scripts out byte by byte.
    other_scripts = size - sum(len(text.encode("ascii", "ignore")) for text in contents.texts)
    generous_text = min(size, contents.estimate(per_image=0) * 3 // 2 + other_scripts)
    returned = _byte_count(_as_text(each[PROVIDER_FIELDS]) for each in messages if PROVIDER_FIELDS in each)
    framing = contents.messages * _MOST_PER_MESSAGE + (_MOST_TO_INTRODUCE_TOOLS if settings else 0)
    has_media = bool(contents.images or contents.other_media)
    rates = _media_rates(model) if has_media else _NO_MEDIA  # the price list is slow to load
    detailed = contents.images - contents.low_detail
    unrated = detailed if rates.image is None else 0
    rated_images = detailed * (rates.image or 0) + contents.low_detail * rates.low_detail
    generous_media = rated_images + unrated * ORDINARY_IMAGE_TOKENS + contents.other_media * _GENEROUS_PER_FILE
    choices = _largest(options, _CHOICE_COUNTS) or 1
    return CallSize(
        least=(characters + size) // 12 + contents.images * _LEAST_PER_IMAGE,
        generous=generous_text + (returned + framing) // 2 + generous_media,
        most=size + returned + framing + rated_images + (rates.files if contents.other_media else 0),
        unrated_images=unrated,
        has_media=has_media,
        reply_limit=_largest(options, _REPLY_LIMITS) * choices,
        choices=choices,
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
