"""Typed events, and their delivery to whoever listens. A listener that fails never breaks a chat."""

import inspect
import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

from convo.runtime._approval import Answerable, Approval, check_answer
from convo.runtime._chat import current_chat
from convo.runtime._errors import MisuseError
from convo.runtime._secrets import redact

# Marks a field that holds what people or models wrote. Callbacks and logs get those only on request.
_TEXT = {"text": True}
_NOT_DETAILS = ("agent", "replayed")


def _chat_id() -> int | None:
    chat = current_chat()
    return chat.id if chat else None


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened. `name` is the kind of event, as callbacks and logs give it.

    Args:
        agent: The agent that it happened to, or None for a model call outside any agent.
        chat_id: The chat that it happened in, if any. It is unique within this process.
        time: When, in seconds since 1970.
        replayed: Whether an earlier run of a durable program reported this already. Replayed steps give no events.
    """

    name: ClassVar[str]

    agent: Any
    chat_id: int | None = field(default_factory=_chat_id)
    time: float = field(default_factory=time.time)
    replayed: bool = False

    def details(self, *, include_text: bool = False) -> dict[str, Any]:
        """Every field but the agent, as plain data. What people or models wrote is left out unless `include_text`."""
        wanted = (each for each in fields(self) if include_text or not each.metadata.get("text"))
        names = (each.name for each in wanted if each.name not in _NOT_DETAILS and not each.name.startswith("_"))
        return {name: getattr(self, name) for name in names}

    def to_dict(self, *, include_text: bool = True) -> dict[str, Any]:
        """The whole event as new, plain data that any JSON encoder accepts, with keys struck out.

        A value that JSON cannot hold is converted:

        - A pydantic class becomes its JSON schema. An agent, a function or another class becomes its name.
        - A pydantic object, a dataclass or a plain object becomes its public attributes. One with a name such as
          `api_key` or `password` is struck out.
        - A Pillow image becomes a PNG data URL, and bytes become base64.
        - NaN or an infinity becomes None, and a tuple, a set or an array becomes a list.
        - A date or a time becomes ISO 8601 text, and an enum becomes its value.
        - Any other object becomes its `str()`, or `<<non-serializable: TYPE>>` if it cannot be read or contains itself.

        Args:
            include_text: Whether to include what people or models wrote.

        Returns:
            `event` (the kind), `agent` (its name, or None), and every other field under its own name.
        """
        from convo.runtime._plain_data import plain_data

        heading = {"event": self.name, "agent": getattr(self.agent, "name", None), "replayed": self.replayed}
        data: dict[str, Any] = plain_data(heading | self.details(include_text=include_text) | heading)
        return data


@dataclass(frozen=True, kw_only=True)
class ChatStarted(Event):
    """`agent` has begun a chat with the agent named `recipient`. `parent_id` is the chat around it, if any."""

    name = "chat_started"
    recipient: str
    parent_id: int | None
    _recipient: Any = field(default=None, repr=False)  # the agent itself


@dataclass(frozen=True, kw_only=True)
class ChatFinished(Event):
    """A chat is over.

    Args:
        stop_reason: Why, as in `ChatResult`. None if an exception ended it.
        total_tokens: What it used, its nested chats included.
        cost: The same, in dollars.
        error: The class of the exception that ended it, if one did.
        summary: As in `ChatResult`.
    """

    name = "chat_finished"
    stop_reason: str | None
    total_tokens: int
    cost: float
    error: str | None
    summary: Any = field(default=None, metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class MessageSent(Event):
    """`agent` has sent `message` to the agent named `recipient`."""

    name = "message_sent"
    recipient: str
    message: dict[str, Any] = field(metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class SpeakerChosen(Event):
    """`agent`, which runs a group, has given the turn to the member named `speaker`."""

    name = "speaker_chosen"
    speaker: str


@dataclass(frozen=True, kw_only=True)
class TokenDelta(Event):
    """`text` is the next piece of a reply that a model is writing."""

    name = "token_delta"
    text: str = field(metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class ReasoningDelta(Event):
    """`text` is the next piece of a model's reasoning, which is no part of its reply. Unless streamed, it is all."""

    name = "reasoning_delta"
    text: str = field(metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class ModelAttemptFailed(Event):
    """One try at `model` failed, for the reason in `cause`. Discard the deltas that it gave."""

    name = "model_attempt_failed"
    model: str
    cause: str


@dataclass(frozen=True, kw_only=True)
class ContextShortened(Event):
    """A request was too long for its model, and was cut from `messages_before` to `messages_after` messages."""

    name = "context_shortened"
    messages_before: int
    messages_after: int


@dataclass(frozen=True, kw_only=True)
class StepStarted(Event):
    """A model call, a run of code, a tool call or a question begins. Its `StepFinished` has the same `step_id`."""

    step_id: int


@dataclass(frozen=True, kw_only=True)
class StepFinished(Event):
    """A model call, a run of code, a tool call or a question is over.

    Args:
        step_id: The same as in its `StepStarted`.
        seconds: How long it took.
        error: The class of the exception that ended it, if one did. The result's fields then keep their defaults.
    """

    step_id: int
    seconds: float
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelCallStarted(StepStarted):
    """A model is about to be asked.

    Args:
        model: That of the first config entry. Another may be the one that answers.
        provider: Whose model that is.
        messages: What it is sent.
        options: The request's other settings.
    """

    name = "model_call_started"
    model: str
    provider: str
    messages: list[dict[str, Any]] = field(metadata=_TEXT)
    options: dict[str, Any] = field(default_factory=dict, metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class ModelCallFinished(StepFinished):
    """A model call is over, with all its retries and fallbacks.

    Args:
        model: The one that answered.
        provider: Whose model that is.
        prompt_tokens: The tokens that it read.
        completion_tokens: The tokens that it wrote.
        cached_tokens: Those of `prompt_tokens` that the server read from its prompt cache.
        cache_write_tokens: Those of `prompt_tokens` that the server wrote to that cache.
        reasoning_tokens: Those of `completion_tokens` that were reasoning, if the server says.
        cost: In dollars.
        cached: Whether the reply came from a cache.
        response: The reply, in OpenAI's form.
    """

    name = "model_call_finished"
    model: str
    provider: str
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float = 0
    cached: bool = False
    response: dict[str, Any] | None = field(default=None, metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class CodeRunStarted(StepStarted):
    """Blocks are about to run. `code` has the text of each, and `languages` the language of each."""

    name = "code_run_started"
    languages: list[str]
    code: list[str] = field(metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class CodeOutputDelta(Event):
    """Running code has printed something.

    Only the built-in executors give these, at most 20 times a second. Past `convo.limits.output_bytes`, one piece a
    second has the latest 2 KB, and says how much was left out.

    Args:
        step_id: The same as in its `CodeRunStarted`.
        text: The next piece, as it was written, with any control characters. Of a flood, only samples and the end come.
    """

    name = "code_output_delta"
    step_id: int
    text: str = field(metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class CodeRunFinished(StepFinished):
    """Blocks have run.

    convo compares the work folder's nearest 10,000 entries before and after the run, so `files` also lists one that
    something else wrote there meanwhile. A durable run stores `files` and `folder`.

    Args:
        exit_code: That of the last one.
        output: That of all.
        files: Up to 100 files that they made, changed or displayed, as paths from `folder`, oldest first. Scripts,
            links and hidden files are left out.
        folder: The absolute path of the work folder, or None if the executor has no `work_dir`.
    """

    name = "code_run_finished"
    exit_code: int | None = None
    output: str = field(default="", metadata=_TEXT)
    files: list[str] = field(default_factory=list, metadata=_TEXT)
    folder: str | None = field(default=None, metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class ToolCallStarted(StepStarted):
    """The function named `tool` is about to be called, with the `arguments` and `call_id` that the model gave."""

    name = "tool_call_started"
    tool: str
    arguments: Any = field(metadata=_TEXT)
    call_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class ToolCallFinished(StepFinished):
    """A call of `tool` is over. `output` is its result if it `succeeded`, and otherwise its error."""

    name = "tool_call_finished"
    tool: str
    succeeded: bool = False
    output: str = field(default="", metadata=_TEXT)


@dataclass(frozen=True, kw_only=True)
class QuestionAsked(StepStarted, Answerable):
    """A person is being asked something.

    Args:
        prompt: The question, as the console shows it.
        is_approval: Whether the answer decides if `tool_calls` or `code_blocks` run.
        tool_calls: The calls to approve, each with its `name` and its `arguments` as the model gave them.
        code_blocks: The code to approve, each block with its `language` and `code`.
        awaits_response: Whether the chat waits for `respond`, `approve` or `refuse`, as it does under
            `chat_events(answer_questions=True)`. Otherwise the `IOStream` or `get_human_input` gives the answer.
    """

    name = "question_asked"
    prompt: str = field(metadata=_TEXT)
    is_approval: bool = False
    tool_calls: list[dict[str, Any]] = field(default_factory=list, metadata=_TEXT)
    code_blocks: list[dict[str, str]] = field(default_factory=list, metadata=_TEXT)
    awaits_response: bool = False
    _approval: Approval | None = field(default=None, repr=False, compare=False)
    _respond: Callable[[str], bool] | None = field(default=None, repr=False, compare=False)

    def respond(self, text: str) -> None:
        """Answer with `text`, as if it were typed at the console. Any thread or task may call this, and it never waits.

        Raises:
            ValueError: The question does not await a response, or is over.
        """
        check_answer(text)
        if self._respond is None:
            raise MisuseError(
                "This question does not await a response. Pass answer_questions=True to chat_events, and respond to "
                "those whose awaits_response is true: an overridden get_human_input answers its own."
            )
        if not self._respond(text):
            raise MisuseError("This question is over: it has been answered, or its chat has ended.")


@dataclass(frozen=True, kw_only=True)
class QuestionAnswered(StepFinished):
    """A person has given `answer`, which is None if there was nobody to ask."""

    name = "question_answered"
    answer: str | None = field(default=None, metadata=_TEXT)


Listener = Callable[[Event], object]
Delta = TokenDelta | ReasoningDelta | CodeOutputDelta  # logs leave these out, since the whole text follows


_listeners: list[Listener] = []
_watchers: ContextVar[tuple[Listener, ...]] = ContextVar("convo_watchers", default=())
_in_detail = ContextVar("convo_watched_in_detail", default=False)
_streams = ContextVar("convo_watched_token_by_token", default=False)
_is_withheld = ContextVar("convo_is_withheld", default=False)
is_withheld = _is_withheld.get


def anyone_listening() -> bool:
    return bool(_listeners or _watchers.get())


def anyone_listening_in_detail() -> bool:
    """Whether the starts and ends of chats and of model calls are wanted too."""
    return bool(_listeners) or _in_detail.get()


def anyone_wants_tokens() -> bool:
    """Whether someone follows this very chat, and wants its replies token by token."""
    return _streams.get()


@contextmanager
def watching(listener: Listener, *, in_detail: bool = True, streams: bool = True) -> Iterator[None]:
    """Give `listener` the events of what runs inside, the replayed ones too.

    Args:
        listener: Takes each event.
        in_detail: Whether it wants the starts and ends of chats and of model calls.
        streams: Whether it wants replies token by token.
    """
    watchers = _watchers.set((*_watchers.get(), listener))
    detail, streaming = _in_detail.set(in_detail or _in_detail.get()), _streams.set(streams or _streams.get())
    try:
        yield
    finally:
        _streams.reset(streaming)
        _in_detail.reset(detail)
        _watchers.reset(watchers)


@contextmanager
def withholding() -> Iterator[None]:
    """Keep what models write from those who watch the chat, since a guardrail or a hook may yet replace it.

    A request is kept from them too: a retry, or a guardrail's own model, is shown the draft.
    """
    token = _is_withheld.set(True)
    try:
        yield
    finally:
        _is_withheld.reset(token)


def emit(event: Event) -> None:
    watched = event
    if is_withheld():
        if isinstance(event, TokenDelta | ReasoningDelta):
            return
        if isinstance(event, ModelCallFinished):
            watched = replace(event, response=None)
        elif isinstance(event, ModelCallStarted):
            watched = replace(event, messages=[])
    for listener in () if event.replayed else tuple(_listeners):
        _deliver(event, listener)
    for listener in _watchers.get():
        _deliver(watched, listener)


def _deliver(event: Event, listener: Listener) -> None:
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
    """Have a function called for every event in this process, on the thread where it happens.

    Args:
        callback: `f(agent, event_name, **details)`. An error in it is logged, and does not stop the chat.
        include_text: Whether `details` also has messages, code, arguments and output.

    Returns:
        A function that stops the calls.

    Example:
        ```python
        stop = convo.register_event_callback(lambda agent, event, **details: print(event, details))
        ```
    """
    if not callable(callback):
        raise TypeError(f"callback must be a function of (agent, event_name, **details), not {callback!r}.")
    if inspect.iscoroutinefunction(callback):
        warnings.warn("An async callback is never awaited. Use a plain function, or chat_events.", stacklevel=2)
    return subscribe(lambda event: callback(event.agent, event.name, **event.details(include_text=include_text)))
