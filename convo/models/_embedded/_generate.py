"""One reply from the embedded model."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal

from convo.models._embedded._store import MODEL, ensure_downloaded
from convo.models._embedded._support import POLL_SECONDS, holding, require_local
from convo.runtime._errors import ConfigError, ModelError

if TYPE_CHECKING:
    from convo.models._embedded._chat_format import ChatFormat
    from convo.models._embedded._engine import Engine

# Enough for a script, and stops a model that repeats itself within a minute on two cores.
DEFAULT_MAX_TOKENS = 512

_loading = threading.Lock()


class PromptTooLong(ModelError):
    """The messages leave no room for a reply in the model's window."""


@dataclass(frozen=True, slots=True)
class Generation:
    """A finished reply: its text, whether it ended by itself or reached the token limit, and its token counts."""

    text: str
    finish_reason: Literal["stop", "length"]
    prompt_tokens: int
    completion_tokens: int


def generate(
    model: str,
    messages: list[dict[str, str]],
    *,
    max_tokens: int | None,
    temperature: float,
    top_p: float | None,
    seed: int | None,
    stop: Sequence[str],
    on_text: Callable[[str], None] | None,
) -> Generation:
    """Generate one reply, blocking until it is complete. The model is downloaded and loaded on first use.

    Args:
        model: The model's name, which must be `MODEL`.
        messages: Dicts with `role` and text `content`.
        max_tokens: The most tokens in the reply, or None for `DEFAULT_MAX_TOKENS`.
        temperature: How random the reply is. 0 always picks the likeliest token.
        top_p: Sample only from the likeliest tokens that add up to this probability, or None for all.
        seed: Makes sampling repeatable.
        stop: The reply ends before the first of these strings.
        on_text: Called with each piece of the reply, on the caller's thread.

    Returns:
        The reply and its token counts.

    Raises:
        PromptTooLong: If the messages fill the model's context.
        concurrent.futures.CancelledError: If the chat is cancelled.
    """
    _check_settings(model, max_tokens, temperature, top_p)
    with holding(lambda: _loading.acquire(timeout=POLL_SECONDS), _loading.release):
        chat_format, engine = _load()

    prompt = chat_format.encode(messages)
    if len(prompt) >= chat_format.window:
        raise PromptTooLong(
            f"The embedded model's maximum context length is {chat_format.window} tokens, and the messages take "
            f"{len(prompt)}. Shorten them, or use a model with a longer context."
        )
    budget = min(max_tokens or DEFAULT_MAX_TOKENS, chat_format.window - len(prompt))
    stop_strings = StopStrings([stop] if isinstance(stop, str) else stop)
    text, completion_tokens = "", 0

    def counted(token_ids: Iterator[int]) -> Iterator[int]:
        nonlocal completion_tokens
        for token_id in token_ids:
            completion_tokens += 1
            yield token_id

    with closing(engine.stream(prompt, max_tokens=budget, temperature=temperature, top_p=top_p, seed=seed)) as stream:
        for piece in stop_strings.cut(chat_format.decode(counted(stream))):
            text += piece
            if on_text:
                on_text(piece)
    cut_short = completion_tokens == budget and not stop_strings.found
    return Generation(text, "length" if cut_short else "stop", len(prompt), completion_tokens)


class StopStrings:
    """Cuts streamed text at the first of `stops`, letting no part of it through. `found` says whether one came."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self.found = False

    def cut(self, pieces: Iterable[str]) -> Iterator[str]:
        """The text before the first stop string, in pieces that are never empty. Nothing past it is read."""
        held = ""
        for piece in pieces:
            held += piece
            if starts := [held.index(stop) for stop in self._stops if stop in held]:
                self.found = True
                held = held[: min(starts)]
                break
            if safe := self._safe_length(held):
                yield held[:safe]
                held = held[safe:]
        if held:
            yield held

    def _safe_length(self, text: str) -> int:
        """How much of the text cannot be the start of a stop string."""
        for start in range(len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                return start
        return len(text)


def _check_settings(model: str, max_tokens: int | None, temperature: float, top_p: float | None) -> None:
    if model != MODEL:
        raise ConfigError(
            f"The only embedded model is {MODEL!r}. To use {model!r}, serve it with an OpenAI-compatible server "
            "(such as Ollama, llama.cpp or vLLM), and give its base_url in place of api_type 'local'."
        )
    if max_tokens is not None and max_tokens < 1:
        raise ConfigError(f"max_tokens must be at least 1, not {max_tokens}.")
    if not temperature >= 0:
        raise ConfigError(f"temperature must be 0 or more, not {temperature}.")
    if top_p is not None and not 0 <= top_p <= 1:
        raise ConfigError(f"top_p must be from 0 to 1, not {top_p}.")


@cache
def _load() -> "tuple[ChatFormat, Engine]":
    require_local("ctranslate2", "jinja2", "tokenizers")
    from convo.models._embedded._chat_format import ChatFormat
    from convo.models._embedded._engine import Engine

    folder = ensure_downloaded()
    chat_format = ChatFormat(folder)
    return chat_format, Engine(folder, chat_format.end_tokens)
