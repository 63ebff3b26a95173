"""A chat, as an iterator over its events."""

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import wait
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar

from convo.runtime._asking import Inbox, answering
from convo.runtime._drive import CLEAN_UP_SECONDS, run_async_later, run_sync, start_thread
from convo.runtime._errors import MisuseError
from convo.runtime._events import Event, watching

T = TypeVar("T")


class ChatEvents(Generic[T]):
    """The chat starts when the loop does: in a thread under `for`, and in a task under `async for`."""

    def __init__(self, chat: Callable[[], Coroutine[Any, Any, T]], *, answer_questions: bool = False) -> None:
        self._chat = chat
        self._answer_questions = answer_questions
        self._started = False
        self._result: T | None = None

    @property
    def result(self) -> T:
        if self._result is None:
            raise MisuseError("This chat has not finished. Loop over all of its events first.")
        return self._result

    def __iter__(self) -> Generator[Event, None, None]:
        self._start_once()
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        give_up = threading.Event()
        with watching(events.put), self._inbox() as inbox:
            chat = start_thread(lambda: run_sync(self._chat()), give_up)
        chat.add_done_callback(lambda _: events.put(None))
        try:
            while (event := events.get()) is not None:
                yield event
            self._result = chat.result()
        finally:
            give_up.set()
            inbox.cancel()
            wait([chat], CLEAN_UP_SECONDS)

    async def __aiter__(self) -> AsyncGenerator[Event, None]:
        self._start_once()
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def put(event: Event | None) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)  # tools and local models report from threads

        with watching(put), self._inbox() as inbox:
            chat = asyncio.create_task(run_async_later(self._chat))
        chat.add_done_callback(lambda _: put(None))
        try:
            while (event := await events.get()) is not None:
                yield event
            self._result = chat.result()
        finally:
            chat.cancel()
            inbox.cancel()
            await asyncio.gather(chat, return_exceptions=True)

    def _inbox(self) -> AbstractContextManager[Inbox]:
        return answering() if self._answer_questions else nullcontext(Inbox())

    def _start_once(self) -> None:
        if self._started:
            raise MisuseError("These events have been read. Call chat_events again for another chat.")
        self._started = True
