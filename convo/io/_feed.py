"""A chat that runs beside its reader: its start, its events, its questions and its end.

The reader's side is written once, as coroutines, for the sync and the async responses to drive.
"""

import atexit
import contextvars
import logging
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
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
from convo.runtime._asking import Inbox, answering, input_from_program, is_answering
from convo.runtime._context import ContextVariables
from convo.runtime._drive import (
    cancelled,
    run_async_later,
    run_blocking,
    run_sync,
    seconds_between_looks,
    wait_for_signal,
)
from convo.runtime._errors import Cancelled, MisuseError
from convo.runtime._exits import final_error
from convo.runtime._gate import current_recorder, pace
from convo.runtime._jobs import current_worker
from convo.runtime._secrets import redact
from convo.runtime._workers import start_job

_PART_OF_TRANSCRIPT = (events.MessageSent, events.SpeakerChosen, events.TokenDelta)


class Outcome(NamedTuple):
    result: Any  # a ChatResult
    last_speaker: str
    context_variables: ContextVariables
    output: Callable[[], Any]  # it raises if the chat gave none


class _Ended:
    """Stands for the closing events."""


class Feed:
    """A chat that is run, with the budgets and the journal of this moment, once it is started.

    Args:
        chat: The work.
        after: The feed before it in a list of chats, whose failure is also this one's.
        queue: Stands for the history that it uses.
        takes_turns: Whether it first waits for the last feed that was started in that queue.
    """

    def __init__(
        self,
        chat: Callable[[], Coroutine[Any, Any, Outcome]],
        after: "Feed | None" = None,
        *,
        queue: Hashable = None,
        takes_turns: bool = False,
    ) -> None:
        self._chat = chat
        self._after = after
        self._queue, self._takes_turns = queue, takes_turns
        self._ahead: Feed | None = None
        self._context = contextvars.copy_context()
        self._is_nested = is_answering()  # then whoever reads the outer chat hears the questions, and answers them
        self._lock = threading.RLock()  # the garbage collector may cancel a run at any moment
        self._waiters: list[tuple[Callable[[], object], Future[None]]] = []
        self._events: deque[events.Event | BaseEvent | _Ended] = deque()  # each is translated when it is read
        self._questions: dict[int, events.QuestionAsked] = {}
        self._translate = Translator()
        self._inbox = Inbox()
        self._give_up = threading.Event()
        self._task: Any = None
        self._reader: object = None  # the thread or task that is looping over the events
        self._is_paced = self._wants_more = self._error_is_unseen = self._is_abandoned = False
        self._ending: Outcome | BaseException | None = None
        self.has_started = False

    # The chat's side

    def start_thread(self, *, paced: bool = False) -> None:
        current_recorder()  # so that the run which CONVO_RUN names closes after `_finish_at_exit`
        _wait_at_exit()
        self._context.run(self._start, paced, partial(start_job, self._run_in_thread, self._give_up))

    def start_task(self, *, paced: bool = False) -> None:
        import asyncio

        self._task = self._context.run(self._start, paced, lambda: asyncio.create_task(run_async_later(self._run)))
        self._task.add_done_callback(lambda _: self._end(_cancellation()))  # if it was cancelled before it began

    def cancel(self) -> None:
        if self._has_ended():
            return
        self._give_up.set()
        self._inbox.cancel()
        if self._task is not None and not self._task.done():
            with suppress(RuntimeError):  # its loop has closed
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        if not self.has_started:
            self.has_started = True
            self._end(_cancellation())
        self._change(lambda: None)

    def _start(self, paced: bool, launch: Callable[[], Any]) -> Any:
        """The thread or task keeps the settings that it is launched with."""
        self.has_started, self._is_paced = True, paced
        with _starting:
            _unfinished.add(self)
            if self._queue is not None and self._queue not in _queues_held.get():  # or it would wait for its own caller
                self._ahead = _last_in_queue.get(self._queue) if self._takes_turns else None
                _last_in_queue[self._queue] = self
        _queues_held.set((*_queues_held.get(), self._queue))
        if paced:
            pace.set(self._wait_for_reader)
        if (journal := current_recorder()) is not None and journal.parks:
            self._inbox.close()
        stream = _PrintsAsEvents(self._put, IOStream.get_default())
        questions = nullcontext() if self._is_nested else answering(self._inbox)
        with questions, events.watching(self._hear, in_detail=False, streams=False), IOStream.set_default(stream):
            return launch()

    def _run_in_thread(self) -> None:
        with suppress(BaseException):  # the reader gets it
            run_sync(self._run())

    async def _run(self) -> None:
        try:
            if self._ahead is not None:
                await self._ahead._wait_until(self._ahead._has_ended, on_cancel=self.cancel)
                self._ahead = None
            if self._after is not None:
                await self._after._wait_until(self._after._has_ended, on_cancel=self.cancel)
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
        if isinstance(event, events.QuestionAsked) and event.awaits_response and not self._is_nested:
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
                self._events.append(_Ended())
                self._ending, self._error_is_unseen = ending, not isinstance(ending, Outcome | Cancelled)

        self._change(note)
        with _starting:
            _unfinished.discard(self)
            if _last_in_queue.get(self._queue) is self:
                del _last_in_queue[self._queue]
        self._log_unseen_error()

    async def _wait_for_reader(self) -> None:
        await self._wait_until(
            lambda: (self._wants_more and not self._events) or not self._is_paced or self._give_up.is_set()
        )
        if self._give_up.is_set():
            raise _cancellation()

    # The reader's side

    def abandon(self) -> None:
        """Say that nothing will read this feed again. The chat goes on, with nobody to answer its questions."""
        self._is_abandoned = True
        if not self._has_ended():
            self._inbox.close()
        self._log_unseen_error()

    def _log_unseen_error(self) -> None:
        if self._is_abandoned and self._error_is_unseen:
            self._error_is_unseen = False
            logging.getLogger("convo").error("A run failed, and nothing read it: %s", redact(repr(self._ending)))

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
                if isinstance(event, events.Event | _Ended):
                    made = _closing_events(self._ending) if isinstance(event, _Ended) else self._translate(event)
                    self._events.extendleft(reversed(made))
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
            waiters, self._waiters, ready = self._waiters, [], []
            for condition, signal in waiters:
                if condition():
                    ready.append(signal)
                else:
                    self._waiters.append((condition, signal))
        for signal in ready:
            signal.set_result(None)

    async def _wait_until(self, condition: Callable[[], object], on_cancel: Callable[[], None] | None = None) -> None:
        """If the waiter's own chat is cancelled meanwhile, so is this one, unless `on_cancel` says what to do."""
        signal: Future[None] | None = None
        while True:
            with self._lock:
                if condition():
                    return
                if signal is None or signal.done():
                    self._waiters.append((condition, signal := Future()))
            if cancelled():
                (on_cancel or self.cancel)()
                raise _cancellation()
            await wait_for_signal(signal, seconds_between_looks())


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


def _closing_events(ending: Outcome | BaseException | None) -> list[BaseEvent]:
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


_starting = threading.RLock()
_unfinished: set[Feed] = set()  # a loop holds its tasks only weakly
_last_in_queue: dict[Hashable, Feed] = {}
_queues_held: contextvars.ContextVar[tuple[Hashable, ...]] = contextvars.ContextVar("convo_queues", default=())


@cache
def _wait_at_exit() -> None:
    atexit.register(_finish_at_exit)


def _finish_at_exit() -> None:
    """A run goes on although nothing reads it, unless the program has failed. Nobody is left to answer questions."""
    for feed in [each for each in list(_unfinished) if each._task is None]:
        if final_error() is None and not feed._is_paced and not feed._give_up.is_set():
            feed._inbox.close()
            run_sync(feed._wait_until(feed._has_ended))
