"""A chat that runs beside its reader: its start, its events, its questions and its end.

The reader's side is written once, as coroutines, for the sync and the async responses to drive.
"""

import atexit
import logging
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from convo.events._translation import TRANSLATED, Translator
from convo.events.agent_events import ErrorEvent, RunCompletionEvent, TerminationEvent
from convo.events.base_event import BaseEvent
from convo.events.print_event import PrintEvent
from convo.io._transcript import WithoutTranscript, is_set_silent
from convo.io.base import IOStream
from convo.runtime import _events as events
from convo.runtime._asking import Inbox, answering, input_from_program
from convo.runtime._context import ContextVariables
from convo.runtime._drive import run_async, run_blocking, run_sync, start_thread, wait_for_signal
from convo.runtime._errors import Cancelled, MisuseError
from convo.runtime._exits import final_error
from convo.runtime._gate import current_recorder, pace
from convo.runtime._jobs import current_worker
from convo.runtime._secrets import redact

_LONGEST_WAIT = 3600.0  # after which a waiter just waits again
_PART_OF_TRANSCRIPT = (events.MessageSent, events.SpeakerChosen, events.TokenDelta)


class Outcome(NamedTuple):
    result: Any  # a ChatResult
    last_speaker: str
    context_variables: ContextVariables
    output: Callable[[], Any]  # it raises if the chat gave none


class Feed:
    """`chat` is run once `start_thread` or `start_task` is called. `after` is the feed whose end it waits for."""

    def __init__(self, chat: Callable[[], Coroutine[Any, Any, Outcome]], after: "Feed | None" = None) -> None:
        self._chat = chat
        self._after = after
        self._lock = threading.Lock()
        self._waiters: list[tuple[Callable[[], object], Future[None]]] = []
        self._events: deque[events.Event | BaseEvent] = deque()
        self._questions: dict[int, events.QuestionAsked] = {}
        self._translate = Translator()
        self._inbox = Inbox()
        self._give_up = threading.Event()
        self._task: Any = None
        self._reader: object = None  # the thread or task that is looping over the events
        self._is_paced = self._wants_more = self._error_is_unseen = False
        self._ending: Outcome | BaseException | None = None
        self.has_started = False

    def __del__(self) -> None:
        if self._error_is_unseen:
            logging.getLogger("convo").error("A run failed, and nothing read it: %s", redact(repr(self._ending)))

    # The chat's side

    def start_thread(self, *, paced: bool = False) -> None:
        current_recorder()  # so that the run which CONVO_RUN names closes after `_finish_at_exit`
        _wait_at_exit()
        _unfinished.add(self)
        with self._starting(paced):
            start_thread(lambda: run_sync(self._run()), self._give_up, as_new_job=True)

    def start_task(self, *, paced: bool = False) -> None:
        import asyncio

        _unfinished.add(self)  # a loop holds its tasks only weakly
        with self._starting(paced):
            self._task = asyncio.create_task(_run_in_task(self._run))
        self._task.add_done_callback(lambda _: self._end(_cancellation()))  # if it was cancelled before it began

    def cancel(self) -> None:
        self._give_up.set()
        self._inbox.cancel()
        if self._task is not None and not self._task.done():
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        if not self.has_started:
            self.has_started = True
            self._end(_cancellation())
        self._change(lambda: None)

    @contextmanager
    def _starting(self, paced: bool) -> Iterator[None]:
        """The thread or task that starts inside keeps these settings."""
        self.has_started, self._is_paced = True, paced
        with ExitStack() as stack:
            self._inbox = stack.enter_context(answering())
            stack.enter_context(events.watching(self._hear, wants_deltas=False))
            stack.enter_context(IOStream.set_default(_PrintsAsEvents(self._put, IOStream.get_default())))
            if paced:
                stack.callback(pace.reset, pace.set(self._wait_for_reader))
            yield

    async def _run(self) -> None:
        try:
            if self._after is not None:
                await self._after._wait_until(self._after._has_ended)
                self._after._result()
            self._end(await self._chat())
        except Exception as error:
            self._end(error)
        except BaseException as error:
            self._end(_cancellation() if self._task is not None and self._task.cancelling() else error)
            raise

    def _hear(self, event: events.Event) -> None:
        if not isinstance(event, TRANSLATED) or (isinstance(event, _PART_OF_TRANSCRIPT) and is_set_silent(event.agent)):
            return
        if isinstance(event, events.QuestionAsked) and event.awaits_response:
            self._questions[event.step_id] = event = self._noting_the_answer(event)
        elif isinstance(event, events.QuestionAnswered):
            self._questions.pop(event.step_id, None)
        self._put(event)

    def _noting_the_answer(self, question: events.QuestionAsked) -> events.QuestionAsked:
        """The chat reports an answer only once it has woken, and by then the console might have been asked too."""
        respond = question._respond

        def respond_and_note(text: str) -> bool:
            self._questions.pop(question.step_id, None)
            return bool(respond and respond(text))

        return replace(question, _respond=respond_and_note)

    def _put(self, event: events.Event | BaseEvent) -> None:
        self._change(partial(self._events.append, event))

    def _end(self, ending: Outcome | BaseException) -> None:
        def note() -> None:
            if self._ending is None:
                self._events.extend(_closing_events(ending))
                self._ending, self._error_is_unseen = ending, not isinstance(ending, Outcome | Cancelled)

        self._change(note)
        _unfinished.discard(self)

    async def _wait_for_reader(self) -> None:
        await self._wait_until(
            lambda: (self._wants_more and not self._events) or not self._is_paced or self._give_up.is_set()
        )
        if self._give_up.is_set():
            raise _cancellation()

    # The reader's side

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around a loop over the events. Ctrl-C, or the cancellation of the reader's task, cancels the chat."""
        before, self._reader = self._reader, current_worker()
        try:
            with self._cancelling_if_interrupted():
                yield
        finally:
            self._change(partial(setattr, self, "_reader", before))

    async def next_event(self) -> BaseEvent | None:
        """None after the last. If the chat failed, that raises instead."""
        while True:
            if not self._events and self._ending is None:
                await self._let_earlier_finish()
                self._change(partial(setattr, self, "_wants_more", True))
                await self._wait_until(lambda: self._events or self._has_ended())
            with self._lock:
                self._wants_more = False
                event = self._events.popleft() if self._events else None
                if isinstance(event, events.Event):
                    self._events.extendleft(reversed(self._translate(event)))
                    continue
            if event is None:
                self._result()
            return event

    async def outcome(self) -> Outcome:
        """Wait for the end. Questions go to the console, unless another thread or task is reading the events."""
        worker = current_worker()
        with self._cancelling_if_interrupted():
            await self._let_earlier_finish()
            self._change(partial(setattr, self, "_is_paced", False))
            while self._ending is None:
                await self._wait_until(lambda: self._ending or (self._questions and self._reader in (None, worker)))
                await self.ask_at_console()
        return self._result()

    async def ask_at_console(self) -> None:
        """Ask the question that has waited longest, if any still waits."""
        if (step := next(iter(list(self._questions)), None)) is None or not (asked := self._questions.pop(step, None)):
            return
        try:
            answer = await run_blocking(partial(IOStream.get_default().input, asked.prompt))
        except EOFError:
            self._inbox.close()
        except BaseException:
            self.cancel()
            raise
        else:
            with suppress(MisuseError):  # it was answered or cancelled meanwhile
                asked.respond(str(answer or ""))

    async def _let_earlier_finish(self) -> None:
        if self._after is not None:
            with suppress(Exception):  # this chat fails with the same error
                await self._after.outcome()

    @contextmanager
    def _cancelling_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except (Exception, GeneratorExit):
            raise
        except BaseException:
            self.cancel()
            raise

    def _has_ended(self) -> bool:
        return self._ending is not None

    def _result(self) -> Outcome:
        if isinstance(self._ending, Outcome):
            return self._ending
        self._error_is_unseen = False
        raise self._ending or _cancellation()

    # Both sides

    def _change(self, action: Callable[[], object]) -> None:
        """Change the state, and wake only those who were waiting for that."""
        with self._lock:
            action()
            ready = [waiter for waiter in self._waiters if waiter[0]()]
            for waiter in ready:
                self._waiters.remove(waiter)
        for _, signal in ready:
            signal.set_result(None)

    async def _wait_until(self, condition: Callable[[], object]) -> None:
        while True:
            with self._lock:
                if condition():
                    return
                signal: Future[None] = Future()
                self._waiters.append((condition, signal))
            await wait_for_signal(signal, _LONGEST_WAIT)


