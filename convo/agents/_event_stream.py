"""A chat, as an iterator over its events."""

import asyncio
import queue
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import wait
from typing import TYPE_CHECKING, Any

from convo.agents._protocols import Agent
from convo.agents._result import ChatResult
from convo.runtime._drive import CLEAN_UP_SECONDS, start_thread
from convo.runtime._errors import MisuseError
from convo.runtime._events import Event, watching

if TYPE_CHECKING:
    from convo.agents._conversable import ConversableAgent


class ChatEvents:
    """The chat starts when the loop does: in a thread under `for`, and in a task under `async for`."""

    def __init__(self, sender: "ConversableAgent", recipient: Agent, options: dict[str, Any]) -> None:
        self._sender = sender
        self._recipient = recipient
        self._options = options
        self._started = False
        self._result: ChatResult | None = None

    @property
    def result(self) -> ChatResult:
        if self._result is None:
            raise MisuseError("This chat has not finished. Loop over all of its events first.")
        return self._result

    def __iter__(self) -> Iterator[Event]:
        self._start_once()
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        give_up = threading.Event()
        with watching(events.put):
            chat = start_thread(lambda: self._sender.initiate_chat(self._recipient, **self._options), give_up)
        chat.add_done_callback(lambda _: events.put(None))
        try:
            while (event := events.get()) is not None:
                yield event
            self._result = chat.result()
        finally:
            give_up.set()
            wait([chat], CLEAN_UP_SECONDS)

    async def __aiter__(self) -> AsyncIterator[Event]:
        self._start_once()
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def put(event: Event | None) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)  # tools and local models report from threads

        with watching(put):
            chat = asyncio.create_task(self._sender.a_initiate_chat(self._recipient, **self._options))
        chat.add_done_callback(lambda _: put(None))
        try:
            while (event := await events.get()) is not None:
                yield event
            self._result = chat.result()
        finally:
            chat.cancel()
            await asyncio.gather(chat, return_exceptions=True)

    def _start_once(self) -> None:
        if self._started:
            raise MisuseError("These events have been read. Call chat_events again for another chat.")
        self._started = True
