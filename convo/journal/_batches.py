"""Lets the tasks of an event loop share their waits for a store.

Handing a call to a thread costs more than a sync or a Redis command does. So the calls of one turn of the loop go to
one thread together, and threads are used again. The busier the loop, the larger the batches.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from convo.runtime._drive import is_sync
from convo.runtime._workers import on_a_spare_thread

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

Call = TypeVar("Call")
Result = TypeVar("Result")


@dataclass
class _Line:
    """The calls of one loop that have not been sent yet."""

    loop: "AbstractEventLoop"
    waiting: "list[tuple[Any, Future[Any]]]" = field(default_factory=list)
    batches_out: int = 0


class Batches(Generic[Call, Result]):
    """Serves calls together.

    Args:
        serve: Blocks, and gives a result or an exception for each call. If it raises, they all fail.
        most: How many calls it is given at once.
        take_turns: Whether calls wait while a batch is out, unless they fill another. That suits a store in which many
            calls take no longer than one.
    """

    def __init__(
        self, serve: Callable[[Sequence[Call]], Sequence[Result | Exception]], most: int, *, take_turns: bool = False
    ) -> None:
        self._serve = serve
        self._most = most
        self._take_turns = take_turns
        self._of_thread = threading.local()

    async def ask(self, call: Call) -> Result:
        """Cancelling this does not take the call back. Under the sync driver it is served alone, on this thread."""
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
        if (line := getattr(self._of_thread, "line", None)) is None or line.loop is not loop:
            line = self._of_thread.line = _Line(loop)
        line.waiting.append((call, future := loop.create_future()))
        if len(line.waiting) == self._most:
            self._send(line)
        elif len(line.waiting) == 1 and not (self._take_turns and line.batches_out):
            loop.call_soon(self._send, line)
        return future

    def _send(self, line: _Line) -> None:
        if not line.waiting:
            return
        calls, futures = zip(*line.waiting, strict=True)
        line.waiting.clear()
        line.batches_out += 1

        def serve() -> None:
            try:
                outcomes = self._serve(calls)
            except Exception as error:
                outcomes = [error] * len(calls)
            with suppress(RuntimeError):  # the loop has closed since
                line.loop.call_soon_threadsafe(finish, outcomes)

        def finish(outcomes: Sequence[Result | Exception]) -> None:
            line.batches_out -= 1
            settle(futures, outcomes)
            line.loop.call_soon(self._send, line)  # after the tasks just woken, which may have more

        try:
            on_a_spare_thread(serve)
        except RuntimeError as error:  # the system has no more threads
            finish([error] * len(calls))


def settle(futures: "Sequence[Future[Result]]", outcomes: Sequence[Result]) -> None:
    """Give each future its outcome, unless it has been cancelled."""
    for future, outcome in zip(futures, outcomes, strict=True):
        if not future.done():
            future.set_result(outcome)
