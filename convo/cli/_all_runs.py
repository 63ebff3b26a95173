"""The runs that `convo runs` works on: those under CONVO_HOME, and those of the service there or of a cluster."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property

from convo.journal import _manage
from convo.journal._format import Record
from convo.journal._store import FileStore, Log, Store
from convo.runtime._errors import ConfigError, JournalError
from convo.runtime._limits import service_home

_DAY_SECONDS = 86_400


class AllRuns(FileStore):
    """A served run can be read. Only the service may answer it, and it needs its journal until it has ended."""

    def __init__(self, redis_url: str | None) -> None:
        super().__init__()
        self._redis_url = redis_url

    def names(self) -> list[str]:
        return sorted({*super().names(), *self._served.names()})

    def read(self, name: str) -> list[Record] | None:
        return self._served.read(name) if (own := super().read(name)) is None else own

    def has(self, *names: str) -> bool:
        has_own = super().has
        return all(has_own(name) or self._served.has(name) for name in names)

    def is_open(self, name: str) -> bool:
        return self._served.is_open(name) if self._is_served(name) else super().is_open(name)

    def open(self, name: str) -> Log:
        if self._is_served(name):
            raise ConfigError(f"{name} is a served run. Answer it on the page, or with POST /runs/{name}/input.")
        return super().open(name)

    def delete(self, name: str) -> None:
        if not self._is_served(name):
            return super().delete(name)
        if name in self._unfinished_served:
            raise ConfigError(f"{name} is a served run that has not ended. First POST /runs/{name}/cancel.")
        return self._served.delete(name)

    def ended_before(self, days: float) -> Iterator[str]:
        """The runs that ended more than so many days ago. One that cannot be read is left for `delete`."""
        oldest = time.time() - days * _DAY_SECONDS
        for name in self.names():
            try:
                last_time = max((record.get("time", 0) for record in self.read(name) or ()), default=oldest)
            except JournalError:
                continue
            if last_time < oldest and self._has_ended(name):
                yield name

    def _has_ended(self, name: str) -> bool:
        if self._is_served(name):
            return name not in self._unfinished_served
        return _manage.status_of(self, name, _manage.history_of(self, name)) in ("finished", "failed")

    def _is_served(self, name: str) -> bool:
        return name not in self._own_names and name in self._served_names

    @cached_property
    def _own_names(self) -> set[str]:
        return set(super().names())

    @cached_property
    def _served_names(self) -> set[str]:
        return set(self._served.names())

    @cached_property
    def _served(self) -> Store:
        if self._redis_url is None:
            return FileStore(service_home())
        from convo.journal._redis import RedisStore, Server

        return RedisStore(Server(self._redis_url))

    @cached_property
    def _unfinished_served(self) -> list[str]:
        """From the service's records: a journal does not show that its run was cancelled, or is to be tried again."""
        if self._redis_url is None:
            from convo.service._sqlite import unfinished_in

            return unfinished_in(service_home())
        import asyncio

        from convo.journal._redis import Server
        from convo.service._cluster._records import RedisRecords

        with closing(Server(self._redis_url)) as server:
            return asyncio.run(RedisRecords(server).unfinished())
