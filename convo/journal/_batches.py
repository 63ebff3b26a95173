"""Lets the tasks of an event loop share their waits for a store.

Handing a call to a thread costs more than a sync or a Redis command does. So the calls of one turn of the loop go to
one thread together, and threads are used again. The busier the loop, the larger the batches, and a lone call waits for
no other. There is always a thread for a batch, so a store that hangs holds up no later one.
"""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Generic, TypeVar

from convo.runtime._drive import EngineThread, is_sync

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

Call = TypeVar("Call")
Result = TypeVar("Result")

_IDLE_SECONDS = 5.0

_Inbox = SimpleQueue[Callable[[], None]]
_idle_threads: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_threads.clear)


class Batches(Generic[Call, Result]):
    """`serve` blocks, and gives a result or an exception for each of up to `most` calls. If it raises, all fail."""

    def __init__(self, serve: Callable[[Sequence[Call]], Sequence[Result | Exception]], most: int) -> None:
        self._serve = serve
        self._most = most
        self._gathering = threading.local()

    async def ask(self, call: Call) -> Result:
        """Served after this begins, and even if it is cancelled. Under the sync driver it is served on this thread."""
        if is_sync():
            (outcome,) = self._serve([call])
        else:
            outcome = await self._join(call)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _join(self, call: Call) -> "Future[Result | Exception]":
        import asyncio

        loop = asyncio.get_running_loop()
        batch = getattr(self._gathering, "batch", None)
        if not batch or len(batch) == self._most or batch[0][1].get_loop() is not loop:
            batch = self._gathering.batch = []
            loop.call_soon(self._send, loop, batch)
        batch.append((call, future := loop.create_future()))
        return future

    def _send(self, loop: "AbstractEventLoop", batch: "list[tuple[Call, Future[Result | Exception]]]") -> None:
        calls, futures = zip(*batch, strict=True)
        batch.clear()

        def serve() -> None:
            try:
                outcomes = self._serve(calls)
            except Exception as error:
                outcomes = [error] * len(calls)
            with suppress(RuntimeError):  # the loop has closed since
                loop.call_soon_threadsafe(settle, futures, outcomes)

        try:
            _on_a_spare_thread(serve)
        except RuntimeError as error:  # the system has no more threads
            settle(futures, [error] * len(calls))


def settle(futures: "Sequence[Future[Result]]", outcomes: Sequence[Result]) -> None:
    """Give each future its outcome, unless it has been cancelled."""
    for future, outcome in zip(futures, outcomes, strict=True):
        if not future.done():
            future.set_result(outcome)


def _on_a_spare_thread(work: Callable[[], None]) -> None:
    try:
        inbox = _idle_threads.pop()
    except IndexError:
        inbox = SimpleQueue()
        EngineThread(target=partial(_work_until_idle, inbox), name="convo-store", daemon=True).start()
    inbox.put(work)


def _work_until_idle(inbox: _Inbox) -> None:
    while True:
        try:
            work = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # it has just been taken, so work is on its way
                _idle_threads.remove(inbox)
                return
        else:
            work()
            del work
            _idle_threads.append(inbox)
