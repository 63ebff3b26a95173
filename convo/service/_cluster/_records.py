"""The records of many machines, in Redis. Each call is one command, and calls made together share a round trip."""

import asyncio
import itertools
import json
import secrets
import threading
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from convo.journal._redis import Lease, Server
from convo.runtime._errors import ConfigError, JournalError
from convo.service._cluster import _lua
from convo.service._records import LoggedEvent, RunRecord, RunState, TooManyRunsError, is_addition
from convo.service._schemas import ACTIVE, ENDED

_PAUSE_SECONDS = 0.5

_EVENTS_AT_ONCE = 500
_SWEPT_AT_ONCE = 100
_LOOK_AGAIN_SECONDS = 2.0  # notifications are lost while the subscription is down


class _EventSubscription:
    """Wakes a replica's event streams when any machine adds to their run. They share one Redis subscription."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._awaited: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._listener: threading.Thread | None = None
        self._closed = threading.Event()

    def next_event(self, run_id: str) -> asyncio.Event:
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
                subscription.subscribe(_lua.EVENTS_CHANNEL)
                while not self._closed.is_set():
                    message = subscription.get_message(ignore_subscribe_messages=True, timeout=_PAUSE_SECONDS)
                    if message and (run_id := message["data"].decode()) in self._awaited:
                        loop.call_soon_threadsafe(self._notify, run_id)
            self._closed.wait(_PAUSE_SECONDS)

    def _notify(self, run_id: str) -> None:
        if waiter := self._awaited.pop(run_id, None):
            waiter.set()


class RedisRecords:
    def __init__(self, server: Server, lease: Lease | None = None) -> None:
        """With a `lease`, `save` raises once someone else has had that run."""
        self._server = server
        self._lease = lease
        self._writes = itertools.count(secrets.randbits(96))  # ids, by which a script knows its own earlier write
        self._subscription = _EventSubscription(server)

    async def join(self) -> str:
        """The id of the cluster that this Redis belongs to. The first to ask makes it."""
        version, cluster = await self._run(_lua.JOIN, _lua.VERSION, secrets.token_hex(6))
        if int(version) > _lua.VERSION:
            raise ConfigError(
                f"{self._server} has format version {int(version)}; this convo reads up to {_lua.VERSION}. "
                "Upgrade convo."
            )
        return str(cluster.decode())

    async def add(self, run: RunRecord, *, idempotency_key: str | None, most_active: int) -> RunRecord:
        about = (run.id, run.owner, run.session, run.model_dump_json(exclude={"state"}))
        kept = await self._run(_lua.ADD, *about, most_active, *_optional(idempotency_key), *_stored(run.state))
        if not kept:
            raise TooManyRunsError
        return _record(*kept)

    async def get(self, run_id: str) -> RunRecord | None:
        request, state = await self._server.command("HMGET", f"convo:run:{run_id}", "request", "state")
        return None if request is None else _record(request, state)

    async def owned_by(self, owner: str, *, session: str | None, before: str | None, limit: int) -> list[RunRecord]:
        return [_record(*row) for row in await self._run(_lua.OWNED_BY, owner, session or "", before or "", limit)]

    async def unfinished(self, session: str | None = None) -> list[str]:
        index = "convo:unfinished" if session is None else f"convo:unfinished:{session}"
        return _texts(await self._server.command("ZRANGE", index, 0, -1))

    async def save(self, run: RunRecord, events: Sequence[str] = (), memory: str | None = None) -> bool:
        memory_command = "" if memory is None else "APPEND" if is_addition(memory) else "SET"
        arguments = [run.id, next(self._writes), memory_command, memory or "", *_stored(run.state), *events]
        write = self._server.run if self._lease is None else self._lease.write
        return bool(await write(_lua.SAVE, [], arguments))

    async def events(self, run_id: str, after: int, *, wait: float = 0) -> list[LoggedEvent]:
        if not wait:
            found = await self._server.command("LRANGE", f"convo:events:{run_id}", after, after + _EVENTS_AT_ONCE - 1)
            return [LoggedEvent(number, data) for number, data in enumerate(_texts(found), after + 1)]
        clock = asyncio.get_running_loop().time
        deadline = clock() + wait
        while True:
            arrived = self._subscription.next_event(run_id)  # before looking, so that nothing falls in between
            if (events := await self.events(run_id, after)) or clock() >= deadline:
                return events
            with suppress(TimeoutError):
                await asyncio.wait_for(arrived.wait(), min(_LOOK_AGAIN_SECONDS, deadline - clock()))

    async def memory(self, session: str) -> str | None:
        memory = await self._server.command("GET", f"convo:memory:{session}")
        return None if memory is None else str(memory.decode())

    async def last_runs(self) -> AsyncIterator[RunRecord]:
        cursor = None
        while cursor != 0:
            cursor, indexes = await self._server.command(
                "SCAN", cursor or 0, "MATCH", "convo:runs:session:*", "COUNT", 1000
            )
            for index in indexes:
                if row := await self._run(_lua.LAST_RUN, index):
                    yield _record(*row)

    async def erase(self, session: str, run_ids: Sequence[str]) -> bool:
        return bool(await self._run(_lua.ERASE, session, *run_ids))

    async def cancelled(self, run_ids: Iterable[str]) -> list[str]:
        """Those of these runs that someone has asked to cancel."""
        return _texts(await self._run(_lua.CANCELLED, *run_ids))

    async def overdue(self, seconds: float) -> list[str]:
        """Runs that could go forward, that nobody holds, and that were neither changed nor swept for so long."""
        return _texts(await self._run(_lua.OVERDUE, seconds, _SWEPT_AT_ONCE))

    def close(self) -> None:
        self._subscription.close()

    async def _run(self, script: str, *arguments: Any) -> Any:
        return await self._server.run(script, [], arguments)


def _stored(state: RunState) -> tuple[str, int, str, int]:
    phase = "active" if state.status in ACTIVE else "ended" if state.status in ENDED else "paused"
    return state.model_dump_json(), state.revision, phase, int(state.cancel_requested)


def _optional(text: str | None) -> tuple[int, str]:
    return int(text is not None), text or ""


def _record(request: bytes, state: bytes) -> RunRecord:
    return RunRecord(**json.loads(request), state=json.loads(state))


def _texts(values: Iterable[bytes]) -> list[str]:
    return [value.decode() for value in values]
