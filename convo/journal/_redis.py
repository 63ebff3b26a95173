"""Runs in Redis, which machines can share. A run is a list of the same lines that its file would hold.

A lease gives a run one writer. It is a random token and an expiry by Redis's own clock, after which anyone may replace
the token. Every write compares tokens in the same script, so a replaced writer changes nothing, however late it wakes.
"""

import copy
import hashlib
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

from convo.journal._batches import Batches
from convo.journal._errors import RunBusyError
from convo.journal._format import Codec, Record
from convo.journal._store import check_name
from convo.runtime._drive import run_sync
from convo.runtime._errors import ConfigError, JournalError
from convo.runtime._imports import require
from convo.runtime._secrets import remember_secret

LEASE_SECONDS = 20.0

_LEASE_PREFIX = "convo:lease:"
_TIMEOUT_SECONDS = 5.0
_MAX_CONNECTIONS = 32
_RETRIES = 3
_COMMANDS_IN_A_TRIP = 200

_SET_NOW_MS = "local clock = redis.call('TIME'); local now = clock[1] * 1000 + math.floor(clock[2] / 1000)\n"
_LEASE_IS_LIVE = "(tonumber(redis.call('HGET', KEYS[1], 'until')) or 0) > now"
_IS_HELD = f"{_SET_NOW_MS}return {_LEASE_IS_LIVE}"
_ACQUIRE = f"""{_SET_NOW_MS}
if {_LEASE_IS_LIVE} and redis.call('HGET', KEYS[1], 'token') ~= ARGV[1] then return false end
redis.call('HSET', KEYS[1], 'token', ARGV[1], 'until', now + ARGV[2])
return 1
"""
# Takes its own key and arguments off the end, and leaves the rest to the script that follows.
_FENCE = f"""{_SET_NOW_MS}
local lease, length, token = table.remove(KEYS), table.remove(ARGV), table.remove(ARGV)
if redis.call('HGET', lease, 'token') ~= token then return redis.error_reply('FENCED not the writer') end
redis.call('HSET', lease, 'until', now + length)
"""
_RELEASE = "redis.call('DEL', lease)"

_JOURNAL_PREFIX = "convo:journal:"

# ARGV[1] is the position of the first line, so sending the lines again after a lost reply adds nothing.
_APPEND = """
local kept = redis.call('LLEN', KEYS[1]) - tonumber(ARGV[1])
if kept < 0 then return 0 end
for index = 2 + kept, #ARGV do redis.call('RPUSH', KEYS[1], ARGV[index]) end
return 1
"""


class StoreUnavailableError(JournalError):
    """Redis cannot be reached or refuses a command. Nothing is wrong with the run."""


class LeaseLostError(JournalError):
    """The run is, or may be, someone else's by now."""


class _UnknownScriptError(Exception):
    """Redis has not been sent this script since it started."""