class _PrintsAsEvents(WithoutTranscript):
    """The `IOStream` inside a run."""

    def __init__(self, put: Callable[[BaseEvent], None], outer: Any) -> None:
        self._put = put
        self._outer = outer

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        self._put(PrintEvent(objects=list(map(str, objects)), sep=sep, end=end))

    def send(self, event: BaseEvent) -> None:
        self._put(event)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        if password:  # an answer to an event is in the next event
            return str(self._outer.input(prompt, password=True))
        return run_sync(input_from_program(None, prompt))


async def _run_in_task(run: Callable[[], Coroutine[Any, Any, None]]) -> None:
    await run_async(run())


def _closing_events(ending: Outcome | BaseException) -> list[BaseEvent]:
    if not isinstance(ending, Outcome):
        return [ErrorEvent(error=ending)]
    result = ending.result
    fields = {"last_speaker": ending.last_speaker, "context_variables": ending.context_variables}
    return [
        TerminationEvent(termination_reason=result.stop_reason),
        RunCompletionEvent(summary=result.summary, history=result.chat_history, cost=result.cost, **fields),
    ]


def _cancellation() -> Cancelled:
    return Cancelled("This run was cancelled, as by leaving its loop early, so it has no result.")


_unfinished: set[Feed] = set()


@cache
def _wait_at_exit() -> None:
    atexit.register(_finish_at_exit)


def _finish_at_exit() -> None:
    """A run goes on although nothing reads it, unless the program has failed. Nobody is left to answer questions."""
    for feed in [each for each in list(_unfinished) if each._task is None]:
        if final_error() is None and not feed._is_paced and not feed._give_up.is_set():
            feed._inbox.close()
            run_sync(feed._wait_until(feed._has_ended))
