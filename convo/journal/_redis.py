"""Runs in Redis, which machines can share. A run is a list of the very lines that its file would hold."""

import copy
import threading
from collections import deque
from contextlib import suppress

from convo.journal._errors import RunBusyError
from convo.journal._format import Codec, Record
from convo.journal._redis_lease import LEASE_SECONDS, Lease, Leases, Server
from convo.journal._store import check_name
from convo.runtime._errors import JournalError

_JOURNAL = "convo:journal:"

# Told where its lines belong, so that sending them again after a lost reply adds nothing.
_APPEND = """
local kept = redis.call('LLEN', KEYS[1]) - tonumber(ARGV[1])
if kept < 0 then return 0 end
for index = 2 + kept, #ARGV do redis.call('RPUSH', KEYS[1], ARGV[index]) end
return 1
"""


class RedisStore:
    def __init__(self, server: Server, lease_seconds: float = LEASE_SECONDS) -> None:
        self._server = server
        self._leases = Leases(server, lease_seconds)
        self._held: Lease | None = None

    def open(self, name: str) -> "RedisLog":
        lease = self.acquire(name)
        try:
            return RedisLog(name, self._lines(name), self._source(name), lease)
        except BaseException:
            lease.release()
            raise

    def read(self, name: str) -> list[Record] | None:
        lines = self._lines(check_name(name))
        return Codec().decode(lines, self._source(name)) if lines else None

    def is_open(self, name: str) -> bool:
        return self._leases.is_held(check_name(name))

    def names(self) -> list[str]:
        with self._server.explained() as client:
            return sorted({key.decode().removeprefix(_JOURNAL) for key in client.scan_iter(f"{_JOURNAL}*", 1000)})

    def delete(self, name: str) -> None:
        lease = self.acquire(name)
        try:
            lease.write("return redis.call('DEL', KEYS[1])", [_JOURNAL + name])
        finally:
            lease.release()

    def acquire(self, name: str) -> Lease:
        if self._held is not None and self._held.name == name:
            return self._held.shared()
        if (lease := self._leases.acquire(check_name(name))) is None:
            raise RunBusyError(f"The run {name!r} is in use. Wait for it to end, or choose another name.")
        return lease

    def under(self, lease: Lease) -> "RedisStore":
        """This store for someone who holds a run already, so that one lease covers all that they write."""
        store = copy.copy(self)
        store._held = lease
        return store

    def _lines(self, name: str) -> list[bytes]:
        with self._server.explained() as client:
            lines: list[bytes] = client.lrange(_JOURNAL + name, 0, -1)
        return lines

    def _source(self, name: str) -> str:
        return f"{_JOURNAL}{name} in {self._server}"


class RedisLog:
    def __init__(self, name: str, lines: list[bytes], source: str, lease: Lease) -> None:
        self._key = _JOURNAL + name
        self._source = source
        self._lease = lease
        self._codec = Codec()
        self.records = self._codec.decode(lines, source)
        self._length = len(lines)
        self._unsent: deque[bytes] = deque()
        self._sending = threading.Lock()

    def append(self, record: Record) -> None:
        # A step that is safe to repeat begins with no sync, so this is where a writer that was frozen is stopped.
        if record["type"] == "started":
            self._lease.check()
        self._unsent.append(self._codec.encode(record))

    def sync(self) -> None:
        with self._sending:
            lines = list(self._unsent.copy())
            if not self._lease.write(_APPEND, [self._key], [self._length, *lines]):
                raise JournalError(
                    f"{self._source} has lost lines that Redis had accepted, so their steps will be done again. "
                    "Run Redis with appendonly yes, appendfsync always and maxmemory-policy noeviction."
                )
            self._length += len(lines)
            for _ in lines:
                self._unsent.popleft()

    def close(self) -> None:
        with suppress(JournalError):  # whoever needs these lines to be safe has called sync
            if self._unsent:
                self.sync()
        self._lease.release()