class Server:
    """One Redis, for any number of threads. Its `str` and its errors hold no password."""

    def __init__(self, url: str) -> None:
        self._redis = require("redis", extra="cluster", purpose="Keeping runs in Redis")
        from redis.backoff import ExponentialWithJitterBackoff
        from redis.retry import Retry

        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.query + parts.fragment:  # the rest of a password, which was cut short
                raise ValueError
            pool = self._redis.BlockingConnectionPool.from_url(
                url,
                max_connections=_MAX_CONNECTIONS,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(ExponentialWithJitterBackoff(base=0.1, cap=1), _RETRIES),
            )
            pool.connection_class(**pool.connection_kwargs)  # which refuses an unknown option, and connects to nothing
        except (ValueError, TypeError):
            raise ConfigError(
                "That is not a Redis URL. Write redis://[:PASSWORD@]HOST:PORT/0, rediss://... for TLS or unix://PATH, "
                "with any / ? # or @ in the password percent-encoded."
            ) from None
        remember_secret(unquote(parts.password or ""))
        self._address = parts.netloc.rpartition("@")[2] or parts.path
        self._client = self._redis.Redis.from_pool(pool)
        self._trips: Batches[Sequence[Any], Any] = Batches(self._send, _COMMANDS_IN_A_TRIP, take_turns=True)

    def __str__(self) -> str:
        return f"Redis at {self._address}"

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Lend the client to a block, and turn Redis's errors into convo's."""
        try:
            yield self._client
        except self._redis.RedisError as error:
            raise self._explained(error) from None

    async def command(self, *words: Any) -> Any:
        """Commands that are given together share a round trip, and Redis's own sync."""
        # Here, so that text which cannot be encoded fails no other command.
        encoded = [word.encode() if isinstance(word, str) else word for word in words[1:]]
        try:
            return await self._trips.ask([words[0], *encoded])
        except self._redis.RedisError as error:
            raise self._explained(error) from None

    async def run(self, script: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Any:
        """Run Lua, atomically. A lost reply makes it run again, so a second run must change nothing."""
        try:
            return await self.command("EVALSHA", _sha(script), len(keys), *keys, *arguments)
        except _UnknownScriptError:
            return await self.command("EVAL", script, len(keys), *keys, *arguments)

    def close(self) -> None:
        self._client.close()

    def _send(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        pipeline = self._client.pipeline(transaction=False)
        for words in commands:
            pipeline.execute_command(*words)
        replies: list[Any] = pipeline.execute(raise_on_error=False)
        return replies

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, self._redis.exceptions.NoScriptError):
            return _UnknownScriptError()
        if str(error).startswith("FENCED"):
            return LeaseLostError("Another worker has taken this run over. Nothing more is done here.")
        wrong_password = isinstance(error, self._redis.AuthenticationError)
        problem = "the password is missing or wrong" if wrong_password else str(error).rstrip(".")
        return StoreUnavailableError(f"Cannot use {self}: {problem}. Check the server and its URL.")


@cache
def _sha(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


class Leases:
    """Gives out leases, and keeps them alive from one thread, which a busy loop does not hold up."""

    def __init__(self, server: Server, seconds: float) -> None:
        self.server = server
        self.seconds = seconds
        self._held: set[Lease] = set()
        self._lock = threading.Lock()
        self._renewing = False

    async def acquire(self, name: str) -> "Lease | None":
        lease = Lease(self, name)
        if not await self.server.run(_ACQUIRE, [lease.key], lease.terms):
            return None
        with self._lock:
            self._held.add(lease)
            if not self._renewing:
                self._renewing = True
                threading.Thread(target=self._renew, name="convo-leases", daemon=True).start()
        return lease

    def is_held(self, name: str) -> bool:
        return bool(run_sync(self.server.run(_IS_HELD, [_LEASE_PREFIX + name])))

    def forget(self, lease: "Lease") -> None:
        with self._lock:
            self._held.discard(lease)

    def _renew(self) -> None:
        while True:
            time.sleep(self.seconds / 4)
            with self._lock:
                if not (held := list(self._held)):
                    self._renewing = False
                    return
            for lease in held:
                with suppress(JournalError):  # its holder finds out at the next step
                    if lease.seconds_left() < self.seconds * 3 / 4:
                        run_sync(lease.write("", []))


class Lease:
    def __init__(self, leases: Leases, name: str) -> None:
        self.name = name
        self.key = _LEASE_PREFIX + name
        self.is_lost = False
        self.terms = (secrets.token_hex(16), round(leases.seconds * 1000))
        self._leases = leases
        self._holders = 1
        # Counted from before each request, so that it ends here no later than in Redis.
        self._ends = time.monotonic() + leases.seconds

    def shared(self) -> "Lease":
        """The same lease, which now takes one more `release` to end."""
        self._holders += 1
        return self

    def seconds_left(self) -> float:
        return self._ends - time.monotonic()

    def check(self) -> None:
        """Raise if the lease may have expired. This uses the local clock, and sends nothing to Redis."""
        if self.is_lost or self.seconds_left() <= 0:
            raise LeaseLostError("This worker's hold on the run has lapsed. Nothing more is done here.")

    async def write(self, script: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Any:
        """Renew the lease and run a script; or do neither, if someone else has had the run since."""
        asked = time.monotonic()
        try:
            result = await self._leases.server.run(_FENCE + script, [*keys, self.key], [*arguments, *self.terms])
        except LeaseLostError:
            self.is_lost = True
            self._leases.forget(self)
            raise
        self._ends = asked + self._leases.seconds
        return result

    async def release(self) -> None:
        self._holders -= 1
        if self._holders == 0:
            self._leases.forget(self)
            with suppress(JournalError):  # it lapses by itself
                await self.write(_RELEASE, [])
            self.is_lost = True


class RedisStore:
    def __init__(self, server: Server, lease_seconds: float = LEASE_SECONDS) -> None:
        self._server = server
        self._leases = Leases(server, lease_seconds)
        self._held: Lease | None = None

    def open(self, name: str) -> "_RedisLog":
        lease = run_sync(self.acquire(name))
        try:
            return _RedisLog(name, self._lines(name), self._source(name), lease)
        except BaseException:
            run_sync(lease.release())
            raise

    def read(self, name: str) -> list[Record] | None:
        lines = self._lines(check_name(name))
        return Codec().decode(lines, self._source(name)) if lines else None

    def has(self, *names: str) -> bool:
        if not names:  # Redis refuses that
            return True
        with self._server.client() as client:
            return bool(client.exists(*(_JOURNAL_PREFIX + check_name(name) for name in names)) == len(names))

    def is_open(self, name: str) -> bool:
        return self._leases.is_held(check_name(name))

    def names(self) -> list[str]:
        with self._server.client() as client:
            return sorted(
                {key.decode().removeprefix(_JOURNAL_PREFIX) for key in client.scan_iter(f"{_JOURNAL_PREFIX}*", 1000)}
            )

    def delete(self, name: str) -> None:
        lease = run_sync(self.acquire(name))
        try:
            run_sync(lease.write("return redis.call('DEL', KEYS[1])", [_JOURNAL_PREFIX + name]))
        finally:
            run_sync(lease.release())

    async def acquire(self, name: str) -> Lease:
        if self._held is not None and self._held.name == name:
            return self._held.shared()
        if (lease := await self._leases.acquire(check_name(name))) is None:
            raise RunBusyError(f"The run {name!r} is in use. Wait for it to end, or choose another name.")
        return lease

    def under(self, lease: Lease) -> "RedisStore":
        """A copy of this store that reuses `lease`, so that one lease covers all of its holder's writes."""
        store = copy.copy(self)
        store._held = lease
        return store

    def _lines(self, name: str) -> list[bytes]:
        with self._server.client() as client:
            lines: list[bytes] = client.lrange(_JOURNAL_PREFIX + name, 0, -1)
        return lines

    def _source(self, name: str) -> str:
        return f"{_JOURNAL_PREFIX}{name} in {self._server}"


class _RedisLog:
    def __init__(self, name: str, lines: list[bytes], source: str, lease: Lease) -> None:
        self._key = _JOURNAL_PREFIX + name
        self._source = source
        self._lease = lease
        self._codec = Codec()
        self.records = self._codec.decode(lines, source)
        self._length = len(lines)
        self._unsent: list[bytes] = []
        self._lock = threading.Lock()

    def append(self, record: Record) -> None:
        # A step that is safe to repeat begins with no sync, so this is where a writer that was frozen is stopped.
        if record["type"] == "started":
            self._lease.check()
        line = self._codec.encode(record)
        with self._lock:
            self._unsent.append(line)

    async def sync(self) -> None:
        """Calls that overlap send some of the same lines, which Redis keeps once."""
        with self._lock:
            start, lines = self._length, self._unsent.copy()
        if not await self._lease.write(_APPEND, [self._key], [start, *lines]):
            raise JournalError(
                f"{self._source} has lost lines that Redis had accepted, so their steps will be done again. "
                "Run Redis with appendonly yes, appendfsync always and maxmemory-policy noeviction."
            )
        with self._lock:
            newly_kept = max(start + len(lines) - self._length, 0)
            self._length += newly_kept
            del self._unsent[:newly_kept]

    def close(self) -> None:
        with suppress(JournalError):  # whoever needs these lines to be safe has called sync
            if self._unsent:
                run_sync(self.sync())
        run_sync(self._lease.release())
