"""Typed events, and their delivery to whoever listens. A listener that fails never breaks a chat."""

import inspect
import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from convo.runtime._chat import current_chat
from convo.runtime._secrets import redact

# Marks a field that holds what people or models wrote. Callbacks and logs get those only on request.
_TEXT = {"text": True}
_NOT_DETAILS = ("agent", "replayed", "_recipient")


def _chat_id() -> int | None:
    chat = current_chat()
    return chat.id if chat else None


@dataclass(frozen=True, kw_only=True)
class Event:
    name: ClassVar[str]

    agent: Any
    chat_id: int | None = field(default_factory=_chat_id)
    time: float = field(default_factory=time.time)
    # True if an earlier run of a durable program already reported this. Its effects give no events at all.
    replayed: bool = False

    def details(self, *, include_text: bool = False) -> dict[str, Any]:
        """Every field but the agent, as plain data."""
        wanted = (each for each in fields(self) if include_text or not each.metadata.get("text"))
        return {each.name: getattr(self, each.name) for each in wanted if each.name not in _NOT_DETAILS}


@dataclass(frozen=True, kw_only=True)
class ChatStarted(Event):
    name = "chat_started"
    recipient: str
    parent_id: int | None
    _recipient: Any = field(default=None, repr=False)  # the agent itself


@dataclass(frozen=True, kw_only=True)
class ChatFinished(Event):
    name = "chat_finished"
    stop_reason: str | None
    total_tokens: int
    cost: float
    error: str | None
    summary: Any = field(default=None, metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class MessageSent(Event):
    name = "message_sent"
    recipient: str
    message: dict[str, Any] = field(metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class TokenDelta(Event):
    name = "token_delta"
    text: str = field(metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class ModelAttemptFailed(Event):
    """One try at one config entry failed. Tokens that it had streamed are void."""

    name = "model_attempt_failed"
    model: str
    cause: str


@dataclass(frozen=True, kw_only=True)
class ContextShortened(Event):
    name = "context_shortened"
    messages_before: int
    messages_after: int


@dataclass(frozen=True, kw_only=True)
class StepStarted(Event):
    """An effect begins. Its `StepFinished` has the same `step_id`."""

    step_id: int


@dataclass(frozen=True, kw_only=True)
class StepFinished(Event):
    """An effect is over. `error` names the exception, if one ended it; the result's fields then keep their defaults."""

    step_id: int
    seconds: float
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelCallStarted(StepStarted):
    name = "model_call_started"
    model: str
    provider: str
    messages: list[dict[str, Any]] = field(metadata=_TEXT)
    options: dict[str, Any] = field(default_factory=dict, metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class ModelCallFinished(StepFinished):
    name = "model_call_finished"
    model: str
    provider: str
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0
    cached: bool = False
    response: dict[str, Any] | None = field(default=None, metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class CodeRunStarted(StepStarted):
    name = "code_run_started"
    languages: list[str]
    code: list[str] = field(metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class CodeRunFinished(StepFinished):
    name = "code_run_finished"
    exit_code: int | None = None
    output: str = field(default="", metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class ToolCallStarted(StepStarted):
    name = "tool_call_started"
    tool: str
    arguments: Any = field(metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class ToolCallFinished(StepFinished):
    name = "tool_call_finished"
    tool: str
    succeeded: bool = False
    output: str = field(default="", metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class QuestionAsked(StepStarted):
    name = "question_asked"
    prompt: str = field(metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class QuestionAnswered(StepFinished):
    name = "question_answered"
    answer: str | None = field(default=None, metadata=_TEXT)


Listener = Callable[[Event], object]

_listeners: list[Listener] = []
_watchers: ContextVar[tuple[Listener, ...]] = ContextVar("convo_watchers", default=())


def anyone_listening() -> bool:
    return bool(_listeners or _watchers.get())


def is_watched() -> bool:
    """Whether someone follows this very chat, and so wants its replies token by token."""
    return bool(_watchers.get())


@contextmanager
def watching(listener: Listener) -> Iterator[None]:
    """Give `listener` the events of what runs inside, the replayed ones too."""
    token = _watchers.set((*_watchers.get(), listener))
    try:
        yield
    finally:
        _watchers.reset(token)


def emit(event: Event) -> None:
    for listener in _watchers.get() if event.replayed else (*_listeners, *_watchers.get()):
        try:
            listener(event)
        except Exception as error:
            logging.getLogger("convo").warning("An event callback failed on %s: %s", event.name, redact(repr(error)))


def subscribe(listener: Listener) -> Callable[[], None]:
    """Give `listener` every new event in this process, on the thread and in the context where it happens."""
    _listeners.append(listener)

    def unsubscribe() -> None:
        if listener in _listeners:
            _listeners.remove(listener)

    return unsubscribe


def register_event_callback(callback: Callable[..., object], *, include_text: bool = False) -> Callable[[], None]:
    """Call `callback(agent, event_name, **details)` for every event. Returns a function that stops the calls.

    Messages, code, arguments and output are left out of `details` unless `include_text` is true.
    """
    if not callable(callback):
        raise TypeError(f"callback must be a function of (agent, event_name, **details), not {callback!r}.")
    if inspect.iscoroutinefunction(callback):
        warnings.warn("An async callback is never awaited. Use a plain function, or chat_events.", stacklevel=2)
    return subscribe(lambda event: callback(event.agent, event.name, **event.details(include_text=include_text)))
