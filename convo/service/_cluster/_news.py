"""Tells a replica's event streams when any machine has added to their run. They all share one subscription."""

import asyncio
import threading
from contextlib import suppress
from weakref import WeakValueDictionary

from convo.journal._redis import Server
from convo.runtime._errors import JournalError
from convo.service._cluster._scripts import NEWS

_PAUSE_SECONDS = 0.5


class EventSubscription:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._awaited: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._listener: threading.Thread | None = None
        self._closed = threading.Event()

    def about(self, run_id: str) -> asyncio.Event:
        if self._listener is None:
            loop = asyncio.get_running_loop()
            self._listener = threading.Thread(target=self._listen, args=(loop,), name="convo-news", daemon=True)
            self._listener.start()
        return self._awaited.setdefault(run_id, asyncio.Event())

    def close(self) -> None:
        self._closed.set()
        if self._listener is not None:
            self._listener.join(2 * _PAUSE_SECONDS)

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._closed.is_set():
            with suppress(JournalError), self._server.client() as client, client.pubsub() as subscription:
                subscription.subscribe(NEWS)
                while not self._closed.is_set():
                    message = subscription.get_message(ignore_subscribe_messages=True, timeout=_PAUSE_SECONDS)
                    if message and (run_id := message["data"].decode()) in self._awaited:
                        loop.call_soon_threadsafe(self._tell, run_id)
            self._closed.wait(_PAUSE_SECONDS)

    def _tell(self, run_id: str) -> None:
        if news := self._awaited.pop(run_id, None):
            news.set()
