"""Questions that a program answers through their `QuestionAsked` events, in place of the default `IOStream`."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeVar

from convo.runtime._drive import blocks_a_loop, call_method, cancelled, is_sync, seconds_between_looks, wait_for_signal
from convo.runtime._effects import Question
from convo.runtime._errors import Cancelled, MisuseError
from convo.runtime._gate import perform, within_budget

if TYPE_CHECKING:
    from concurrent.futures import Future

F = TypeVar("F", bound=Callable[..., Any])

_inbox: ContextVar["Inbox | None"] = ContextVar("convo_inbox", default=None)
_put_to_override: ContextVar[Question | None] = ContextVar("convo_question", default=None)
_default_inputs: set[CodeType] = set()


class Inbox:
    """The questions that wait for `QuestionAsked.respond`. Any thread or task may call its methods."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        self._lock = threading.Lock()
        self._waiting: set[Future[Any]] = set()
        self._is_closed = False
        self._is_cancelled = False

    def close(self) -> None:
        """Say that nobody is there, as closed input does: to the questions that wait, and to all later ones."""
        with self._lock:
            self._is_closed = True
            waiting = list(self._waiting)
        for answer in waiting:
            _settle(answer, None)

    def cancel(self) -> None:
        """Have the questions that wait, and all later ones, raise `Cancelled`."""
        self._is_cancelled = True
        self.close()

    async def _ask(self, question: Question, through: Callable[..., Awaitable[str | None]]) -> str | None:
        from concurrent.futures import Future

        # It exists before the event does, since a listener may respond at once.
        answer: Future[Any] = Future()
        with self._lock:
            self._waiting.add(answer)
            if self._is_closed:
                answer.set_result(None)
        try:
            respond = None if answer.done() else lambda text: _settle(answer, text)
            return await through(replace(question, respond=respond), partial(self._wait_for, answer))
        finally:
            _settle(answer, None)  # so that a late response is refused
            with self._lock:
                self._waiting.discard(answer)

    async def _wait_for(self, answer: "Future[Any]") -> str | None:
        if not answer.done() and blocks_a_loop() and threading.current_thread() is self._thread:
            raise MisuseError(
                "A sync call asked a question on the event loop that has to answer it, and would wait for ever. "
                "Use the a_ form of the call, such as a_get_human_input, in an async function."
            )
        while not (answer.done() or cancelled()):
            await wait_for_signal(answer, seconds_between_looks())
        if self._is_cancelled or not answer.done():
            raise Cancelled("This chat was cancelled.")
        text: str | None = answer.result()
        return text


@contextmanager
def answering(inbox: Inbox | None = None) -> Iterator[Inbox]:
    """Have the questions of what starts inside wait for `respond`.

    As with `watching`, a thread or task keeps this after the block. An overridden `get_human_input` answers its own.
    """
    token = _inbox.set(inbox := inbox or Inbox())
    try:
        yield inbox
    finally:
        _inbox.reset(token)


def is_answering() -> bool:
    return _inbox.get() is not None


def default_input(method: F) -> F:
    """Mark `get_human_input` or its twin as convo's own, so that an override or a patch can be told from it."""
    _default_inputs.add(method.__code__)
    return method


def has_default_input(agent: Any, name: str = "get_human_input") -> bool:
    return getattr(getattr(agent, name, None), "__code__", None) in _default_inputs


async def ask(question: Question, on_nobody: Callable[[], None]) -> str | None:
    """Put a question through the gate. `on_nobody` is called if it is really asked, and nobody is there."""
    agent, inbox = question.agent, _inbox.get()

    async def through_gate(question: Question, read: Callable[[], Awaitable[str | None]]) -> str | None:
        async def read_and_note() -> str | None:
            if (answer := await read()) is None:
                on_nobody()
            return answer

        return await perform(question, read_and_note)

    if inbox and has_default_input(agent) and (is_sync() or has_default_input(agent, "a_get_human_input")):
        return await inbox._ask(question, through_gate)
    return await through_gate(question, partial(_from_agent, question))


async def input_from_program(agent: Any, prompt: str) -> str:
    """What `get_human_input` does under `answering`, when a program's own code calls it, as an override may.

    It gives events of its own. As with the console, the journal does not see it.
    """
    inbox, outer = _inbox.get(), _put_to_override.get()
    question = replace(outer, prompt=prompt) if outer and outer.agent is agent else Question(agent, prompt)
    if inbox is None or (answer := await inbox._ask(question, within_budget)) is None:
        raise EOFError("There is nobody to ask.")
    return answer


async def _from_agent(question: Question) -> str | None:
    token = _put_to_override.set(question)
    try:
        return str(await call_method(question.agent, "get_human_input", question.prompt) or "")
    except EOFError:
        return None
    finally:
        _put_to_override.reset(token)


def _settle(answer: "Future[Any]", text: str | None) -> bool:
    """Whether this was the first answer."""
    from concurrent.futures import InvalidStateError

    try:
        answer.set_result(text)
    except InvalidStateError:
        return False
    return True
